"""A query's result as columns of text, by way of COPY."""

import io
import select
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
from psycopg import errors, pq
from pyarrow import csv

from cdc_engine.connector import CHUNK_ROWS
from cdc_postgres.server import Connection

CHUNK_BYTES = 32 << 20

# Arrow would take a U+FEFF at the very start of a chunk for a byte-order mark.
LEAD = b"-\n"


def texts(connection: Connection, query: str, width: int) -> Iterator[list[pa.Array]]:
    chunks = _chunks(connection.pgconn, f"COPY ({query}) TO STDOUT (FORMAT csv)".encode())
    # A loop's variable would keep hold of the buffer, which then has to be copied.
    return map(partial(parse, width=width), chunks)


def _chunks(pgconn: pq.abc.PGconn, statement: bytes) -> Iterator[memoryview]:
    # psycopg's own Copy object costs several calls a row, where libpq needs one.
    pgconn.send_query(statement)
    # One buffer serves every chunk, since each page of a new one costs a fault.
    chunk, rows, receive = io.BytesIO(), 0, pgconn.get_copy_data
    size = (write := chunk.write)(LEAD)
    while result := _next_result(pgconn):
        if result.status == pq.ExecStatus.FATAL_ERROR:
            raise errors.error_from_result(result)
        while result.status == pq.ExecStatus.COPY_OUT and (row := receive(1))[0] >= 0:
            if not row[0]:
                _await_input(pgconn)
                continue
            size += write(row[1])
            rows += 1
            if rows == CHUNK_ROWS or size >= CHUNK_BYTES:
                yield memoryview(chunk.getvalue())[:size]
                size, rows = chunk.seek(len(LEAD)), 0
    if rows:
        yield memoryview(chunk.getvalue())[:size]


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


def parse(chunk: bytearray | memoryview, width: int) -> list[pa.Array]:
    """`chunk` is `LEAD`, and then lines of CSV."""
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
