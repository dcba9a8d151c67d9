"""The journal's transactions after a position, in batches."""

import time
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from cdc_engine.batching import IDLE_INTERVAL
from cdc_engine.changes import ChangeBatch, Position, TableChanges, TableSchema
from cdc_engine.errors import TransientError
from cdc_journal.journal import Journal, Transaction, to_arrow

PAUSE = 0.1


class JournalStream:
    def __init__(
        self, journal: Journal, tables: Sequence[TableSchema], start: Position, until: Position | None, max_rows: int
    ) -> None:
        self._journal, self._tables, self._max_rows = journal, tables, max_rows
        self._next, self._until = int(start.offset), int(until.offset) if until else None
        self._last_batch = time.monotonic()
        self.finished = False

    def read(self) -> ChangeBatch | None:
        now = time.time_ns() // 1000
        transactions = self._take()
        self.finished = self._until is not None and self._next >= self._until
        # An empty batch now and then tells the engine that it is level with the source.
        if not (transactions or self.finished or time.monotonic() - self._last_batch >= IDLE_INTERVAL):
            time.sleep(PAUSE)
            return None
        self._last_batch = time.monotonic()
        changes = {table.name: _changes(table, transactions) for table in self._tables}
        return ChangeBatch(
            tables={name: each for name, each in changes.items() if len(each.ops)},
            commit_times=np.array([each.time for each in transactions], np.int64),
            commit_positions=pa.array([self._journal.position(t.start).offset for t in transactions], pa.string()),
            position=self._journal.position(self._next),
            source_time=transactions[-1].time if transactions else now,
        )

    def keep_alive(self) -> None:
        """A file has no connection to keep."""

    def acknowledge(self, position: Position) -> None:
        """The journal forgets nothing."""

    def _take(self) -> list[Transaction]:
        if not self._journal.is_unchanged(self._next):
            # The engine then connects again, and `resume` says what happened.
            raise TransientError("The journal was replaced while it was read.", "Try again.")
        taken, rows = [], 0
        for transaction in self._journal.transactions(self._next, self._until):
            taken.append(transaction)
            self._next, rows = transaction.end, rows + len(transaction.changes)
            if rows >= self._max_rows:
                break
        return taken


def _changes(table: TableSchema, transactions: Sequence[Transaction]) -> TableChanges:
    own = [
        (number, change)
        for number, transaction in enumerate(transactions)
        for change in transaction.changes
        if change.table == table.details["table"]
    ]
    return TableChanges(
        rows=to_arrow(table.columns, [change.row for _, change in own]),
        ops=np.array([change.op for _, change in own], np.int8),
        transactions=np.array([number for number, _ in own], np.int64),
    )
