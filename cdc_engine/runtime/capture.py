"""Keeps one source's tables staged: follows the log, and has those read in full that it cannot bring up to date."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from enum import Enum, auto

import structlog

from cdc_engine.changes import POLLED, ChangeBatch, Position, TableSchema
from cdc_engine.connector import Connector, Stream
from cdc_engine.errors import CdcError, Interrupted, QueryError, TransientError, WarehouseError
from cdc_engine.runtime import retries
from cdc_engine.runtime.feeds import Feed
from cdc_engine.runtime.gathering import gathered
from cdc_engine.runtime.prefetch import TICK, prefetch
from cdc_engine.runtime.reading import Reading
from cdc_engine.runtime.shared import Shared, cut_short
from cdc_engine.staging import concealed
from cdc_engine.staging.evolve import check_names
from cdc_engine.staging.writer import SourceWriter
from cdc_engine.warehouse.adapter import MoreMemoryGranted, WarehouseAway

log = structlog.get_logger()

CATALOG_INTERVAL = 3.0
"""Seconds between looks at the source's catalog, for DDL that its log does not show."""
REPORT_INTERVAL = 10.0
PREPARE_WAIT = 1.0
"""Seconds for which the log stands still while the source is told which tables to log."""


class Goal(Enum):
    SNAPSHOT = auto()
    CATCH_UP = auto()
    FOLLOW = auto()


