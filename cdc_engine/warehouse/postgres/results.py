"""A user's query as Arrow. DuckDB checks it and names its types, so that it reads the same on every warehouse."""

from collections.abc import Callable, Sequence
from contextlib import closing

import pyarrow as pa
from pyarrow import csv

from cdc_engine.changes import Column
from cdc_engine.sql import declared, quote
from cdc_engine.warehouse.embedded import DuckDBWarehouse
from cdc_engine.warehouse.postgres.connection import Connection
from cdc_engine.warehouse.postgres.statements import TableName


def read(
    connection: Connection,
    query: str,
    tables: Sequence[tuple[TableName, Sequence[Column]]],
    translated: Callable[[], str],
    timezone: str,
) -> pa.Table:
    with closing(DuckDBWarehouse(None, timezone)) as warehouse:
        stand_in = warehouse.session()
        for (schema, name), columns in tables:
            if schema.lower() in ("information_schema", "pg_catalog"):
                continue
            stand_in.run(f"CREATE SCHEMA IF NOT EXISTS {quote(schema or 'main')}")
            stand_in.run(f"CREATE TABLE IF NOT EXISTS {quote(schema or 'main', name)} ({declared(columns)})")
        stand_in.run("SET enable_external_access = false")
        stand_in.read(query, rows=0)
        described = stand_in.describe(query)
        names, types = [column.name for column in described], [column.type for column in described]
        cells = [f"c{index}" for index in range(len(names))]
        # Cast there too, so that what is read here is the text of just that type.
        texts = _texts(
            connection,
            f"SELECT {', '.join(map(_sent, cells, types))} FROM ({translated()}) AS q({', '.join(cells)})",
            cells,
        )
        with stand_in.expose(texts) as name:
            return stand_in.read(f"SELECT {', '.join(map(_received, cells, types))} FROM {name}").rename_columns(names)


def _sent(cell: str, type_: str) -> str:
    if type_ == "BLOB":
        return f"encode({cell}, 'hex')"
    return f"to_json({cell})" if type_.endswith("]") else cell


def _received(cell: str, type_: str) -> str:
    if type_ == "BLOB":
        return f"unhex({cell})"
    if type_ == "INTERVAL":
        return f"CAST(replace({cell}, '+', '') AS INTERVAL)"
    if type_.startswith(("DATE", "TIMESTAMP")) and not type_.endswith("]"):
        cell = rf"regexp_replace({cell}, '^(\S+)(.*) BC$', '\1 (BC)\2')"
    return f"CAST({f'CAST({cell} AS JSON)' if type_.endswith(']') else cell} AS {type_})"


def _texts(connection: Connection, query: str, names: Sequence[str]) -> pa.Table:
    # Arrow would take a U+FEFF at the very start for a byte-order mark.
    data = bytearray(b"-\n")
    with connection.errors(), connection.raw.cursor().copy(f"COPY ({query}) TO STDOUT (FORMAT csv)".encode()) as copy:
        for row in copy:
            data += row
    types = dict.fromkeys(names, pa.large_string())
    if len(data) == 2:
        return pa.schema(types).empty_table()
    return csv.read_csv(
        pa.py_buffer(data),
        csv.ReadOptions(column_names=names, skip_rows=1, block_size=min(len(data) + 1, 1 << 30)),
        csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False),
        csv.ConvertOptions(
            column_types=types, null_values=[""], strings_can_be_null=True, quoted_strings_can_be_null=False
        ),
    )
