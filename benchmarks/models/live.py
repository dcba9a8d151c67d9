"""A running `cdc run`, and a reader that notes when each commit of the source can be seen in the models.

The ledger's times are taken before the commit, so they are not used. Each time that the replicator logs a round, the
reader asks which batch the models have absorbed, and notes when the answer came. History has every transaction's
commit time and batch. Polling would be simpler, but takes the processor from what it measures.
"""

import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import numpy as np

from benchmarks import replicator
from benchmarks.harness import Bench, Failed
from benchmarks.results import Figure
from cdc_engine import Pipeline


class Live:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._pipeline = Pipeline.from_file(bench.folder)
        self._sightings = [(0, 0.0)]
        """A batch that the models had absorbed, and when that was seen. Both only grow."""
        self._looking = threading.Lock()

    @property
    def cpu_seconds(self) -> float:
        used = self._replicator.process.cpu_times()
        return float(used.user + used.system)

    @property
    def last_batch(self) -> int:
        return int(self.rows("select max(batch_id) from _cdc.batches")[0][0])

    @contextmanager
    def paused(self) -> Iterator[None]:
        (process := self._replicator.process).suspend()
        try:
            yield
        finally:
            process.resume()

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return [tuple(row.values()) for row in self._pipeline.query(query).to_pylist()]

    def settle(self) -> float:
        """Wait until the models have all that the source has committed. Returns when that was first seen."""
        with self._bench.server.connect() as connection:
            ((end,),) = connection.execute("select pg_current_wal_lsn()::text").fetchall()
            staged = "select from pg_replication_slots where confirmed_flush_lsn >= %s::pg_lsn"
            self._replicator.wait_until(lambda: bool(connection.execute(staged, [end]).rowcount), 0.05)
        batch = self.last_batch
        # A round that changes no model is not logged.
        self._replicator.wait_until(lambda: self._look() >= batch, 0.25)
        return next(seen for absorbed, seen in self._sightings if absorbed >= batch)

    def delays(self, tables: Sequence[str], write: Callable[[], object]) -> list[float]:
        """Seconds from commit to visible, for each transaction of `write` that inserts or updates in the tables."""
        since = f"timestamptz '{datetime.now(UTC)}'"
        write()
        self.settle()
        versions = " union all ".join(
            f"select _valid_from, _batch_id from shop_history.{table} where _valid_from >= {since}" for table in tables
        )
        commits = self.rows(f"select epoch_us(_valid_from) as a, min(_batch_id) as b from ({versions}) v group by 1")
        if not commits:
            raise Failed("No change reached the warehouse, so there is no figure.")
        return [
            self._sightings[bisect_left(self._sightings, (batch, 0.0))][1] - micros / 1e6 for micros, batch in commits
        ]

    @contextmanager
    def following(self) -> Iterator[None]:
        with replicator.replicating(self._bench.folder, self._note) as self._replicator:
            yield

    def _note(self, event: replicator.Event) -> None:
        if event["event"] == "models updated" and event["batch"] > self._sightings[-1][0]:
            self._look()

    def _look(self) -> int:
        with self._looking:
            ((batch,),) = self.rows("select min(batch_id) from _cdc.models")
            self._sightings.append((batch, time.time()))
        return int(batch)


@contextmanager
def replicating(bench: Bench) -> Iterator[Live]:
    with (live := Live(bench)).following():
        yield live


def percentiles(delays: Sequence[Sequence[float]], at: Mapping[str, float | str]) -> Iterator[Figure]:
    """`delays` has those of each run."""
    for rank in (50, 99):
        yield Figure("cdc", f"latency p{rank}", "s", [float(np.percentile(run, rank)) for run in delays], at)
