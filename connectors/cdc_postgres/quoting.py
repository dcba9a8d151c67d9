"""Names and tables as SQL text."""

from psycopg import sql

from cdc_engine.changes import TableSchema


def quoted(*names: str) -> str:
    return sql.Identifier(*names).as_string()


def qualified(table: TableSchema) -> str:
    return quoted(table.details["schema"], table.details["name"])


def own_rows(table: TableSchema) -> str:
    """For a FROM clause. A table that others inherit from is read without them."""
    return ("ONLY " if table.details["kind"] == "r" else "") + qualified(table)
