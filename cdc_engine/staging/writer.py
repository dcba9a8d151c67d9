"""Commits one source's data to staging. Rows, ledger and checkpoint always share a transaction."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cdc_engine.changes import ChangeBatch, Rows, TableSchema
from cdc_engine.connector import Snapshot
from cdc_engine.staging import compare, evolve, keyless, ledger, tables, versions
from cdc_engine.staging.absent import UnknownRow
from cdc_engine.staging.intake import Intake
from cdc_engine.staging.ledger import Batch, Tally
from cdc_engine.staging.pending import PendingChanges, apply_changes
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


class SourceWriter:
    """After an exception the writer is spent: make a new one, which starts from what was committed.

    `lock` is shared by all of a warehouse's writers, so that batches commit in the order of their ids.
    """

    def __init__(self, session: Session, source: str, lock: threading.Lock) -> None:
        self._session, self._source, self._lock = session, source, lock
        self.checkpoint = ledger.read_checkpoint(session, source)
        self.tables = {table.name: table for table in tables.load(session) if table.source == source}
        self._pending: dict[str, PendingChanges] = {}
        self._lost: set[str] = set()
        self._clock = self.checkpoint.clock
        self.inside_transaction = False

    def write(self, changes: ChangeBatch) -> dict[str, Tally] | None:
        """Returns what was committed, or None if the batch ends inside a transaction and was held back."""
        valid_times = self._valid_times(changes.commit_times)
        # What is held back of a table that is lost now may be only a part of its transaction.
        torn = changes.lost & self._pending.keys()
        self._pending = {name: pending for name, pending in self._pending.items() if name not in torn}
        self.inside_transaction = changes.position is None
        self._lost |= changes.lost
        for name, table_changes in changes.tables.items():
            if name in torn or not self.tables[name].follows_log:
                continue
            if name not in self._pending:
                self._pending[name] = PendingChanges(self._session, self.tables[name])
            self._pending[name].add(table_changes, valid_times, changes.commit_positions)
        if changes.position is None:
            return None
        with self._batch() as batch:
            tallies = {}
            for name, pending in self._pending.items():
                try:
                    tallies[pending.table.target] = pending.apply(batch)
                except UnknownRow:
                    self._lost.add(name)
                self.tables[name] = pending.table
            self._suspend(self._lost, "stale")
            ledger.record(self._session, batch, changes.position, tallies)
            level_at = max(changes.source_time, self.checkpoint.level_at)
            self._advance(ledger.Checkpoint(changes.position, self._clock, level_at))
        self._pending, self._lost = {}, set()
        return tallies

    def load(
        self,
        snapshot: Snapshot,
        schemas: Sequence[TableSchema],
        read: Callable[[TableSchema], Iterable[Rows]],
    ) -> dict[str, Tally]:
        """Commit full reads of some tables as one batch. If the snapshot has a position, the log must be at it."""
        earlier = (self.tables[schema.name].known_until for schema in schemas if schema.name in self.tables)
        now = max(snapshot.source_time, max([self._clock, *earlier]) + 1)
        offset = snapshot.position.offset if snapshot.position else None
        with self._batch() as batch:
            tallies = {}
            for schema in schemas:
                if schema.name in self.tables:
                    table, tally = self._compare(schema, read(schema), batch, now, offset)
                else:
                    table, tally = self._load_first(schema, read(schema), batch, offset)
                self._save(replace(table, state="live", known_until=now))
                tallies[table.target] = tally
            ledger.record(self._session, batch, snapshot.position, tallies)
            if snapshot.position:
                self._clock = now
                self._advance(ledger.Checkpoint(snapshot.position, now, snapshot.source_time))
        return tallies

    def retire(self, names: Collection[str]) -> None:
        """Stop capturing these tables. They stay readable, with their history."""
        with self._batch():
            self._suspend(names, "retired")

    def forget_position(self) -> None:
        """The log is gone, so every table that followed it must be read again."""
        with self._batch():
            self._suspend([table.name for table in self.following()], "stale")
            self._advance(replace(self.checkpoint, position=None))

    def following(self) -> list[StagedTable]:
        return [table for table in self.tables.values() if table.follows_log]

    def is_live(self, schema: TableSchema) -> bool:
        """Whether a table is staged in just this shape, and has missed nothing."""
        table = self.tables.get(schema.name)
        return table is not None and table.state == "live" and table.schema == schema

    @property
    def has_stale_tables(self) -> bool:
        return any(table.state == "stale" for table in self.tables.values())

    def _valid_times(self, commit_times: NDArray[np.int64]) -> NDArray[np.int64]:
        """Commit times, each moved just enough to come after the one before."""
        if not len(commit_times):
            return commit_times
        earliest = self._clock if self.inside_transaction else self._clock + 1
        steps = np.arange(len(commit_times))
        times: NDArray[np.int64] = np.maximum.accumulate(np.maximum(commit_times - steps, earliest)) + steps
        self._clock = int(times[-1])
        return times

    def _load_first(
        self, schema: TableSchema, chunks: Iterable[Rows], batch: Batch, offset: str | None
    ) -> tuple[StagedTable, Tally]:
        session = self._session
        intake = Intake(session, evolve.new_table(self._source, schema))
        tables.create(session, intake.table)
        for chunk in chunks:
            intake.add(chunk)
            with intake.typed(batch) as rows:
                keyed = rows if schema.key else keyless.numbered(session, intake.table, rows)
                versions.add_first(session, intake.table, keyed, batch, offset)
        return intake.table, Tally(intake.count, intake.count)

    def _compare(
        self, schema: TableSchema, chunks: Iterable[Rows], batch: Batch, now: int, offset: str | None
    ) -> tuple[StagedTable, Tally]:
        session, before = self._session, self.tables[schema.name]
        intake = Intake(session, before if schema == before.schema else evolve.evolve(session, before, schema, now))
        for chunk in chunks:
            intake.add(chunk)
        with intake.typed(batch) as rows:
            table = intake.table
            if table.key_since == now:
                ended = versions.end_all(session, table, now, batch)
            else:
                ended = versions.end_superseded(session, table, batch) if before.schema.capture == "log" else 0
            changes, _ = session.scratch(compare.differences(table, rows, now, offset))
            applied = ended + apply_changes(session, table, changes, batch)
        if before.state != "live":
            reason = "the table was not captured" if before.state == "retired" else "the log could not be followed"
            ledger.record_gap(session, batch, table.target, before.known_until, now, reason)
        # The rows that the source no longer has count as read too, as a delete in the log would.
        started = session.value(f"SELECT count(*) FROM {table.live} WHERE _batch_id = {batch.id}")
        return table, Tally(intake.count + applied - started, applied)

    def _suspend(self, names: Collection[str], state: tables.State) -> None:
        for table in (self.tables[name] for name in names):
            if table.follows_log:
                table = replace(table, known_until=max(table.known_until, self.checkpoint.level_at))
            self._save(replace(table, state=state))

    def _save(self, table: StagedTable) -> None:
        tables.save(self._session, table)
        self.tables[table.name] = table

    def _advance(self, checkpoint: ledger.Checkpoint) -> None:
        ledger.write_checkpoint(self._session, self._source, checkpoint)
        self.checkpoint = checkpoint

    @contextmanager
    def _batch(self) -> Iterator[Batch]:
        with self._lock, self._session.transaction():
            yield ledger.next_batch(self._session)
