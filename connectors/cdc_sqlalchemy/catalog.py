"""Finds the requested tables by reflection."""

from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase

import sqlalchemy as sa

from cdc_engine.changes import POLLED, TableSchema
from cdc_engine.connector import Finding, SourceSpec, TableRequest
from cdc_engine.errors import SourceError, TransientError
from cdc_engine.selection import Selection, unindexed
from cdc_sqlalchemy.database import Database
from cdc_sqlalchemy.relations import Name, Relation

_POLL_INSTEAD = (
    "Write `{capture: compare}` after its name in `tables`, or `{capture: timestamp, cursor: updated_at}` if a "
    "column says when a row last changed, or `{capture: window, cursor: day, window: 40d}`."
)


class Survey:
    """The requested tables, and all that is wrong with them."""

    def __init__(self, database: Database, connection: sa.Connection, spec: SourceSpec) -> None:
        self._database, self._inspector, self._source = database, sa.inspect(connection), spec.name
        selection = Selection(spec, list(names(self._inspector, spec)))
        self._chosen, self.missing, self.refused = selection.chosen, selection.missing, selection.misnamed
        self.unreadable: list[Finding] = []
        self._found: list[tuple[TableSchema, Relation]] = []
        for name, request in selection.chosen.items():
            self._describe(name, request)

    @property
    def tables(self) -> list[TableSchema]:
        return [table for table, _ in self._found]

    def relation(self, wanted: TableSchema) -> Relation:
        for table, relation in self._found:
            if table == wanted:
                return relation
        raise TransientError(f"{self._source}.{wanted.name} was altered just as it was about to be read.", "Try again.")

    def notes(self) -> Iterator[Finding]:
        def is_indexed(table: TableSchema, column: str) -> bool:
            return self._database.is_indexed(self._inspector, self.relation(table), column)

        return unindexed(self._source, self._chosen, self.tables, is_indexed)

    def _describe(self, name: Name, request: TableRequest) -> None:
        staged = request.name or str(name.name)
        target = f"{self._source}.{staged}"
        if request.capture is None or request.capture not in POLLED:
            fault = f"cannot have `capture: {request.capture}`" if request.capture else "needs a `capture`"
            self.refused.append(Finding(f"{target} {fault}: its kind of database can only be polled.", _POLL_INSTEAD))
            return
        try:
            with self._database.errors(), suppress(sa.exc.NoSuchTableError):
                relation = self._database.reflect(self._inspector, name)
                table = TableSchema(
                    staged,
                    tuple(field.column for field in relation.fields.values()),
                    relation.key,
                    request.capture,
                    details={"schema": str(name.schema), "name": str(name.name)},
                    key_is_declared=bool(relation.key) and not relation.key_is_sure,
                )
                if not table.columns:
                    self.unreadable.append(
                        Finding(f"{target} has no columns.", "Leave it out of `tables`.", table=staged)
                    )
                    return
                self._found.append((table, relation))
        except TransientError:
            raise
        except SourceError as error:
            problem = f"{target} cannot be described. {error.problem}"
            self.unreadable.append(Finding(problem, "Mend it, or leave it out of `tables`.", table=staged))


def names(inspector: sa.Inspector, spec: SourceSpec) -> Iterator[Name]:
    """Those of the default schema, and of any other that `tables` may mean."""
    default = inspector.default_schema_name or ""
    prefixes = [each.pattern.rpartition(".")[0].replace("[", "[[]") for each in spec.tables if "." in each.pattern]
    others = [
        schema
        for schema in (inspector.get_schema_names() if prefixes else ())
        if schema != default
        and any(schema == prefix or (fnmatchcase(schema, prefix) and not _is_system(schema)) for prefix in prefixes)
    ]
    for schema in (None, *others):
        tables, views = inspector.get_table_names(schema), list[str]()
        for listing in (inspector.get_view_names, inspector.get_materialized_view_names):
            with suppress(NotImplementedError):
                views += listing(schema)
        for name in sorted({*tables, *views}):
            yield Name(schema or default, name, visible=schema is None, is_plain=name not in views)


def _is_system(schema: str) -> bool:
    return schema.lower() in ("information_schema", "sys")
