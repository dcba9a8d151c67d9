"""Models on a real PostgreSQL source, through `Pipeline` and the command line."""

from tests.support.projects import eventually, rows
from tests.transform.shop import STAR, table

TABLES = """
    create table customers (id int primary key, name text, city text);
    create table sales (id int primary key, customer_id int, amount numeric(9, 2), sold_at timestamptz);
    insert into customers values (1, 'Ada', 'Oslo');
    insert into sales values (1, 1, 10, now())
"""
CITIES = "select f.id, city from star.fact_sales f join star.dim_customer using (customer_key) order by 1"


def test_versions_open_at_commit_times_and_each_sale_finds_its_own(source):
    source.sql(TABLES)
    pipeline = source.project(models=STAR)
    pipeline.snapshot()
    for number, city in ((2, "Rome"), (3, "Bern")):
        source.sql(f"update customers set city = '{city}'")
        source.sql(f"insert into sales values ({number}, 1, 10, now())")
    pipeline.run(once=True)
    assert rows(pipeline, CITIES) == [(1, "Oslo"), (2, "Rome"), (3, "Bern")]
    assert rows(pipeline, "select city, valid_from from star.dim_customer where id = 1 order by 2") == rows(
        pipeline, "select city, _valid_from from shop_history.customers order by 2"
    )


def test_rebuild_works_beside_a_running_replicator_which_then_goes_on(source):
    source.sql(TABLES)
    chance = table("select 1 as id, uuid() as draw", every="100d")
    pipeline = source.project(models=STAR | {"chance": chance})
    pipeline.snapshot()
    draw, members = rows(pipeline, "from star.chance"), rows(pipeline, "from star.dim_customer order by 1")
    with source.running() as replicator:
        eventually(
            lambda: source.sql("select 1 from pg_replication_slots where active and database = current_database()")
        )
        result = source.cdc("rebuild")
        assert result.returncode == 0, result.stderr
        assert rows(pipeline, "from star.chance") != draw
        assert rows(pipeline, "from star.dim_customer order by 1") == members
        source.sql("insert into sales values (2, 1, 10, now())")
        eventually(lambda: rows(pipeline, CITIES) == [(1, "Oslo"), (2, "Oslo")])
        assert replicator.poll() is None


def test_a_failed_model_gives_exit_status_1_while_capture_goes_on(source):
    source.sql(TABLES)
    numbers = table("select id, name::int as n from shop.customers where id > 1")
    pipeline = source.project(models=STAR | {"numbers": numbers})
    pipeline.snapshot()
    source.sql("insert into customers values (2, 'two', 'Rome'); insert into sales values (2, 2, 10, now())")
    result = source.cdc("run", "--once")
    assert result.returncode == 1
    assert "Model numbers failed" in result.stderr
    assert rows(pipeline, CITIES) == [(1, "Oslo"), (2, "Rome")]
    source.sql("update customers set name = '2' where id = 2")
    assert source.cdc("run", "--once").returncode == 0
    assert rows(pipeline, "from star.numbers") == [(2, 2)]
