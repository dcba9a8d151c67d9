"""The protocol between the engine and a kind of source.

A connector is a callable from `SourceSpec` to `Connector`, registered in the `cdc_engine.connectors`
entry point group under the URL scheme that it reads. One in `cdc_engine.triggers` serves the tables that
are captured by trigger; both describe all of the source's tables. It raises only the engine's errors,
without secrets in them. After a `TransientError` the engine closes it and makes a new one.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import pyarrow as pa

from cdc_engine.changes import Capture, ChangeBatch, Position, Rows, TableSchema
from cdc_engine.errors import CdcError, SourceError
from cdc_engine.subsets import Buckets, Subset

CHUNK_ROWS = 122_880
"""Chunks of a full read are stored fastest at exactly this size, a row group. Other sizes get rewritten."""
MANY_ROWS = 1_000_000
"""From here on, a table is too large to compare in full every minute."""


@dataclass(frozen=True)
class TableRequest:
    pattern: str
    """A table's name, with or without its schema; `*` and `?` are wildcards."""
    capture: Capture | None = None
    name: str | None = None
    """What to call the table, if not by its own name. The pattern then matches exactly one."""
    cursor: str | None = None
    """The column that polls go by, in any case. Only for `check`, which notes if it has no index."""


@dataclass(frozen=True)
class SourceSpec:
    name: str
    url: str = field(repr=False)
    tables: tuple[TableRequest, ...]
    """A table belongs to the first that matches it."""
    object_name: str
    """The name for whatever is made on the source."""
    owner: str
    """The warehouse's id. Objects on the source are marked with it, and refused if they bear another."""
    max_rows: int
    max_wait: float
    publication: str | None = None
    """One that the source's administrator made. It is checked, and never altered or dropped."""
    folder: Path = Path()
    """Where a relative path in the url starts."""


class Finding(NamedTuple):
    """Something that `cdc check` reports."""

    problem: str
    remedy: str
    statements: tuple[str, ...] = ()
    """SQL with which the source's administrator can mend it."""
    is_error: bool = True
    """Otherwise it is worth knowing, and stops nothing."""
    table: str | None = None
    """The staged name of the one table that it stands in the way of. None if it concerns the whole source."""

    @property
    def advice(self) -> str:
        script = "".join(f" {statement};" for statement in self.statements)
        return f"{self.remedy} The SQL for that:{script}" if script else self.remedy


def raise_first(findings: Iterable[Finding], kind: type[CdcError] = SourceError) -> None:
    """Problems are found as values, so that `check` can list them all where any other call raises the first."""
    for finding in findings:
        if finding.is_error:
            raise kind(finding.problem, finding.advice)


class Anchor(Enum):
    """How a snapshot relates to the log."""

    NONE = auto()
    START = auto()
    """The log is kept from the snapshot's position on, in place of any log kept before."""
    ALONGSIDE = auto()
    """The snapshot has a position in the log that is already being kept."""
    EXACT = auto()
    """Likewise, and every row is as near to that position as can be, even if that makes the read slower."""


class Division(NamedTuple):
    """How a table is cut into parts. Under one `layout`, a row stays in its part for as long as it is unchanged."""

    parts: int
    layout: str
    rows: int | None
    """An estimate."""


class Snapshot(Protocol):
    """Tables at one instant: every transaction before `position`, and none after, unless `end` says otherwise."""

    @property
    def position(self) -> Position | None: ...

    @property
    def source_time(self) -> int: ...

    def divide(self, table: TableSchema, layout: str | None) -> Division:
        """`layout` is that of an earlier read which was cut off. Keeping it lets the finished parts stand."""

    def read(self, table: TableSchema, part: int) -> Iterator[Rows]:
        """One part's rows, in chunks of bounded size. Several threads may each be reading a part."""

    def select(self, table: TableSchema, subset: Subset | None, columns: Sequence[str] | None) -> Iterator[Rows]:
        """Some rows, or all, with some columns in the table's order, or all. No two calls differ in their instant."""

    def digests(self, table: TableSchema, buckets: Buckets, columns: Sequence[str]) -> pa.Table | None:
        """As `DIGESTS`: for each bucket that has rows, a digest of these columns. None if the source cannot.

        Whatever else is read of the table must then be of the very same instant.
        """

    def end(self) -> Position | None:
        """Asked after the last part. If tables with a key may show later transactions, a position past them all."""


