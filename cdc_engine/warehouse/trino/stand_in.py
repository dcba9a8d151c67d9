"""An empty DuckDB with the shapes of some tables. It names a statement's types, and runs those that need no cluster."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing, contextmanager

from cdc_engine.sql import declared, literal, quote
from cdc_engine.warehouse.embedded import DuckDBSession, DuckDBWarehouse
from cdc_engine.warehouse.trino.state import Entry, Name


def local(name: Name) -> str:
    return quote(name[0] or "main", name[1])


@contextmanager
def standing_in(
    entries: Mapping[Name, Entry], names: Collection[Name], timezone: str, schemas: Collection[str] = ()
) -> Iterator[DuckDBSession]:
    """Views are tables here too."""
    with closing(DuckDBWarehouse(None, timezone)) as warehouse:
        session = warehouse.session()
        for schema in {*schemas, *(schema for schema, _ in names)} - {""}:
            session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(schema)}")
        for name in names:
            session.run(f"CREATE TABLE {local(name)} ({declared(entries[name].columns)})")
            if rows := ", ".join(f"({', '.join(map(literal, row))})" for row in entries[name].rows):
                session.run(f"INSERT INTO {local(name)} VALUES {rows}")
        yield session
