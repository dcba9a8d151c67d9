"""One strategy's project, and the `cdc` processes that run it."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks.harness import Run
from benchmarks.replicator import GLANCE, replicating
from benchmarks.strategies.background import beside
from benchmarks.strategies.sources import PostgresSource, Source
from benchmarks.strategies.subjects import POLL_SECONDS, Strategy
from cdc_engine import Pipeline


class Project:
    def __init__(self, strategy: Strategy, source: Source, folder: Path) -> None:
        self.strategy, self.source, self.bench = strategy, source, replace(source.bench, folder=folder)
        self._landing, self._exports = folder / "landing", itertools.count()
        self._landing.mkdir()
        # A file gets its name only when it is whole, so there is nothing to wait for.
        place = {"path": "landing", "settle": "1ms"} if strategy.by_file else {"url": self.bench.url}
        shop = {**place, "tables": {"orders": dict(strategy.options)}}
        (folder / "cdc.yaml").write_text(yaml.safe_dump({"name": "bench", "sources": {"shop": shop}}))
        self.pipeline = Pipeline.from_file(folder)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        return list(zip(*(column.to_pylist() for column in self.pipeline.query(sql).columns), strict=True))

    def catch_up(self) -> Run:
        """`cdc run --once`, which also sweeps. The time includes a file's export."""
        started = time.perf_counter()
        if self.strategy.by_file:
            self._export()
        exporting = time.perf_counter() - started
        run = self.bench.cdc("run", "--once")
        return replace(run, seconds=exporting + run.seconds)

    @contextmanager
    def running(self) -> Iterator[psutil.Process]:
        with (
            replicating(self.bench.folder) as replicator,
            beside(self._keep_exporting) if self.strategy.by_file else nullcontext(),
        ):
            yield replicator.process

    def _keep_exporting(self, done: threading.Event) -> None:
        """On the schedule of a poll: the pause starts when the last file has been loaded."""
        while not done.is_set():
            path = self._export()
            while path.exists() and not done.wait(GLANCE):
                pass
            done.wait(POLL_SECONDS)

    def _export(self) -> Path:
        assert isinstance(self.source, PostgresSource)
        self.source.export(partial := self._landing / "orders.partial")
        return partial.rename(self._landing / f"orders_{next(self._exports)}.csv")
