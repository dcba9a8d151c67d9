"""What staging and the transformer need from a database engine.

Statements arrive in the working dialect (`cdc_engine.sql`), and an adapter renders them for its engine.
A statement that fails for its text or data raises `QueryError`; any other failure is a `WarehouseError`.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Protocol

import pyarrow as pa

from cdc_engine.changes import Column
from cdc_engine.errors import TransientError, WarehouseError
from cdc_engine.warehouse.kept import Dumped, Kept
from cdc_engine.warehouse.pieces import Take

Turn = Literal["batches", "models"]
NO_BACKUPS = (
    "A warehouse on Trino is not backed up or restored through cdc.",
    "Stop the replicator, and copy the catalog's metastore and its storage together. `cdc export` copies tables.",
)


class MoreMemoryGranted(TransientError):
    """A statement ran out of memory under a limit that has since been raised, so it is worth trying again."""


class WarehouseAway(WarehouseError):
    """Its server cannot be reached for now. A run has to start over from what was committed."""


class Overtaken(WarehouseError):
    """A table got other columns after the transaction began, which cannot see its rows then. Another try can."""


class InUse(WarehouseError):
    """Another program is writing it."""


class Session(Protocol):
    """One connection, for one thread at a time."""

    slices_windows: bool
    """Whether a window over very many rows has to be run on a slice of them at a time."""
    keeps_order: bool
    """Whether filters, and windows with an empty OVER clause, keep the order of a sorted subquery."""
    holds_nul: bool
    """Whether text and JSON may have the character U+0000."""
    holds_any_time: bool
    """Whether dates and times may be infinite, or outside the years 1 to 9999."""

    def transaction(self, *, read_only: bool = False) -> AbstractContextManager[None]:
        """Reads see one instant. Any exception rolls back; once the block ends, its writes are durable."""

    def take_turn(self, turn: Turn) -> None:
        """First in a transaction: wait for any other of its kind to end, in whichever process."""

    def has_schema(self, name: str) -> bool: ...

    def run(self, statement: str) -> int:
        """Returns the number of rows written."""

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """A small result as Python values. Select times as `epoch_us(...)`."""

    def value(self, query: str) -> Any:
        """The first column of the only row."""

    def read(self, query: str) -> pa.Table:
        """A user's query. Anything but a single statement that only reads is refused."""

    def stream(self, query: str, take: Take) -> None:
        """As `read`, a piece at a time. `take` must not use this session."""

    def contents(self) -> list[Kept]:
        """What a backup takes, as the open transaction sees it."""

    def dump(self, table: Kept, take: Take) -> None:
        """A table's rows, exactly, in a form that only this adapter has to read."""

    def bind(self, query: str) -> None:
        """Raises `QueryError` unless DuckDB would take the query. Runs nothing."""

    def describe(self, query: str) -> tuple[Column, ...]:
        """The columns of a query that reads no table, without running it."""

    def estimate(self, table: str) -> int:
        """About how many rows it has, at no cost."""

    def index(self, table: str, columns: Sequence[Column], *, is_key: bool = False) -> None:
        """Told that few rows at a time will be looked up by these columns, once the table has been filled."""

    def scratch(self, query: str) -> tuple[str, int]:
        """Store a query's result until the next transaction ends. Returns its name and its row count."""

    def make_room(self, rows: int) -> None:
        """Told before statements that join or sort this many rows."""

    def discard(self, *scratch: str) -> None:
        """Free scratch tables early."""

    def expose(self, data: pa.Table) -> AbstractContextManager[str]:
        """A name under which statements can read `data`."""

    def close(self) -> None: ...


class Warehouse(Protocol):
    def session(self) -> Session: ...

    def lift_memory_limit(self) -> None:
        """Capture needs little memory however large its work, but models run far faster with plenty."""

    def interrupt(self) -> None:
        """Make every running statement raise `Interrupted`. Safe from any thread."""

    def scrub(self) -> None:
        """Make deleted rows unrecoverable from storage, as far as the engine can. Call it after their commit.

        On DuckDB that is done by the time the warehouse is closed.
        """

    def close(self) -> None: ...


class Site(Protocol):
    """Where a warehouse is or will be, with no replicator on it."""

    def present(self) -> Warehouse | None:
        """Raises `WarehouseError` if what is there cannot be opened."""

    def replace(self, contents: Sequence[Kept], dumped: Dumped, finish: Callable[[Session], None]) -> Warehouse:
        """All or nothing. `finish` runs in a transaction on the new contents, before anyone else can see them."""

    def close(self) -> None: ...


class Server(Warehouse, Protocol):
    """One that several processes use at once. Its *parts* are each source, and the models."""

    def claim(self, parts: Collection[str]) -> None:
        """Become the one writer of these parts, until closed. Raises `InUse`."""

    def ready(self, *, with_grants: bool) -> None:
        """Told once the engine's own tables exist."""

    def is_claimed(self, parts: Collection[str]) -> bool: ...

    def faults(self) -> list[tuple[str, str, str]]:
        """What would stop a run, each with its remedy and the SQL for that."""
