"""`Warehouse.scrub`: deleted rows leave the storage."""

import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

from cdc_engine.errors import WarehouseError
from cdc_engine.warehouse.embedded import DuckDBWarehouse
from cdc_engine.warehouse.postgres import PostgresWarehouse
from tests.support import warehouses

SECRET = "zzz-Wq7#Kx9!Pv3"


def fill(warehouse):
    with closing(warehouse.session()) as session:
        session.run("CREATE SCHEMA _s; CREATE TABLE _s.t (id INT, v VARCHAR)")
        session.run(f"INSERT INTO _s.t VALUES (1, 'kept'), (2, '{SECRET}')")
        session.run("CREATE SCHEMA s; CREATE VIEW s.t AS SELECT id, v FROM _s.t")


def delete(warehouse):
    with closing(warehouse.session()) as session:
        session.run("DELETE FROM _s.t WHERE id = 2")


def has_secret(folder):
    return any(SECRET.encode()[:8] in path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def path(tmp_path):
    """Of a warehouse whose file still holds a deleted row."""
    path = tmp_path / "it's.duckdb"
    for step in (fill, delete):
        with closing(DuckDBWarehouse(path, "UTC")) as warehouse:
            step(warehouse)
    assert has_secret(tmp_path)
    return path


def assert_scrubbed(path, rows=((1, "kept"),)):
    assert not has_secret(path.parent)
    assert list(path.parent.iterdir()) == [path]
    with closing(DuckDBWarehouse(path, "UTC")) as warehouse:
        assert warehouse.session().rows("FROM s.t") == list(rows)


def test_no_byte_of_a_deleted_row_is_left_and_later_commits_are_kept(path):
    path.chmod(0o640)
    with closing(DuckDBWarehouse(path, "UTC")) as warehouse:
        (reader := warehouse.session()).run("BEGIN; FROM s.t")
        session = warehouse.session()
        session.run(f"INSERT INTO _s.t VALUES (2, '{SECRET}')")
        delete(warehouse)
        warehouse.scrub()
        reader.run("ROLLBACK")
        session.run("INSERT INTO _s.t VALUES (3, 'later')")
    assert_scrubbed(path, [(1, "kept"), (3, "later")])
    assert path.stat().st_mode & 0o777 == 0o640


def test_the_next_writer_finishes_a_scrub_that_was_killed(path):
    script = f"""
import os, pathlib, sys
from {DuckDBWarehouse.__module__} import DuckDBWarehouse
DuckDBWarehouse(pathlib.Path(sys.argv[1]), "UTC").scrub()
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script, path], check=True)
    DuckDBWarehouse(path, "UTC", read_only=True).close()
    assert has_secret(path.parent)
    DuckDBWarehouse(path, "UTC").close()
    assert_scrubbed(path)


def test_a_rewrite_that_fails_says_so_and_is_tried_again(path):
    (in_the_way := path.with_name(f"{path.name}.rewriting")).touch()
    with pytest.raises(WarehouseError, match="Cannot write"), closing(DuckDBWarehouse(path, "UTC")) as warehouse:
        warehouse.scrub()
    in_the_way.unlink()
    DuckDBWarehouse(path, "UTC").close()
    assert_scrubbed(path)


def test_postgres_vacuums_the_engines_tables_and_no_others(tmp_path):
    url = warehouses.url_for(tmp_path)
    with closing(PostgresWarehouse(url, "UTC")) as warehouse, psycopg.connect(url, autocommit=True) as user:
        user.execute("create schema _theirs; create table _theirs.t (id int)")
        warehouse.claim([])
        fill(warehouse)
        delete(warehouse)
        warehouse.scrub()
        sizes = "select relnamespace::regnamespace::text, reltuples from pg_class where relname = 't' and relkind = 'r'"
        assert dict(user.execute(sizes)) == {"_s": 1, "_theirs": -1}