class Capture:
    def __init__(self, shared: Shared, feed: Feed) -> None:
        self._vitals = shared.vitals.enrol(feed.name)
        self._pulse = self._vitals.pulse
        self._shared, self.feed, self.source = shared.beating(self._pulse), feed, feed.source
        self._log = log.bind(source=feed.name)
        self._open: Connector | None = None
        self.has_looked = False
        self.handed_over = threading.Event()
        self.siblings: Sequence[Capture] = ()
        """The source's other feeds."""
        self.schemas: list[TableSchema] = []
        self._notices: set[str] = set()
        self._described_at = self._reported_at = time.monotonic()
        self._unreported = 0
        self._last_heard: tuple[Position | None, int] = None, 0
        self.reading = Reading(shared, feed, self._vitals)
        self.known = threading.Event()
        """Set once staging knows of every table, loaded or not, or the source has failed."""

    def look(self) -> list[TableSchema]:
        """The tables as they are before the run starts. One that is missing now is a mistake, and later just gone."""
        try:
            self.schemas, self.has_looked = self._describe(all_must_exist=True), True
        except TransientError:
            self.close()
            raise
        return self.schemas

    def run(self, goal: Goal) -> None:
        self.reading.is_patient = goal is Goal.FOLLOW
        retrying = retries.Retries(self._shared.stopping.wait, self._disconnect, TransientError)
        retrying.run(lambda: self._attempt(goal), without_limit=goal is Goal.FOLLOW)
        self._pulse.end()

    def cancel(self) -> None:
        if connector := self._open:
            connector.cancel()

    def close(self) -> None:
        connector, self._open = self._open, None
        if connector:
            connector.close()

    @property
    def _connector(self) -> Connector:
        self._open = self._open or self._connect()
        return self._open

    def _connect(self) -> Connector:
        return self.feed.connect(self._shared.owner)

    def _describe(self, *, all_must_exist: bool = False) -> list[TableSchema]:
        schemas, self._described_at = self._connector.describe(all_must_exist=all_must_exist), time.monotonic()
        check_names(self.source, schemas)
        return list(filter(self.feed.carries, schemas))

    def _disconnect(self, error: TransientError, pause: float) -> None:
        self.close()
        if not isinstance(error, MoreMemoryGranted):
            self._pulse.fail(pause, self._shared.vitals.patience)
            self.reading.note_outage(error, retries.ONE_SHOT_PATIENCE)
            if pause > 1 or not self.has_looked:
                self.known.set()
        self._log.warning("trying again", cause=error.problem, seconds=round(pause, 1))

    def _attempt(self, goal: Goal) -> None:
        self._shared.stop_if_asked()
        if not self.has_looked:
            self.look()
        with closing(self._shared.warehouse.session()) as session:
            try:
                if not self.handed_over.is_set():
                    self._hand_over(self.feed.writer(session, self._shared.write_lock, as_staged=True))
                while not all(sibling.handed_over.wait(TICK) for sibling in self.siblings):
                    self._shared.stop_if_asked()
                    self._pulse.beat()
                self._pursue(goal, self.feed.writer(session, self._shared.write_lock))
            except QueryError as error:
                raise WarehouseError(
                    f"The changes of source {self.source} could not be staged: {error.problem}",
                    "Nothing was lost or acknowledged. Run again; if it recurs, report it with this message.",
                ) from None
            finally:
                self.reading.cancel()

    def _hand_over(self, writer: SourceWriter) -> None:
        """A table that is now to be captured in another way first gets all that its log still holds."""
        captures = {schema.name: schema.capture for schema in self.schemas}
        leaving = [
            name
            for name, table in writer.tables.items()
            if table.follows_log
            and (not self.feed.is_meant_for(table.schema) or captures.get(name, table.schema.capture) in POLLED)
        ]
        if leaving:
            position = writer.checkpoint.position
            if position and self._connector.resume(position) == position:
                self._catch_up(writer)
            writer.stop_following(leaving)
        self.handed_over.set()

    def _pursue(self, goal: Goal, writer: SourceWriter) -> None:
        caught_up = goal is Goal.SNAPSHOT
        while True:
            self._align(writer, goal)
            self.known.set()
            if goal is Goal.FOLLOW and not self.reading.is_busy:
                self._log.info("replicating", tables=len(self.schemas))
            unread = [] if goal is Goal.SNAPSHOT else self.reading.due(self.schemas, on_schedule=False)
            # A backlog that is replayed over a sweep would bring back the rows that a TRUNCATE took unseen.
            if any(schema.needs_sweep for group in unread for schema in group):
                self._catch_up(writer)
            for group in unread if goal is Goal.CATCH_UP else ():
                self.reading.start(writer, group)
            if goal is Goal.FOLLOW or self.reading.is_busy:
                self._follow(writer, None, lambda: self._goes_on(writer, goal))
            if self.reading.awaits_log(writer) or not (caught_up or goal is Goal.FOLLOW):
                self._catch_up(writer)
                caught_up = True
            self.reading.finish(writer)
            if goal is not Goal.FOLLOW and not self.reading.is_busy and not self._is_out_of_line(writer):
                self._report()
                return

    def _align(self, writer: SourceWriter, goal: Goal) -> None:
        """Make the source log the tables that it has now, and start the reads that they need."""
        self._pulse.begin(is_long_step=True)
        connector, position = self._connector, writer.checkpoint.position
        resumable = position and connector.resume(position)
        if resumable and resumable != position:
            self._log.info("going on from the same transactions in another log")
            self.reading.cancel()
            writer.move_to(position := resumable)
        schemas, prepared = self._describe(), None
        while schemas != prepared:
            if self.feed.by_trigger and schemas and not position:
                writer.enrol()
            if resumable and any(schema.is_followed for schema in schemas):
                self._prepare_beside_log(writer, schemas, goal)
            else:
                connector.prepare(schemas, position)
            prepared, schemas = schemas, self._describe()
        self.schemas = schemas
        for schema in (schema for schema in schemas if schema.name in writer.copies):
            concealed.check(writer.copies[schema.name], schema)
        for notice in (notice for schema in schemas for notice in schema.notices if notice not in self._notices):
            self._notices.add(notice)
            log.warning(notice)

        is_logged = any(schema.is_followed for schema in schemas)
        if position and not (resumable and is_logged):
            if is_logged:
                self._log.warning("the log no longer reaches back to the checkpoint; its tables are read again")
            self.reading.cancel()
            writer.forget_position()
        self.reading.drop_outdated(writer, schemas)
        names = {schema.name for schema in schemas}
        if gone := [name for name, table in writer.tables.items() if name not in names and table.state != "retired"]:
            self._log.warning("no longer captured; the rows and history stay", tables=gone)
            writer.retire(gone)
        if self.feed.by_trigger and not schemas:
            writer.withdraw()

        if is_logged and not writer.checkpoint.position:
            self._start_log(writer)
        wanted, order = self.reading.wanted(writer, schemas)
        # Whatever the log holds of a table in its old shape is taken first.
        if any(schema.is_followed and schema.name not in writer.copies for schema in wanted):
            self._catch_up(writer)
            self.reading.drop_outdated(writer, schemas)
        if wanted:
            self.reading.start_or_hold(writer, wanted, order, lambda until: self._follow(writer, until, lambda: True))

    def _prepare_beside_log(self, writer: SourceWriter, schemas: Sequence[TableSchema], goal: Goal) -> None:
        """Adding a table to the log can wait for a lock on it, and the other tables must not."""

        def goes_on() -> bool:
            self.reading.finish(writer)
            unchanged = [schema for schema in schemas if writer.is_live(schema) and schema.name not in writer.copies]
            for due in self.reading.due(unchanged, on_schedule=True) if goal is Goal.FOLLOW else ():
                self.reading.start(writer, due)
            return not preparing.done()

        with closing(self._connect()) as spare, ThreadPoolExecutor(1, "cdc-prepare") as pool:
            preparing = pool.submit(spare.prepare, schemas, writer.checkpoint.position)
            try:
                if wait([preparing], timeout=PREPARE_WAIT).not_done:
                    # New tables show as loading from now on, so that their models wait rather than fail.
                    writer.begin_reads([schema for schema in schemas if schema.name not in writer.tables])
                    self.known.set()
                    self._follow(writer, None, goes_on)
            finally:
                cut_short([preparing], spare.cancel)
            preparing.result()

    def _start_log(self, writer: SourceWriter) -> None:
        self.reading.cancel()
        writer.abandon_reads(list(writer.copies))
        try:
            unread = [schema for schema in self.schemas if not writer.is_live(schema)]
            self.reading.start_log(writer, unread, self.known.set)
        except BaseException as error:
            self.reading.cancel()
            # Unless the read can be taken up again, nothing will ever use that log, so the source must not keep it.
            if not (writer.checkpoint.position and isinstance(error, Interrupted | TransientError | WarehouseAway)):
                with suppress(CdcError), closing(self._connect()) as spare:
                    spare.teardown(None)
            raise

    def _catch_up(self, writer: SourceWriter) -> None:
        if writer.checkpoint.position:
            self._follow(writer, self._connector.mark(), lambda: True)

    def _follow(self, writer: SourceWriter, until: Position | None, goes_on: Callable[[], bool]) -> None:
        """Ends at `until`, or between two transactions once `goes_on` says so."""
        self._pulse.begin()
        if not (position := writer.checkpoint.position):
            self._vitals.silence, self._vitals.level = 0.0, None
            while goes_on():
                self._pulse.beat()
                self._shared.vitals.succeed(self._vitals)
                self._shared.stopping.wait(TICK)
                self._shared.stop_if_asked()
            return
        with (
            self._connector.stream(writer.logged_schemas(), position, until) as stream,
            prefetch(self._batches(stream), stream.keep_alive) as batches,
        ):
            for batch in batches:
                self._shared.stop_if_asked()
                self._note_news(batch)
                if batch and (tallies := writer.write(batch)) is not None and batch.position:
                    stream.acknowledge(batch.position)
                    self._note_commit(writer.checkpoint.level_at)
                    if tallies or batch.lost:
                        self._unreported += sum(tally.read for tally in tallies.values())
                        self._shared.committed.set()
                if not writer.inside_transaction and not goes_on():
                    return

    def _batches(self, stream: Stream) -> Iterator[ChangeBatch | None]:
        # A trigger's log gives no more until a batch is acknowledged, so waiting for the next would be in vain.
        return _reads(stream) if self.feed.by_trigger else gathered(_reads(stream))

    def _note_news(self, batch: ChangeBatch | None) -> None:
        """A stream makes its idle batches by our own clock, so one that repeats the last is no sign of the source."""
        self._pulse.beat()
        if batch and (not batch.position or (batch.position, batch.source_time) != self._last_heard):
            self._vitals.silence, self._last_heard = 0.0, (batch.position, batch.source_time)
        elif not batch:
            self._vitals.silence += TICK

    def _note_commit(self, level_at: int) -> None:
        self._shared.vitals.succeed(self._vitals)
        if level_at > 0:
            self._vitals.level = level_at / 1e6, time.time()

    def _goes_on(self, writer: SourceWriter, goal: Goal) -> bool:
        """Do what is due between batches. False if the stream has to end."""
        reading = self.reading
        if time.monotonic() - self._reported_at >= REPORT_INTERVAL:
            self._report()
        if reading.finish(writer) or reading.awaits_log(writer) or not (goal is Goal.FOLLOW or reading.is_busy):
            return False
        due = reading.due(self.schemas, on_schedule=True) if goal is Goal.FOLLOW else []
        if self._is_out_of_line(writer, look=bool(due) or time.monotonic() - self._described_at >= CATALOG_INTERVAL):
            return False
        for group in due:
            reading.start(writer, group)
        return True

    def _is_out_of_line(self, writer: SourceWriter, *, look: bool = True) -> bool:
        needs_reads = writer.broken or self.reading.wanted(writer, self.schemas)[0]
        return bool(needs_reads) or (look and self._describe() != self.schemas)

    def _report(self) -> None:
        if self._unreported:
            self._log.info("changes committed", rows=self._unreported)
        self._unreported, self._reported_at = 0, time.monotonic()


def _reads(stream: Stream) -> Iterator[ChangeBatch | None]:
    while not stream.finished:
        yield stream.read()
