"""The connector protocol, for a journal."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from cdc_engine.changes import Position, TableSchema
from cdc_engine.connector import Anchor, Connector, Finding, Snapshot, SourceSpec, Stream, raise_first
from cdc_engine.errors import ConfigError, SourceError
from cdc_engine.selection import Selection
from cdc_journal.journal import Journal
from cdc_journal.snapshot import JournalSnapshot
from cdc_journal.stream import JournalStream


class _Candidate(NamedTuple):
    name: str
    schema: str = ""
    visible: bool = True
    is_plain: bool = True


class JournalConnector:
    def __init__(self, spec: SourceSpec) -> None:
        self._spec, self._path = spec, spec.folder / spec.url.partition("://")[2]

    def describe(self, *, all_must_exist: bool = False) -> list[TableSchema]:
        findings, tables = self._survey(all_must_exist)
        raise_first(findings, ConfigError)
        return tables

    def check(self, position: Position | None) -> tuple[list[Finding], list[TableSchema]]:
        findings, tables = self._survey(all_must_exist=True)
        return findings + (self._other_past(position) if position else []), tables

    def resume(self, position: Position) -> Position:
        raise_first(self._other_past(position), SourceError)
        return position

    def prepare(self, tables: Sequence[TableSchema], position: Position | None) -> None:
        """The journal has every table's changes already."""

    def snapshot(self, tables: Sequence[TableSchema], anchor: Anchor) -> AbstractContextManager[Snapshot]:
        """Every snapshot has an exact position in a log that is always kept, so it serves any anchor."""
        return nullcontext(JournalSnapshot(Journal(self._path)))

    def mark(self) -> Position:
        journal = Journal(self._path)
        return journal.position(journal.end())

    def stream(
        self, tables: Sequence[TableSchema], start: Position, until: Position | None
    ) -> AbstractContextManager[Stream]:
        return nullcontext(JournalStream(Journal(self._path), tables, self.resume(start), until, self._spec.max_rows))

    def backlog(self, position: Position) -> tuple[int, int | None]:
        return max(Journal(self._path).end() - int(position.offset), 0), None

    def highest(self, table: TableSchema, column: str, ceiling: Any) -> NoReturn:
        raise AssertionError("no table is polled")

    def open_transactions(self) -> frozenset[str]:
        return frozenset()

    def teardown(self, position: Position | None) -> list[str]:
        return []

    def cancel(self) -> None:
        """No call waits."""

    def close(self) -> None:
        """Nothing stays open."""

    def _survey(self, all_must_exist: bool) -> tuple[list[Finding], list[TableSchema]]:
        declared = Journal(self._path).tables
        selection = Selection(self._spec, [_Candidate(name) for name in declared])
        findings = [*(selection.missing if all_must_exist else ()), *selection.misnamed]
        tables = []
        for found, request in selection.chosen.items():
            if request.capture in (None, "log"):
                tables.append(replace(declared[found.name], name=request.name or found.name))
            else:
                findings.append(Finding(f"{self._spec.name}.{found.name} cannot be polled.", "Remove its `capture`."))
        return findings, tables

    def _other_past(self, position: Position) -> list[Finding]:
        journal = Journal(self._path)
        if position.server == journal.identity and journal.is_unchanged(int(position.offset)):
            return []
        remedy = f"If that is meant, run `cdc snapshot --adopt {self._spec.name}`."
        return [Finding(f"{self._path} is not the journal that was read before.", remedy)]


if TYPE_CHECKING:
    _fits_the_protocol: type[Connector] = JournalConnector
