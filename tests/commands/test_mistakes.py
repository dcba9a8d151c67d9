"""Each mistake gives one clear message and the right status, shows no password, and leaves nothing behind."""

import socket

import pytest

from cdc_engine.demo.servers import Postgres
from tests.support.checks import made_on
from tests.support.projects import Source

TABLE = "create table orders (id int primary key, amount int)"


def assert_refused(source, status, *words, command=("run",)):
    done = source.cdc(*command)
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    problem, _remedy = done.stderr.splitlines()
    assert problem.startswith("Error: ")
    for word in words:
        assert word in done.stderr
    for password in ("hunter", source.server.url().split(":")[2].partition("@")[0]):
        assert password not in done.stderr
    assert made_on(source) == []


@pytest.mark.parametrize(
    ("url", "status", "words"),
    [
        ("postgress://postgres:hunter2@{host}/postgres", 2, "postgresql://"),
        ("postgresql://postgres:x@hunter2@{host}/postgres", 2, "%40"),
        ("postgresql://postgres:hunter%zz@{host}/postgres", 2, "not a valid PostgreSQL URL"),
        ("postgresql://postgres:hunter%ff@{host}/postgres", 2, "not a valid PostgreSQL URL"),
        ("postgresql://postgres:hunter2@{host}/postgres", 1, "password authentication failed"),
    ],
)
def test_a_bad_url_or_password(source, url, status, words):
    source.url = url.format(host=f"127.0.0.1:{source.server.port}")
    source.project()
    assert_refused(source, status, "shop", words)


def test_a_server_that_is_down(source):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        source.url = f"postgresql://postgres:hunter2@127.0.0.1:{reserved.getsockname()[1]}/postgres"
        source.project()
        assert_refused(source, 1, "Cannot connect to source shop", "host and port")


@pytest.mark.slow
def test_wal_level_too_low(tmp_path):
    with Postgres(wal_level="replica", fsync="off") as server, Source(server, "low", tmp_path) as source:
        source.sql(TABLE)
        source.project()
        assert_refused(source, 1, "wal_level = replica", "ALTER SYSTEM SET wal_level = logical")


def test_a_missing_table(source):
    source.sql(TABLE)
    source.project(["order"])
    assert_refused(source, 2, "no table `order`", "Did you mean `orders`?")


def test_a_misspelt_key(source):
    source.project()
    path = source.folder / "cdc.yaml"
    path.write_text(path.read_text().replace("tables:", "tabels:"))
    assert_refused(source, 2, "cdc.yaml, line 5", "tabels", "Did you mean `tables`?")


@pytest.mark.parametrize(
    ("sql", "words"),
    [
        ("select id from shop.orders where (", "sales"),
        ("select id, amont from shop.orders", "amont"),
        ("select id from shop.order", "shop.order"),
    ],
)
def test_broken_model_sql(source, sql, words):
    source.sql(TABLE)
    source.project(models={"sales": {"kind": "table", "key": "id", "sql": sql}})
    assert_refused(source, 2, "sales", words)


def test_reading_again_a_table_that_is_not_captured(source):
    source.sql(TABLE)
    source.project()
    assert_refused(source, 2, "Did you mean `shop.orders`?", command=["snapshot", "--table", "shop.order"])


def test_a_query_before_the_first_load(source):
    source.project()
    assert_refused(source, 1, "no warehouse", "cdc snapshot", command=["query", "select 1"])


def test_a_warehouse_that_is_not_a_database(source):
    source.project()
    (source.folder / "warehouse.duckdb").write_text("notes\n" * 5000)
    assert_refused(source, 1, "Cannot open the warehouse")


def test_a_warehouse_that_is_a_data_file(source):
    source.sql(TABLE)
    (source.folder / "data.csv").write_text("a,b\n1,2\n")
    source.project(warehouse="data.csv")
    assert_refused(source, 1, "not a DuckDB database", command=["snapshot"])
