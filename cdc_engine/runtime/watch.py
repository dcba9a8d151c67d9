"""Keeps the tables of a folder staged: takes each file once it has stopped changing, and archives it."""

import os
import threading
import time
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

import structlog

from cdc_engine.config.values import next_due
from cdc_engine.errors import QueryError, SourceError, TransientError, WarehouseError
from cdc_engine.extracts import Chunk, Listed, StillWritten, Unreadable
from cdc_engine.files.archive import Archive
from cdc_engine.files.arrivals import Arrivals
from cdc_engine.files.inbox import Inbox
from cdc_engine.files.records import FileRecord
from cdc_engine.files.tables import FileTable
from cdc_engine.runtime import retries, sources
from cdc_engine.runtime.capture import Goal
from cdc_engine.runtime.prefetch import prefetch
from cdc_engine.runtime.shared import Shared
from cdc_engine.shaping.options import Options
from cdc_engine.staging import tables
from cdc_engine.staging.compare import Difference
from cdc_engine.warehouse.adapter import MoreMemoryGranted

log = structlog.get_logger()

LOCAL_INTERVAL, REMOTE_INTERVAL = "1s", "30s"
"""Between looks at a folder, unless a table has `every`."""
WRITER_PATIENCE = 10.0
"""Seconds, beyond `settle`, for which a command that is meant to end waits for a file that is being written."""
GLANCE = 0.1


