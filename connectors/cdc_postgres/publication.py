"""The publication: ours, which we keep in line, or the administrator's, which we only inspect."""

from collections.abc import Iterator, Sequence
from typing import Any

from psycopg import sql

from cdc_engine.changes import TableSchema
from cdc_engine.connector import Finding, SourceSpec
from cdc_postgres.quoting import qualified, quoted
from cdc_postgres.relations import Attribute, Relation
from cdc_postgres.server import Connection

_OPERATIONS = "publish = 'insert, update, delete, truncate'"
_VIA_ROOT = "publish_via_partition_root = true"
_GENERATED = "publish_generated_columns = stored"

# Through JSON, because older servers lack some of these columns.
_PUBLICATION = "SELECT to_jsonb(p) || jsonb_build_object('xmin', xmin::text) FROM pg_publication p WHERE pubname = %s"
_TABLES = "SELECT prrelid, to_jsonb(r) FROM pg_publication_rel r WHERE prpubid = %s"
_SCHEMAS = """
    SELECT nspname, p.oid FROM pg_publication_namespace p JOIN pg_namespace n ON n.oid = pnnspid WHERE pnpubid = %s
"""
_MOVES = """
    SELECT objid, xmin::text FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_namespace'::regclass AND refobjid IN (
        SELECT pnnspid FROM pg_publication_namespace WHERE pnpubid = %s)
"""


class Publication:
    """As it was when this object was made. It need not exist."""

    def __init__(self, connection: Connection, spec: SourceSpec) -> None:
        self._connection, self._source = connection, spec.name
        self.is_given = spec.publication is not None
        self.name = spec.publication or spec.object_name
        self._quoted = quoted(self.name)
        self._alter = f"ALTER PUBLICATION {self._quoted}"
        self._can_send_generated = connection.info.server_version >= 180000
        found = connection.execute(_PUBLICATION, [self.name]).fetchone()
        self._row: dict[str, Any] = found[0] if found else {}
        self.oid = int(self._row.get("oid", 0))
        self._tables: dict[int, dict[str, Any]] = self._lookup(_TABLES)
        self._schemas: dict[str, int] = self._lookup(_SCHEMAS) if connection.info.server_version >= 150000 else {}
        self._moves: dict[int, str] = self._lookup(_MOVES) if self._schemas else {}

    def covers(self, table: Relation) -> bool:
        return bool(self._row.get("puballtables")) or table.oid in self._tables or table.schema in self._schemas

    def absorbs_partitions(self, table: Relation) -> bool:
        """Whether the administrator has the changes of its partitions sent as its own."""
        return self.is_given and bool(self._row.get("pubviaroot")) and self.covers(table)

    def sends(self, table: Relation, attribute: Attribute) -> bool:
        """False only for generated columns: a column list that hides any other is an error."""
        if attribute.generated != "s" or not self._can_send_generated:
            return not attribute.generated
        if not self.is_given:
            return True
        listed = self._column_list(table)
        return attribute.number in listed if listed else self._row.get("pubgencols") == "s"

    def revision(self, table: Relation, ancestors: Sequence[Relation]) -> str | None:
        """Moves whenever the table may have been left out of the log for a while. None if it is not published."""
        marks = [
            self._tables[each.oid]["oid"]
            if each.oid in self._tables
            # Unless it is listed by name, a table can be unlogged, which gives it a new file, or leave its schema.
            else f"{table.file} {self._schemas.get(each.schema)} {self._moves.get(each.oid)}"
            for each in (table, *ancestors)
            if self.covers(each)
        ]
        return "/".join([*marks, self._row["xmin"]]) if marks else None

    def faults(self) -> Iterator[Finding]:
        """Of the administrator's publication as a whole."""
        subject = f"The publication {self.name} on source {self._source}"
        if not self.oid:
            create = f"CREATE PUBLICATION {self._quoted} WITH ({_VIA_ROOT})"
            yield Finding(f"{subject} does not exist.", "Correct `publication`, or have it made.", (create,))
        elif not self._has_every_operation:
            remedy = "Have it publish inserts, updates, deletes and truncations."
            yield Finding(f"{subject} leaves out some kinds of change.", remedy, (self._set(_OPERATIONS),))

    def faults_for(
        self, table: Relation, ancestors: Sequence[Relation], attributes: Sequence[Attribute]
    ) -> Iterator[Finding]:
        subject, name = f"The publication {self.name} on source {self._source}", f"{table.schema}.{table.name}"
        add, drop = (f"{self._alter} {verb} TABLE ONLY {table.quoted}" for verb in ("ADD", "DROP"))
        if not any(map(self.covers, (table, *ancestors) if table.kind == "r" else (table,))):
            yield Finding(f"{subject} lacks {name}.", "Have the table added to it, or leave it out.", (add,))
        if table.kind == "p" and self.oid and not self._row["pubviaroot"]:
            yield Finding(
                f"{subject} sends the partitions of {name} as separate tables.",
                "Have it publish via the partition root. That affects its other readers too.",
                (self._set(_VIA_ROOT),),
            )
        listed = self._column_list(table)
        hides_columns = listed and any(not each.generated and each.number not in listed for each in attributes)
        if hides_columns or self._tables.get(table.oid, {}).get("prqual"):
            yield Finding(
                f"{subject} has a {'column list' if hides_columns else 'row filter'} that hides part of {name}.",
                "Have the whole table published, and narrow it with `exclude` or `where`.",
                (drop, add),
            )

    def create(self, comment: str) -> None:
        self._run(f"CREATE PUBLICATION {self._quoted} WITH ({self._options})")
        self._run(f"COMMENT ON PUBLICATION {self._quoted} IS {sql.quote(comment)}")

    def align(self, tables: Sequence[TableSchema]) -> None:
        """Named tables only: a column list or a row filter could make the application's updates fail.

        Limits that were set by hand come off. That shows in the tables' revisions, so they are read again.
        """
        if self.oid and not (
            self._has_every_operation and self._row["pubviaroot"] and self._row.get("pubgencols", "s") == "s"
        ):
            self._run(self._set(self._options))
        wanted = {int(table.id): qualified(table) for table in tables}
        kept = {
            oid for oid, row in self._tables.items() if oid in wanted and not (row.get("prqual") or row.get("prattrs"))
        }
        query = "SELECT 'ONLY ' || id::regclass FROM unnest(%s::oid[]) AS id"
        if names := [name for (name,) in self._connection.execute(query, [list(self._tables.keys() - kept)])]:
            self._run(f"{self._alter} DROP TABLE {', '.join(names)}")
        if names := [f"ONLY {name}" for oid, name in wanted.items() if oid not in kept]:
            self._run(f"{self._alter} ADD TABLE {', '.join(names)}")

    @property
    def _options(self) -> str:
        return ", ".join([_OPERATIONS, _VIA_ROOT, *([_GENERATED] if self._can_send_generated else [])])

    @property
    def _has_every_operation(self) -> bool:
        return all(self._row[f"pub{operation}"] for operation in ("insert", "update", "delete", "truncate"))

    def _column_list(self, table: Relation) -> list[int]:
        return list(self._tables.get(table.oid, {}).get("prattrs") or ())

    def _set(self, options: str) -> str:
        return f"{self._alter} SET ({options})"

    def _lookup(self, query: str) -> dict[Any, Any]:
        return dict(self._connection.execute(query.encode(), [self.oid]).fetchall())

    def _run(self, statement: str) -> None:
        self._connection.execute(statement.encode())
