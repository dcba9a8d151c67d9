"""Our procedure and triggers, as the catalog has them."""

import re
from collections.abc import Collection
from typing import NamedTuple

from cdc_mysql.connection import Connection
from cdc_mysql.names import quoted
from cdc_mysql.triggers.objects import Objects
from cdc_triggers.names import MARK


class Procedure(NamedTuple):
    created: str
    stamp: str


class Trigger(NamedTuple):
    schema: str
    name: str
    table: str
    created: str
    stamp: str

    @property
    def drop(self) -> str:
        return f"DROP TRIGGER IF EXISTS {quoted(self.schema, self.name)}"


def triggers(connection: Connection, objects: Objects, schemas: Collection[str] | None = None) -> list[Trigger]:
    """In these databases, or in all. MariaDB opens the files of each database that it is not told to leave out."""
    query = f"""
        SELECT trigger_schema, trigger_name, event_object_table, CAST(created AS CHAR),
            SUBSTRING_INDEX(action_statement, ';', 1)
        FROM information_schema.triggers WHERE LEFT(trigger_name, {len(objects.prefix)}) = '{objects.prefix}'
    """
    places = ["TRUE"] if schemas is None else [f"event_object_schema = {connection.escape(each)}" for each in schemas]
    found = (row for place in places for row in connection.rows(f"{query} AND {place}"))
    return sorted(Trigger(schema, name, table, created, stamp_in(body)) for schema, name, table, created, body in found)


def procedure(connection: Connection, objects: Objects) -> Procedure | None:
    schema, name = map(connection.escape, (objects.database, objects.procedure_name))
    found = connection.rows(f"""
        SELECT CAST(created AS CHAR), routine_comment FROM information_schema.routines
        WHERE routine_schema = {schema} AND routine_name = {name} AND routine_type = 'PROCEDURE'
    """)
    return Procedure(*found[0]) if found else None


def stamp_in(body: str) -> str:
    return found[0] if (found := re.search(f"{MARK}[^']*", body)) else ""
