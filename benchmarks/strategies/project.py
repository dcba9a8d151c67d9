"""One strategy's project, and the `cdc` processes that run it."""

import itertools
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
import yaml

from benchmarks.harness import Failed, Run
from benchmarks.strategies.sources import PostgresSource, Source
from benchmarks.strategies.subjects import POLL_SECONDS, Strategy
from cdc_engine import Pipeline

PATIENCE = 120.0
GLANCE = 0.02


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
        log = self.bench.folder / "log"
        command: list[str | Path] = [Path(sys.executable).with_name("cdc"), "run"]
        with log.open("w") as output:
            process = subprocess.Popen(command, cwd=self.bench.folder, stdout=output, stderr=output)

        def has_started() -> bool:
            return process.poll() is not None or bool(re.search("replicating|watching", log.read_text()))

        try:
            wait_until(has_started, "cdc did not start")
            if process.returncode is None:
                with self._exporting() if self.strategy.by_file else nullcontext():
                    yield psutil.Process(process.pid)
        finally:
            has_ended = process.poll() is not None
            process.terminate()
            # This is the cause of whatever else went wrong.
            if process.wait() or has_ended:
                raise Failed(f"cdc failed:\n{log.read_text()}")

    @contextmanager
    def _exporting(self) -> Iterator[None]:
        """On the schedule of a poll: the pause starts when the last file has been loaded."""
        done = threading.Event()

        def export_until_done() -> None:
            while not done.is_set():
                path = self._export()
                while path.exists() and not done.wait(GLANCE):
                    pass
                done.wait(POLL_SECONDS)

        with ThreadPoolExecutor(1) as pool:
            exports = pool.submit(export_until_done)
            try:
                yield
            finally:
                done.set()
                exports.result()

    def _export(self) -> Path:
        assert isinstance(self.source, PostgresSource)
        self.source.export(partial := self._landing / "orders.partial")
        return partial.rename(self._landing / f"orders_{next(self._exports)}.csv")


def wait_until(holds: Callable[[], bool], otherwise: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise Failed(f"{otherwise} in {PATIENCE:.0f} s.")
        time.sleep(GLANCE)
