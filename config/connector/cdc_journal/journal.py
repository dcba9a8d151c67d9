"""The source: a file of JSON lines that only ever grows.

The first line names the journal and declares its tables. Each later line is one transaction:

    {"id": "a1", "tables": {"tasks": {"key": ["id"], "columns": {"id": "BIGINT", "title": "VARCHAR"}}}}
    {"at": "2024-05-01T09:00Z", "changes": [["put", "tasks", {"id": 1, "title": "Plan"}]]}
    {"at": "2024-05-01T10:00Z", "changes": [["delete", "tasks", {"id": 1}]]}

A transaction is committed by its line end, and a position is the byte at which a line starts.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from cdc_engine.changes import Column, Op, Position, Rows, TableSchema
from cdc_engine.errors import SourceError, TransientError

Row = dict[str, Any]

# A put says nothing of whether its key existed, which is just what UPDATE means.
_OPS = {"put": Op.UPDATE, "delete": Op.DELETE}
_TYPES = {
    "BIGINT": (int, pa.int64()),
    "BOOLEAN": (bool, pa.bool_()),
    "VARCHAR": (str, pa.large_string()),
}


class Change(NamedTuple):
    op: Op
    table: str
    row: Row


class Transaction(NamedTuple):
    start: int
    end: int
    time: int
    changes: list[Change]


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path
        header = next(self._lines(0), b"")
        with self._decoding(0):
            self.tables = {name: _schema(name, table) for name, table in json.loads(header)["tables"].items()}
        self.start = len(header)
        self.identity = _identity(header)

    def position(self, byte: int) -> Position:
        """Padded, because offsets are compared as text."""
        return Position(f"{byte:016}", self.identity)

    def end(self) -> int:
        return sum(map(len, self._lines(0)))

    def is_unchanged(self, byte: int) -> bool:
        """Whether the file still has this first line, and a line that ends just before `byte`."""
        return _identity(next(self._lines(0), b"")) == self.identity and next(self._lines(byte - 1), b"") == b"\n"

    def transactions(self, start: int, end: int | None) -> Iterator[Transaction]:
        for line in self._lines(start):
            if end is not None and start >= end:
                return
            with self._decoding(start):
                entry = json.loads(line)
                time = round(datetime.fromisoformat(entry["at"]).timestamp() * 1_000_000)
                changes = [self._change(*change) for change in entry["changes"]]
            yield Transaction(start, start + len(line), time, changes)
            start += len(line)

    def _change(self, op: str, table: str, row: Row) -> Change:
        schema = self.tables[table]
        for column in schema.columns:
            value = row.get(column.name)
            is_sound = column.name not in schema.key if value is None else type(value) is _TYPES[column.type][0]
            if not is_sound or (isinstance(value, int) and not -(2**63) <= value < 2**63):
                raise ValueError(column.name)
        return Change(_OPS[op], table, row)

    def _lines(self, start: int) -> Iterator[bytes]:
        try:
            with self._path.open("rb") as file:
                file.seek(start)
                for line in file:
                    if not line.endswith(b"\n"):
                        return  # It is still being written.
                    yield line
        except OSError as error:
            raise TransientError(f"{self._path} cannot be read: {error.strerror}.", "Check the url.") from None

    @contextmanager
    def _decoding(self, byte: int) -> Iterator[None]:
        """Damage stops the run. The message quotes nothing, since the project may hide some columns."""
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise SourceError(f"{self._path} has a malformed line at byte {byte}.", "Correct that line.") from None


def to_arrow(columns: Sequence[Column], rows: Sequence[Row]) -> Rows:
    return Rows(pa.Table.from_pylist(rows, pa.schema({column.name: _TYPES[column.type][1] for column in columns})))


def _identity(header: bytes) -> str:
    return hashlib.sha256(header).hexdigest()


def _schema(name: str, table: Row) -> TableSchema:
    columns, key = table["columns"], tuple(table["key"])
    if not (key and set(key) <= set(columns) and set(columns.values()) <= set(_TYPES)):
        raise ValueError(name)
    # The details are stored with the table, and say where it came from even if `from` renames it.
    return TableSchema(name, tuple(Column(*column) for column in columns.items()), key, details={"table": name})
