"""Readers on other connections do not wait, and see whole batches."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cdc_engine.transform import records
from cdc_engine.warehouse.postgres import results
from cdc_engine.warehouse.postgres.session import PostgresSession
from tests.capture.bank import BANK, MODELS, STAGING, STAR, TOTAL, transfers
from tests.support.checks import replicating
from tests.support.projects import eventually, rows
from tests.warehouse.team import table, view

WAITING = "select 1 from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'"


@pytest.mark.slow
def test_the_total_holds_before_every_commit_and_between_them(source, team, monkeypatch):
    source.sql(BANK)
    pipeline = team.project(source, models=MODELS, batch={"max_wait": "20ms"})
    pipeline.snapshot()
    commit, counts = PostgresSession.commit, set()

    def look():
        assert reader.execute(STAGING).fetchall() == reader.execute(STAR).fetchall() == [(TOTAL, 0)]
        counts.update(reader.execute("select count(*) from star.fact_transfer"))
        return len(counts)

    monkeypatch.setattr(PostgresSession, "commit", lambda session: (look(), commit(session)))
    with team.connect() as reader, transfers(source), replicating(pipeline) as running:
        for step in (pipeline.rebuild, lambda: pipeline.snapshot("shop.accounts"), pipeline.verify):
            goal = len(counts) + 2
            eventually(lambda goal=goal: look() >= goal or running.done())
            step()


def test_a_rebuild_with_other_columns_shows_the_old_star_until_it_commits(shop, team, monkeypatch):
    models = {"m": table("select id, v from shop.t"), "w": view("select * from star.m"), "x": view("select 1 as id")}
    team.project(shop, models=models).snapshot()
    team.sql("create view public.report as select id from star.w", team.engine)
    save, seen = records.save, []

    def look():
        return [team.sql(f"select * from {name} where id = 1") for name in ("star.m", "star.w", "star.x", "report")]

    monkeypatch.setattr(records, "save", lambda *arguments: (seen.append(look()), save(*arguments)))
    models |= {"m": table("select id, n from shop.t"), "x": table("select id, v from shop.t")}
    team.project(shop, models=models).run(once=True)
    assert seen == [[[(1, "a")], [(1, "a")], [(1,)], [(1,)]]]
    assert look() == [[(1, 10)], [(1, 10)], [(1, "a")], [(1,)]]


def test_a_long_report_goes_on_through_a_rebuild_and_keeps_its_rows(shop, team):
    pipeline = team.project(shop, models={"m": table("select id, v from shop.t")})
    pipeline.snapshot()
    with team.connect() as report:
        report.execute("begin isolation level repeatable read; table star.m; table shop.t")
        shop.sql("delete from t where id = 2")
        pipeline.run(once=True)
        pipeline.rebuild()
        pipeline.snapshot("shop.t")
        assert report.execute("select count(*) from star.m, shop.t").fetchall() == [(4,)]
    assert team.sql("table star.m") == [(1, "a")]


@pytest.mark.parametrize("held", ["shop.t", "star.m"])
def test_a_change_of_columns_waits_for_a_long_report_and_others_do_not(shop, team, held):
    pipeline = team.project(shop, models={"m": table("select * from shop.t")})
    pipeline.snapshot()
    shop.sql("alter table t alter n type bigint")
    with ThreadPoolExecutor(1) as pool, team.connect() as report:
        report.execute(f"begin; table {held}")
        running = pool.submit(pipeline.run, once=True)
        eventually(lambda: team.sql(WAITING))
        assert team.sql("select count(*) from star.m, shop.t, shop_history.t") == [(8,)]
        report.execute("commit")
        running.result()
    assert team.sql("select distinct pg_typeof(n)::text from star.m") == [("bigint",)]


@pytest.mark.parametrize("name", ["shop.t", "star.m"])
@pytest.mark.parametrize("change", ["alter n type bigint", "rename n to k"])
def test_a_query_that_a_change_of_columns_overtakes_still_has_the_rows(shop, team, monkeypatch, name, change):
    pipeline, read = team.project(shop, models={"m": table("select * from shop.t")}), results.stream
    pipeline.snapshot()
    shop.sql(f"alter table t {change}")

    def overtaken(*arguments):
        monkeypatch.setattr(results, "stream", read)
        pipeline.run(once=True)
        return read(*arguments)

    monkeypatch.setattr(results, "stream", overtaken)
    assert rows(pipeline, f"from {name} order by id") == [(1, "a", 10), (2, "b", 20)]


@pytest.mark.slow
def test_a_reader_of_two_tables_that_change_together_is_not_left_waiting(shop, team):
    shop.sql("create table u (id int primary key)")
    pipeline = team.project(shop)
    pipeline.snapshot()
    shop.sql("alter table t add extra int; alter table u add extra int")
    with ThreadPoolExecutor(1) as pool, team.connect() as report:
        report.execute("set lock_timeout = '20s'; begin; table shop.u")
        running = pool.submit(pipeline.run, once=True)
        eventually(lambda: team.sql(WAITING))
        report.execute("table shop.t; commit")
        running.result()
    assert team.sql("select count(t.extra), count(u.extra) from shop.t, shop.u") == [(0, 0)]
