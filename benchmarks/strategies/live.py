"""Loads beside a running replicator: a steady one for latency, and one at full speed for the application's loss."""

import threading
import time
from bisect import bisect_left
from collections.abc import Sequence

from benchmarks.replicator import GLANCE, wait_until
from benchmarks.strategies.background import beside
from benchmarks.strategies.project import Project
from benchmarks.strategies.sources import Source
from benchmarks.strategies.workload import Transaction, Workload

STEADY_RATE = 500
"""Transactions a second, of one change each."""


class Reader:
    """Asks the warehouse for its newest version, as any client would.

    There is one writer, and every strategy shows the source as it was at some commit. So once a version is visible,
    each earlier one is too, or its successor. Only deletes may lag, until a sweep of `timestamp`.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._sightings = [(0, 0.0)]

    def has_seen(self, version: int) -> bool:
        return self._sightings[-1][0] >= version

    def first_saw(self, version: int) -> float:
        return self._sightings[bisect_left(self._sightings, (version,))][1]

    def look(self) -> None:
        [(newest,)] = self._project.query(
            f"select max(version) from shop.orders where version > {self._sightings[-1][0]}"
        )
        if newest:
            self._sightings.append((newest, time.perf_counter()))

    def wait_for(self, version: int) -> None:
        def is_visible() -> bool:
            self.look()
            return self.has_seen(version)

        wait_until(is_visible, f"A change did not reach the warehouse by {self._project.strategy.name}")

    def watch(self, done: threading.Event) -> None:
        while not done.wait(GLANCE):
            self.look()


def write_a_row(source: Source, workload: Workload) -> Transaction:
    """Commits changes until one leaves a row, which a reader can wait for."""
    with source.application() as commit:
        while True:
            commit(transaction := workload.draw(1))
            if transaction.written:
                return transaction


def latencies(project: Project, workload: Workload, seconds: float) -> Sequence[float]:
    """Of each insert and update whose row outlives the load, from its commit's return to the reader's answer."""
    reader, commits = Reader(project), list[tuple[Transaction, float]]()
    with beside(reader.watch), project.source.application() as commit:
        started = time.perf_counter()
        for number in range(round(seconds * STEADY_RATE)):
            time.sleep(max(0, started + number / STEADY_RATE - time.perf_counter()))
            commit(transaction := workload.draw(1))
            commits.append((transaction, time.perf_counter()))
    lasting = {each.version: at for each, at in commits if set(each.written) - workload.deleted}
    reader.wait_for(max(lasting))
    return [reader.first_saw(version) - at for version, at in lasting.items()]


def full_speed(source: Source, workload: Workload, seconds: float) -> float:
    """Transactions a second of one client. It does not wait for the disk, whose delays would drown the difference."""
    with source.application(hurried=True) as commit:
        started, count = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds:
            commit(workload.draw(1))
            count += 1
    return count / elapsed
