"""The tables at one position, found by playing the journal up to there."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

from cdc_engine.changes import Op, Rows, TableSchema
from cdc_engine.connector import CHUNK_ROWS, Division
from cdc_engine.subsets import Buckets, Subset
from cdc_journal.journal import Journal, Row, to_arrow


class JournalSnapshot:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._end = journal, journal.end()
        self.position = journal.position(self._end)
        self.source_time = time.time_ns() // 1000

    def divide(self, table: TableSchema, layout: str | None) -> Division:
        return Division(parts=1, layout="", rows=None)

    def read(self, table: TableSchema, part: int) -> Iterator[Rows]:
        return self.select(table, None, None)

    def select(self, table: TableSchema, subset: Subset | None, columns: Sequence[str] | None) -> Iterator[Rows]:
        """A connector may return more rows than the subset has, so this one returns all."""
        wanted = [column for column in table.columns if not columns or column.name in columns]
        rows = self._rows(table)
        for first in range(0, len(rows), CHUNK_ROWS):
            yield to_arrow(wanted, rows[first : first + CHUNK_ROWS])

    def digests(self, table: TableSchema, buckets: Buckets, columns: Sequence[str]) -> None:
        return None

    def end(self) -> None:
        return None

    def _rows(self, table: TableSchema) -> list[Row]:
        rows: dict[tuple[Any, ...], Row] = {}
        for transaction in self._journal.transactions(self._journal.start, self._end):
            for change in (each for each in transaction.changes if each.table == table.details["table"]):
                key = tuple(change.row[name] for name in table.key)
                if change.op is Op.DELETE:
                    rows.pop(key, None)
                else:
                    rows[key] = change.row
        return list(rows.values())