class Watch:
    """`accept` and `compare` are for any thread."""

    def __init__(self, shared: Shared, source: str) -> None:
        self._vitals = shared.vitals.enrol(source, is_folder=True)
        self._pulse = self._vitals.pulse
        self._shared, self.source, self._config = shared.beating(self._pulse), source, shared.project.sources[source]
        self._folder, self._shaping = sources.open_folder(shared.project, source), Options(shared.project, source)
        self._tables = [FileTable(shared.project, source, name, self._shaping) for name in self._config.tables]
        self._inboxes: list[Inbox] = []
        self._busy = threading.RLock()
        self._arrivals, self._archive = Arrivals(self._folder, self._config.settle), Archive(self._folder)
        self.has_looked = False
        self.known = threading.Event()
        """Set once the files that were there at the start have been taken, or the folder has failed."""
        self.unsettled: set[str] = {table.target for table in self._tables}
        """The tables whose columns a waiting file may yet change."""

    def look(self) -> None:
        with self._failing_cleanly():
            listing = self._list()
            self.unsettled = {inbox.table.target for inbox in self._inboxes if inbox.pending(listing)}
            self.has_looked = True

    def run(self, goal: Goal) -> None:
        retrying = retries.Retries(self._shared.stopping.wait, self._report_failure, TransientError)
        retrying.run(lambda: self._pursue(goal), without_limit=goal is Goal.FOLLOW)
        self._pulse.end()

    def raise_problems(self) -> None:
        held = [record for inbox in self._inboxes for record in inbox.register.held]
        if held:
            others = f"are {len(held) - 1} more" if held[2:] else "is 1 more"
            more = f" So {others}; see `cdc rejects`." if held[1:] else ""
            raise SourceError(f"{_described(held[0])}{more}", held[0].remedy)
        for error in self._archive.failures.values():
            raise error

    def accept(self, path: str) -> bool:
        """Load a file despite what held it. False if no table of this folder waits for that."""
        path = os.fsencode(path).decode(errors="backslashreplace")
        with self._busy, self._failing_cleanly():
            listing = self._list()
            doubted = [
                (inbox, file)
                for inbox in self._inboxes
                for file in listing
                if f"/{path}".endswith(f"/{file.name}") or file.name.endswith(f"/{path}")
                if (record := inbox.register.by_name.get(file.name)) and record.problem and not record.archived_as
            ]
            doubted = [(inbox, file) for inbox, file in doubted if file.name == path] or doubted
            if len({file.name for _, file in doubted}) > 1:
                raise SourceError(f"Several files are called {path}.", "Give its path as `cdc rejects` shows it.")
            for inbox, file in doubted:
                try:
                    record = inbox.take(file, accept=True)
                except StillWritten:
                    raise SourceError(f"{file.name} has changed since it was held.", "Run `cdc run --once`.") from None
                self._shared.committed.set()
                if record.state == "held":
                    raise SourceError(f"{_described(record)} Accepting it cannot mend that.", record.remedy)
            self._archive.sweep(self._inboxes, listing)
            return bool(doubted)

    def compare(self, targets: Collection[str] | None, *, apply: bool) -> dict[str, Difference | None]:
        """Read these tables' files again; or, of all tables, those that the present rows come from."""
        with self._busy, self._failing_cleanly():
            self._list()
            try:
                return {
                    inbox.table.target: inbox.compare(everything=targets is not None, apply=apply)
                    for inbox in self._inboxes
                    if targets is None or inbox.table.target in targets
                }
            except StillWritten:
                raise SourceError(f"A file of source {self.source} changed as it was read.", "Try again.") from None
            except Unreadable as error:
                raise SourceError(
                    f"A file of {self.source} cannot be read again: {error.problem}.", error.remedy
                ) from None
            finally:
                self._shared.committed.set()

    def cancel(self) -> None:
        self._folder.cancel()

    def close(self) -> None:
        self._folder.close()
        self._shaping.close()

    def _pursue(self, goal: Goal) -> None:
        self._align()
        wanted, deadline = None, time.monotonic() + self._config.settle + WRITER_PATIENCE
        while True:
            self._shared.stop_if_asked()
            with self._busy, self._failing_cleanly():
                started, listing = time.monotonic(), self._list()
                # A folder of very many files must not keep a core busy.
                least_pause = max(GLANCE, 10 * (time.monotonic() - started))
                if goal is not Goal.FOLLOW:
                    wanted = {file.name for file in listing} if wanted is None else wanted
                    listing = [file for file in listing if file.name in wanted]
                started = time.monotonic()
                awaited = [file for inbox in self._inboxes for file in self._take(inbox, listing)]
                self._archive.sweep(self._inboxes, listing)
                deadline += time.monotonic() - started
            self.has_looked = True
            self._shared.vitals.succeed(self._vitals)
            if not awaited or time.monotonic() > deadline:
                self.unsettled = set()
                if not self.known.is_set():
                    self._report_start(goal, awaited)
                self.known.set()
                if goal is not Goal.FOLLOW:
                    return
            pause = least_pause if awaited else max(least_pause, self._interval())
            self._pulse.begin(is_long_step=True, after=pause)
            self._shared.stopping.wait(pause)

    def _take(self, inbox: Inbox, listing: Sequence[Listed]) -> list[Listed]:
        """Returns the files that are still being written."""
        awaited = []
        for file in inbox.pending(listing):
            self._shared.stop_if_asked()
            if inbox.is_blocked(file):
                break
            with suppress(StillWritten):
                if self._arrivals.has_settled(file):
                    inbox.take(file)
                    self._shared.committed.set()
                    continue
            awaited.append(file)
            # A dated file finds its place whenever it comes, so a slow one need not hold up the rest.
            if not (inbox.table.options.dated and self._arrivals.is_slow(file)):
                break
        return awaited

    def _list(self) -> list[Listed]:
        shared = self._shared
        if not self._inboxes:
            self._inboxes = [
                Inbox(table, self._folder, shared.warehouse, shared.write_lock, self._watched) for table in self._tables
            ]
        archives = {table.options.archive for table in self._tables if table.options.archive}
        listing = self._folder.list(max(table.names.depth for table in self._tables), archives)
        self._arrivals.note(listing)
        return listing

    def _align(self) -> None:
        """Retire the tables that have left the project, and bring back those that have returned."""
        with closing(self._shared.warehouse.session()) as session, self._shared.write_lock, session.transaction():
            for table in (table for table in tables.load(session) if table.source == self.source):
                state: tables.State = "live" if table.name in self._config.tables else "retired"
                if table.state not in (state, "loading"):
                    tables.save(session, replace(table, state=state))
        with self._busy, self._failing_cleanly():
            self._list()
            for inbox in self._inboxes:
                with suppress(StillWritten):
                    inbox.follow_settings()

    def _interval(self) -> float:
        given = [table.options.every for table in self._tables if "every" in table.options.model_fields_set]
        if len(given) < len(self._tables):
            given.append(REMOTE_INTERVAL if self._folder.is_remote else LOCAL_INTERVAL)
        now = datetime.now(UTC)
        return min((next_due(every, now, self._shared.project.timezone) - now).total_seconds() for every in given)

    def _watched(self, target: str, chunks: Iterator[Chunk]) -> Generator[Chunk, None, None]:
        progress, count = self._shared.progress or (lambda *_: None), 0
        try:
            with prefetch(chunks) as ahead:
                for chunk in ahead:
                    self._shared.stop_if_asked()
                    if chunk:
                        self._pulse.beat()
                        yield chunk
                        progress(target, count := count + len(chunk.lines), None)
        finally:
            progress(target, count, count)

    @contextmanager
    def _failing_cleanly(self) -> Iterator[None]:
        try:
            yield
        except QueryError as error:
            raise WarehouseError(
                f"A file of source {self.source} could not be staged: {error.problem}",
                "Nothing of it was loaded. Run again; if it recurs, report it with this message.",
            ) from None

    def _report_start(self, goal: Goal, awaited: Sequence[Listed]) -> None:
        for file in awaited:
            log.warning("file is still being written, and is not loaded yet", source=self.source, file=file.name)
        for inbox in self._inboxes:
            if not any(inbox.register) and not awaited:
                log.warning("no file has come yet", table=inbox.table.target, files=inbox.table.names.pattern)
        if goal is Goal.FOLLOW:
            log.info("watching", source=self.source, tables=len(self._tables))

    def _report_failure(self, error: TransientError, pause: float) -> None:
        if not isinstance(error, MoreMemoryGranted):
            self._pulse.fail(pause, self._shared.vitals.patience)
            if pause > 1 or not self.has_looked:
                self.known.set()
        log.warning("trying again", source=self.source, cause=error.problem, seconds=round(pause, 1))


def _described(record: FileRecord) -> str:
    return f"File {record.name} of {record.target} is held: {record.problem}."
