"""A user's query as Arrow. DuckDB checks it and names its types, so that it reads the same on every warehouse."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import pyarrow as pa
from pyarrow import csv

from cdc_engine.warehouse import pieces
from cdc_engine.warehouse.embedded import DuckDBSession
from cdc_engine.warehouse.portable.stand_in import columns_of, typed
from cdc_engine.warehouse.postgres.connection import Connection


def stream(
    connection: Connection, query: str, stand_in: DuckDBSession, translated: Callable[[], str], take: pieces.Take
) -> None:
    columns = columns_of(stand_in, query)
    cells, types = [f"c{index}" for index in range(len(columns))], [column.type for column in columns]
    # Cast there too, so that what is read here is the text of just that type.
    sent = f"SELECT {', '.join(map(_sent, cells, types))} FROM ({translated()}) AS q({', '.join(cells)})"
    with closing(copied(connection, f"({sent}) TO STDOUT (FORMAT csv)")) as blocks:
        for block in blocks:
            take(pieces.with_types(typed(stand_in, _texts(block, cells), columns), types))


def copied(connection: Connection, what: str) -> Generator[bytearray, None, None]:
    """The output of a COPY, cut between rows. There is one block at least."""
    block, is_first = bytearray(), True
    with connection.errors(), connection.raw.cursor().copy(f"COPY {what}".encode()) as copy:
        for row in copy:
            block += row
            if len(block) >= pieces.PIECE_BYTES:
                yield block
                connection.stop_if_cancelled()
                block, is_first = bytearray(), False
    if block or is_first:
        yield block


def _sent(cell: str, type_: str) -> str:
    if type_ == "BLOB":
        return f"encode({cell}, 'hex')"
    return f"to_json({cell})" if type_.endswith("]") else cell


def _texts(block: bytearray, names: Sequence[str]) -> pa.Table:
    # Arrow would take a U+FEFF at the very start for a byte-order mark.
    data = b"-\n" + block
    types = dict.fromkeys(names, pa.large_string())
    if not block:
        return pa.schema(types).empty_table()
    return csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=names, skip_rows=1, block_size=min(len(data) + 1, 1 << 30)),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
        ),
    )
