"""A restored warehouse repairs what it missed, however its tables are captured."""

import shutil
from uuid import uuid4

import fsspec
import pytest

from cdc_engine import ConfigError, Pipeline, SourceError
from tests.support import warehouses
from tests.support.checks import assert_equal, replicating, versions
from tests.support.landing import csv
from tests.support.mysql import MySQLSource
from tests.support.projects import eventually, rows

CAPTURES = {
    "t": {},
    "by_trigger": {"capture": "trigger"},
    "by_compare": {"capture": "compare"},
    "by_timestamp": {"capture": "timestamp", "cursor": "at"},
    "by_window": {"capture": "window", "cursor": "at", "window": "2d"},
}
MODELS = {"dim_t": {"kind": "dimension", "key": "id", "track": "v", "sql": "select id, v from shop.t"}}


def fall_behind(source, pipeline, tables):
    """Back up, let the warehouse take and acknowledge more, restore, and run."""

    def change(*statements):
        for statement in statements:
            for table in tables:
                source.sql(statement.format(table))
        pipeline.run(once=True)

    change("insert into {} values (1, 'a', now()), (2, 'b', now()), (3, 'same', now())")
    change("update {} set v = 'backed up', at = now() where id = 1")
    path = pipeline.backup(source.folder / "b")
    change("update {} set v = 'lost', at = now() where id = 1", "delete from {} where id = 2")
    change("update {} set v = 'last', at = now() where id = 1")
    pipeline.restore(path)
    assert rows(pipeline, "select v from shop.t where id = 1") == [("backed up",)]
    change("insert into {} values (4, 'new', now())")
    change("insert into {} values (5, 'newer', now())")
    for table in tables:
        assert rows(pipeline, f"select id, v from shop.{table} order by id") == list(
            source.sql(f"select id, v from {table} order by id")
        )
    assert pipeline.verify()["equal"]


def create(source, tables):
    for table in tables:
        source.sql(f"create table {table} (id int primary key, v varchar(20), at timestamp(6))")


def history(pipeline, table, key=1):
    return [v for id_, v, _ in versions(pipeline, table=table) if id_ == key]


def gaps(pipeline):
    return sorted(target for (target,) in rows(pipeline, "select target from _cdc.gaps where gap_from < gap_to"))


def test_a_slot_that_moved_on_consumed_triggers_and_polls(source):
    create(source, CAPTURES)
    fall_behind(source, pipeline := source.project(CAPTURES, models=MODELS), CAPTURES)
    for table in CAPTURES:
        assert (history(pipeline, table), history(pipeline, table, 3)) == (["a", "backed up", "last"], ["same"])
    assert gaps(pipeline) == sorted(f"shop.{table}" for table in CAPTURES)
    assert rows(pipeline, "select count(*) from star.dim_t where id = 1") == [(3,)]


def test_a_slot_under_an_administrators_publication(source):
    create(source, ["t"])
    source.sql("create publication theirs for table t")
    pipeline = source.project(sources={"shop": {"url": source.url, "tables": ["t"], "publication": "theirs"}})
    fall_behind(source, pipeline, ["t"])
    assert gaps(pipeline) == ["shop.t"]
    assert source.sql("select pubname from pg_publication") == [("theirs",)]


def test_a_trial_in_another_environment_leaves_the_original_its_slot(source):
    create(source, ["t"])
    (original := source.project(["t"])).snapshot()
    place = warehouses.setting(source.folder / "trial").get("warehouse", "trial.duckdb")
    (source.folder / "cdc.trial.yaml").write_text(f"warehouse: {place}")
    (trial := Pipeline.from_file(source.folder, env="trial")).restore(original.backup(source.folder / "b"))
    source.sql("insert into t values (1, 'a')")
    for pipeline in (trial, original):
        pipeline.run(once=True)
        assert_equal(source, pipeline)
    assert (gaps(trial), gaps(original)) == (["shop.t"], [])


def test_a_restore_in_place_under_the_wrong_environment_makes_no_second_slot(source):
    create(source, ["t"])
    (original := source.project(["t"])).snapshot()
    (source.folder / "cdc.other.yaml").write_text("timezone: UTC")
    (other := Pipeline.from_file(source.folder, env="other")).restore(original.backup(source.folder / "b"))
    with pytest.raises(ConfigError, match="follows source shop as"):
        other.run(once=True)
    original.run(once=True)


