"""Decides which of a source's tables are read in full, and sees those reads through."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from typing import NamedTuple

import structlog

from cdc_engine.changes import Position, TableSchema
from cdc_engine.connector import Anchor
from cdc_engine.errors import SourceError, TransientError
from cdc_engine.polling.schedule import Purpose, Schedule
from cdc_engine.runtime.feeds import Feed
from cdc_engine.runtime.full_read import Copies, FullRead
from cdc_engine.runtime.shared import Shared
from cdc_engine.runtime.vitals import Pulse, SourceVitals
from cdc_engine.staging.publish import Outcome
from cdc_engine.staging.tables import StagedTable
from cdc_engine.staging.writer import SourceWriter

log = structlog.get_logger()

FIRST_REST, LONGEST_REST = 0.5, 60.0
"""Seconds before a read that failed is tried again. They double with each failure."""
TRIES_BESIDE_LOG = 3
"""How often the log may spoil a table's read, before a replicator holds it back for that."""


class _Rest(NamedTuple):
    seconds: float
    until: float


@dataclass(eq=False)
class Order:
    """A user's request to compare tables with the source."""

    names: Collection[str]
    purpose: Purpose
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    done: threading.Event = field(default_factory=threading.Event)
    error: SourceError | None = None
    """Why it was given up."""
    failing_since: float | None = None

    @property
    def repair(self) -> bool:
        return self.purpose != "verify"

    def awaits(self, name: str) -> bool:
        return name in self.names and name not in self.outcomes


