"""Each source and the models have one writer, and several projects can share a warehouse."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from tempfile import TemporaryDirectory

import pytest
import yaml

from cdc_engine import Pipeline
from tests.support.checks import assert_equal, is_streaming, replicating
from tests.support.projects import eventually, rows
from tests.warehouse.team import PASSWORD, table

COPY = {"m": table("select * from shop.t")}


@pytest.mark.slow
def test_a_second_writer_is_refused_until_the_first_is_killed(shop, team, monkeypatch):
    pipeline = team.project(shop, models=COPY)
    with shop.running(), TemporaryDirectory() as elsewhere:
        eventually(lambda: team.has("star.m") and is_streaming(shop))
        here = shop.cdc("run", "--once")
        with monkeypatch.context() as patch:
            patch.setenv("TMPDIR", elsewhere)
            there, status = shop.cdc("run", "--once"), shop.cdc("status", "--json")
    assert (here.returncode, there.returncode) == (1, 1)
    assert "Another cdc process (pid" in here.stderr
    assert "Another cdc process is writing source shop" in there.stderr
    assert yaml.safe_load(status.stdout)["running"]
    assert PASSWORD not in repr([here, there, status]) + (shop.folder / "run.log").read_text()
    shop.sql("delete from t where id = 1")
    pipeline.run(once=True)
    assert_equal(shop, pipeline)
    assert not pipeline.status()["running"]


def test_commands_work_beside_a_replicator(shop, team):
    pipeline = team.project(shop, models=COPY)
    pipeline.snapshot()
    with replicating(pipeline):
        eventually(lambda: is_streaming(shop))
        beside = team.project(shop, models=COPY)
        assert beside.status()["running"]
        assert beside.check().passed
        team.sql("update _shop_live.t set v = 'wrong' where id = 1; delete from star.m")
        found = beside.verify()
        assert [entry["result"] for entry in found["tables"] + found["models"]] == ["differs", "differs"]
        beside.snapshot("shop.t")
        beside.rebuild()
        assert rows(beside, "select v from star.m order by id") == [("a",), ("b",)]


@pytest.mark.slow
def test_several_projects_feed_one_warehouse(source, team):
    def project(name, **settings):
        (path := source.folder / f"{name}.yaml").write_text(
            yaml.safe_dump({"name": source.name, "warehouse": team.url, "batch": {"max_wait": "10ms"}, **settings})
        )
        return Pipeline.from_file(path)

    source.sql("create table a (id int primary key); create table b (id int primary key)")
    feeders = [project(name, sources={f"from_{name}": {"url": source.url, "tables": [name]}}) for name in "ab"]
    modeller = project("models", models={"pairs": table("select id from from_a.a join from_b.b using (id)")})
    with ThreadPoolExecutor() as pool:
        list(pool.map(Pipeline.snapshot, feeders))
    ledger, seen = "select batch_id, recorded_at from _cdc.batches order by 1", []
    count = "select count(*) from from_a.a join from_b.b using (id)"
    with ExitStack() as stack:
        for pipeline in (*feeders, modeller):
            stack.enter_context(replicating(pipeline))
        for n in range(1, 11):
            source.sql(f"insert into a values ({n}); insert into b values ({n})")
            eventually(lambda n=n: seen.append(team.sql(ledger)) or team.sql(count) == [(n,)])
        eventually(lambda: team.has("star.pairs") and len(team.sql("table star.pairs")) == 10)
        assert [pipeline.status()["running"] for pipeline in (*feeders, modeller)] == [True] * 3
    ids, times = zip(*(final := team.sql(ledger)), strict=True)
    assert list(ids) == list(range(1, 23))
    assert list(times) == sorted(set(times))
    assert all(earlier == final[: len(earlier)] for earlier in seen)
    for pipeline in (*feeders, modeller):
        assert pipeline.check().passed
        found = pipeline.verify()
        assert [entry["result"] for entry in found["tables"] + found["models"]] == ["equal"]
    assert {entry["state"] for entry in modeller.status()["tables"]} == {"live"}


@pytest.mark.slow
@pytest.mark.parametrize("star", ["star", "public"])
def test_the_warehouse_may_be_the_source_s_own_database(shop, star):
    shop.sql("create publication of_another_tool for all tables")
    pipeline = shop.project("*.*", warehouse=shop.url, schema=star, models=COPY)
    pipeline.snapshot()
    with replicating(pipeline):
        for n in (11, 12):
            shop.sql(f"update t set n = {n}")
            eventually(lambda n=n: shop.sql(f"select distinct n from {star}.m") == [(n,)])
    pipeline.run(once=True)
    assert [entry["name"] for entry in pipeline.status()["tables"]] == ["shop.t"]
    assert shop.sql("select count(*) from _cdc.batches") == [(3,)]
