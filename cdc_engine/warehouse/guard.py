"""Refuses a query that would do more than read.

A read-only transaction protects only the tables. To DuckDB, `FROM checkpoint()`, `FROM enable_logging(...)` and a
COPY inside a WITH are SELECTs too, and some of them act as soon as they are bound.
"""

import re

import duckdb

from cdc_engine.errors import QueryError

_TABLE_FUNCTIONS = re.compile(
    r"range|generate_series|unnest|json_each|json_tree|repeat|repeat_row|summary|pg_timezone_names|duckdb_\w+|pragma_\w+"
)
"""Those that are allowed. Not `query`, whose SQL we cannot see; nor readers of files, since closing the warehouse's
own file would give up the process's lock on it."""
_ACTING = {"nextval", "setval", "write_log", "json_serialize_plan"}
_PARTS = """
    SELECT error, list_distinct(tree ->> '$..type'), tree ->> '$..function.function_name', tree ->> '$..function_name'
    FROM (SELECT json_serialize_sql(CAST(? AS VARCHAR)) AS tree), (SELECT tree ->> 'error_message' AS error)
"""


def refuse_effects(connection: duckdb.DuckDBPyConnection, query: str) -> None:
    not_a_select = QueryError(
        "Only a single SELECT can be run here.",
        "Send one query at a time; a PIVOT needs its IN list. The engine alone writes the warehouse.",
    )
    if [statement.type for statement in connection.extract_statements(query)] != [duckdb.StatementType.SELECT]:
        raise not_a_select
    ((error, nodes, table_functions, functions),) = connection.execute(_PARTS, [query]).fetchall()
    if error or any(node.endswith("_QUERY_NODE") for node in nodes):
        raise not_a_select
    refused = [name for name in table_functions if not _TABLE_FUNCTIONS.fullmatch(name.lower())]
    for name in refused + [name for name in functions if name.lower() in _ACTING]:
        raise QueryError(
            f"A query cannot call {name}(): it reads the warehouse's tables, and nothing else.",
            "To query a file, make its folder a source. To write one, use `cdc export`.",
        )
