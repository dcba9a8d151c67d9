"""Reads whole tables, a range of keys at a time.

A logged table with a key is read in short transactions, on several connections, and the log evens out their
instants. Any other table, and one that foreign keys cascade into, is read in the transaction that holds the instant.
"""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import pyarrow as pa
from pymysql import InterfaceError, OperationalError

from cdc_engine.changes import Column, Position, Rows, TableSchema
from cdc_engine.connector import CHUNK_ROWS, Anchor, Division
from cdc_engine.errors import TransientError
from cdc_engine.subsets import DIGESTS, Buckets, Subset
from cdc_mysql import polling, results
from cdc_mysql.binlog.events import Place
from cdc_mysql.connection import Connection
from cdc_mysql.log import Log
from cdc_mysql.names import quoted, quoted_table
from cdc_mysql.origin import Origin
from cdc_mysql.values import selected
from cdc_mysql.values.types import INTEGERS, base_name, declared_types

PART_ROWS = 4 * CHUNK_ROWS
_DIGEST = (Column("bucket", "BIGINT"), Column("digest", "VARCHAR"))
_COMPARABLE = (*INTEGERS, "char", "varchar", "binary", "varbinary", "decimal", "date", "datetime", "timestamp", "uuid")


class MySQLSnapshot:
    def __init__(
        self,
        log: Log,
        holder: Connection,
        tables: Sequence[TableSchema],
        position: Position | None,
        source_time: int,
        end: Place | None,
        anchor: Anchor,
    ) -> None:
        self._log, self._holder, self._turn = log, holder, threading.Lock()
        self.position, self.source_time, self._end = position, source_time, end
        self._has_read_later = False
        self._idle: list[Connection] = []
        self._bounds: dict[str, list[str]] = {}
        self._parts_left = dict.fromkeys((table.name for table in tables), 1)
        """Of the tables that are, or may yet be, read in the holder's transaction."""
        self._at_the_instant = {table.name for table in tables if anchor is Anchor.EXACT}
        holder.results("SET character_set_results = NULL", "SAVEPOINT unlocked")

    def divide(self, table: TableSchema, layout: str | None) -> Division:
        connection = self._log.connection
        about = connection.about(table.details["schema"], table.details["name"])
        with self._log.server.errors():
            rows = connection.value(f"SELECT max(table_rows) FROM information_schema.tables WHERE {about}")
            bounds = json.loads(layout) if layout and layout.startswith("[") else self._cut(table, rows or 0)
        self._bounds[table.name] = bounds
        if table.capture != "log" or not table.key or table.foreign_keys or table.name in self._at_the_instant:
            # A compared table's digests are asked for after its last part.
            self._parts_left[table.name] = len(bounds) + 1 + (table.capture == "compare")
        else:
            with self._log.server.errors(), self._held():
                del self._parts_left[table.name]
        return Division(len(bounds) + 1, json.dumps(bounds), rows or None)

    def read(self, table: TableSchema, part: int) -> Iterator[Rows]:
        bounds = self._bounds[table.name]
        limits = [f">= {bound}" for bound in bounds[:part][-1:]] + [f"< {bound}" for bound in bounds[part:][:1]]
        within = " AND ".join(f"{quoted(table.details['leading'])} {limit}" for limit in limits) or "TRUE"
        with (
            self._log.server.errors(),
            self._held(table) if table.name in self._parts_left else self._spare() as connection,
        ):
            yield from self._select(connection, table, None, within)

    def select(self, table: TableSchema, subset: Subset | None, columns: Sequence[str] | None) -> Iterator[Rows]:
        with self._log.server.errors(), self._held() as connection:
            yield from self._select(connection, table, columns, polling.Spelling(connection).condition(subset))

    def digests(self, table: TableSchema, buckets: Buckets, columns: Sequence[str]) -> pa.Table | None:
        if not polling.can_digest(table, buckets):
            return None
        self._at_the_instant.add(table.name)
        with self._log.server.errors(), self._held() as connection:
            bucket, digest = polling.Spelling(connection).bucket(buckets), polling.digest(table, columns)
            query = f"SELECT {bucket}, {digest} FROM {quoted_table(table)} GROUP BY 1"
            found = [rows.values for rows in self._query(connection, query, _DIGEST, [("", "binary")] * 2)]
        return pa.concat_tables(found) if found else DIGESTS.empty_table()

    def end(self) -> Position | None:
        if not (self.position and self._end):
            return None
        with self._log.server.errors():
            end = Origin(self._log.identity).at(self._log.end() if self._has_read_later else self._end)
        return None if end.offset == self.position.offset else end

    def close(self) -> None:
        for connection in self._idle:
            connection.close()

    def _select(
        self, connection: Connection, table: TableSchema, names: Sequence[str] | None, within: str
    ) -> Iterator[Rows]:
        pairs = [
            pair
            for pair in zip(table.columns, table.details["types"], strict=True)
            if not names or pair[0].name in names
        ]
        listed = ", ".join(selected.expression(quoted(column.name), type_) for column, (type_, _) in pairs)
        columns, declared = zip(*pairs, strict=True)
        return self._query(connection, f"SELECT {listed} FROM {quoted_table(table)} WHERE {within}", columns, declared)

    def _query(
        self, connection: Connection, query: str, columns: Sequence[Column], declared: Sequence[Sequence[str]]
    ) -> Iterator[Rows]:
        for chunk in results.chunks(connection, query):
            try:
                yield selected.convert(chunk, columns, declared, self._log.charsets)
            except (pa.ArrowInvalid, IndexError):
                raise altered(self._log) from None

    def _cut(self, table: TableSchema, rows: int) -> list[str]:
        """The values of the key's first column at which parts begin, as SQL."""
        connection, leading = self._log.connection, table.details["leading"]
        if not leading or (type_ := base_name(declared_types(table)[leading])) not in _COMPARABLE:
            return []
        column, name = quoted(leading), quoted_table(table)
        ((low, high),) = connection.rows(f"SELECT min({column}), max({column}) FROM {name}")
        if low is None:
            return []
        if type_ in INTEGERS and high - low < 4 * rows:
            # Numbers this dense can be cut without reading the table twice.
            step = max(min(high - low + 1, rows) * PART_ROWS // rows, 1)
            return [str(bound) for bound in range(low + step, high + 1, step)]
        bounds = [connection.escape(low)]
        onward = f"ORDER BY {column} LIMIT 1 OFFSET {PART_ROWS - 1}"
        while found := connection.rows(f"SELECT {column} FROM {name} WHERE {column} > {bounds[-1]} {onward}"):
            bounds.append(connection.escape(found[0][0]))
        return bounds[1:]

    @contextmanager
    def _held(self, part_of: TableSchema | None = None) -> Iterator[Connection]:
        while not self._turn.acquire(timeout=0.1):
            if self._holder.is_cut:
                raise InterfaceError(0, "")
        with ExitStack() as stack, ExitStack() as on_failure:
            stack.callback(self._turn.release)
            on_failure.callback(self._holder.close)
            yield self._holder
            if part_of:
                self._parts_left[part_of.name] -= 1
            self._unlock()
            on_failure.pop_all()

    def _unlock(self) -> None:
        """A table that has been read would hold up DDL, and an open transaction keeps old rows from being purged."""
        self._holder.rows("ROLLBACK TO SAVEPOINT unlocked" if any(self._parts_left.values()) else "ROLLBACK")

    @contextmanager
    def _spare(self) -> Iterator[Connection]:
        self._has_read_later = True
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._log.connect()
            connection.rows("SET character_set_results = NULL")
        with ExitStack() as on_failure:
            on_failure.callback(connection.close)
            yield connection
            on_failure.pop_all()
        self._idle.append(connection)


def allow_unlocking(log: Log, holder: Connection) -> None:
    """At a savepoint, MariaDB frees locks only if the session logs nothing, which takes a right that we may lack."""
    if log.server.is_mariadb:
        with suppress(OperationalError):
            holder.rows("SET sql_log_bin = 0")


def altered(log: Log) -> TransientError:
    return TransientError(
        f"A table of source {log.server.source} was altered as it was about to be read.", "Try again."
    )
