"""Commits one file: its versions, its rejects, its row in the ledger and its record, in one transaction."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from cdc_engine.audits import verdicts
from cdc_engine.changes import Op
from cdc_engine.extracts import Extract, Unreadable
from cdc_engine.files import audit, differences, doubts, marks, screening
from cdc_engine.files.cuts import Unterminated
from cdc_engine.files.incoming import LINE, Incoming
from cdc_engine.files.records import FileRecord
from cdc_engine.files.tables import FileTable
from cdc_engine.shaping.shape import Shape
from cdc_engine.sql import BEGINNING, listed, literal, same_key, timestamp
from cdc_engine.staging import business_time, concealed, evolve, horizon, ledger, tables, timeline, versions
from cdc_engine.staging.compare import Difference, tally_differences
from cdc_engine.staging.ledger import Batch, Tally
from cdc_engine.staging.tables import OPENING, FirstLoad, StagedTable
from cdc_engine.warehouse.adapter import Session


class OutOfReach(Unreadable):
    """The history of the file's date is under another key, or was pruned."""


class Loaded(NamedTuple):
    record: FileRecord
    tally: Tally
    difference: Difference | None
    first_reject: str | None


@dataclass
class Load:
    """Needs an open transaction, which must be rolled back if anything is raised."""

    session: Session
    table: FileTable
    extract: Extract
    incoming: Incoming
    record: FileRecord
    """Of this file. Without `valid_from`, it holds from now."""
    others: Sequence[FileRecord]
    """The loaded files, by date."""
    batch: Batch

    def run(self, staged: StagedTable | None, shape: Shape, withdrawn: Sequence[int], *, tells: bool) -> Loaded:
        """`withdrawn` has dates that this file was loaded under before. `tells` asks for the rows that differed."""
        session, incoming, record = self.session, self.incoming, self.record
        at = self._date(is_first=not staged)
        table, ended = self._table(staged, shape, at)
        session.make_room(incoming.read)
        undone = ended + sum(self._withdraw(table, date) for date in withdrawn)
        rows, at = self._screened(table, at)
        if not record.accepts_doubts:
            doubts.of_rejects(session, incoming, self.extract.ending)

        count = session.value(f"SELECT count(*) FROM {rows}")
        rows = rows if incoming.is_ascending else differences.sorted_if_large(session, table, rows, count)
        applied, unlisted, withheld, difference = count, 0, 0, None
        if staged:
            changes = self._changes(table, rows, count, at)
            withheld = self._spare(table, changes)
            if not record.accepts_doubts:
                self._doubt(table, changes, at)
            ((applied, unlisted),) = session.rows(f"SELECT count(*), count(*) - count({LINE}) FROM {changes}")
            difference = _difference(session, table, changes) if tells else None
            if applied:
                self._apply(table, changes, at)
        else:
            applied = self._add_first(table, rows, at)
        is_complete = self._mark(table, rows, at)
        self._audit(table, rows, at)

        session.run(f"""
            INSERT INTO _cdc.rejects
            SELECT {self.batch.id}, {literal(table.target)}, reason, {self._position("line")}, raw
            FROM {incoming.rejects} ORDER BY line
        """)
        # The rows that a file no longer has count as read too, as a delete in a log would.
        tally = Tally(incoming.read + unlisted + undone, applied + undone, incoming.rejected)
        ledger.record(session, self.batch, None, {table.target: tally})
        tables.save(session, replace(table, state="live", known_until=self.batch.recorded_at))
        record = replace(record, state="loaded", valid_from=at, batch_id=self.batch.id, rows=count)
        record = replace(record, is_complete=is_complete, is_terminated=self.extract.ending.is_terminated)
        record = replace(record, read=incoming.read, rejected=incoming.rejected, **self.extract.habits._asdict())
        if withheld:
            line = incoming.first_without_key or 0
            hint = "; if it is a trailer, set `footer`" if line > incoming.last_line else ""
            record = replace(
                record,
                problem=f"it deletes nothing, as the rejected line {line} could be any row's{hint}",
                remedy=f"Correct that line, or run `cdc accept {record.name}` to delete what the file lacks.",
            )
        return Loaded(record, tally, difference, incoming.first_reject(session))

    @property
    def _deletes_absent(self) -> bool:
        return self.table.options.mode == "full" and self.table.options.deletes == "apply"

    @property
    def _spares_all(self) -> bool:
        """A rejected row that shows no key could be that of any key which the file does not list."""
        return self.incoming.first_without_key is not None and not self.record.accepts_deletes

    def _previous(self, at: int) -> FileRecord | None:
        return next((other for other in reversed(self.others) if (other.valid_from or 0) <= at), None)

    def _restated(self, at: int) -> FileRecord | None:
        previous = self._previous(at)
        return previous if previous and previous.valid_from == at and not self.table.options.valid_time else None

    def _date(self, *, is_first: bool) -> int:
        if self.record.valid_from is not None:
            return self.record.valid_from
        latest = max((other.valid_from or 0 for other in self.others), default=0)
        return BEGINNING if is_first else max(time.time_ns() // 1000, latest + 1)

    def _table(self, staged: StagedTable | None, shape: Shape, at: int) -> tuple[StagedTable, int]:
        """The table in the file's shape, and how many rows a change of its key has ended."""
        session, table = self.session, evolve.new_table(self.table.source, shape.schema)
        if not staged:
            table = replace(table, first_load=FirstLoad(*self.batch, None))
            tables.create(session, table)
            tables.publish(session, table, replace=False)
            marks.prepare(session, table, None)
            return table, 0
        concealed.check(staged, shape.schema)
        self._refuse_pruned(at)
        table = evolve.evolve(session, replace(staged, key_since=None), table, at)
        has_new_key = table.key_since is not None
        if has_new_key and self.table.options.mode != "full":
            remedy = "Put the key back, or load the files into a table of another name."
            raise Unreadable(f"the key of {table.target} has changed, which only a full file can follow", remedy)
        since = self.others[-1].valid_from if has_new_key and self.others else staged.key_since
        if since is not None and at < since:
            raise OutOfReach("it is from before the table's key changed", "Load it into a table of another name.")
        marks.prepare(session, table, None if has_new_key else staged)
        if has_new_key:
            return table, versions.end_all(session, table, at, self.batch)
        return replace(table, key_since=staged.key_since), 0

    def _refuse_pruned(self, at: int) -> None:
        complete_from = horizon.of(self.session, self.table.target).complete_from
        # To restate a delta or an append file, the state just before it is needed.
        needs_earlier = self.table.options.mode != "full" and self._restated(at)
        if complete_from != BEGINNING and (at < complete_from or (at == complete_from and needs_earlier)):
            raise OutOfReach("the history of its date was pruned", "Remove it, or load it into another table.")

    def _screened(self, table: StagedTable, at: int) -> tuple[str, int]:
        """The rows, one for each key; and the date, which is an earlier one for a file that has only grown."""
        session, incoming, mode = self.session, self.incoming, self.table.options.mode
        if table.schema.key:
            screening.settle_twins(session, table, incoming, self.extract, last_wins=mode == "delta")
            if mode == "append":
                screening.reject_changes(session, table, incoming, self.extract, at)
            return incoming.rows, at
        # A file that was moved to the archive cannot have grown.
        namesakes = [other for other in self.others if other.name == self.record.name and not other.archived_as]
        for earlier in namesakes[-1:] if mode == "append" and self.record.valid_from is None else ():
            rows, known = screening.identify(session, table, incoming.rows, earlier.valid_from)
            # Its last row may have been read half written.
            if known and known >= earlier.rows - (not earlier.is_terminated):
                return rows, earlier.valid_from or at
        return screening.identify(session, table, incoming.rows, at if mode == "append" else None)[0], at

    def _changes(self, table: StagedTable, rows: str, count: int, at: int) -> str:
        state = partial(self._state, table, at)
        changes = differences.of_listed(self.session, table, rows, count, state, and_absent=self._deletes_absent)
        if self._restated(at) and not self._deletes_absent:
            differences.add_withdrawn(self.session, table, changes, rows, at)
        return changes

    def _spare(self, table: StagedTable, changes: str) -> int:
        """Leave alone the keys that may be absent only for being rejected. Returns how many `cdc accept` would not."""
        session, incoming = self.session, self.incoming
        if incoming.spared and incoming.rejected:
            is_spared = f"{same_key(table.key, 'c', 's')} AND c.{LINE} IS NULL"
            session.run(f"DELETE FROM {changes} AS c USING {incoming.spared} AS s WHERE {is_spared}")
        return session.run(f"DELETE FROM {changes} WHERE {LINE} IS NULL") if self._spares_all else 0

    def _doubt(self, table: StagedTable, changes: str, at: int) -> None:
        session, options, previous = self.session, self.table.options, self._previous(at)
        # Where the content is the same, whatever changes was asked for by an edit of the options.
        if previous and previous.digest == self.record.digest:
            return
        unlisted = session.value(f"SELECT count(*) FROM {changes} WHERE {LINE} IS NULL")
        if unlisted and self._deletes_absent:
            known = session.value(f"SELECT count(*) FROM {self._state(table, at, 'TRUE')}")
            doubts.of_deletes(unlisted, known, options.max_deleted_share)
        elif restated := self._restated(at):
            # It may be meant as a second part, rather than to take the first one's place.
            if options.mode != "full" and restated.name != self.record.name:
                doubts.of_second_part(unlisted, restated, options.max_deleted_share)
            doubts.of_deletes(unlisted, restated.rows, options.max_deleted_share)
        if not self.extract.ending.is_terminated:
            file = Unterminated(session, table, self.incoming, changes, unlisted)
            if previous and previous.is_terminated:
                file.doubt_if_unusual(is_full=options.mode == "full")
            if options.mode == "full" and self.extract.columns and not options.footer:
                file.doubt_last_row(self.extract.columns[-1].name, self._state(table, at, "TRUE"))

    def _audit(self, table: StagedTable, rows: str, at: int) -> None:
        if wanted := self.table.options.audit:
            earlier = [other for other in self.others if (other.valid_from or 0) < at]
            record, restated = self.record, self._restated(at)
            # A file that is merely read again has been judged.
            if restated and restated.digest == record.digest:
                record = replace(record, accepts_doubts=True)
            found = audit.run(self.session, wanted, table, rows, record, earlier)
            verdicts.save(self.session, table.target, self.batch.id, found, verdicts.among([record.number]))
            if not record.accepts_doubts:
                verdicts.warn(table.target, found)

    def _state(self, table: StagedTable, at: int, within: str) -> str:
        if table.schema.valid_time:
            return f"(FROM {table.live} WHERE {within})"
        return timeline.state_at(table, at, within)

    def _withdraw(self, table: StagedTable, date: int) -> int:
        columns = f"{listed(table.keyed_columns)}, CAST(0 AS BIGINT) AS {LINE}, TRUE AS _exists"
        nothing = f"(SELECT {columns} FROM {table.live} LIMIT 0)"
        changes, _ = self.session.scratch(f"SELECT *, TRUE AS _existed FROM {nothing}")
        differences.add_withdrawn(self.session, table, changes, nothing, date)
        self._apply(table, changes, date)
        marks.replace(self.session, table, date, None, is_complete=False)
        self.others = [other for other in self.others if other.valid_from != date]
        return int(self.session.value(f"SELECT count(*) FROM {changes}"))

    def _apply(self, table: StagedTable, changes: str, at: int) -> None:
        session, placed = self.session, f"SELECT *, {self._position(LINE)} AS _position"
        if table.schema.valid_time:
            op = f"CASE WHEN _exists THEN {Op.UPDATE} ELSE {Op.DELETE} END"
            logged = (
                f"({placed}, CAST(0 AS BIGINT) AS _seq, {op} AS _op, {timestamp(at)} AS _valid_from FROM {changes})"
            )
            business_time.apply(session, table, logged, self.batch)
            return
        changes = f"({placed} FROM {changes})"
        if later := [other for other in self.others if (other.valid_from or 0) > at]:
            complete = [other.valid_from or 0 for other in later if other.is_complete]
            changes, _ = session.scratch(marks.with_until(table, changes, at, complete))
        else:
            changes = f"(SELECT *, CAST(NULL AS TIMESTAMPTZ) AS {timeline.UNTIL} FROM {changes})"
        timeline.splice(session, table, changes, at, self.batch)

    def _add_first(self, table: StagedTable, rows: str, at: int) -> int:
        opening = f"{timestamp(at)}, {self.batch.recorded}, 'snapshot', {self._position(LINE)}"
        count = self.session.run(f"""
            INSERT INTO {table.live} ({listed(table.keyed_columns + OPENING)})
            SELECT {listed(table.keyed_columns)}, {opening} FROM {rows} WHERE _exists
        """)
        tables.index(self.session, table)
        if table.schema.valid_time:
            business_time.date_first_load(self.session, table)
        return count

    def _mark(self, table: StagedTable, rows: str, at: int) -> bool:
        """Returns whether its date is now complete."""
        was_complete = bool((restated := self._restated(at)) and restated.is_complete)
        if self._spares_all:
            marks.overlay(self.session, table, at, rows, was_complete=was_complete)
            return was_complete
        spared = self.incoming.spared if self.incoming.rejected else None
        marks.write(self.session, table, at, rows, spared, is_complete=self._deletes_absent, was_complete=was_complete)
        return self._deletes_absent

    def _position(self, line: str) -> str:
        return f"{literal(f'{self.record.name}:')} || CAST({line} AS VARCHAR)"


def _difference(session: Session, table: StagedTable, changes: str) -> Difference:
    word = "CASE WHEN NOT _exists THEN 'extra' WHEN _existed THEN 'changed' ELSE 'missing' END"
    return tally_differences(
        session, f"SELECT {listed(table.key)}, {word} AS _cdc_word, 1 AS _copies FROM {changes}", table.key
    )
