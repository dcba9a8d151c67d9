"""An empty DuckDB with the shapes of a server's tables. It checks a query and names its types, as on any warehouse."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import pyarrow as pa

from cdc_engine.changes import Column
from cdc_engine.sql import declared, quote
from cdc_engine.warehouse.embedded import DuckDBSession, DuckDBWarehouse


def local(name: tuple[str, str]) -> str:
    return quote(name[0] or "main", name[1])


@contextmanager
def standing_in(tables: Mapping[tuple[str, str], Sequence[Column]], timezone: str) -> Iterator[DuckDBSession]:
    """`tables` are by schema and name."""
    with closing(DuckDBWarehouse(None, timezone)) as warehouse:
        session = warehouse.session()
        session.run("SET enable_external_access = false")
        for name, columns in tables.items():
            session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(name[0] or 'main')}")
            session.run(f"CREATE TABLE IF NOT EXISTS {local(name)} ({declared(columns)})")
        yield session


def columns_of(stand_in: DuckDBSession, query: str) -> tuple[Column, ...]:
    """Those of a user's query. Anything but a single statement that only reads is refused."""
    stand_in.read(query, rows=0)
    return stand_in.describe(query)


def typed(stand_in: DuckDBSession, texts: pa.Table, columns: Sequence[Column]) -> pa.Table:
    """A server's result, which has bytes in hexadecimal and lists in JSON, in these columns' names and types."""
    casts = map(_received, texts.column_names, (column.type for column in columns))
    with stand_in.expose(texts) as name:
        return stand_in.read(f"SELECT {', '.join(casts)} FROM {name}").rename_columns([c.name for c in columns])


def _received(cell: str, type_: str) -> str:
    if type_ == "BLOB":
        return f"unhex({cell})"
    if type_ == "INTERVAL":
        return f"CAST(replace({cell}, '+', '') AS INTERVAL)"
    if type_.startswith(("DATE", "TIMESTAMP")) and not type_.endswith("]"):
        cell = rf"regexp_replace({cell}, '^(\S+)(.*) BC$', '\1 (BC)\2')"
    return f"CAST({f'CAST({cell} AS JSON)' if type_.endswith(']') else cell} AS {type_})"
