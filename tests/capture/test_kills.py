"""A kill at any instant loses nothing and repeats nothing; SIGTERM ends cleanly."""

import signal

import pytest

from tests.capture.bank import BANK, MODELS, STAGING, STAR, TOTAL, assert_kills_lose_and_repeat_nothing, transfers
from tests.support.checks import assert_equal, is_streaming, made_on, states
from tests.support.projects import eventually, rows


@pytest.mark.slow
def test_kills_at_random_instants_lose_nothing_and_repeat_nothing(source):
    source.sql(BANK)
    assert_kills_lose_and_repeat_nothing(
        source, lambda: is_streaming(source), lambda: made_on(source), lambda: "slot" in made_on(source)
    )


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
        assert not rows(pipeline, "select 1 from information_schema.tables where table_schema like 'shop%'")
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
