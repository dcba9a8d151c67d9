"""Transfers between accounts, whose total must hold in every state that a reader can see."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from tests.support.projects import rows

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
