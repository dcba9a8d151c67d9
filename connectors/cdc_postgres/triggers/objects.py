"""The definitions of the log table, and of each table's function and triggers."""

from psycopg import sql

from cdc_engine.changes import TableSchema
from cdc_engine.connector import SourceSpec
from cdc_postgres.quoting import qualified, quoted
from cdc_postgres.server import TEXT_SETTINGS
from cdc_triggers.dialect import UNREADABLE, Installation
from cdc_triggers.names import fitted, mark_of, relation_of

_LONGEST_NAME = 63


def function_name(table: TableSchema) -> str:
    return f"log_{relation_of(table):016x}"


class Objects:
    def __init__(self, spec: SourceSpec) -> None:
        self._spec = spec
        self.schema_name = fitted(spec.object_name, _LONGEST_NAME)
        self.schema, self.log = quoted(self.schema_name), quoted(self.schema_name, "log")

    def create_schema(self) -> str:
        return f"CREATE SCHEMA {self.schema}; COMMENT ON SCHEMA {self.schema} IS {sql.quote(mark_of(self._spec))}"

    def create_log(self) -> str:
        """An entry with a shape and no image is a TRUNCATE.

        Ids are positions in the WAL, since a sequence would become the application's `lastval()`. Two transactions
        that end on the same id were open together, share no row, and count as one. A server that does not tell the
        position fails here, rather than in a trigger.
        """
        return f"""
            SELECT pg_current_wal_insert_lsn();
            CREATE TABLE {self.log} (
                xid bigint DEFAULT pg_current_xact_id()::text::bigint,
                id bigint DEFAULT pg_current_wal_insert_lsn() - '0/0',
                at timestamptz NOT NULL DEFAULT clock_timestamp(),
                relation bigint NOT NULL DEFAULT 0,
                shape bigint NOT NULL DEFAULT 0,
                old_image text COLLATE "C",
                new_image text COLLATE "C",
                PRIMARY KEY (xid, id, at)
            ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_truncate = off)
        """

    def create_function(self, table: TableSchema) -> str:
        """Everyone keeps EXECUTE, which making a partition takes. Without the schema, nobody can name it."""
        settings = " ".join(f"SET {setting}" for setting in TEXT_SETTINGS)
        return f"""
            CREATE OR REPLACE FUNCTION {self._function(table)} RETURNS trigger LANGUAGE plpgsql
            SECURITY DEFINER SET search_path = pg_catalog, pg_temp {settings} AS {sql.quote(self.body(table))}
        """

    def body(self, table: TableSchema) -> str:
        """The block that catches errors writes nothing, and so uses up no subtransaction id."""
        names = [quoted(column.name) for column in table.columns]
        old, new = (", ".join(f"{row}.{name}" for name in names) for row in ("OLD", "NEW"))
        types = ", ".join(f"pg_typeof(NEW.{name})" for name in names)
        expected = ",".join(str(type_) for type_, _ in table.details["types"])
        return f"""
DECLARE
    form bigint := {Installation.of(table).shape};
    was text;
    becomes text;
BEGIN
    IF TG_LEVEL = 'ROW' THEN
        BEGIN
            IF ARRAY[{types}]::oid[] <> '{{{expected}}}'::oid[] THEN
                form := {UNREADABLE};
            ELSE
                IF TG_OP <> 'INSERT' THEN was := ROW({old})::text; END IF;
                IF TG_OP <> 'DELETE' THEN becomes := ROW({new})::text; END IF;
            END IF;
        EXCEPTION WHEN OTHERS THEN
            form := {UNREADABLE};
        END;
    END IF;
    IF (was = becomes) IS NOT TRUE AND to_regclass({sql.quote(self.log)}) IS NOT NULL THEN
        INSERT INTO {self.log} (relation, shape, old_image, new_image)
        VALUES ({relation_of(table)}, form, was, becomes);
    END IF;
    RETURN NULL;
END
"""

    def create_triggers(self, table: TableSchema) -> str:
        """The condition makes them depend on the log table, which therefore cannot be dropped without them."""
        stem = f"{fitted(self._spec.object_name, _LONGEST_NAME - 26)}_{relation_of(table):016x}"
        target = qualified(table)
        return ";".join(
            f"""
                CREATE TRIGGER {quoted(f"{stem}_{suffix}")} AFTER {events} ON {target} FOR EACH {level}
                WHEN ({sql.quote(self.log)}::regclass IS NOT NULL) EXECUTE FUNCTION {self._function(table)};
                ALTER TABLE {target} ENABLE ALWAYS TRIGGER {quoted(f"{stem}_{suffix}")}
            """
            for suffix, events, level in (
                ("row", "INSERT OR UPDATE OR DELETE", "ROW"),
                ("truncate", "TRUNCATE", "STATEMENT"),
            )
        )

    def drop_function(self, name: str) -> str:
        return f"DROP FUNCTION {quoted(self.schema_name, name)}() CASCADE"

    def drop_schema(self) -> str:
        return f"DROP SCHEMA {self.schema} CASCADE"

    def _function(self, table: TableSchema) -> str:
        return f"{quoted(self.schema_name, function_name(table))}()"
