"""`cdc forget` leaves no trace, and what it erased stays out."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
import yaml

from cdc_engine import ConfigError, Pipeline
from tests.support import warehouses
from tests.support.landing import Landing, csv
from tests.support.projects import eventually, rows

SHOP = """
    create table cities (code int primary key, label text);
    create table customers (id int primary key, name text, email text, city int, score numeric(5, 2));
    create table orders (id int primary key, customer_id int);
    insert into cities values (1, 'Zanzibar-7781'), (2, 'Oslo');
    insert into customers values (1, 'Quentin-5513', 'q-9914@example.com', 1, 'NaN'),
        (2, 'Bo', 'b-3307@example.com', 2, 1);
    insert into orders values (10, 1), (11, 2);
"""
MODELS = {
    "dim_customer": {
        "kind": "dimension",
        "key": "customer_id",
        "track": ["name", "mail", "label"],
        "sql": "select id customer_id, name, upper(email) mail, label "
        "from shop.customers left join shop.cities on code = city",
    },
    "fact_orders": {
        "kind": "fact",
        "key": "id",
        "sql": "from shop.orders",
        "dimensions": {"customer_key": {"dimension": "dim_customer", "by": "customer_id", "at": "current"}},
    },
    "strict": {"kind": "table", "key": "id", "sql": "from shop.customers", "checks": {"short": "length(name) < 5"}},
}


def traces(pipeline, *secrets):
    """Where any of them is: in a table, private ones too, or in the bytes of a DuckDB file."""
    with warehouses.session(pipeline.project) as session:
        names = session.rows("""
            select table_schema, table_name from information_schema.tables
            where table_type = 'BASE TABLE' and table_schema not in ('pg_catalog', 'information_schema')
        """)
        texts = {f"{s}.{t}": str(session.read(f'select * from "{s}"."{t}"').to_pylist()) for s, t in names}
    if not pipeline.project.server:
        texts |= {p.name: p.read_bytes().decode("latin-1") for p in pipeline.project.folder.glob("warehouse.duckdb*")}
    return sorted(name for name, text in texts.items() if any(secret.lower() in text.lower() for secret in secrets))


def loaded(source, tables="*", **settings):
    source.sql(SHOP)
    pipeline = source.project(tables, models=MODELS, **settings)
    pipeline.run(once=True)
    source.sql("update customers set name = name || 'x', city = 2")
    pipeline.run(once=True)
    return pipeline


@pytest.mark.parametrize("options", [{}, {"capture": "trigger"}, {"capture": "compare"}, {"where": "id < 100"}])
def test_a_key_goes_from_everywhere_and_stays_out(source, options):
    pipeline = loaded(source, {"customers": options, "*": None})
    assert {"_cdc.rejects", "star.dim_customer"} <= set(traces(pipeline, "Quentin"))
    other = rows(pipeline, "from star.dim_customer where customer_id = 2 order by 1")

    planned = pipeline.forget("shop.customers", keys=1, dry_run=True)
    assert (planned["current_rows"], planned["old_versions"], planned["rejects"]) == (1, 1, 1)
    assert "1 version of shop.orders with this key in customer_id" in planned["stays"]
    assert pipeline.forget("shop.customers", keys=1) == planned
    assert traces(pipeline, "Quentin", "q-9914", "NaN'") == []
    assert rows(pipeline, "from star.dim_customer where customer_id = 2 order by 1") == other
    joined = "select is_inferred from star.fact_orders join star.dim_customer using (customer_key) order by id"
    assert rows(pipeline, joined) == [(True,), (False,)]

    source.sql("update customers set email = email || 'y'")
    source.sql("delete from customers where id = 1; insert into customers values (1, 'Quentin again', null, 1, 'NaN')")
    pipeline.run(once=True)
    assert rows(pipeline, "from _cdc.gaps") == []
    pipeline.snapshot("shop.customers")
    assert pipeline.verify()["equal"]
    assert rows(pipeline, "select email from shop.customers") == [("b-3307@example.comy",)]
    assert traces(pipeline, "Quentin") == []


def test_rows_that_move_to_and_from_a_forgotten_key(source):
    pipeline = loaded(source)
    pipeline.forget("shop.customers", keys=[1, 5])
    source.sql("update customers set id = 5 where id = 2")
    source.sql("update customers set id = 6 where id = 1")
    pipeline.run(once=True)
    assert rows(pipeline, "select id, name from shop.customers") == [(6, "Quentin-5513x")]


def test_a_column_becomes_null_everywhere_and_through_a_renaming(source):
    pipeline = loaded(source)
    pipeline.forget("shop.customers", columns="EMAIL")
    assert traces(pipeline, "example.com") == []
    source.sql("update customers set email = 'new@example.com', name = 'n'")
    pipeline.run(once=True)
    assert rows(pipeline, "from _cdc.gaps") == []
    source.sql("alter table customers rename email to mail; alter table customers add email text default 'example.com'")
    pipeline.run(once=True)
    assert rows(pipeline, "select name, mail, email from shop.customers") == [("n", None, None)] * 2
    assert traces(pipeline, "example.com") == []


def test_tombstones_follow_a_renamed_table(source):
    source.sql("create table t (id text primary key, v text); insert into t values ('k-1234', 'a'), ('b', 'v-5678')")
    pipeline = source.project()
    pipeline.run(once=True)
    pipeline.forget("shop.t", keys="k-1234")
    pipeline.forget("shop.t", columns="v")
    source.sql("alter table t rename to u")
    source.sql("create table other (id text primary key, v text); insert into other values ('b', 'x')")
    pipeline.run(once=True)
    assert traces(pipeline, "k-1234", "v-5678") == []
    assert (rows(pipeline, "from shop.u"), rows(pipeline, "from shop.other")) == ([("b", None)], [("b", "x")])
    stays = pipeline.forget("shop.u", keys="b", dry_run=True)["stays"]
    assert "what shop.t has, which is the same table under another name" in stays


def test_a_renamed_column_stays_forgotten_when_its_table_is_made_again(source):
    source.sql("create table t (id int primary key, v text); insert into t values (1, 'v-5678')")
    pipeline = source.project()
    pipeline.run(once=True)
    pipeline.forget("shop.t", columns="v")
    again = "drop table t; create table t (id int primary key, w text); insert into t values (2, 'v-5678')"
    for change in ("alter table t rename v to w", again):
        source.sql(change)
        pipeline.run(once=True)
    assert rows(pipeline, "select id, w from shop.t") == [(2, None)]


def test_a_source_without_column_ids_stops_at_what_may_be_a_renaming(tmp_path):
    def project(**options):
        source = {"url": f"sqlite:///{tmp_path}/s.db", "tables": {"t": {"capture": "compare"} | options}}
        (tmp_path / "cdc.yaml").write_text(
            yaml.safe_dump({"name": "x", "sources": {"s": source}} | warehouses.setting(tmp_path))
        )
        return Pipeline.from_file(tmp_path)

    with closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as database:
        database.executescript("create table t (id integer primary key, v text); insert into t values (1, 'a')")
        project().run(once=True)
        project().forget("s.t", columns="v")
        database.executescript("alter table t drop v; alter table t add w text default 'new'")
    with pytest.raises(ConfigError, match="exclude `w` for one run only"):
        project().run(once=True)
    project(exclude="w").run(once=True)
    project().run(once=True)
    assert rows(project(), "from s.t") == [(1, "new")]


def test_values_from_before_a_hash_and_a_hashed_key(source):
    source.sql(
        "create table t (mail text primary key, v text); insert into t values ('k-1234', 'v-5678'), ('k-4321', 'w')"
    )
    source.project().run(once=True)
    pipeline = source.project({"t": {"hash": "mail"}}, hash_key="secret")
    pipeline.run(once=True)
    erased = pipeline.forget("shop.t", keys="k-1234")
    assert (erased["current_rows"], erased["old_versions"]) == (1, 1)
    pipeline.forget("shop.t", columns="mail_old1")
    pipeline = source.project({"t": {"hash": "mail"}}, hash_key="another")
    pipeline.run(once=True)
    assert traces(pipeline, "k-1234", "k-4321", "v-5678") == []
    ((hashed,),) = rows(pipeline, "select mail from shop.t")
    assert pipeline.forget("shop.t", keys=hashed)["current_rows"] == 1
    source.sql("update t set v = 'z'")
    pipeline.run(once=True)
    assert rows(pipeline, "from shop.t") == []


def test_what_dimensions_kept_through_a_prune_goes_too(source):
    pipeline = loaded(source)
    source.sql("update customers set city = 1 where id = 2; delete from customers where id = 1")
    pipeline.run(once=True)
    pipeline.prune(datetime.now(UTC))
    assert "_cdc_frozen.dim_customer" in traces(pipeline, "Quentin")
    pipeline.forget("shop.customers", keys=1)
    assert traces(pipeline, "Quentin") == []
    pipeline.forget("shop.cities", keys=1)
    assert traces(pipeline, "Zanzibar") == []
    pipeline.forget("shop.customers", columns="email")
    assert traces(pipeline, "example.com") == []
    assert rows(pipeline, "select name from star.dim_customer where customer_id = 2 order by valid_from") == [
        ("Bo",),
        ("Box",),
    ]


def test_a_model_that_cannot_be_rebuilt_is_emptied(source):
    source.sql("create table t (id text primary key, v text); insert into t values ('k-1234', '1'), ('b', '2')")
    pipeline = source.project(
        models={"m": {"kind": "dimension", "key": "id", "sql": "select id, v::int v from shop.t"}}
    )
    pipeline.run(once=True)
    source.sql("update t set v = 'x' where id = 'b'")
    assert source.cdc("run", "--once").returncode == 1
    done = source.cdc("forget", "shop.t", "--key", "k-1234", "--yes")
    assert (done.returncode, "Empty until they can be built again: m" in done.stdout) == (1, True)
    assert traces(pipeline, "k-1234") == []
    source.sql("update t set v = '3'")
    pipeline.run(once=True)
    assert rows(pipeline, "select id, v from star.m where m_key > 0") == [("b", 3)]


@pytest.mark.parametrize("mode", ["full", "delta"])
def test_files(tmp_path, mode):
    landing, header = Landing(tmp_path), "id,v,w,op"
    landing.dated(columns={"v": "int"}, **({"mode": mode, "op_column": "op"} if mode == "delta" else {}))
    landing.load(1, csv("k-1234,1,w-1,i", "b,2,w-5678,i", header=header))
    landing.load(2, csv("k-1234,v-9876,w-1,u", "b,3,w-5678,u", header=header))
    landing.pipeline.forget("erp.t", keys="k-1234")
    landing.load(3, csv("k-1234,4,w-1,u", "k-1234,v-9876,w-1,u", "b,5,w-5678,u", header=header))
    assert traces(landing.pipeline, "k-1234", "v-9876") == []
    landing.pipeline.forget("erp.t", columns="w")
    landing.load(4, csv("b,6,w-5678,u", header=header))
    landing.pipeline.snapshot("erp.t")
    assert landing.pipeline.verify()["equal"]
    assert traces(landing.pipeline, "k-1234", "v-9876", "w-5678") == []
    assert landing.rows("select id, v, w from erp.t") == [("b", 6, None)]


def test_a_restore_does_not_bring_it_back(tmp_path):
    landing = Landing(tmp_path)
    landing.dated(top={"models": {"m": {"kind": "dimension", "key": "id", "sql": "from erp.t"}}}, archive="done")
    landing.load(1, csv("k-1234,a", "b,v-5678"))
    copies = [landing.pipeline.backup(tmp_path / "before")]
    landing.pipeline.forget("erp.t", keys="k-1234")
    landing.pipeline.forget("erp.t", columns="v")
    copies.append(landing.pipeline.backup(tmp_path / "after"))
    landing.load(2, csv("k-1234,a", "b,v-5678", "c,v-5678"))
    for copy in reversed(copies):
        landing.pipeline.restore(copy)
        assert traces(landing.pipeline, "k-1234", "v-5678") == []
        assert landing.rows() == [("b", None), ("c", None)]


def test_mysql_cascades_pass_through_a_forgotten_row(binlog_source):
    source = binlog_source
    for statement in (
        "create table a (id int primary key)",
        "create table b (id int primary key, a int, foreign key (a) references a (id) on delete cascade)",
        "create table c (id int primary key, b int, foreign key (b) references b (id) on delete cascade)",
        *(f"insert into {values}" for values in ("a values (1)", "b values (1, 1)", "c values (1, 1)")),
    ):
        source.sql(statement)
    pipeline = source.project()
    pipeline.run(once=True)
    pipeline.forget("shop.b", keys=1)
    source.sql("delete from a")
    pipeline.run(once=True)
    assert rows(pipeline, "from shop.c") == []


def test_the_command_says_what_goes_and_works_beside_a_replicator(source):
    pipeline = loaded(source)
    with source.running() as replicator:
        eventually(lambda: pipeline.status()["running"])
        for option, status in (("--dry-run", 0), (None, 2), ("--yes", 0)):
            assert len(rows(pipeline, "from shop.customers")) == 2
            done = source.cdc("forget", "shop.customers", "--key", "1", *filter(None, [option]))
            assert (done.returncode, "1 current row and 1 old version of shop.customers" in done.stdout) == (
                status,
                True,
            )
        source.sql("update customers set name = 'Quentin-' || id where id = 1; insert into customers values (3, 'Cy')")
        eventually(lambda: rows(pipeline, "select id from shop.customers order by 1") == [(2,), (3,)])
        assert replicator.poll() is None
    assert traces(pipeline, "Quentin") == []


def test_mistakes_change_nothing(source):
    pipeline = loaded(source)
    for table, wish, message in [
        ("shop.customer", {"keys": 1}, "Did you mean `shop.customers`"),
        ("star.dim_customer", {"keys": 1}, "no staged table"),
        ("shop.customers", {}, "either --key or --column"),
        ("shop.customers", {"keys": "1.4"}, "cannot be a value of shop.customers.id"),
        ("shop.customers", {"keys": "1'; --"}, "cannot be a value"),
        ("shop.customers", {"columns": "id"}, "as its key"),
        ("shop.customers", {"columns": "emial"}, "Did you mean `email`"),
    ]:
        with pytest.raises(ConfigError, match=message):
            pipeline.forget(table, **wish)
    assert rows(pipeline, "from _cdc.forgotten") == []
