"""The connector protocol, for MySQL and MariaDB. Nothing is made or written on the source."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from cdc_engine.changes import ChangeBatch, Position, TableSchema
from cdc_engine.connector import Anchor, Finding, Outline, SourceSpec, raise_first
from cdc_engine.errors import ConfigError, SourceError, TransientError
from cdc_engine.selection import unindexed
from cdc_mysql import checks, instant, origin, polling
from cdc_mysql.binlog.events import Place
from cdc_mysql.catalog import Survey
from cdc_mysql.definitions import Definitions
from cdc_mysql.log import Log
from cdc_mysql.origin import Origin
from cdc_mysql.outlines import outlines
from cdc_mysql.server import Server
from cdc_mysql.snapshot import MySQLSnapshot, allow_unlocking, altered
from cdc_mysql.stream import MySQLStream


class MySQLConnector:
    has_log = True

    def __init__(self, spec: SourceSpec) -> None:
        if spec.publication:
            raise ConfigError(f"Source {spec.name} has a `publication`, which only PostgreSQL uses.", "Remove it.")
        self._spec, self._server = spec, Server(spec.name, spec.url)
        self._log = Log(self._server, self._server.connect())
        self._definitions = Definitions(self._log)
        self._described: list[TableSchema] = []

    def describe(self, *, all_must_exist: bool = False) -> list[TableSchema]:
        with self._server.errors():
            self._described = Survey(self._log, self._definitions, self._spec).described(all_must_exist=all_must_exist)
            if logged := _logged(self._described):
                raise_first(checks.settings(self._log))
                raise_first(checks.filters(self._log, logged))
            return self._described

    def check(self, position: Position | None) -> tuple[list[Finding], list[TableSchema]]:
        with self._server.errors():
            survey = Survey(self._log, self._definitions, self._spec)
            missing = [] if self._server.is_database_denied else survey.missing
            findings = [*missing, *survey.misnamed, *survey.findings, *survey.notes]
            findings += checks.table_rights(self._log, survey.tables)
            is_indexed = partial(polling.leads_an_index, self._log.connection)
            findings += unindexed(self._spec.name, survey.chosen, survey.tables, is_indexed)
            # A table that cannot be seen yet will need the log too.
            is_hidden = len(survey.chosen) > len(survey.tables) or survey.missing
            wants_log = is_hidden and any(request.capture in (None, "log") for request in self._spec.tables)
            if (logged := _logged(survey.tables)) or wants_log:
                findings += self._check_log(logged, position)
            return findings, survey.tables

    def outline(self) -> list[Outline]:
        with self._server.errors():
            return outlines(self._log, self._definitions, self._spec)

    def resume(self, position: Position) -> Position | None:
        with self._server.errors():
            return origin.resume(self._log, position) if self._log.has_files else None

    def prepare(self, tables: Sequence[TableSchema], position: Position | None) -> None:
        """The server logs every table anyway. A first load is not worth starting if the log is closed to us."""
        if _logged(tables) and not position:
            with self._server.errors():
                raise_first(checks.log_rights(self._log))

    @contextmanager
    def snapshot(self, tables: Sequence[TableSchema], anchor: Anchor) -> Iterator[MySQLSnapshot]:
        log = self._log
        with self._server.errors(), closing(log.connect()) as holder:
            allow_unlocking(log, holder)
            # Taken first, so that no transaction after the snapshot seems to come before it.
            source_time, position, end = log.now(), None, None
            if anchor is Anchor.NONE:
                holder.rows(instant.BEGIN)
            else:
                place, end, gtids = instant.hold(log, holder, _logged(tables), self._read)
                # Only the position that capture starts from is ever resumed from.
                known = (origin.birth(log, place) or "", gtids()) if anchor is Anchor.START else ("", None)
                position = Origin(log.identity, *known).at(place)
            # DDL after this look is in the log after the position, and spoils the read from there.
            current = self.describe()
            if any(table not in current for table in tables):
                raise altered(log)
            with closing(MySQLSnapshot(log, holder, tables, position, source_time, end, anchor)) as snapshot:
                yield snapshot

    def highest(self, table: TableSchema, column: str, ceiling: Any) -> Any:
        with self._server.errors():
            return polling.highest(self._log.connection, table, column, ceiling)

    def open_transactions(self) -> frozenset[str] | None:
        with self._server.errors():
            return polling.open_transactions(self._log.connection)

    def mark(self) -> Position:
        with self._server.errors():
            return Origin(self._log.identity).at(self._log.end())

    @contextmanager
    def stream(self, tables: Sequence[TableSchema], start: Position, until: Position | None) -> Iterator[MySQLStream]:
        with self._server.errors():
            if Origin.of(start).server != self._log.identity:
                raise TransientError(f"Another server now answers for source {self._spec.name}.", "Try again.")
            with closing(MySQLStream(self._log, self._spec, tables, self._described, start, until)) as stream:
                yield stream

    def backlog(self, position: Position) -> tuple[int, int | None]:
        with self._server.errors():
            is_here = Origin.of(position).server == self._log.identity
            place = Place.of(position.offset) if is_here else Place(0, 0)
            sizes = {number: size for number, (_, size) in self._log.files().items() if number >= place.file}
            return max(sum(sizes.values()) - place.byte * (place.file in sizes), 0), None

    def teardown(self, position: Position | None) -> list[str]:
        return []

    def cancel(self) -> None:
        self._server.cancel()

    def close(self) -> None:
        self._server.close()

    def _read(self, tables: Sequence[TableSchema], start: Position, until: Position) -> Iterator[ChangeBatch]:
        with closing(MySQLStream(self._log, self._spec, tables, [], start, until, lists_all=True)) as stream:
            while not stream.finished:
                if batch := stream.read():
                    yield batch

    def _check_log(self, tables: Sequence[TableSchema], position: Position | None) -> Iterator[Finding]:
        yield from checks.settings(self._log)
        if not self._log.has_files:
            return
        yield from checks.advice(self._log)
        if denials := list(checks.log_rights(self._log)):
            yield from denials
            return
        yield from checks.filters(self._log, tables)
        try:
            if position and not origin.resume(self._log, position):
                yield Finding(
                    f"The log of source {self._spec.name} no longer reaches back to the checkpoint.",
                    "The next run reads every table again, and records the period in _cdc.gaps.",
                    is_error=False,
                )
        except SourceError as error:
            yield Finding(error.problem, error.remedy)


def _logged(tables: Sequence[TableSchema]) -> list[TableSchema]:
    return [table for table in tables if table.capture == "log"]
