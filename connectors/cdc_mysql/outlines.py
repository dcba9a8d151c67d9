"""The constraints and sizes of tables, by statements that need only SELECT."""

from collections import defaultdict

import pymysql

from cdc_engine.connector import Outline, Reference, SourceSpec, raise_first
from cdc_engine.errors import ConfigError
from cdc_engine.selection import Selection
from cdc_mysql.checks import database_denial
from cdc_mysql.definitions import Definitions, Table, foreign_keys
from cdc_mysql.log import Log
from cdc_mysql.names import Name, quoted
from cdc_mysql.server import DENIED, code


def outlines(log: Log, definitions: Definitions, spec: SourceSpec) -> list[Outline]:
    """Without requests, the tables of the url's database, and those in others that they refer to."""
    if log.server.is_database_denied:
        raise_first([database_denial(log)])
    if not (log.server.database or spec.tables):
        raise ConfigError(f"The url of source {spec.name} names no database.", "End it with /database.")
    tables = {Name(log.fold(each.schema), log.fold(each.name)): each for each in definitions.tables(everywhere=True)}
    selection = Selection(spec, tables.values())
    raise_first(selection.missing, ConfigError)
    wanted = list(selection.chosen) or [table for table in tables.values() if table.visible and table.is_plain]
    found = []
    for table in wanted:
        found.append(outline := _outline(log, table, tables))
        for reference in () if spec.tables else outline.references:
            parent = tables[Name(log.fold(reference.schema), log.fold(reference.table))]
            wanted += [parent] * (parent not in wanted)
    return found


def _outline(log: Log, table: Table, tables: dict[Name, Table]) -> Outline:
    bare, name = Outline(table.schema, table.name, table.visible), quoted(table.schema, table.name)
    if not table.is_plain:
        return bare
    try:
        ((_, definition),), columns, parts, sizes = log.connection.results(
            *(f"SHOW {what} {name}" for what in ("CREATE TABLE", "COLUMNS FROM", "INDEX FROM")),
            f"SELECT table_rows FROM information_schema.tables WHERE {log.connection.about(table.schema, table.name)}",
        )
    except pymysql.Error as error:
        if code(error) not in DENIED:
            raise
        return bare  # `check` says which right is missing.
    indexes = defaultdict(list)
    for _, has_repeats, index, _, column, *_ in parts:
        indexes[index, not int(has_repeats)].append(column)
    return bare._replace(
        required=[column for column, _, is_nullable, *_ in columns if is_nullable == "NO"],
        unique=[tuple(names) for (_, is_unique), names in indexes.items() if is_unique and all(names)],
        indexed=[names[0] for names in indexes.values() if names[0]],
        references=[
            Reference(link.columns, parent.schema, parent.name, link.parent_columns)
            for link in foreign_keys(log, Name(table.schema, table.name), definition)
            if (parent := tables.get(link.parent))
        ],
        rows=max((int(rows or 0) for (rows,) in sizes), default=0),
    )
