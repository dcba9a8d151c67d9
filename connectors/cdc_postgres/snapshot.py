"""Reads whole tables with COPY, all at one instant."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa
from psycopg import sql

from cdc_engine.changes import Column, Position, Rows, TableSchema
from cdc_engine.connector import Division, SourceSpec
from cdc_engine.errors import TransientError
from cdc_engine.subsets import DIGESTS, HASH_DIGITS, RANGE_BITS, Buckets, Subset, condition
from cdc_postgres import catalog, copying
from cdc_postgres.quoting import own_rows, quoted
from cdc_postgres.server import Connection, Server
from cdc_postgres.values import convert

PART_PAGES = 8192
"""A part is a range of the table's pages, 64 MB of them by default."""

_WITH_PARTITIONS = "(SELECT %(oid)s::oid UNION SELECT relid::oid FROM pg_partition_tree(%(oid)s::oid))"
_STORAGE = f"""
    SELECT relfilenode, coalesce(pg_relation_size(oid) / current_setting('block_size')::int, 0),
        greatest(reltuples, 0)::bigint,
        relam IN (SELECT oid FROM pg_am WHERE amhandler = 'heap_tableam_handler'::regproc)
    FROM pg_class WHERE oid IN {_WITH_PARTITIONS} AND relkind <> 'p' ORDER BY oid
"""
# The catalog's rows are seen as of the snapshot, while its functions answer for the present.
_ALTERED = f"""
    SELECT FROM pg_class c WHERE c.oid IN {_WITH_PARTITIONS}
    AND (nullif(c.relfilenode, 0) IS DISTINCT FROM pg_relation_filenode(c.oid)
        OR (pg_identify_object_as_address('pg_class'::regclass, c.oid, 0)).object_names[2] <> c.relname
        OR EXISTS (
            SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attname
            <> (pg_identify_object_as_address('pg_class'::regclass, c.oid, attnum)).object_names[3]))
"""
# What a view reads, through any other views, is what its query has locked.
_REWRITTEN_BELOW = """
    SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
    WHERE l.pid = pg_backend_pid() AND c.relkind IN ('r', 'm') AND c.relfilenode NOT IN (0, pg_relation_filenode(c.oid))
"""


class PostgresSnapshot:
    """`holder` is in a repeatable-read transaction that sees the instant, and locks no table.

    Each part is read in a transaction of its own that shares the instant, so DDL waits for one part at most.
    """

    def __init__(
        self,
        server: Server,
        holder: Connection,
        spec: SourceSpec,
        tables: Sequence[TableSchema],
        position: Position | None,
        source_time: int,
    ) -> None:
        self._server = server
        self.position, self.source_time = position, source_time
        current = catalog.describe(holder, spec)
        if any(table not in current for table in tables):
            raise self._altered()
        ((self._exported,),) = holder.execute("SELECT pg_export_snapshot()").fetchall()
        self._idle: list[Connection] = []
        self._pages_per_part: dict[str, int] = {}

    def divide(self, table: TableSchema, layout: str | None) -> Division:
        with self._transaction() as connection:
            files = connection.execute(_STORAGE, {"oid": table.id}).fetchall()
        # Only a heap keeps its rows in pages of its own: a view or a foreign partition does not.
        if not files or not all(is_heap for *_, is_heap in files):
            return Division(1, "", None)
        # A range of pages applies to every partition.
        step = self._pages_per_part[table.id] = max(PART_PAGES // len(files), 1)
        numbers, pages, rows, _ = zip(*files, strict=True)
        return Division(max(pages) // step + 1, f"{step} {numbers}", sum(rows) or None)

    def read(self, table: TableSchema, part: int) -> Iterator[Rows]:
        step = self._pages_per_part.get(table.id)
        within = f"ctid >= '({part * step},0)' AND ctid < '({(part + 1) * step},0)'" if step else "TRUE"
        return self._rows(table, table.columns, within)

    def select(self, table: TableSchema, subset: Subset | None, columns: Sequence[str] | None) -> Iterator[Rows]:
        wanted = [column for column in table.columns if not columns or column.name in columns]
        return self._rows(table, wanted, condition(subset, _Spelling()))

    def digests(self, table: TableSchema, buckets: Buckets, columns: Sequence[str]) -> pa.Table | None:
        # Another server's table is read anew, at another instant, by each statement.
        if table.details["kind"] == "f":
            return None
        spelling = _Spelling()
        text = f'ROW({", ".join(map(spelling.column, columns))})::text COLLATE "C"'
        digest = f"count(*) || '/' || bit_xor(hashtextextended({text}, 0))"
        query = f"SELECT {spelling.bucket(buckets)}, {digest} FROM {own_rows(table)} GROUP BY 1"
        parts = [pa.table(texts, ["bucket", "digest"]) for texts in self._texts(table, query, 2)]
        return pa.concat_tables(parts).cast(DIGESTS) if parts else DIGESTS.empty_table()

    def end(self) -> None:
        return None

    def _rows(self, table: TableSchema, columns: Sequence[Column], within: str) -> Iterator[Rows]:
        listed = ", ".join(quoted(column.name) for column in columns)
        for texts in self._texts(table, f"SELECT {listed} FROM {own_rows(table)} WHERE {within}", len(columns)):
            yield convert(columns, texts)

    def _texts(self, table: TableSchema, query: str, width: int) -> Iterator[list[pa.Array]]:
        with self._transaction() as connection:
            if is_view := table.details["kind"] == "v":
                # The functions that a view calls may rely on it.
                connection.execute("SET LOCAL search_path TO DEFAULT")
            # A table that is rewritten after the snapshot was taken reads as empty, so rule that out.
            connection.execute(f"SELECT FROM {own_rows(table)} LIMIT 0".encode())
            if connection.execute(_ALTERED, {"oid": table.id}).fetchall():
                raise self._altered()
            if is_view and connection.execute(_REWRITTEN_BELOW).fetchall():
                raise self._altered()
            yield from copying.texts(connection, query, width)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._server.connect()
        with self._server.errors(), ExitStack() as on_failure:
            on_failure.callback(connection.close)
            begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {}"
            connection.execute(sql.SQL(begin).format(self._exported))
            yield connection
            connection.execute("COMMIT")
            on_failure.pop_all()
        self._idle.append(connection)

    def _altered(self) -> TransientError:
        return TransientError(
            f"A table of source {self._server.source} was altered just as it was about to be read.", "Try again."
        )


class _Spelling:
    def column(self, name: str) -> str:
        return quoted(name)

    def literal(self, value: Any) -> str:
        """Without a type, text takes that of its column. That may be an enum or a domain."""
        return sql.Literal(value if isinstance(value, int) else str(value)).as_string()

    def bucket(self, buckets: Buckets) -> str:
        if not buckets.modulus:
            return f"({self.column(buckets.columns[0])}::bigint >> {RANGE_BITS})"
        text = f"convert_to(concat_ws(',', {', '.join(map(self.column, buckets.columns))}), 'UTF8')"
        digits = f"left(encode(sha256({text}), 'hex'), {HASH_DIGITS})"
        return f"(('x' || {digits})::bit({4 * HASH_DIGITS})::int % {buckets.modulus})"
