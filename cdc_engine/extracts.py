"""The protocol between the engine and a folder of files.

A callable from `FolderSpec` to `Folder` is registered as `files` in the `cdc_engine.folders` entry point group.
Like any connector it raises only the engine's errors, without secrets in them.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdc_engine.changes import Column
from cdc_engine.errors import SourceError

Format = Literal["csv", "fixed", "excel", "parquet", "jsonl"]

REJECTS = pa.schema({"line": pa.int64(), "reason": pa.large_string(), "raw": pa.large_string()})


class Unreadable(SourceError):
    """A file cannot be read without guessing. `problem` completes "The file is held: ..."."""


class Ambiguous(Unreadable):
    """A value has two readings, and nothing says which is meant."""


class SeveralSheets(Unreadable):
    """Any of a workbook's sheets may hold the table."""

    sheets: tuple[str, ...] = ()


class StillWritten(Exception):
    """The file changed, or went, while it was being read."""


@dataclass(frozen=True)
class FolderSpec:
    name: str
    path: str = field(repr=False)
    connection: Mapping[str, str] = field(repr=False)
    start: Path = Path()
    """Where a relative path starts."""


class Habits(NamedTuple):
    """How a file writes the values that have two readings. None where it does not show."""

    has_decimal_point: bool | None = None
    is_day_first: bool | None = None


@dataclass(frozen=True)
class Layout:
    """How a table's files are read. Whatever is None is worked out from each file."""

    key: tuple[str, ...] = ()
    columns: tuple[Column, ...] = ()
    """Those with a declared type, which is spelt as DuckDB's. Any other is text."""
    known: tuple[str, ...] = ()
    """Other names that the table has. A header that spells one differently still means it."""
    op_column: str | None = None
    ops: Mapping[str, bool] = field(default_factory=dict)
    """For each flag, in lower case, whether it deletes."""
    timezone: str = "UTC"
    hidden: tuple[str, ...] = ()
    """The columns that are excluded or hashed."""
    habits: Habits = field(default_factory=Habits)
    """Those of the table's other files, for one that would be ambiguous by itself."""
    format: Format | None = None
    delimiter: str | None = None
    quote: str = '"'
    encoding: str | None = None
    header: bool | int | tuple[str, ...] | None = None
    """Whether there is one, or its line, or the names for a file that has none."""
    footer: int = 0
    """How many lines or rows at the end are passed over, not counting blank ones."""
    null_values: tuple[str, ...] = ()
    date_format: tuple[str, ...] = ()
    decimal: str | None = None
    widths: Mapping[str, int] | tuple[int, ...] | None = None
    width_unit: Literal["characters", "bytes"] = "characters"
    sheet: str | None = None

    @property
    def is_secret(self) -> bool:
        """No value may be quoted in a reject or a message."""
        return bool(self.hidden)


def plain(name: str) -> str:
    """The same for `Unit Price`, `unit_price` and `UNITPRICE`."""
    return re.sub(r"[\s_.\-\ufeff]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


class Listed(NamedTuple):
    name: str
    """From the folder, with `/` between its parts."""
    stamp: str
    """Changes with the content, as far as the store can tell without reading it."""
    quiet_for: float = 0.0
    """Seconds for which it is known not to have changed."""


class Chunk(NamedTuple):
    """Some of a file's rows, in no particular order."""

    values: pa.Table
    """The sound ones, in their declared types."""
    lines: NDArray[np.int64]
    deletes: NDArray[np.bool_]
    """Of these rows only the key counts."""
    rejects: pa.Table
    """As `REJECTS`."""
    rejected_keys: pa.Table
    """Every key that a rejected row may have been meant to have."""
    first_without_key: int | None
    """The first rejected line that could be anyone's."""


class Ending(NamedTuple):
    is_terminated: bool = True
    """Whether its last line has a line end."""
    is_cut: bool = False
    """Whether it has none, and is malformed in a way that a cut would explain."""


class Extract(Protocol):
    """One file, open. All but `digest` may raise `Unreadable`."""

    @property
    def digest(self) -> str:
        """Of its content, once decompressed."""

    @property
    def columns(self) -> tuple[Column, ...]:
        """Without the op column."""

    def chunks(self) -> Iterator[Chunk]: ...

    @property
    def ending(self) -> Ending:
        """Known after the last chunk."""

    @property
    def habits(self) -> Habits:
        """Known after the last chunk."""

    @property
    def omits_nulls(self) -> bool:
        """Whether its format lets a column go unnamed when no row has a value in it."""

    @property
    def binary(self) -> Collection[str]:
        """The columns of bytes, which are read as hexadecimal only while they are not declared."""

    def originals(self, lines: NDArray[np.int64]) -> Iterator[pa.Table]:
        """`line` and `raw` of these rows. Reads the file again."""

    def confirm(self) -> None:
        """Raises `StillWritten` unless the file is as it was when it was listed."""


class Folder(Protocol):
    @property
    def is_remote(self) -> bool: ...

    def list(self, depth: int, skip: Collection[str]) -> list[Listed]:
        """The files down to `depth` levels, but not those in the `skip` places, given as for `move`."""

    def find(self, name: str) -> Listed | None:
        """By a name from `list` or `move`."""

    def is_being_written(self, file: Listed) -> bool:
        """False where that cannot be told."""

    def open(self, file: Listed, layout: Layout) -> AbstractContextManager[Extract]: ...

    def move(self, file: Listed, place: str, name: str) -> str:
        """Never overwrites. `place` is a folder as the project gives it. Returns the file's new name."""

    def cancel(self) -> None:
        """Make a call that is waiting on the store fail. Safe from any thread."""

    def close(self) -> None: ...
