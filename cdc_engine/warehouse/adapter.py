"""What staging and the transformer need from a database engine.

Statements arrive in the working dialect (`cdc_engine.sql`), and an adapter renders them for its engine.
A statement that fails for its text or data raises `QueryError`; any other failure is a `WarehouseError`.
"""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import pyarrow as pa

from cdc_engine.changes import Column
from cdc_engine.errors import TransientError


class MoreMemoryGranted(TransientError):
    """A statement ran out of memory under a limit that has since been raised, so it is worth trying again."""


class Session(Protocol):
    """One connection, for one thread at a time."""

    def transaction(self, *, read_only: bool = False) -> AbstractContextManager[None]:
        """Reads see one instant. Any exception rolls back; once the block ends, its writes are durable."""

    def run(self, statement: str) -> int:
        """Returns the number of rows written."""

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """A small result as Python values. Select times as `epoch_us(...)`."""

    def value(self, query: str) -> Any:
        """The first column of the only row."""

    def read(self, query: str) -> pa.Table:
        """A user's query. Anything but a single statement that only reads is refused."""

    def describe(self, query: str) -> tuple[Column, ...]:
        """The columns of a query, without running it."""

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

    def close(self) -> None: ...
