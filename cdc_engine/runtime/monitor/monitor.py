"""Serves the page, the metrics and the health check for as long as a run lasts, through its reconnections."""

import math
import socket
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import structlog

from cdc_engine import batching
from cdc_engine.errors import ConfigError
from cdc_engine.runtime.monitor.health import problems
from cdc_engine.runtime.monitor.probe import start_probe
from cdc_engine.runtime.monitor.reporting import report
from cdc_engine.runtime.monitor.sampler import Sampler
from cdc_engine.runtime.monitor.samples import Samples
from cdc_engine.runtime.shared import Progress, Shared
from cdc_engine.runtime.vitals import Vitals
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.web.address import listen
from cdc_engine.web.server import serve
from cdc_engine.web.site import Site

log = structlog.get_logger()

STUCK_AFTER = 30.0
STOP_WAIT = 2.0
"""Seconds for which samplers may hold up the end of a run. One that hangs is left behind."""


class Monitor:
    def __init__(self, graph: Graph, stuck_after: float | None, progress: Progress | None) -> None:
        stuck_after, least = STUCK_AFTER if stuck_after is None else stuck_after, 2 * batching.IDLE_INTERVAL
        if not least <= stuck_after < math.inf:
            raise ConfigError(
                f"--stuck-after cannot be {stuck_after:g}: an idle log reports every {batching.IDLE_INTERVAL:g} s.",
                f"Give {least:g} seconds or more.",
            )
        self._graph, self._progress = graph, progress
        self.vitals = Vitals(stuck_after + graph.config.batch.max_wait)
        self._stopping = threading.Event()
        self._samples = Samples(graph.config, self._stopping)

    @contextmanager
    def serving(self, address: str | int | socket.socket) -> Iterator[None]:
        site = Site(lambda: report(self._graph, self.vitals, self._samples), lambda: problems(self.vitals))
        with closing(listen(address)) as listener, site.recording(), serve(listener, site.answer):
            log.info("serving", url=listener.url)
            try:
                yield
            finally:
                self._stopping.set()
                _await(list(self._samples.source_samplers.values()))

    @contextmanager
    def attached(self, shared: Shared) -> Iterator[None]:
        """For as long as one connection to the warehouse lasts."""
        shared.vitals, detached = self.vitals, threading.Event()
        self.vitals.warehouse.begin()
        samplers = [start_probe(shared, detached), *self._samples.start(shared, detached)]
        try:
            yield
        finally:
            detached.set()
            shared.warehouse.interrupt()
            _await(samplers)

    def note_progress(self, table: str, rows: int, total: int | None) -> None:
        if rows == total:
            self._samples.loads.pop(table, None)
        else:
            self._samples.loads[table] = rows, total
        if self._progress:
            self._progress(table, rows, total)


def _await(samplers: Iterable[Sampler[Any]]) -> None:
    deadline = time.monotonic() + STOP_WAIT
    for sampler in samplers:
        sampler.thread.join(max(deadline - time.monotonic(), 0))
