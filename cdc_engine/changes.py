"""What travels from a connector to staging: table schemas, rows and batches of changes.

Times are microseconds since 1970-01-01 UTC.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

NUMBER = "NUMBER"
"""The type of a decimal with no declared size. Values travel as plain digits, and staging picks the scale."""


def is_exact_number(type_: str) -> bool:
    """Of a SQL type, which `NUMBER` is not."""
    return bool(re.fullmatch(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL(\([\d, ]+\))?", type_))


def is_number(type_: str) -> bool:
    return is_exact_number(type_) or type_ in ("FLOAT", "DOUBLE")


@dataclass(frozen=True)
class Column:
    """`type` is a SQL type as DuckDB spells it, or `NUMBER`.

    Values travel in the matching Arrow type, or as text that casts to it exactly. The largest value
    of a date or timestamp, and its negation, stand for infinity.
    """

    name: str
    type: str
    id: str = ""
    """Stays the same when the column is renamed. Empty where the source has no such thing."""


Capture = Literal["log", "trigger", "timestamp", "window", "compare", "file"]
POLLED = ("timestamp", "window", "compare")
Action = Literal["cascade", "set null"] | None


@dataclass(frozen=True)
class ForeignKey:
    """One through which the source changes a table's rows, without logging them."""

    columns: tuple[str, ...]
    parent_columns: tuple[str, ...]
    on_delete: Action
    on_update: Action
    parent: str | None = None
    """The parent's name, if it is captured and is itself changed in this way."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "ForeignKey":
        return cls(**{**data, "columns": tuple(data["columns"]), "parent_columns": tuple(data["parent_columns"])})


@dataclass(frozen=True)
class TableSchema:
    """A source table. Whenever any field differs from what was staged, the table is read again."""

    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]
    """Unique after every single change, and never NULL. Empty for a table that is a bag of rows."""
    capture: Capture = "log"
    id: str = ""
    """Changes when the table is replaced by another of the same name, which voids the columns' ids. May be empty."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON for the connector's own use: what it needs to decode the table, and to notice DDL."""
    notices: tuple[str, ...] = ()
    """Told to the user at each start."""
    foreign_keys: tuple[ForeignKey, ...] = ()
    needs_sweep: bool = False
    """Some changes never reach the stream, so the table is also compared with the source now and then."""
    key_is_declared: bool = False
    """The source does not enforce the key, so staging checks it. The option `key` sets this too."""

    # The rest comes from the project's table options. Connectors leave it alone; a stream sees `keeps_deleted`.
    is_filtered: bool = False
    keeps_deleted: bool = False
    """A row that a full read does not find stays."""
    valid_time: str | None = None
    """The column that says when a row became true."""
    cursor: str | None = None
    """The column that `timestamp` and `window` capture go by."""
    concealed: Mapping[str, str] = field(default_factory=dict)
    """The names that are excluded or hashed, each with the id (or else the name) of its column, if there is one."""

    @property
    def is_followed(self) -> bool:
        """Whether its changes come as a stream, rather than by polling."""
        return self.capture in ("log", "trigger")

    @property
    def needs_misses(self) -> bool:
        """Whether a read has to name the rows that `where` leaves out, since their absence says nothing."""
        return bool(self.key) and (self.keeps_deleted or self.capture in ("timestamp", "window"))

    @property
    def namespace(self) -> str | None:
        """What qualifies the name in the source. A connector that has such a thing gives it as `details["schema"]`."""
        return self.details.get("schema")

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "TableSchema":
        """The inverse of `asdict`, after a trip through JSON."""
        columns = tuple(Column(**column) for column in data["columns"])
        foreign_keys = tuple(map(ForeignKey.from_json, data["foreign_keys"]))
        tuples = {"key": tuple(data["key"]), "notices": tuple(data["notices"])}
        return cls(**{**data, **tuples, "columns": columns, "foreign_keys": foreign_keys})


class Stray(NamedTuple):
    """A value that its column's type cannot hold. The row carries NULL in its place."""

    row: int
    column: str
    text: str


@dataclass(frozen=True)
class Rows:
    values: pa.Table
    """One column for each of the schema's, in its order."""
    strays: Sequence[Stray] = ()
    misses: pa.Table | None = None
    """In a read of a table that `needs_misses`, the keys of the rows that `where` left out."""

    def filter(self, keep: NDArray[np.bool_]) -> "Rows":
        places = np.cumsum(keep) - 1
        strays = [stray._replace(row=int(places[stray.row])) for stray in self.strays if keep[stray.row]]
        return Rows(self.values.filter(keep), strays)


class Op(IntEnum):
    INSERT = 0
    """The key did not exist just before."""
    UPDATE = 1
    """The key's row from now on, whether or not it existed. Only for tables with a key."""
    DELETE = 2
    """Needs only the key's columns; for a table without a key, all columns."""
    MOVE = 3
    """The new row of an update that changed the key. It directly follows the DELETE of the old row."""
    TRUNCATE = 4
    """Every row goes. The values are ignored."""
    AMEND = 5
    """An UPDATE if the key's row is staged, and otherwise nothing. Made by the table options, not by connectors."""

    # The rest stand for what a foreign key did. They have values in its columns only.
    CASCADE_DELETE = 6
    """The rows that refer to these values go."""
    CASCADE_UPDATE = 7
    """The rows that refer to these values get those of the CASCADE_VALUES that directly follows."""
    CASCADE_VALUES = 8
    CASCADE_INDIRECT = 9
    """Here the key passes on whatever the same cause did to its parent. The values are ignored."""
    CASCADE_INDIRECT_DELETE = 10
    """Likewise, where that deletes rows. A CASCADE_INDIRECT never does."""


@dataclass(frozen=True)
class TableChanges:
    """One table's changes, in source order. The vectors have one element per row."""

    rows: Rows
    ops: NDArray[np.int8]
    transactions: NDArray[np.int64]
    """Indexes into the batch's `commit_times` and `commit_positions`."""
    absent: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    """Per column, the rows whose value did not change and was not sent."""
    causes: NDArray[np.int64] | None = None
    """If there are cascades, two numbers per row, which mean something only for those.

    The first stands for the logged change that began it, and is the same in each table that this reaches.
    The second is an index into the schema's `foreign_keys`.
    """
    deletes_are_moves: bool = False
    """Every DELETE comes of a change of key, wherever it stands. Only for a table that `keeps_deleted`."""


class Position(NamedTuple):
    """A transaction boundary in a source's log."""

    offset: str
    """Offsets sort in log order. A transaction comes before this one if its commit position sorts lower."""
    server: str
    """Tells this log from that of another server."""


class Renaming(NamedTuple):
    """One statement's renamed and dropped columns, from a source whose columns have no ids."""

    table: str
    names: Mapping[str, str | None]
    """From the old name, in lower case, to the new one, or to None for a column that was dropped."""


@dataclass(frozen=True)
class ChangeBatch:
    """Consecutive transactions of one source.

    A batch without a position ends inside a transaction, which goes on as the first transaction of
    the next batch. Staging holds such batches back until one with a position completes them.
    """

    tables: Mapping[str, TableChanges]
    commit_times: NDArray[np.int64]
    commit_positions: pa.Array
    """Text, which becomes `_position` in the history."""
    position: Position | None
    source_time: int
    """How far the source's clock had got at `position`."""
    lost: frozenset[str] = frozenset()
    """Tables that can be followed no further. They get no more changes until they are read again."""
    renamings: Sequence[Renaming] = ()
    """In source order, and also of tables that are not followed."""
