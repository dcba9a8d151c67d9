"""Keeps one source's tables staged: reads in full those that need it, and follows the log for the rest.

A full read beside a live log is taken at a known position. The log is followed up to exactly there
and the read is committed next, so every reader sees the source at one of its transaction boundaries.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import Enum, auto

import structlog
from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception_type,
    stop_after_delay,
    stop_never,
    wait_exponential,
)

from cdc_engine.changes import ChangeBatch, Position, Rows, TableSchema
from cdc_engine.config.project import Project
from cdc_engine.config.values import next_due
from cdc_engine.connector import Anchor, Connector, Snapshot, Stream
from cdc_engine.errors import CdcError, Interrupted, QueryError, TransientError, WarehouseError
from cdc_engine.runtime import sources
from cdc_engine.runtime.prefetch import prefetch
from cdc_engine.staging.evolve import check_names
from cdc_engine.staging.writer import SourceWriter
from cdc_engine.warehouse.adapter import Warehouse

log = structlog.get_logger()

CATALOG_INTERVAL = 3.0
"""Seconds between looks at the source's catalog, for DDL that its log does not show."""
REPORT_INTERVAL = 10.0
ONE_SHOT_PATIENCE = 20.0
"""Seconds for which a command that is meant to end keeps trying to reconnect."""

Progress = Callable[[str, int, int | None], None]
"""Told a table's name, how many of its rows have been read, and how many there may be in all."""


class Goal(Enum):
    SNAPSHOT = auto()
    CATCH_UP = auto()
    FOLLOW = auto()


@dataclass
class Shared:
    """What the captures of one run have in common."""

    project: Project
    warehouse: Warehouse
    owner: str
    stopping: threading.Event
    progress: Progress | None = None
    write_lock: threading.Lock = field(default_factory=threading.Lock)
    committed: threading.Event = field(default_factory=threading.Event)


