"""Transfers between accounts, whose total must hold in every state that a reader can see."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from cdc_engine import CdcError
from tests.support import warehouses
from tests.support.checks import assert_equal
from tests.support.projects import eventually, rows

ACCOUNTS, TOTAL = 80, 80_000
BANK = f"""
    create table accounts (id int primary key, balance int not null, revision int not null default 0)
        with (fillfactor = 10);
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
    update = "update accounts set balance = balance + %s, revision = revision + 1 where id = %s"

    def work(seed):
        chance = random.Random(seed)
        with source.connect() as connection, connection.cursor() as cursor:
            while not done.wait(0.02):
                payer, payee = sorted(chance.sample(range(1, ACCOUNTS + 1), 2))
                amount, aborts = chance.choice([-1, 1]) * chance.randint(1, 50), chance.random() < 0.1
                cursor.execute("begin")
                cursor.executemany(update, [(-amount, payer), (amount, payee)])
                cursor.execute("insert into transfers values (default, %s, %s, %s, now())", [payer, payee, amount])
                cursor.execute("select * from accounts where id in (%s, %s)", [payer, payee])
                states = cursor.fetchall()
                cursor.execute("rollback" if aborts else "commit")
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


def assert_total_held_at_every_instant(pipeline):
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


def look(pipeline, seen, way):
    for query in (STAGING, STAR):
        try:
            found = rows(pipeline, query)
        except CdcError:
            # Only until the first commit may there be nothing to read.
            if seen["socket", query] or seen["file", query]:
                raise
        else:
            assert found == [(TOTAL, 0)], f"{query} gave {found}"
            seen[way, query] += 1


def assert_kills_lose_and_repeat_nothing(source, is_streaming, *setting_up):
    """The bank exists. `setting_up` are conditions that come true while capture is being set up."""
    pipeline = source.project(models=MODELS, batch={"max_wait": "20ms", "max_rows": 50})
    chance, seen = random.Random(7), Counter()
    # Kills are timed from a milestone, so that they fall in every phase on a machine of any speed.
    milestones = [lambda: True, lambda: warehouses.exists(pipeline), *setting_up]
    with transfers(source) as committed:
        for milestone in milestones:
            with source.running() as process:
                eventually(milestone)
                time.sleep(chance.uniform(0, 0.1))
                assert process.poll() is None
            look(pipeline, seen, "file")
        for round_ in range(8):
            eventually(lambda: not is_streaming())
            with source.running() as process:
                eventually(is_streaming)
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