class Reading:
    def __init__(self, shared: Shared, feed: Feed, vitals: SourceVitals) -> None:
        self._shared, self._feed, self._source, self._vitals = shared, feed, feed.source, vitals
        self._schedule = Schedule(shared.project.sources[feed.source], shared.project.timezone)
        self._reads: dict[FullRead, Order | None] = {}
        self._rests: dict[str, _Rest] = {}
        self._spoilt: Counter[str] = Counter()
        """For each table, how many reads in a row the log could not complete."""
        self.is_patient = False
        """Whether a read that fails for a passing cause is tried again later, while all else goes on."""
        self.orders: list[Order] = []
        """Any thread may append. They are served one at a time."""

    @property
    def is_busy(self) -> bool:
        return bool(self._reads)

    def wanted(self, writer: SourceWriter, schemas: Sequence[TableSchema]) -> tuple[list[TableSchema], Order | None]:
        """The next tables to start on, and the order that they are for. What is missing or stale comes first."""
        taken = self._taken()
        taken |= {schema.name for schema in schemas if taken and _companions([schema], schemas) & taken}
        free = [schema for schema in schemas if schema.name not in taken]
        if needed := [schema for schema in free if not writer.is_live(schema)]:
            # That read repairs them too, so an order to repair them need not have them read twice.
            return _accompanied(needed, schemas), next((order for order in self.orders[:1] if order.repair), None)
        for order in self.orders[:1]:
            # Polls on several schedules may always overlap, so it cannot wait until all its tables are free at once.
            if asked := [schema for schema in free if order.awaits(schema.name)]:
                return _accompanied(asked, schemas), order
            if not any(map(order.awaits, taken)):
                self.orders.pop(0).done.set()
                return self.wanted(writer, schemas)
        return [], None

    def due(self, schemas: Sequence[TableSchema], *, on_schedule: bool) -> list[list[TableSchema]]:
        """Polled tables that this run has not read yet, or whose time has come again.

        Those with one schedule are read at one instant, and do not wait for any others.
        """
        schedule, taken, groups = self._schedule, self._taken(), dict[object, list[TableSchema]]()
        for schema in schemas:
            if schema.name not in taken and schedule.is_due(schema) and (on_schedule or not schedule.has_read(schema)):
                groups.setdefault((schedule.options(schema).every, schema.is_followed), []).append(schema)
        return list(groups.values())

    def start(self, writer: SourceWriter, schemas: Sequence[TableSchema], order: Order | None = None) -> None:
        """The checkpoint must be past the DDL that gave these tables their shape."""
        writer.begin_reads(schemas)
        copies = [writer.copies[schema.name] for schema in schemas]
        anchor = Anchor.ALONGSIDE if any(schema.is_followed for schema in schemas) else Anchor.NONE
        pulse = self._new_pulse(schemas)
        read = self._read(writer, schemas, order, anchor, lambda _: copies, pulse)
        read.future.add_done_callback(lambda _: pulse.end())
        self._reads[read] = order
        self._shared.committed.set()

    def start_log(self, writer: SourceWriter, schemas: Sequence[TableSchema], begun: Callable[[], None]) -> None:
        """Begin the log with a read, and publish that as soon as can be, so that no later change is merged."""

        def begin(position: Position | None) -> None:
            writer.begin_reads(schemas, position)
            begun()

        self._read_now(writer, schemas, Anchor.START, None, begin)
        self.finish(writer)

    def start_or_hold(
        self,
        writer: SourceWriter,
        schemas: Sequence[TableSchema],
        order: Order | None,
        follow_to: Callable[[Position], None],
    ) -> None:
        """As `start`. But where the log keeps spoiling a read, it goes just to its snapshot, and waits there."""
        tries = TRIES_BESIDE_LOG if self.is_patient else 1
        if all(self._spoilt[schema.name] < tries for schema in schemas):
            self.start(writer, schemas, order)
            return

        def begin(position: Position | None) -> None:
            if position:
                follow_to(position)
            writer.begin_reads(schemas)

        # The table may be stale again at once, so this is also an order's only chance.
        read = self._read_now(writer, schemas, Anchor.EXACT, next(iter(self.orders), None), begin)
        if read.end:
            follow_to(read.end)
        self.finish(writer)

    def awaits_log(self, writer: SourceWriter) -> bool:
        """Whether a read is over, and needs only the log to reach its snapshot."""
        return any(read.future.done() and not _is_reached(read, writer) for read in self._reads)

    def finish(self, writer: SourceWriter) -> bool:
        """Publish the reads that are ready. True if that changed which tables the log is wanted for."""
        over = [read for read in self._reads if read.future.done() and _is_reached(read, writer)]
        for read in over:
            try:
                read.future.result()
            except TransientError as error:
                if not self.is_patient:
                    raise
                self._rest(writer, read, error)
            except SourceError as error:
                # The log still keeps these tables, so the command that asked fails, and the replicator goes on.
                order = self._reads[read]
                if not (self.is_patient and order and all(map(writer.is_live, read.schemas))):
                    raise
                del self._reads[read]
                writer.abandon_reads([schema.name for schema in read.schemas])
                self._give_up(order, error)
                return True
        ready = [read for read in over if read in self._reads and not writer.broken & read.copies.keys()]
        for read in ready:
            order = self._reads.pop(read)
            copies, coverages = list(read.copies.values()), {name: s.coverage for name, s in read.strategies.items()}
            outcomes = writer.finish_reads(
                copies, read.source_time, coverages, apply=not order or order.repair, is_exact=not read.end
            )
            if again := sorted(read.copies.keys() - {outcome.table.name for outcome in outcomes}):
                log.info("the log cannot complete a read, so it starts over", source=self._source, tables=again)
                self._spoilt.update(again)
            for outcome in outcomes:
                table, tally = outcome.table, outcome.tally
                strategy = read.strategies[table.name]
                seconds = round(self._schedule.note(table.schema, strategy), 3)
                (log.debug if strategy.is_routine else log.info)(
                    "table read", table=table.target, rows=tally.read, changed=tally.applied, seconds=seconds
                )
                self._rests.pop(table.name, None)
                if pulse := self._vitals.reads.get(table.name):
                    pulse.usual_seconds = max(pulse.usual_seconds, seconds)
                    pulse.succeed()
                del self._spoilt[table.name]
                if order and order.awaits(table.name):
                    order.outcomes[table.name] = outcome
            self._shared.committed.set()
        return any(read.position for read in ready)

    def drop_outdated(self, writer: SourceWriter, schemas: Sequence[TableSchema]) -> None:
        """Give up the copies that can come to nothing. The other tables of their reads are taken up again."""
        self._spoilt.update(writer.broken)
        for name in self._vitals.reads.keys() - {schema.name for schema in schemas}:
            del self._vitals.reads[name]
        sound = {name for name, copy in writer.copies.items() if copy.schema in schemas and name not in writer.broken}
        for read in [read for read in self._reads if any(schema.name not in sound for schema in read.schemas)]:
            read.cancel()
            del self._reads[read]
        taken = {schema.name for read in self._reads for schema in read.schemas}
        unwanted = {
            name
            for name in sound - taken
            if writer.is_live(writer.copies[name].schema) and not any(order.awaits(name) for order in self.orders)
        }
        if outdated := (writer.copies.keys() - sound) | unwanted:
            writer.abandon_reads(outdated)
        writer.reload_copies(sound - taken - unwanted)

    def note_outage(self, error: TransientError, patience: float) -> None:
        """A replicator waits for its source without limit, but the commands that asked for a read are meant to end."""
        now = time.monotonic()
        for order in list(self.orders) if self.is_patient else ():
            order.failing_since = order.failing_since or now
            if now - order.failing_since >= patience:
                self._give_up(order, error)

    def cancel(self) -> None:
        while self._reads:
            self._reads.popitem()[0].cancel()

    def _give_up(self, order: Order, error: SourceError) -> None:
        if order in self.orders:
            self.orders.remove(order)
            for name in order.names:
                if (pulse := self._vitals.reads.get(name)) and not pulse.is_active:
                    pulse.succeed()  # Nobody wants that read any more.
            order.error = error
            order.done.set()

    def _read_now(
        self,
        writer: SourceWriter,
        schemas: Sequence[TableSchema],
        anchor: Anchor,
        order: Order | None,
        begin: Callable[[Position | None], None],
    ) -> FullRead:
        """Returns once it is over. `begin` runs in its thread, and may use the writer, as this one only waits."""
        pulse, self._vitals.silence = self._vitals.pulse, 0.0
        pulse.begin(is_long_step=True)

        def copies(position: Position | None) -> list[StagedTable]:
            begin(position)
            pulse.begin(is_long_step=True)
            return [writer.copies[schema.name] for schema in schemas]

        read = self._read(writer, schemas, order, anchor, copies, pulse)
        self._reads[read] = order
        while wait([read.future], timeout=0.05).not_done:
            self._shared.stop_if_asked()
        read.future.result()
        return read

    def _read(
        self,
        writer: SourceWriter,
        schemas: Sequence[TableSchema],
        order: Order | None,
        anchor: Anchor,
        copies: Copies,
        pulse: Pulse,
    ) -> FullRead:
        strategies = {}
        for schema in schemas:
            # The log may have needed a row that a read of some buckets did not have.
            purpose = "reread" if self._spoilt[schema.name] else order.purpose if order else "capture"
            strategies[schema.name] = self._schedule.strategy(schema, writer.tables.get(schema.name), purpose)
        return FullRead(self._shared.beating(pulse), self._feed, schemas, strategies, anchor, copies)

    def _new_pulse(self, schemas: Sequence[TableSchema]) -> Pulse:
        """It takes over what the last reads of these tables have shown."""
        pulses = self._vitals.reads
        earlier = [pulses[schema.name] for schema in schemas if schema.name in pulses]
        pulse = Pulse(
            self._shared.vitals.clock,
            usual_seconds=max((each.usual_seconds for each in earlier), default=0.0),
            failures=min((each.failures for each in earlier if each.failures), default=None),
        )
        pulse.begin(is_long_step=True)
        pulses.update((schema.name, pulse) for schema in schemas)
        return pulse

    def _taken(self) -> set[str]:
        """The tables that are being read, or rest after a failure."""
        resting = {name for name, rest in self._rests.items() if time.monotonic() < rest.until}
        return resting | {schema.name for read in self._reads for schema in read.schemas}

    def _rest(self, writer: SourceWriter, read: FullRead, error: TransientError) -> None:
        del self._reads[read]
        names = [schema.name for schema in read.schemas]
        writer.reload_copies(names)
        longer = (2 * self._rests[name].seconds for name in names if name in self._rests)
        seconds = min(max(longer, default=FIRST_REST), LONGEST_REST)
        self._rests |= dict.fromkeys(names, _Rest(seconds, time.monotonic() + seconds))
        self._vitals.pulse.retries += 1
        for pulse in {self._vitals.reads[name] for name in names if name in self._vitals.reads}:
            pulse.fail(seconds, self._shared.vitals.patience)
        log.warning("trying a read again", source=self._source, tables=names, cause=error.problem, seconds=seconds)


def _is_reached(read: FullRead, writer: SourceWriter) -> bool:
    position, needed = writer.checkpoint.position, read.end or read.position
    return not needed or bool(read.future.exception()) or bool(position and position.offset >= needed.offset)


def _companions(wanted: Sequence[TableSchema], schemas: Sequence[TableSchema]) -> set[str]:
    """The names of these tables, and of those through which cascades reach them, which a replay needs too."""
    names, parents = {schema.name for schema in wanted}, {key.parent for s in wanted for key in s.foreign_keys}
    more = [schema for schema in schemas if schema.name in parents - names] if any(parents) else []
    return _companions([*wanted, *more], schemas) if more else names


def _accompanied(wanted: Sequence[TableSchema], schemas: Sequence[TableSchema]) -> list[TableSchema]:
    names = _companions(wanted, schemas)
    return [schema for schema in schemas if schema.name in names]
