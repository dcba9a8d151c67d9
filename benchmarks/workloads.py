"""Every workload by name, with the servers that it starts."""

import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import matplotlib.figure

from benchmarks import files, strategies
from benchmarks.growth import growth
from benchmarks.harness import FAILURES, AnyBench, absence, bench, mysql_bench, server_bench
from benchmarks.lake import trino
from benchmarks.logs import mysql, postgres
from benchmarks.models.crossover import crossover
from benchmarks.models.dimension import dimension
from benchmarks.models.freshness import freshness
from benchmarks.models.plots import plot_crossover, plot_freshness
from benchmarks.models.star import star
from benchmarks.polling import poll
from benchmarks.results import Absence, Figure, Findings, Outcome, Versions
from benchmarks.snapshot import snapshot

Plots = dict[str, matplotlib.figure.Figure]
"""By the stem of a file's name."""


@dataclass(frozen=True)
class Workload:
    set_up: Callable[[], AbstractContextManager[Any]]
    measure: Callable[[Any, float, int], Findings]
    plot: Callable[[Outcome], Plots] = lambda _: {}
    by_default: bool = True

    def run(self, scale: float, repeats: int, *, with_peers: bool = True) -> Outcome:
        """If our own result is ever wrong, there is no figure at all."""
        versions = {name: version(name) for name in ("cdc-engine", "duckdb", "pyarrow")} | _commit()
        try:
            with self.set_up() as fresh:
                if isinstance(fresh, AnyBench):
                    fresh.with_peers, versions = with_peers, versions | fresh.version
                found = list(self.measure(fresh, scale, repeats))
        except FAILURES as failure:
            found = [absence("cdc", failure)]
        versions |= {name: number for each in found if isinstance(each, Versions) for name, number in each.items()}
        figures = [finding for finding in found if isinstance(finding, Figure)]
        return Outcome(scale, versions, figures, [finding for finding in found if isinstance(finding, Absence)])


def _commit() -> dict[str, str]:
    with suppress(OSError, subprocess.CalledProcessError):
        describe = "git", "-C", Path(__file__).parent, "describe", "--always", "--dirty"
        return {"commit": subprocess.check_output(describe, text=True, stderr=subprocess.DEVNULL).strip()}
    return {}


WORKLOADS = {
    "strategies": Workload(nullcontext, lambda _, *size: strategies.strategies(*size), strategies.plot),
    "crossover": Workload(bench, crossover, plot_crossover),
    "freshness": Workload(bench, freshness, plot_freshness),
    "bulk": Workload(bench, postgres.bulk),
    "oltp": Workload(bench, postgres.oltp),
    "wide": Workload(bench, postgres.wide_rows),
    "many": Workload(bench, postgres.many_tables),
    "mysql-bulk": Workload(mysql_bench, mysql.bulk),
    "mysql-oltp": Workload(mysql_bench, mysql.oltp),
    "snapshot": Workload(bench, snapshot),
    "pg-bulk": Workload(server_bench, postgres.bulk),
    "pg-oltp": Workload(server_bench, postgres.oltp),
    "dimension": Workload(bench, dimension),
    "star": Workload(bench, star),
    "file": Workload(files.folder, files.full_file),
    "growth": Workload(bench, growth),
    "poll": Workload(bench, poll, by_default=False),
    "pg-star": Workload(server_bench, star, by_default=False),
    "trino": Workload(bench, trino, by_default=False),
}
