"""What only a warehouse on a server has: other people's objects, other replicators, and tables that change unseen."""

import psycopg
import pytest

from cdc_engine import WarehouseError
from cdc_engine.copies.backup import BackupWriter
from cdc_engine.runtime import access
from tests.copies.test_backup import MODELS, everything
from tests.support import warehouses
from tests.support.landing import Landing, csv


@pytest.fixture
def pipeline(landing):
    pipeline = landing.dated(top={"models": MODELS, "warehouse": warehouses.url_for(landing.folder)})
    landing.load(1, csv("1,a"))
    return pipeline


@pytest.fixture
def user(pipeline):
    with psycopg.connect(pipeline.project.server, autocommit=True) as connection:
        yield connection


def test_an_empty_database_gets_the_same_tables_views_and_indexes(pipeline, tmp_path):
    before, fresh = everything(pipeline, but=("batches", "gaps")), Landing(tmp_path / "fresh")
    assert before['"star"."dim_t"'][1]
    fresh.dated(top={"models": MODELS, "warehouse": warehouses.url_for(fresh.folder)})
    fresh.pipeline.restore(pipeline.backup(tmp_path / "b"))
    assert everything(fresh.pipeline, but=("batches", "gaps")) == before
    fresh.load(2, csv("1,b"))
    assert fresh.pipeline.verify()["equal"]


def test_others_tables_views_and_grants_stay(landing, pipeline, user, tmp_path):
    path = pipeline.backup(tmp_path / "b")
    landing.load(2, csv("1,b"))
    user.execute("""
        create table star.theirs as select 1 as n; create index theirs_v on star.dim_t (v);
        create view public.report as select v from star.dim_t where id = '1'; grant select on star.dim_t to pg_monitor
    """)
    pipeline.restore(path)
    assert user.execute("""
        select n, v, has_table_privilege('pg_monitor', 'star.dim_t', 'select'), to_regclass('star.theirs_v') is not null
        from star.theirs, public.report
    """).fetchall() == [(1, "a", True, True)]


def test_a_view_on_a_table_that_would_go_prevents_the_restore(landing, pipeline, user, tmp_path):
    path, said = pipeline.backup(tmp_path / "b"), []
    later = {"later": {"kind": "table", "key": "id", "sql": "select id from erp.t"}}
    landing.dated(top={"models": MODELS | later, "warehouse": pipeline.project.server})
    landing.run()
    user.execute("create view public.report as select * from star.later")
    with pytest.raises(WarehouseError, match=r"view public\.report would no longer work"):
        pipeline.restore(path, approve=said.append)
    assert "These go, as the backup lacks them: star.later." in said[0]
    assert user.execute("select * from public.report").fetchall() == [("1",)]


def test_the_replicator_of_another_source_prevents_the_restore(pipeline, tmp_path):
    path, other = pipeline.backup(tmp_path / "b"), Landing(tmp_path / "other")
    sources = {"crm": {"path": "landing", "tables": {"t": {"files": "t*"}}}}
    with (
        access.own(other.project(top={"sources": sources, "warehouse": pipeline.project.server}).project),
        pytest.raises(WarehouseError, match="Stop all of its replicators"),
    ):
        pipeline.restore(path, approve=pytest.fail)


@pytest.mark.parametrize(
    "change",
    [
        "alter table _cdc.files alter number type bigint using number + 0",
        "alter table _cdc.sources rename to gone",
    ],
)
def test_a_backup_locks_no_table_for_long_and_starts_over_if_one_is_replaced(pipeline, user, monkeypatch, change):
    add, changes = BackupWriter.add, [change]

    def add_after_a_change(writer, number, piece):
        # By the fifth table, the first has been copied.
        if number == 5 and changes:
            first = writer._about["contents"][0]
            user.execute(f"set lock_timeout = '20s'; lock {first['schema']}.{first['name']}; {changes.pop()}")
        add(writer, number, piece)

    monkeypatch.setattr(BackupWriter, "add", add_after_a_change)
    path = pipeline.backup(pipeline.project.folder / "b")
    before = everything(pipeline, but=("batches", "gaps"))
    fresh = Landing(pipeline.project.folder / "fresh")
    fresh.dated(top={"warehouse": warehouses.url_for(fresh.folder)}).restore(path)
    assert (changes, everything(fresh.pipeline, but=("batches", "gaps"))) == ([], before)
