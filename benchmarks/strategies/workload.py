"""The seeded stream of transactions, and its record of them."""

import random
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from benchmarks.strategies import orders

INSERTS = DELETES = 0.2
"""The rest are updates. The table keeps its size."""
AGAIN, RECENT = 0.5, 1000
"""This share of updates and deletes goes to one of so many rows that were written last. Polls miss some of those."""


@dataclass(frozen=True)
class Transaction:
    """It changes no row twice, since no strategy promises to show the states inside a transaction."""

    version: int
    inserted: list[int] = field(default_factory=list)
    updated: list[int] = field(default_factory=list)
    deleted: list[int] = field(default_factory=list)

    @property
    def written(self) -> list[int]:
        return self.inserted + self.updated

    def statements(self) -> Iterator[str]:
        if self.inserted:
            yield f"{orders.INSERT} values {', '.join(f'({orders.row(key, self.version)})' for key in self.inserted)}"
        if self.updated:
            settings = ", ".join(f"{name} = {value}" for name, value in orders.changing("id", self.version).items())
            yield f"update orders set {settings}, updated_at = {orders.NOW} where {_among(self.updated)}"
        if self.deleted:
            yield f"delete from orders where {_among(self.deleted)}"


class Workload:
    """For a table with the ids 1 to `rows`, all at version 0. The caller commits each transaction that it draws."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.record: list[Transaction] = []
        self.deleted: set[int] = set()
        self._random = random.Random(rows)
        self._oldest_open = rows - rows * orders.OPEN_DAYS // orders.DAYS + 1
        self._newest = rows
        self._recent = deque([rows], RECENT)

    def draw(self, changes: int) -> Transaction:
        transaction, taken = Transaction(len(self.record) + 1), set[int]()
        for _ in range(changes):
            kind = self._random.random()
            if kind < INSERTS:
                transaction.inserted.append(self._newest + len(transaction.inserted) + 1)
            else:
                taken.add(key := self._pick(taken))
                (transaction.deleted if kind < INSERTS + DELETES else transaction.updated).append(key)
        self._newest += len(transaction.inserted)
        self._recent.extend(transaction.written)
        self.deleted.update(transaction.deleted)
        self.record.append(transaction)
        return transaction

    def _pick(self, taken: set[int]) -> int:
        is_again = self._random.random() < AGAIN
        key = self._random.choice(self._recent) if is_again else self._any_open()
        while key in taken or key in self.deleted:
            key = self._any_open()
        return key

    def _any_open(self) -> int:
        return self._random.randrange(self._oldest_open, self._newest + 1)


def _among(keys: list[int]) -> str:
    return f"id in ({', '.join(map(str, keys))})"
