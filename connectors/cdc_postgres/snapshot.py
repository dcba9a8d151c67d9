"""Reads whole tables with COPY, all at one instant."""

import select
from collections.abc import Iterator, Sequence

import pyarrow as pa
from psycopg import errors, pq, sql
from pyarrow import csv

from cdc_engine.changes import Position, Rows, TableSchema
from cdc_engine.connector import SourceSpec
from cdc_engine.errors import TransientError
from cdc_postgres import catalog
from cdc_postgres.server import Connection, Server
from cdc_postgres.values import convert

CHUNK_BYTES = 32 << 20

# Arrow would take a U+FEFF at the very start of a chunk for a byte-order mark.
_LEAD = b"-\n"


class PostgresSnapshot:
    """`connection` is in a repeatable-read transaction that sees the instant."""

    def __init__(
        self,
        server: Server,
        connection: Connection,
        spec: SourceSpec,
        tables: Sequence[TableSchema],
        position: Position | None,
        source_time: int,
    ) -> None:
        self._server, self._connection = server, connection
        self.position, self.source_time = position, source_time
        self._unlocked = [table for table in tables if table.details["kind"] in "rp"]
        current = catalog.describe(connection, spec)
        if any(table not in current for table in tables):
            raise self._altered()
        query = "SELECT oid::text, reltuples::bigint FROM pg_class WHERE oid = ANY(%s::oid[]) AND reltuples > 0"
        self._estimates: dict[str, int] = dict(
            connection.execute(query, [[int(table.id) for table in tables]]).fetchall()
        )

    def estimate(self, table: TableSchema) -> int | None:
        return self._estimates.get(table.id)

    def read(self, table: TableSchema) -> Iterator[Rows]:
        columns = sql.SQL(", ").join(sql.Identifier(column.name) for column in table.columns)
        only = sql.SQL("ONLY" if table.details["kind"] == "r" else "")
        copy = sql.SQL("COPY (SELECT {} FROM {} {}) TO STDOUT (FORMAT csv)")
        with self._server.errors():
            self._lock()
            for chunk in self._chunks(copy.format(columns, only, catalog.identifier(table)).as_bytes()):
                yield convert(table.columns, _parse(chunk, len(table.columns)))

    def _lock(self) -> None:
        """A table that is rewritten after the snapshot was taken reads as empty, so rule that out."""
        if not (tables := self._unlocked):
            return
        self._unlocked = []
        names = sql.SQL(", ").join(map(catalog.identifier, tables))
        # The catalog's rows are seen as of the snapshot, while its functions answer for the present.
        altered = """
            SELECT FROM pg_class c
            WHERE c.oid IN (SELECT unnest(array[t] || array(SELECT relid::oid FROM pg_partition_tree(t)))
                            FROM unnest(%s::oid[]) t)
            AND (nullif(c.relfilenode, 0) IS DISTINCT FROM pg_relation_filenode(c.oid)
                OR (pg_identify_object_as_address('pg_class'::regclass, c.oid, 0)).object_names[2] <> c.relname
                OR EXISTS (
                    SELECT FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND attname
                    <> (pg_identify_object_as_address('pg_class'::regclass, c.oid, attnum)).object_names[3]))
        """
        try:
            self._connection.execute(sql.SQL("LOCK TABLE {} IN ACCESS SHARE MODE").format(names))
        except errors.UndefinedTable:
            raise self._altered() from None
        if self._connection.execute(altered, [[int(table.id) for table in tables]]).fetchall():
            raise self._altered()

    def _chunks(self, statement: bytes) -> Iterator[bytearray]:
        # psycopg's own Copy object costs several calls a row, where libpq needs one.
        pgconn = self._connection.pgconn
        pgconn.send_query(statement)
        chunk, receive = bytearray(_LEAD), pgconn.get_copy_data
        while result := _next_result(pgconn):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise errors.error_from_result(result)
            while result.status == pq.ExecStatus.COPY_OUT and (row := receive(1))[0] >= 0:
                if not row[0]:
                    _await_input(pgconn)
                    continue
                chunk += row[1]
                if len(chunk) >= CHUNK_BYTES:
                    yield chunk
                    chunk = bytearray(_LEAD)
        if len(chunk) > len(_LEAD):
            yield chunk

    def _altered(self) -> TransientError:
        return TransientError(
            f"A table of source {self._server.source} was altered just as it was about to be read.",
            "Try again.",
        )


def _next_result(pgconn: pq.abc.PGconn) -> pq.abc.PGresult | None:
    while pgconn.is_busy():
        _await_input(pgconn)
    return pgconn.get_result()


def _await_input(pgconn: pq.abc.PGconn) -> None:
    """Waiting inside libpq would hold the interpreter's lock, and so freeze every thread and signal handler."""
    ready = select.poll()
    ready.register(pgconn.socket, select.POLLIN | (select.POLLOUT if pgconn.flush() else 0))
    ready.poll()
    pgconn.consume_input()


def _parse(chunk: bytearray, width: int) -> list[pa.Array]:
    names = [str(index) for index in range(width)]
    table = csv.read_csv(
        pa.py_buffer(chunk),
        csv.ReadOptions(column_names=names, skip_rows=1, block_size=len(chunk) + 1, use_threads=False),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
