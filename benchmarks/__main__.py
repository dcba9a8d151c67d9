import argparse
import os
import platform
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.metadata import version
from typing import Any

from benchmarks import binlog, files
from benchmarks.capture import bulk, oltp, snapshot
from benchmarks.dimension import dimension
from benchmarks.harness import bench, mysql_bench, server_bench
from benchmarks.lake import trino
from benchmarks.memory import memory
from benchmarks.polling import poll
from benchmarks.star import star

WORKLOADS: dict[str, tuple[Callable[[], AbstractContextManager[Any]], Callable[[Any, float, int], None]]] = {
    **{workload.__name__: (bench, workload) for workload in (bulk, oltp, snapshot, poll, memory, dimension, star)},
    "file": (files.folder, files.full_file),
    **{f"pg-{workload.__name__}": (server_bench, workload) for workload in (bulk, oltp, star)},
    "trino": (bench, trino),
    "mysql-bulk": (mysql_bench, binlog.bulk),
    "mysql-oltp": (mysql_bench, binlog.oltp),
}

parser = argparse.ArgumentParser("python -m benchmarks", description="Each workload starts a server of its own.")
parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}; default: all")
parser.add_argument("--scale", type=float, default=1.0, help="a share of the full size")
parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs is reported")
arguments = parser.parse_args()
if unknown := set(arguments.workloads) - WORKLOADS.keys():
    parser.error(f"no workload is called {', '.join(unknown)}")

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, DuckDB {version('duckdb')}")
for name in arguments.workloads or WORKLOADS:
    set_up, workload = WORKLOADS[name]
    with set_up() as fresh:
        workload(fresh, arguments.scale, arguments.repeats)
