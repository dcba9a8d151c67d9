"""Asks the server whether it could run queries, in a transaction that is never committed."""

from collections.abc import Mapping
from contextlib import closing
from uuid import uuid4

from cdc_engine.errors import QueryError
from cdc_engine.warehouse.postgres import functions, statements
from cdc_engine.warehouse.postgres.connection import Connection, parameters_of


def refusals(url: str, timezone: str, queries: Mapping[str, str]) -> dict[str, QueryError]:
    """The queries read no table."""
    connection, found = Connection(parameters_of(url), timezone), {}
    # The warehouse may not have our functions yet, or may have those of another version.
    schema = f"{functions.SCHEMA}_{uuid4().hex}"
    with closing(connection.raw):
        definitions = "; ".join(functions.definitions(schema))
        connection.execute(f"BEGIN; CREATE SCHEMA {schema}; SET search_path = {schema}, pg_catalog; {definitions}")
        for name, query in queries.items():
            connection.execute("SAVEPOINT trial")
            try:
                (statement,) = statements.translate(query, lambda _: None)
                connection.execute(f"EXPLAIN {statement.sql}")
            except QueryError as error:
                found[name] = error
            connection.execute("ROLLBACK TO trial")
    return found
