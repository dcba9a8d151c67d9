"""A kill at any instant loses nothing and repeats nothing; SIGTERM ends cleanly."""

import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from cdc_engine import CdcError
from cdc_engine.errors import SourceError
from cdc_postgres.stream import PostgresStream
from tests.support.checks import assert_equal, is_streaming, made_on, states, versions
from tests.support.projects import eventually, rows

ACCOUNTS, TOTAL = 40, 40_000
BANK = f"""
    create table accounts (id int primary key, balance int not null, revision int not null default 0);
    create table transfers (id serial primary key, payer int, payee int, amount int, made_at timestamptz);
    insert into accounts select n, {TOTAL // ACCOUNTS} from generate_series(1, {ACCOUNTS}) n
"""
MODELS = {
    "dim_account": {
        "kind": "dimension",
        "key": "account_id",
        "track": "balance",
        "sql": "select id as account_id, balance, revision from shop.accounts",
    },
    "fact_transfer": {
        "kind": "fact",
        "key": "id",
        "dimensions": {"account_key": {"dimension": "dim_account", "by": "payer", "at": "made_at"}},
        "sql": "select id, payer, amount, made_at from shop.transfers",
    },
}
# A transfer revises two accounts, so the second figure ties the two tables together.
STAGING = "select sum(balance), sum(revision) - 2 * (select count(*) from shop.transfers) from shop.accounts"
STAR = """
    select sum(balance), sum(revision) - 2 * (select count(*) from star.fact_transfer)
    from star.dim_account where is_current
"""


@contextmanager
def transfers(source):
    """Yields a list that gains each account state that a transfer commits. Some transfers roll back."""
    committed, done = [], threading.Event()
    update = "update accounts set balance = balance + %s, revision = revision + 1 where id = %s returning *"

    def work(seed):
        chance = random.Random(seed)
        with source.connect() as connection:
            while not done.wait(0.02):
                payer, payee = sorted(chance.sample(range(1, ACCOUNTS + 1), 2))
                amount, aborts = chance.choice([-1, 1]) * chance.randint(1, 50), chance.random() < 0.1
                with connection.transaction(force_rollback=aborts):
                    states = [connection.execute(update, p).fetchone() for p in ((-amount, payer), (amount, payee))]
                    connection.execute(
                        "insert into transfers values (default, %s, %s, %s, now())", [payer, payee, amount]
                    )
                if not aborts:
                    committed.extend(states)

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(work, seed) for seed in range(3)]
        try:
            yield committed
        finally:
            done.set()
        for worker in workers:
            worker.result()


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

    for history, start, end in (
        ("shop_history.accounts", "_valid_from", "_valid_to"),
        ("star.dim_account", "valid_from", "valid_to"),
        ("shop_history.accounts", "_batch_id", "_closed_batch_id"),
    ):
        at_every_instant = f"""
            select distinct sum(balance) from (select distinct {start} as instant from {history})
            join {history} on {start} <= instant and ({end} is null or instant < {end}) group by instant
        """
        assert rows(pipeline, at_every_instant) == [(TOTAL,)]
    instants = rows(pipeline, "select distinct _valid_from from shop_history.accounts order by 1")
    batches = rows(pipeline, "select distinct batch_id from _cdc.batches order by 1")
    for (instant,), (batch,) in zip(chance.choices(instants, k=15), chance.choices(batches, k=15), strict=True):
        for moments in ({"as_of": instant}, {"known_at": batch}, {"as_of": instant, "known_at": batch}):
            assert rows(pipeline, STAGING, **moments) == [(TOTAL, 0)]


def test_a_batch_that_was_committed_but_not_acknowledged_is_not_repeated(source, monkeypatch):
    def crash(*_):
        raise SourceError("crashed", "")

    source.sql("create table t (id int, v text); alter table t replica identity full")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("insert into t values (1, 'a')")
    with monkeypatch.context() as patch:
        patch.setattr(PostgresStream, "acknowledge", crash)
        with pytest.raises(SourceError, match="crashed"):
            pipeline.run(once=True)
    assert versions(pipeline) == [(1, "a", True)]
    pipeline.run(once=True)
    assert versions(pipeline) == [(1, "a", True)]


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
def test_a_kill_right_after_schema_changes_keeps_every_commit(source):
    source.sql("create table t (id int primary key, v numeric, gone int); insert into t values (1, 1)")
    pipeline = source.project()
    with source.running():
        eventually(lambda: is_streaming(source))
        source.sql("alter table t rename v to w; alter table t drop gone, add v text, alter id type bigint")
        source.sql("update t set v = 'x'")
        eventually(lambda: rows(pipeline, "from shop.t") == [(1, 1, "x")])
        source.sql("insert into t values (2, 0.25, 'y')")
        before = eventually(lambda: len(found := versions(pipeline, "id, w, v")) == 3 and found)
    assert versions(pipeline, "id, w, v") == before
    pipeline.run(once=True)
    assert versions(pipeline, "id, w, v") == before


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
