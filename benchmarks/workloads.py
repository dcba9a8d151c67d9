"""Every workload by name, with the servers that it starts."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import matplotlib.figure

from benchmarks import files
from benchmarks.growth import growth
from benchmarks.harness import AnyBench, Failed, bench, mysql_bench, server_bench
from benchmarks.lake import trino
from benchmarks.logs import mysql, postgres
from benchmarks.polling import poll
from benchmarks.results import Absence, Figure, Findings, Outcome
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
        versions = {name: version(name) for name in ("cdc-engine", "duckdb", "pyarrow")}
        with self.set_up() as fresh:
            if isinstance(fresh, AnyBench):
                fresh.with_peers = with_peers
                versions[fresh.server.title] = (
                    fresh.sql("select version()")[0][0].removeprefix("PostgreSQL ").split()[0]
                )
            try:
                found = list(self.measure(fresh, scale, repeats))
            except Failed as failure:
                found = [Absence("cdc", str(failure))]
        figures = [finding for finding in found if isinstance(finding, Figure)]
        return Outcome(scale, versions, figures, [finding for finding in found if isinstance(finding, Absence)])


WORKLOADS = {
    "bulk": Workload(bench, postgres.bulk),
    "oltp": Workload(bench, postgres.oltp),
    "wide": Workload(bench, postgres.wide_rows),
    "many": Workload(bench, postgres.many_tables),
    "mysql-bulk": Workload(mysql_bench, mysql.bulk),
    "mysql-oltp": Workload(mysql_bench, mysql.oltp),
    "snapshot": Workload(bench, snapshot),
    "pg-bulk": Workload(server_bench, postgres.bulk),
    "pg-oltp": Workload(server_bench, postgres.oltp),
    "file": Workload(files.folder, files.full_file),
    "growth": Workload(bench, growth),
    "poll": Workload(bench, poll, by_default=False),
    "trino": Workload(bench, trino, by_default=False),
}
