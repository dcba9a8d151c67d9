"""A kill at any instant loses nothing and repeats nothing; SIGTERM ends cleanly."""

import random
import signal
import time
from collections import Counter

import pytest

from cdc_engine import CdcError
from tests.capture.bank import BANK, MODELS, STAGING, STAR, TOTAL, assert_total_held_at_every_instant, transfers
from tests.support.checks import assert_equal, is_streaming, made_on, states
from tests.support.projects import eventually, rows


def look(pipeline, seen, way):
    for query in (STAGING, STAR):
        try:
            found = rows(pipeline, query)
        except CdcError:
            # Only until the first commit may there be nothing to read.
            if seen["socket", query] or seen["file", query]:
                raise
        else:
            assert found == [(TOTAL, 0)]
            seen[way, query] += 1


@pytest.mark.slow
def test_kills_at_random_instants_lose_nothing_and_repeat_nothing(source):
    source.sql(BANK)
    pipeline = source.project(models=MODELS, batch={"max_wait": "20ms", "max_rows": 50})
    chance, seen = random.Random(7), Counter()
    # Kills are timed from a milestone, so that they fall in every phase on a machine of any speed.
    milestones = [
        lambda: True,
        lambda: (source.folder / "warehouse.duckdb").exists(),
        lambda: made_on(source),
        lambda: "slot" in made_on(source),
    ]
    with transfers(source) as committed:
        for milestone in milestones:
            with source.running() as process:
                eventually(milestone)
                time.sleep(chance.uniform(0, 0.1))
                assert process.poll() is None
            look(pipeline, seen, "file")
        for round_ in range(8):
            eventually(lambda: not is_streaming(source))
            with source.running() as process:
                eventually(lambda: is_streaming(source))
                end = time.monotonic() + chance.uniform(0, 1.5)
                while time.monotonic() < end:
                    look(pipeline, seen, "socket")
                if round_ == 4:
                    eventually(lambda: look(pipeline, seen, "socket") or seen["socket", STAR])
                assert process.poll() is None
            look(pipeline, seen, "file")
    pipeline.run(once=True)

    assert len(+seen) == 4
    assert rows(pipeline, STAGING) == rows(pipeline, STAR) == [(TOTAL, 0)]
    assert_equal(source, pipeline, "accounts")
    assert_equal(source, pipeline, "transfers")
    loaded = dict(rows(pipeline, "select id, revision from shop_history.accounts where _op = 'snapshot'"))
    logged = rows(pipeline, "select id, balance, revision from shop_history.accounts where _op <> 'snapshot'")
    assert logged
    assert sorted(logged) == sorted(state for state in committed if state[2] > loaded[state[0]])
    assert rows(pipeline, "select count(*) from shop_history.transfers") == [(len(committed) // 2,)]
    assert not rows(pipeline, "from _cdc.gaps")

    assert_total_held_at_every_instant(pipeline)
    instants = rows(pipeline, "select distinct _valid_from from shop_history.accounts order by 1")
    batches = rows(pipeline, "select distinct batch_id from _cdc.batches order by 1")
    for (instant,), (batch,) in zip(chance.choices(instants, k=15), chance.choices(batches, k=15), strict=True):
        for moments in ({"as_of": instant}, {"known_at": batch}, {"as_of": instant, "known_at": batch}):
            assert rows(pipeline, STAGING, **moments) == [(TOTAL, 0)]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_ends_cleanly(source, number):
    source.sql(BANK)
    pipeline = source.project(models=MODELS)
    with transfers(source), source.running() as process:
        eventually(lambda: is_streaming(source))
        process.send_signal(number)
        assert process.wait(60) == 0
    assert "Traceback" not in (source.folder / "run.log").read_text()
    assert rows(pipeline, STAGING) == [(TOTAL, 0)]
    pipeline.run(once=True)
    assert_equal(source, pipeline, "accounts")


@pytest.mark.slow
@pytest.mark.parametrize("obstacle", ["insert into t values (0)", "lock t"])
def test_sigterm_while_the_first_load_waits_leaves_nothing_behind(source, obstacle):
    source.sql("create table t (id int primary key)")
    source.project()
    waiting = "select 1 from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"
    with source.connect() as other, other.transaction():
        other.execute(obstacle)
        with source.running() as process:
            eventually(lambda: source.sql(waiting))
            process.terminate()
            assert process.wait(60) == 0
        assert made_on(source) == []


@pytest.mark.slow
def test_a_first_load_that_is_killed_half_way_shows_nothing(source):
    source.sql(f"{BANK}; create view gate as select 1 as id from pg_advisory_xact_lock_shared(1)")
    pipeline = source.project({"accounts": None, "transfers": None, "gate": {"capture": "compare"}}, models=MODELS)
    with transfers(source), source.connect() as keeper:
        keeper.execute("select pg_advisory_lock(1)")
        with source.running():
            eventually(lambda: source.sql("select 1 from pg_stat_activity where wait_event = 'advisory'"))
            assert states(pipeline) == {"loading"}
        assert states(pipeline) == {"loading"}
        assert not rows(pipeline, "from information_schema.tables where table_schema like 'shop%'")
    pipeline.run(once=True)
    assert_equal(source, pipeline, "accounts")
    assert rows(pipeline, STAR) == [(TOTAL, 0)]


@pytest.mark.slow
def test_tables_that_are_read_again_under_load_stay_in_step_with_the_others(source):
    source.sql(BANK)
    pipeline = source.project(models=MODELS)
    with transfers(source) as committed:
        pipeline.snapshot()
        for table in ("shop.accounts", "shop.transfers") * 2:
            goal = len(committed) + 20
            eventually(lambda: len(committed) > goal)  # noqa: B023
            pipeline.snapshot(table)
            assert rows(pipeline, STAGING) == rows(pipeline, STAR) == [(TOTAL, 0)]
    pipeline.run(once=True)
    assert rows(pipeline, STAGING) == rows(pipeline, STAR) == [(TOTAL, 0)]
    assert not rows(pipeline, "select 1 from shop_history.accounts group by id, revision having count(*) > 1")


@pytest.mark.slow
def test_sigterm_in_the_middle_of_the_first_load_ends_cleanly_and_teardown_clears_it(source):
    source.sql("""
        create table t (id int primary key);
        create view slow as select 1 as id from pg_sleep(200)
    """)
    pipeline = source.project({"t": None, "slow": {"capture": "compare"}})
    with source.running() as process:
        eventually(lambda: source.sql("select 1 from pg_stat_activity where wait_event = 'PgSleep'"))
        process.terminate()
        assert process.wait(60) == 0
    assert states(pipeline) == {"loading"}
    pipeline.teardown()
    assert made_on(source) == []
    assert states(pipeline) == set()
