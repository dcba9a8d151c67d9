"""The changes of the two backlogs, which are the same for every source.

bulk: 2M changes to orders in transactions of 1,000: 60% inserts, 30% updates and 10% deletes, of random live rows.
oltp: 1M changes from pgbench's TPC-B-like transaction, which makes four changes in four tables.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

OLTP_CHECKED = {
    "pgbench_accounts": ("aid", "abalance"),
    "pgbench_tellers": ("tid", "tbalance"),
    "pgbench_branches": ("bid", "bbalance"),
    "pgbench_history": ("aid", "delta", "mtime"),
}


class Transaction(NamedTuple):
    """The ids of orders: `first` to `last` are inserted, and then the others are changed."""

    first: int
    last: int
    updated: list[int]
    deleted: list[int]


def bulk(scale: float) -> Iterator[Transaction]:
    inserts, random = 600 * (bulk_changes(scale) // 1000), np.random.default_rng(1)
    live, count = np.empty(inserts, np.int64), 0
    for first in range(0, inserts, 600):
        live[count : count + 600] = np.arange(first, first + 600)
        count += 600
        picks = random.choice(count, 400, replace=False)
        yield Transaction(first, first + 599, live[picks[:300]].tolist(), live[picks[300:]].tolist())
        for pick in sorted(picks[300:], reverse=True):
            count -= 1
            live[pick] = live[count]


def bulk_changes(scale: float) -> int:
    return 1000 * int(2000 * scale)


def oltp_branches(scale: float) -> int:
    """pgbench's scale: each branch has 10 tellers and 100,000 accounts."""
    return math.ceil(10 * scale)


def oltp_transactions(scale: float) -> int:
    """Even, for pgbench's two clients."""
    return 2 * int(125_000 * scale)


def oltp_changes(scale: float) -> int:
    return 4 * oltp_transactions(scale)