class Stream(Protocol):
    """The log, in commit order. `read` and `keep_alive` are called from one thread."""

    @property
    def finished(self) -> bool:
        """Whether the batch that ends at `until` has been returned."""

    def read(self) -> ChangeBatch | None:
        """The next batch, or None if none is due yet. Returns within a fraction of a second."""

    def keep_alive(self) -> None:
        """Called often while the engine has no room for another batch."""

    def acknowledge(self, position: Position) -> None:
        """Everything up to `position` is durable, and the source may forget it. Safe from any thread."""


class Connector(Protocol):
    def describe(self, *, all_must_exist: bool = False) -> list[TableSchema]:
        """The requested tables that exist now. Changes nothing, and is cheap enough to poll."""

    def check(self, position: Position | None) -> tuple[list[Finding], list[TableSchema]]:
        """Every problem at once, where other calls raise at the first; and the tables that can be described.

        Changes nothing.
        """

    def resume(self, position: Position) -> Position | None:
        """Where to go on from, or None if the log is no longer whole. Raises if the server has another past.

        That is `position` itself, unless the same transactions now come from a log with other offsets.
        """

    def prepare(self, tables: Sequence[TableSchema], position: Position | None) -> None:
        """Make the source log the changes of exactly these tables, given the position last committed."""

    def snapshot(self, tables: Sequence[TableSchema], anchor: Anchor) -> AbstractContextManager[Snapshot]:
        """Raises `TransientError` if a table no longer has the given schema."""

    def highest(self, table: TableSchema, column: str, ceiling: Any) -> Any:
        """The column's highest value, of those up to `ceiling` unless that is None."""

    def open_transactions(self) -> frozenset[str] | None:
        """A name for each transaction that may yet commit a write, or None if the source does not tell."""

    def mark(self) -> Position:
        """A position after every transaction committed so far, which a stream is sure to reach."""

    def stream(
        self, tables: Sequence[TableSchema], start: Position, until: Position | None
    ) -> AbstractContextManager[Stream]:
        """Changes to `tables` from `start`, ending exactly at `until` if that is given."""

    def backlog(self, position: Position) -> tuple[int, int | None]:
        """Bytes of log after `position`, and bytes that the source retains for us, if it retains any."""

    def teardown(self, position: Position | None) -> list[str]:
        """Remove what was made on the source, and name each thing removed."""

    def cancel(self) -> None:
        """Make a call that is waiting on the source fail. Safe from any thread."""

    def close(self) -> None: ...


class Reference(NamedTuple):
    """A foreign key, with both lists of columns in one order."""

    columns: tuple[str, ...]
    schema: str
    table: str
    parent_columns: tuple[str, ...]
    is_enforced: bool = True


class Outline(NamedTuple):
    """What a proposal needs to know of a table, and capture does not."""

    schema: str
    name: str
    visible: bool
    """Whether its name alone finds it."""
    required: Sequence[str] = ()
    """The columns that are never NULL."""
    unique: Sequence[tuple[str, ...]] = ()
    """Keys that hold for all rows. They may allow NULL."""
    indexed: Sequence[str] = ()
    """The columns that an index begins with."""
    references: Sequence[Reference] = ()
    rows: int = 0
    """An estimate, which need not go beyond `MANY_ROWS`."""
    fault: str | None = None
    """Why it cannot be read, where `check` would not tell."""


@runtime_checkable
class Outlining(Protocol):
    """What a connector adds to serve `cdc init`."""

    has_log: bool
    """Whether its kind of database can be captured from a log."""

    def outline(self) -> list[Outline]:
        """The requested tables, or without requests those that the url stands for. Changes nothing."""
