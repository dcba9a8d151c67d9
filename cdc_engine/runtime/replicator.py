"""Runs a project: a thread for each source's capture, and one for the models."""

import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, suppress
from functools import partial

import structlog

from cdc_engine.errors import ConfigError, Interrupted, suggest
from cdc_engine.runtime.capture import Capture, Goal
from cdc_engine.runtime.reading import Order
from cdc_engine.runtime.shared import Shared
from cdc_engine.staging import evolve, tables
from cdc_engine.staging.writer import SourceWriter
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.transformer import Transformer, raise_failures

log = structlog.get_logger()

IDLE_ROUND = 1.0
"""Seconds between rounds when nothing is committed, for models on a schedule and those that failed."""


class Replicator:
    def __init__(self, shared: Shared, graph: Graph) -> None:
        self._shared = shared
        self._transformer = Transformer(shared.warehouse.session(), shared.warehouse.session(), graph)
        self._transforming = threading.Lock()
        self._captures: list[Capture] = []

    def run(self, goal: Goal, reread: Collection[str] = ()) -> None:
        with ExitStack() as stack:
            for source in self._shared.project.sources:
                self._captures.append(stack.enter_context(closing(Capture(self._shared, source))))
            rereads = self._check(reread)
            self._retire_other_sources()
            for capture in self._captures:
                if rereads[capture.source]:
                    capture.reading.orders.append(Order(rereads[capture.source], repair=True))
            jobs = [partial(capture.run, goal) for capture in self._captures]
            if goal is Goal.FOLLOW:
                with suppress(Interrupted):
                    self._together([*jobs, self._keep_models_current])
                log.info("stopped")
            else:
                self._together(jobs)
                self._together([self.rebuild])

    def rebuild(self, models: Collection[str] = ()) -> None:
        """Bring every model up to date, these from scratch. Safe from any thread."""
        self._await_tables()
        with self._transforming:
            raise_failures(self._transformer.update(rebuild=models, retry_now=True))

    def rebuild_alone(self, models: Collection[str]) -> None:
        """The same, when nothing is being captured."""
        with closing(self._shared.warehouse.session()) as session:
            self._transformer.check(tables.load(session))
        self._together([partial(self.rebuild, models)])

    def _check(self, reread: Collection[str]) -> Mapping[str, list[str]]:
        """Find what is wrong with the project before anything is made on a source. Returns `reread` by source."""
        with closing(self._shared.warehouse.session()) as session:
            staged = {table.target: table for table in tables.load(session) if table.state != "retired"}
        expected = {}
        for capture in self._captures:
            for schema in capture.describe():
                new = evolve.new_table(capture.source, schema)
                old = staged.get(new.target)
                expected[new.target] = old if old and old.schema == schema else new
        with self._transforming:
            self._transformer.check(list(expected.values()))
        for target in set(reread) - expected.keys():
            remedy = suggest(target, expected, "Name it as source.table.")
            raise ConfigError(f"The project captures no table `{target}`.", remedy)
        return {c.source: [expected[t].name for t in reread if expected[t].source == c.source] for c in self._captures}

    def _retire_other_sources(self) -> None:
        shared = self._shared
        with closing(shared.warehouse.session()) as session:
            captured = {table.source for table in tables.load(session) if table.state != "retired"}
            for source in captured - shared.project.sources.keys():
                writer = SourceWriter(session, source, shared.write_lock)
                writer.abandon_reads(list(writer.copies))
                writer.retire(list(writer.tables))
                log.warning(
                    "the project no longer has this source, which may still keep its log for us; "
                    "to end that, put it back and run `cdc teardown --yes`",
                    source=source,
                )

    def _keep_models_current(self) -> None:
        self._await_tables()
        while not self._shared.stopping.is_set():
            self._shared.committed.clear()
            with self._transforming:
                self._transformer.update()
            self._shared.committed.wait(IDLE_ROUND)

    def _await_tables(self) -> None:
        for capture in self._captures:
            while not capture.known.wait(0.05):
                if self._shared.stopping.is_set():
                    raise Interrupted

    def _together(self, jobs: Sequence[Callable[[], None]]) -> None:
        """Run the jobs to their end. The first failure, or a request to stop, ends them all."""
        shared = self._shared
        with ThreadPoolExecutor(len(jobs), "cdc") as pool:
            futures: list[Future[None]] = [pool.submit(job) for job in jobs]
            try:
                while True:
                    done, running = wait(futures, timeout=0.05, return_when=FIRST_EXCEPTION)
                    if shared.stopping.is_set():
                        raise Interrupted
                    for future in done:
                        future.result()
                    if not running:
                        return
            except BaseException:
                shared.stopping.set()
                shared.committed.set()
                # Short work gets to commit. Long work is cut off, and done again at the next start.
                while wait(futures, timeout=1).not_done:
                    shared.warehouse.interrupt()
                    for capture in self._captures:
                        capture.cancel()
                raise
