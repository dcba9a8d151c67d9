"""Describes, installs and removes the triggers."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from psycopg import errors

from cdc_engine.changes import TableSchema
from cdc_engine.connector import Finding, SourceSpec
from cdc_engine.errors import TransientError
from cdc_postgres.checks import standby, way_to_own
from cdc_postgres.quoting import quoted
from cdc_postgres.relations import Relations
from cdc_postgres.server import Server
from cdc_postgres.triggers import installed
from cdc_postgres.triggers.log_table import IDENTITY, PostgresLogTable
from cdc_postgres.triggers.objects import Objects, function_name
from cdc_triggers.dialect import Busy, Installation
from cdc_triggers.names import number

LOCK_WAIT = "100ms"
"""Writers queue behind DDL that waits. It is also well short of the time after which one is failed for a deadlock."""

_PRIMARY_KEY = """
    SELECT attname FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY(conkey)
    WHERE conrelid = %s::oid AND contype = 'p' ORDER BY attnum
"""
_NOT_OWNED = """
    SELECT c.oid::regclass::text, rolname, rolsuper FROM pg_class c JOIN pg_roles r ON r.oid = relowner
    WHERE c.oid = ANY(%s::oid[]) AND NOT pg_has_role(relowner, 'USAGE') ORDER BY 1
"""


class PostgresDialect:
    def __init__(self, spec: SourceSpec) -> None:
        self._source, self._objects = spec.name, Objects(spec)
        self._server = Server(spec.name, spec.url)
        self._connection = self._server.connect()
        with self.errors():
            self.log = PostgresLogTable(self._connection, self._objects)

    def errors(self) -> AbstractContextManager[None]:
        return self._server.errors()

    def open_log(self) -> PostgresLogTable:
        return PostgresLogTable(self._server.connect(), self._objects)

    def identity(self) -> str:
        return str(self._rows(f"SELECT {IDENTITY}")[0][0])

    def marks(self) -> set[str]:
        query = "SELECT coalesce(obj_description(oid, 'pg_namespace'), '') FROM pg_namespace WHERE nspname = %s"
        return {mark for (mark,) in self._rows(query, self._objects.schema_name)}

    def removal(self) -> list[str]:
        return [self._objects.drop_schema()]

    def has_log(self) -> bool:
        return bool(self._rows("SELECT to_regclass(%s)", self._objects.log)[0][0])

    def describe(self, tables: Sequence[TableSchema]) -> list[TableSchema]:
        with self.log.instant():
            relations, revisions = Relations(self._connection), self.log.revisions(tables)
            attributes = relations.attributes([int(table.id) for table in tables])
            described = []
            for table in tables:
                if not (relation := relations.by_oid.get(int(table.id))):
                    raise TransientError(f"{self._source}.{table.name} was dropped just now.", "Try again.")
                columns = [[each.name, each.revision] for each in attributes[relation.oid]]
                installation = Installation(
                    number(table.id, columns, table.details["types"]), revisions.get(table.name)
                )
                described.append(
                    replace(
                        installation.added_to(table, partitions=relations.partitions(relation)),
                        key=table.key or self._deferrable_key(table),
                        # A crash empties an unlogged table.
                        needs_sweep=any(not leaf.logged for leaf in relations.leaves(relation)),
                    )
                )
            return described

    def obstacles(self, tables: Sequence[TableSchema]) -> Iterator[Finding]:
        if tables and self._rows("SELECT pg_is_in_recovery()")[0][0]:
            yield standby(self._source)

    def rights(self, tables: Sequence[TableSchema]) -> Iterator[Finding]:
        query = "SELECT current_user, current_database(), has_database_privilege(current_database(), 'CREATE')"
        ((role, database, may_create),) = self._rows(query)
        subject = f"The role {role} of source {self._source}"
        if tables and not (may_create or self.marks()):
            grant = f"GRANT CREATE ON DATABASE {quoted(database)} TO {quoted(role)}"
            yield Finding(f"{subject} may not create a schema for the trigger log.", "Grant it.", (grant,))
        ids = [id_ for table in tables for id_ in (table.id, *table.details["partitions"])]
        for name, owner, is_superuser in self._rows(_NOT_OWNED, ids):
            problem = f"{subject} does not own {name}, which it takes to make a trigger fire for every writer."
            remedy, statement = way_to_own(name, quoted(role), owner, is_superuser)
            yield Finding(problem, remedy, (statement,))

    def install(self, tables: Sequence[TableSchema]) -> None:
        objects = self._objects
        # Triggers that had nowhere to write are made anew, which waits for the transactions that they missed.
        if not self.has_log():
            list(self._remove_functions())
            self._ddl(objects.log, *([] if self.marks() else [objects.create_schema()]), objects.create_log())
        wanted, functions = {function_name(table): table for table in tables}, self._functions()
        for name, function in list(functions.items()):
            if not (name in wanted and function.serves(wanted[name])):
                self._ddl(function.table or name, objects.drop_function(name))
                del functions[name]
        for name, table in wanted.items():
            if name not in functions:
                self._ddl(table.name, objects.create_function(table), objects.create_triggers(table))
            elif functions[name].body != objects.body(table):
                self._ddl(table.name, objects.create_function(table))

    def remove(self) -> Iterator[str]:
        yield from self._remove_functions()
        if self.marks():
            self._ddl(self._objects.log, self._objects.drop_schema())
            yield f"schema {self._objects.schema_name}, with the trigger log"

    def cancel(self) -> None:
        self._server.cancel()

    def close(self) -> None:
        self._server.close()

    def _remove_functions(self) -> Iterator[str]:
        """One table is locked at a time."""
        for name, function in self._functions().items():
            self._ddl(function.table or name, self._objects.drop_function(name))
            if function.table:
                yield f"triggers on {function.table}"

    def _deferrable_key(self, table: TableSchema) -> tuple[str, ...]:
        """It serves here, since only a transaction's net change is taken."""
        key = tuple(name for (name,) in self._rows(_PRIMARY_KEY, table.id))
        return key if {column.name for column in table.columns}.issuperset(key) else ()

    def _functions(self) -> dict[str, installed.Function]:
        return installed.functions(self._connection, self._objects)

    def _ddl(self, subject: str, *statements: str) -> None:
        try:
            with self._connection.transaction():
                self._connection.execute(";".join([f"SET LOCAL lock_timeout = '{LOCK_WAIT}'", *statements]))
        except errors.LockNotAvailable:
            raise Busy(subject) from None

    def _rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._connection.execute(query, parameters).fetchall()
