"""What a small batch costs on PostgreSQL, counted in rows by the server itself rather than timed."""

import pytest

from tests.support import warehouses
from tests.support.checks import replicating
from tests.support.projects import eventually, rows

ROWS = 300_000
"""Under about 100,000, reading a table whole is as cheap as its index, and the planner may."""
MODELS = {
    "dim_customer": {"kind": "dimension", "key": "id", "track": "city", "sql": "select * from shop.customers"},
    "dim_date": {"kind": "calendar"},
    "fact_sales": {
        "kind": "fact",
        "key": ["order_id", "no"],
        "sql": "select l.*, o.customer_id, o.at from shop.lines l join shop.orders o on o.id = l.order_id",
        "dimensions": {
            "customer_key": {"dimension": "dim_customer", "by": "customer_id", "at": "at"},
            "date_key": {"dimension": "dim_date", "by": "at"},
        },
    },
    "by_customer": {
        "kind": "table",
        "key": "customer_id",
        "sql": "select customer_id, avg(amount) as mean from star.fact_sales group by 1",
    },
}


def counters(url, query):
    """A session reports its counts at the latest as it ends."""
    with warehouses.server().connect(url.rpartition("/")[2]) as connection:
        others = "select from pg_stat_activity where application_name like 'cdc%' and datname = current_database()"
        eventually(lambda: not connection.execute(others).fetchall())
        return dict(connection.execute(query).fetchall())


def change(source, n):
    source.sql(f"""
        update lines set amount = amount + 1 where order_id = {n}; delete from lines where order_id = {n + 100};
        insert into orders values (-{n}, {n}, '2024-03-01'); insert into lines values (-{n}, 1, 5);
        update orders set customer_id = {n + 1} where id = {n + 200}; update customers set city = 'x' where id = {n};
        insert into customers values (-{n}, 'new'); update wide set v = 'x' where id = {n}
    """)


@pytest.mark.slow
def test_a_small_batch_reads_no_large_table_whole(source):
    source.sql(f"""
        create table customers (id int primary key, city text);
        create table orders (id int primary key, customer_id int, at timestamptz);
        create table lines (order_id int, no int, amount int, primary key (order_id, no));
        create table wide (id int primary key, v text);
        insert into customers select n, 'a' from generate_series(1, {ROWS}) n;
        insert into orders select n, n, '2024-01-01'::date + n % 300 from generate_series(1, {ROWS}) n;
        insert into lines select n, 1, n from generate_series(1, {ROWS}) n;
        insert into wide select n, 'a' from generate_series(1, {ROWS}) n
    """)
    url = warehouses.url_for(source.folder)
    pipeline = source.project(warehouse=url, models=MODELS)
    pipeline.snapshot()
    read = """select relid::regclass::text, seq_tup_read + coalesce(
        (select sum(idx_tup_read) from pg_stat_user_indexes i where i.relid = t.relid), 0
    ) from pg_stat_user_tables t"""
    before = counters(url, read)
    change(source, 1)
    pipeline.run(once=True)
    after = counters(url, read)
    assert {table: after[table] - count for table, count in before.items() if after[table] - count > ROWS / 4} == {}
    assert rows(pipeline, "select mean from star.by_customer where customer_id = 1") == [(3.5,)]


@pytest.mark.slow
def test_small_batches_make_no_new_temporary_tables(source):
    source.sql("create table t (id int primary key, v int); insert into t values (1, 0)")
    url = warehouses.url_for(source.folder)
    model = {"kind": "table", "key": "id", "sql": "select id, v from shop.t"}
    pipeline = source.project(warehouse=url, models={"m": model}, batch={"max_wait": "1ms"})
    pipeline.snapshot()
    made = "select relname, n_tup_ins from pg_stat_sys_tables where relname = 'pg_class'"

    def tables_made_for(batches):
        before = counters(url, made)["pg_class"]
        with replicating(pipeline):
            for _ in range(batches):
                ((v,),) = source.sql("update t set v = v + 1 returning v")
                eventually(lambda v=v: rows(pipeline, "select v from star.m") == [(v,)])
        return counters(url, made)["pg_class"] - before

    few, many = tables_made_for(3), tables_made_for(15)
    assert 0 < many < 2 * few