class Capture:
    def __init__(self, shared: Shared, source: str) -> None:
        """Connects at once, so that a wrong setting is reported rather than retried."""
        self._shared, self.source = shared, source
        self._log = log.bind(source=source)
        self._connector: Connector = sources.connect(shared.project, source, shared.owner)
        self._connected = True
        self._schemas: list[TableSchema] = []
        self._reread: set[str] = set()
        self._read_at: dict[str, datetime] = {}
        self._notices: set[str] = set()
        self._described_at = self._reported_at = time.monotonic()
        self._unreported = 0
        self._cancelling = threading.Lock()
        """Keeps the cancelling of a first load from hitting the clean-up after it."""
        self.loaded = threading.Event()
        """Set once every table is in staging."""

    def describe(self) -> list[TableSchema]:
        schemas, self._described_at = self._connector.describe(), time.monotonic()
        check_names(self.source, schemas)
        return schemas

    def run(self, goal: Goal, reread: Collection[str] = ()) -> None:
        self._reread = set(reread)
        Retrying(
            retry=retry_if_exception_type(TransientError),
            wait=wait_exponential(0.1, max=10),
            stop=stop_never if goal is Goal.FOLLOW else stop_after_delay(ONE_SHOT_PATIENCE),
            sleep=self._shared.stopping.wait,  # type: ignore[arg-type]
            before_sleep=self._disconnect,
            reraise=True,
        )(self._attempt, goal)

    def cancel(self) -> None:
        if self._cancelling.acquire(blocking=False):
            try:
                self._connector.cancel()
            finally:
                self._cancelling.release()

    def close(self) -> None:
        self._connector.close()

    def _disconnect(self, state: RetryCallState) -> None:
        self._connector.close()
        self._connected = False
        if state.outcome and isinstance(error := state.outcome.exception(), CdcError):
            self._log.warning("trying again", cause=error.problem, seconds=round(state.upcoming_sleep, 1))

    def _attempt(self, goal: Goal) -> None:
        self._stop_if_asked()
        if not self._connected:
            self._connector = sources.connect(self._shared.project, self.source, self._shared.owner)
            self._connected = True
        try:
            with closing(self._shared.warehouse.session()) as session:
                self._pursue(goal, SourceWriter(session, self.source, self._shared.write_lock))
        except QueryError as error:
            raise WarehouseError(
                f"The changes of source {self.source} could not be staged: {error.problem}",
                "Nothing was lost or acknowledged. Run again; if it recurs, report it with this message.",
            ) from None

    def _pursue(self, goal: Goal, writer: SourceWriter) -> None:
        while True:
            self._align(writer)
            self.loaded.set()
            if goal is Goal.FOLLOW:
                self._log.info("replicating", tables=len(self._schemas))
                self._follow(writer, None)
                continue
            if goal is Goal.CATCH_UP:
                if writer.checkpoint.position:
                    self._follow(writer, self._connector.mark())
                self._compare(
                    writer,
                    [s for s in self._schemas if s.capture == "compare" and s.name not in self._read_at],
                )
                self._report()
            if not self._is_out_of_line(writer):
                return

    def _align(self, writer: SourceWriter) -> None:
        """Make the source log the tables that it has now, and read those that the log cannot bring up to date."""
        connector, position = self._connector, writer.checkpoint.position
        resumable = position is not None and connector.can_resume(position)
        schemas, prepared = self.describe(), None
        while schemas != prepared:
            connector.prepare(schemas, position)
            prepared, schemas = schemas, self.describe()
        self._schemas = schemas
        for notice in (notice for schema in schemas for notice in schema.notices if notice not in self._notices):
            self._notices.add(notice)
            log.warning(notice)

        if position and not (resumable and any(schema.capture == "log" for schema in schemas)):
            self._log.warning("the log no longer reaches back to the checkpoint; its tables are read again")
            writer.forget_position()
        names = {schema.name for schema in schemas}
        if gone := [name for name, table in writer.tables.items() if name not in names and table.state != "retired"]:
            self._log.warning("no longer captured; the rows and history stay", tables=gone)
            writer.retire(gone)
        if due := [schema for schema in schemas if schema.name in self._reread or not writer.is_live(schema)]:
            self._read_beside_log(writer, due)

    def _read_beside_log(self, writer: SourceWriter, schemas: Sequence[TableSchema]) -> None:
        if all(schema.capture == "compare" for schema in schemas):
            self._compare(writer, schemas)
        elif writer.checkpoint.position:
            with self._connector.snapshot(schemas, Anchor.ALONGSIDE) as snapshot:
                self._follow(writer, snapshot.position)
                self._load(writer, snapshot, schemas)
        else:
            try:
                with self._connector.snapshot(schemas, Anchor.START) as snapshot:
                    self._load(writer, snapshot, schemas)
            except Exception:
                # Nothing will ever read that log, so the source must not go on keeping it.
                with self._cancelling, suppress(CdcError):
                    self._connector.teardown(None)
                raise

    def _compare(self, writer: SourceWriter, schemas: Sequence[TableSchema]) -> None:
        if schemas:
            with self._connector.snapshot(schemas, Anchor.NONE) as snapshot:
                self._load(writer, snapshot, schemas)

    def _load(self, writer: SourceWriter, snapshot: Snapshot, schemas: Sequence[TableSchema]) -> None:
        progress = self._shared.progress or (lambda *_: None)

        def read(schema: TableSchema) -> Iterator[Rows]:
            target, count = f"{self.source}.{schema.name}", 0
            progress(target, 0, snapshot.estimate(schema))
            with prefetch(snapshot.read(schema)) as chunks:
                for chunk in chunks:
                    self._stop_if_asked()
                    if chunk:
                        yield chunk
                        count += chunk.values.num_rows
                        progress(target, count, snapshot.estimate(schema))
            progress(target, count, count)

        tallies = writer.load(snapshot, schemas, read)
        for schema, (target, tally) in zip(schemas, tallies.items(), strict=True):
            routine = schema.capture == "compare" and schema.name in self._read_at
            (log.debug if routine else log.info)("table read", table=target, rows=tally.read, changed=tally.applied)
            self._read_at[schema.name] = datetime.now(UTC)
            self._reread.discard(schema.name)
        self._shared.committed.set()

    def _follow(self, writer: SourceWriter, until: Position | None) -> None:
        """Without `until`, goes on until the tables need aligning again."""
        if not (position := writer.checkpoint.position):
            while self._goes_on(writer):
                self._shared.stopping.wait(0.1)
                self._stop_if_asked()
            return
        schemas = [table.schema for table in writer.following()]
        with (
            self._connector.stream(schemas, position, until) as stream,
            prefetch(_batches(stream), stream.keep_alive) as batches,
        ):
            for batch in batches:
                self._stop_if_asked()
                if batch and (tallies := writer.write(batch)) is not None and batch.position:
                    stream.acknowledge(batch.position)
                    if tallies or batch.lost:
                        self._unreported += sum(tally.read for tally in tallies.values())
                        self._shared.committed.set()
                if until is None and not writer.inside_transaction and not self._goes_on(writer):
                    return

    def _goes_on(self, writer: SourceWriter) -> bool:
        """Do what is due between batches. False if the tables need aligning."""
        if time.monotonic() - self._reported_at >= REPORT_INTERVAL:
            self._report()
        project, now = self._shared.project, datetime.now(UTC)
        due = [
            schema
            for schema in self._schemas
            if schema.capture == "compare"
            and (
                not (last := self._read_at.get(schema.name))
                or next_due(project.sources[self.source].schedule(schema.name), last, project.timezone) <= now
            )
        ]
        look = due or time.monotonic() - self._described_at >= CATALOG_INTERVAL or writer.has_stale_tables
        if look and self._is_out_of_line(writer):
            return False
        self._compare(writer, due)
        return True

    def _is_out_of_line(self, writer: SourceWriter) -> bool:
        return writer.has_stale_tables or self.describe() != self._schemas

    def _report(self) -> None:
        if self._unreported:
            self._log.info("changes committed", rows=self._unreported)
        self._unreported, self._reported_at = 0, time.monotonic()

    def _stop_if_asked(self) -> None:
        if self._shared.stopping.is_set():
            raise Interrupted


def _batches(stream: Stream) -> Iterator[ChangeBatch | None]:
    while not stream.finished:
        yield stream.read()
