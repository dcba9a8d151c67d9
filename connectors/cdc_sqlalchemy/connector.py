"""The connector protocol, for a database that has no log that we can read."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any, NoReturn

from cdc_engine.changes import Position, TableSchema
from cdc_engine.connector import Anchor, Finding, Outline, SourceSpec, raise_first
from cdc_engine.errors import ConfigError
from cdc_sqlalchemy import urls
from cdc_sqlalchemy.catalog import Survey
from cdc_sqlalchemy.database import Database
from cdc_sqlalchemy.outlines import outlines
from cdc_sqlalchemy.snapshot import SQLAlchemySnapshot
from cdc_sqlalchemy.sqlite.database import SQLiteDatabase


class SQLAlchemyConnector:
    has_log = False

    def __init__(self, spec: SourceSpec) -> None:
        self._spec, url = spec, urls.parse(spec.name, spec.url)
        self._database = (
            SQLiteDatabase(spec.name, url, spec.folder)
            if url.get_backend_name() == "sqlite"
            else Database(spec.name, urls.engine_for(spec.name, url))
        )
        self._probed: Survey | None = None

    def describe(self, *, all_must_exist: bool = False) -> list[TableSchema]:
        with self._database.connect() as connection:
            survey = Survey(self._database, connection, self._spec)
        raise_first([*(survey.missing if all_must_exist else ()), *survey.refused], ConfigError)
        raise_first(survey.unreadable)
        return survey.tables

    def check(self, position: Position | None) -> tuple[list[Finding], list[TableSchema]]:
        with self._database.connect() as connection:
            survey = Survey(self._database, connection, self._spec)
            findings = [*survey.missing, *survey.refused, *survey.unreadable, *survey.notes()]
        return [*findings, *self._database.notes()], survey.tables

    def outline(self) -> list[Outline]:
        with self._database.connect() as connection:
            return outlines(self._database, connection, self._spec)

    def resume(self, position: Position) -> None:
        """A position can only be that of another kind of database, to which the url led before."""

    def prepare(self, tables: Sequence[TableSchema], position: Position | None) -> None:
        pass

    @contextmanager
    def snapshot(self, tables: Sequence[TableSchema], anchor: Anchor) -> Iterator[SQLAlchemySnapshot]:
        with self._database.instant() as connection:
            survey = Survey(self._database, connection, self._spec)
            relations = {table.name: survey.relation(table) for table in tables}
            with closing(SQLAlchemySnapshot(self._database, connection, relations)) as snapshot:
                yield snapshot

    def highest(self, table: TableSchema, column: str, ceiling: Any) -> Any:
        with self._database.connect() as connection:
            # One survey serves all the tables of a poll.
            if not (self._probed and table in self._probed.tables):
                self._probed = Survey(self._database, connection, self._spec)
            return self._database.highest(connection, self._probed.relation(table), column, ceiling)

    def open_transactions(self) -> frozenset[str] | None:
        return self._database.open_transactions

    def mark(self) -> NoReturn:
        raise AssertionError("only polled tables are described")

    def stream(self, tables: Sequence[TableSchema], start: Position, until: Position | None) -> NoReturn:
        raise AssertionError("only polled tables are described")

    def backlog(self, position: Position) -> tuple[int, int | None]:
        return 0, None

    def teardown(self, position: Position | None) -> list[str]:
        return []

    def cancel(self) -> None:
        self._database.cancel()

    def close(self) -> None:
        self._database.close()
