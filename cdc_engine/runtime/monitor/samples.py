"""What was last learnt from the warehouse and the sources. Each sampler replaces its own part, and never edits it."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from cdc_engine.changes import Position
from cdc_engine.config.project import Project
from cdc_engine.connector import Connector
from cdc_engine.runtime.monitor.counts import Counts, Stoppable
from cdc_engine.runtime.monitor.sampler import REST, Sampler
from cdc_engine.runtime.shared import Shared
from cdc_engine.runtime.status import feed_of, warehouse_status
from cdc_engine.sql import timestamp
from cdc_engine.staging.ledger import Tally
from cdc_engine.warehouse.adapter import Session

WAREHOUSE_INTERVAL, SOURCE_INTERVAL = 2.0, 10.0


class Sample(NamedTuple):
    status: Mapping[str, Any]
    taken_at: float
    tallies: Mapping[str, Tally]
    """For each table, since the run began."""
    rates: Mapping[str, float]
    seconds: float
    """Rows applied per second, and the seconds since the sample before."""


class Backlog(NamedTuple):
    behind: int
    retained: int | None
    good_until: float


class Samples:
    def __init__(self, project: Project, stopping: threading.Event) -> None:
        self._project, self._stopping = project, stopping
        self._counts = Counts(are_estimated=bool(project.server) and not project.is_on_trino)
        self._untallied = f"recorded_at >= {timestamp(time.time_ns() // 1000)}"
        self._backlogs: dict[str, Backlog] = {}
        self.source_samplers: dict[str, Sampler[Connector]] = {}
        """They go on while the warehouse is away, which is when the retained log grows."""
        self.latest = Sample(warehouse_status(None, project, running=True), time.monotonic(), {}, {}, 0.0)
        self.loads: dict[str, tuple[int, int | None]] = {}
        """For each table that is being read, the rows so far and how many there may be."""
        self._credited: dict[str, int] = {}

    def backlog(self, feed: str) -> tuple[int | None, int | None]:
        """Bytes behind and retained. Those of a source that has stopped answering are unknown, rather than flat."""
        found = self._backlogs.get(feed)
        return found[:2] if found and time.monotonic() < found.good_until else (None, None)

    def start(self, shared: Shared, detached: threading.Event) -> list[Sampler[Session]]:
        def connect() -> Any:
            return Stoppable(shared.warehouse.session(), detached)

        return [Sampler(connect, ask, WAREHOUSE_INTERVAL, detached) for ask in (self._sample, self._counts.refresh)]

    def _sample(self, session: Session) -> None:
        before = self.latest
        status = warehouse_status(session, self._project, running=True, count=self._counts.recall)
        added = session.rows(f"""
            SELECT target, sum(rows_read), sum(rows_applied), sum(rows_rejected) FROM _cdc.batches
            WHERE {self._untallied} AND batch_id <= {status["batch_id"]} GROUP BY target
        """)
        now, tallies = time.monotonic(), dict(before.tallies)
        for target, *counts in added:
            tallies[target] = Tally(*(int(a + b) for a, b in zip(counts, tallies.get(target, (0, 0, 0)), strict=True)))
        new, seconds = self._new_rows({target: int(applied) for target, _, applied, _ in added}), now - before.taken_at
        self._untallied = f"batch_id > {status['batch_id']}"
        self.latest = Sample(status, now, tallies, {name: rows / seconds for name, rows in new.items()}, seconds)
        for source in status["sources"]:
            if source["position"] and (name := source["name"]) not in self.source_samplers:
                connect = partial(feed_of(self._project, source).connect, status["warehouse_id"] or "")
                ask = partial(self._ask_source, name)
                self.source_samplers[name] = Sampler(connect, ask, SOURCE_INTERVAL, self._stopping)

    def _new_rows(self, applied: dict[str, int]) -> dict[str, int]:
        """A first load commits all at once. Its rows count as they are read, or an hour's work would be one spike."""
        staged = {table["name"] for table in self.latest.status["tables"] if table["state"] != "loading"}
        loaded = {name: rows for name, (rows, _) in self.loads.copy().items() if name not in staged}
        new = {name: max(rows - self._credited.get(name, 0), 0) for name, rows in (loaded | applied).items()}
        self._credited = {name: rows for name, rows in (self._credited | loaded).items() if name not in applied}
        return new

    def _ask_source(self, feed: str, connector: Connector) -> None:
        started = time.monotonic()
        with suppress(StopIteration):
            source = next(each for each in self.latest.status["sources"] if each["name"] == feed and each["position"])
            behind, retained = connector.backlog(Position(source["position"], source["server"]))
            rest = max(SOURCE_INTERVAL, REST * (time.monotonic() - started))
            self._backlogs[feed] = Backlog(behind, retained, started + 3 * rest)
