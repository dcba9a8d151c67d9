"""Commits one source's data to staging. Rows, ledger and checkpoint always share a transaction."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cdc_engine.changes import ChangeBatch, Position, Renaming, TableSchema
from cdc_engine.staging import concealed, declared_keys, ledger, publish, reads, replay, tables
from cdc_engine.staging.compare import Coverage
from cdc_engine.staging.intake import Spool
from cdc_engine.staging.ledger import Batch, Tally
from cdc_engine.staging.pending import PendingChanges, apply_together
from cdc_engine.staging.publish import Occasion, Outcome
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


class SourceWriter:
    """After an exception the writer is spent: make a new one, which starts from what was committed.

    `lock` is shared by all of a warehouse's writers, so that batches commit in the order of their ids.
    A source may have several, each with the `name` of its own checkpoint, and the tables that it `owns`.
    """

    def __init__(
        self,
        session: Session,
        source: str,
        lock: threading.Lock,
        name: str | None = None,
        owns: Callable[[TableSchema], bool] = lambda _: True,
    ) -> None:
        self._session, self._source, self._lock, self._name = session, source, lock, name or source
        with session.transaction():
            # The commit of a writer that was cut off may still be under way.
            session.take_turn("batches")
            self.checkpoint = ledger.read_checkpoint(session, self._name)
        own = [table for table in tables.load(session, spares=True) if table.source == source and owns(table.schema)]
        self.tables = {table.name: table for table in own if table.state != "loading"}
        self.copies = {table.name: table for table in own if table.state == "loading"}
        """Those of the full reads under way."""
        broken = replay.broken(session)
        self.broken = {name for name, copy in self.copies.items() if copy.target in broken}
        """Copies that the log can no longer bring up to date."""
        self.inside_transaction = False
        self._pending: dict[str, PendingChanges] = {}
        self._aside, self._aside_count = Spool(session), 0
        self._lost: set[str] = set()
        self._renamings: list[Renaming] = []
        self._clock = self.checkpoint.clock

    def write(self, changes: ChangeBatch) -> dict[str, Tally] | None:
        """Returns what was committed, or None if the batch ends inside a transaction and was held back."""
        self._hold(changes)
        if changes.position is None:
            return None
        with self._batch() as batch:
            applied = apply_together(self._session, self._pending.values(), batch)
            self._lost |= self._pending.keys() - applied.keys()
            self.tables |= {name: pending.table for name, pending in self._pending.items()}
            tallies = {self.tables[name].target: tally for name, tally in applied.items()}
            for name, names in self._renamings:
                if name in self.tables:
                    self._save(self.tables[name].after_renaming(names))
            if self._aside:
                with self._aside.drain() as entries:
                    replay.set_aside(self._session, entries)
            self._suspend(self._lost & self.tables.keys(), "stale")
            ledger.record(self._session, batch, changes.position, tallies)
            level_at = max(changes.source_time, self.checkpoint.level_at)
            self._advance(ledger.Checkpoint(changes.position, self._clock, level_at))
        self._pending, self._lost, self._renamings = {}, set(), []
        return tallies

    def begin_reads(self, schemas: Sequence[TableSchema], start: Position | None = None) -> None:
        """From the checkpoint on, or from `start` if the log begins there, set these tables' changes aside.

        A read that is already under way is kept. A staged table of another shape follows the log no further.
        """
        with self._batch():
            for schema in (schema for schema in schemas if schema.name not in self.copies):
                if staged := self.tables.get(schema.name):
                    concealed.check(staged, schema)
                if staged and not self.is_live(schema) and (staged.state == "retired" or staged.follows_log):
                    self._suspend([schema.name], "stale")
                self.copies[schema.name] = reads.begin(self._session, self._source, schema, is_first=not staged)
            if start:
                self._advance(replace(self.checkpoint, position=start))

    def reload_copies(self, names: Collection[str]) -> None:
        """Learn what reads that were cancelled did to their copies."""
        for table in tables.load(self._session, spares=True) if names else ():
            if table.source == self._source and table.state == "loading" and table.name in names:
                self.copies[table.name] = table

    def abandon_reads(self, names: Collection[str]) -> None:
        with self._batch():
            self._abandon(names)

    def finish_reads(
        self,
        copies: Sequence[StagedTable],
        source_time: int,
        coverages: Mapping[str, Coverage] | None = None,
        *,
        apply: bool = True,
        is_exact: bool = True,
    ) -> list[Outcome]:
        """Publish finished copies as one batch. The checkpoint must have reached all their snapshots.

        A copy that has to be read afresh has no outcome. Without `apply`, a table that follows the log
        is only compared. `is_exact` says that the rows were read at their snapshot's position, and no later.
        """
        session, position = self._session, self.checkpoint.position
        for copy in copies:
            if copy.schema.key_is_declared and (fault := declared_keys.fault(session, copy)):
                self.abandon_reads([copy.name])
                raise fault
        earlier = (self.tables[copy.name].known_until for copy in copies if copy.name in self.tables)
        now = max(source_time, max([self._clock, *earlier]) + 1)
        outcomes, tallies = [], {}
        with self._batch() as batch:
            levelled = replay.to_checkpoint(session, copies, is_exact=is_exact)
            for copy in copies:
                del self.copies[copy.name]
                if not (level := levelled.get(copy.name)):
                    reads.end(session, copy)
                    continue
                staged = self.tables.get(copy.name)
                applies = apply or not (staged and staged.follows_log)
                offset = position.offset if position and copy.schema.is_followed else None
                occasion = Occasion(batch, now, offset, (coverages or {}).get(copy.name, Coverage()))
                outcome = (
                    publish.correct(session, staged, level, occasion, apply=applies)
                    if staged
                    else publish.first_load(session, level, occasion)
                )
                self._save(outcome.table)
                outcomes.append(outcome)
                if applies:
                    tallies[copy.target] = outcome.tally
            ledger.record(session, batch, position, tallies)
            if any(copy.schema.is_followed for copy in copies):
                self._clock = now
                self._advance(ledger.Checkpoint(position, now, max(source_time, self.checkpoint.level_at)))
        return outcomes

    def retire(self, names: Collection[str]) -> None:
        """Stop capturing these tables. They stay readable, with their history."""
        with self._batch():
            self._suspend(names, "retired")

    def stop_following(self, names: Collection[str]) -> None:
        """These tables are to be captured in another way, which starts with a read."""
        with self._batch():
            self._suspend(names, "stale")

    def forget_position(self, *, and_identities: bool = False) -> None:
        """The log is gone, so every table that followed it must be read again.

        `and_identities` is for another server, where the ids of tables and columns mean something else.
        """
        with self._batch():
            self._abandon(list(self.copies))
            self._suspend([name for name, table in self.tables.items() if table.follows_log], "stale")
            for table in list(self.tables.values()) if and_identities else ():
                self._save(replace(table, schema=replace(table.schema, id="")))
            self._advance(replace(self.checkpoint, position=None))

    def enrol(self) -> None:
        """Have a checkpoint before anything is made on the source, so that a later run knows to remove that."""
        with self._batch():
            self._advance(self.checkpoint)

    def withdraw(self) -> None:
        """Nothing is left on the source."""
        with self._batch():
            ledger.drop_checkpoint(self._session, self._name)

    def move_to(self, position: Position) -> None:
        """The log goes on under other offsets, in which the reads under way have no place."""
        with self._batch():
            self._abandon(list(self.copies))
            self._advance(replace(self.checkpoint, position=position))

    def logged_schemas(self) -> list[TableSchema]:
        """The tables whose changes are wanted."""
        reading = {name: copy for name, copy in self.copies.items() if name not in self.broken}
        following = {name: table for name, table in self.tables.items() if table.follows_log}
        return [table.schema for table in (following | reading).values() if table.schema.is_followed]

    def is_live(self, schema: TableSchema) -> bool:
        """Whether a table is staged in just this shape, and has missed nothing."""
        table = self.tables.get(schema.name)
        return table is not None and table.state == "live" and table.schema == schema

    def _hold(self, changes: ChangeBatch) -> None:
        valid_times = self._valid_times(changes.commit_times)
        # What is held back of a table that is lost now may be only a part of its transaction.
        torn = changes.lost & self._pending.keys()
        self._pending = {name: pending for name, pending in self._pending.items() if name not in torn}
        self.inside_transaction = changes.position is None
        self._lost |= changes.lost
        self._renamings += changes.renamings
        for name, table_changes in changes.tables.items():
            if name in self.tables and self.tables[name].follows_log and name not in torn:
                if name not in self._pending:
                    self._pending[name] = PendingChanges(self._session, self.tables[name])
                self._pending[name].add(table_changes, valid_times, changes.commit_positions)
        for name in self.copies.keys() & {*changes.tables, *changes.lost}:
            entry = replay.packed(
                self.copies[name], None if name in changes.lost else changes.tables[name], changes.commit_positions
            )
            self._aside_count += 1
            self._aside.add(entry.append_column("number", [[self._aside_count]]))
        self.broken |= self.copies.keys() & changes.lost

    def _valid_times(self, commit_times: NDArray[np.int64]) -> NDArray[np.int64]:
        """Commit times, each moved just enough to come after the one before."""
        if not len(commit_times):
            return commit_times
        earliest = self._clock if self.inside_transaction else self._clock + 1
        steps = np.arange(len(commit_times))
        times: NDArray[np.int64] = np.maximum.accumulate(np.maximum(commit_times - steps, earliest)) + steps
        self._clock = int(times[-1])
        return times

    def _abandon(self, names: Collection[str]) -> None:
        for name in names:
            reads.end(self._session, self.copies.pop(name))
            self.broken.discard(name)

    def _suspend(self, names: Collection[str], state: tables.State) -> None:
        for table in (self.tables[name] for name in names):
            if table.follows_log:
                table = replace(table, known_until=max(table.known_until, self.checkpoint.level_at))
            self._save(replace(table, state=state))

    def _save(self, table: StagedTable) -> None:
        tables.save(self._session, table)
        self.tables[table.name] = table

    def _advance(self, checkpoint: ledger.Checkpoint) -> None:
        ledger.write_checkpoint(self._session, self._name, checkpoint)
        self.checkpoint = checkpoint

    @contextmanager
    def _batch(self) -> Iterator[Batch]:
        with self._lock, self._session.transaction():
            yield ledger.next_batch(self._session)