def test_a_binlog_that_reaches_back_loses_nothing(mysql, tmp_path):
    tables = {name: CAPTURES[name] for name in ("t", "by_trigger")}
    with MySQLSource(mysql, f"t{uuid4().hex[:12]}", tmp_path) as source:
        create(source, tables)
        fall_behind(source, pipeline := source.project(tables), tables)
        assert history(pipeline, "t") == ["a", "backed up", "lost", "last"]
        assert gaps(pipeline) == ["shop.by_trigger"]


def test_backups_taken_amid_commits_and_polls_carry_on(source):
    tables = {"t": {}, "u": {"capture": "compare", "every": "20ms"}}
    source.sql("create table t (id int primary key, v text); create table u (like t including all)")
    pipeline = source.project(tables, models=MODELS)
    pipeline.snapshot()
    with replicating(pipeline):
        eventually(lambda: pipeline.status()["running"])
        for number in range(5):
            source.sql(f"insert into t values ({number}, 'a'); insert into u values ({number}, 'a')")
            pipeline.backup(source.folder / f"b{number}")
    for number in (4, 2):
        pipeline.restore(source.folder / f"b{number}")
        pipeline.run(once=True)
        for table in tables:
            assert_equal(source, pipeline, table)


@pytest.mark.parametrize("archive", [None, "landing/done"])
def test_dated_files_give_the_same_timeline_again(landing, archive):
    pipeline = landing.dated(archive=archive)
    landing.load(1, csv(*(f"{n},a" for n in range(20))))
    path = pipeline.backup(landing.folder / "b")
    landing.load(5, csv(*(f"{n},b" for n in range(20))))
    landing.hold(7, csv("1,c"), "would delete")
    pipeline.accept("t_20240107.csv")
    timeline, files = landing.timeline(), landing.files()
    for _ in range(2):
        pipeline.restore(path)
        if not archive:
            with pytest.raises(SourceError, match="is held"):
                landing.run()
            pipeline.accept("t_20240107.csv")
        landing.run()
        assert (landing.timeline(), landing.files(), gaps(pipeline)) == (timeline, files, ["erp.t"])
    assert pipeline.verify()["equal"]


@pytest.mark.parametrize("is_remote", [False, True])
def test_archived_deltas_of_one_name_load_in_order_after_the_warehouse_is_lost(landing, is_remote):
    url = f"memory://{uuid4().hex}/in" if is_remote else str(landing.path)
    options = {"files": "day/t.csv", "mode": "delta", "op_column": "op", "source": {"path": url}}
    pipeline = landing.project(archive="../done" if is_remote else str(landing.folder / "done"), **options)

    def load(number):
        with fsspec.open(f"{url}/day/t.csv", "w") as file:
            file.write(csv(f"1,{number},U", f"{number},x,I", header="id,v,op"))
        landing.run()

    load(2)
    path = pipeline.backup(landing.folder / "b")
    for number in range(3, 12):
        load(number)
    expected = landing.rows()
    fresh = type(landing)(landing.folder / "fresh")
    fresh.project(archive="../done" if is_remote else str(landing.folder / "done"), **options).restore(path)
    fresh.run()
    assert fresh.rows() == expected
    assert fresh.rows("select v from erp_history.t where id = '1' order by _valid_from") == [
        (str(number),) for number in range(2, 12)
    ]


def test_an_archive_that_is_out_of_reach_or_unreadable_is_named(landing):
    pipeline, said = landing.dated(archive="landing/done"), []
    landing.load(1, csv("1,a"))
    path = pipeline.backup(landing.folder / "b")
    landing.load(2, csv("1,b"))
    (landing.path / "done" / "t_20240102.batch-2.csv").write_text("no,key\n1,2\n")
    with pytest.raises(SourceError, match=r"is restored, but .* done/t_20240102\.batch-2\.csv"):
        pipeline.restore(path)
    assert (landing.rows(), landing.doubted()) == ([("1", "a")], [])
    shutil.rmtree(landing.path)
    pipeline.restore(path, approve=said.append)
    assert "Files that erp has archived since will be missing" in said[0]
