import argparse
import os
import platform
from importlib.metadata import version

from benchmarks.capture import bulk, oltp, snapshot
from benchmarks.dimension import dimension
from benchmarks.harness import bench
from benchmarks.memory import memory
from benchmarks.star import star

WORKLOADS = {workload.__name__: workload for workload in (bulk, oltp, snapshot, memory, dimension, star)}

parser = argparse.ArgumentParser("python -m benchmarks", description="Each workload starts a server of its own.")
parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}; default: all")
parser.add_argument("--scale", type=float, default=1.0, help="a share of the full size")
parser.add_argument("--repeats", type=int, default=3, help="the median of this many runs is reported")
arguments = parser.parse_args()
if unknown := set(arguments.workloads) - WORKLOADS.keys():
    parser.error(f"no workload is called {', '.join(unknown)}")

print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, DuckDB {version('duckdb')}")
for name in arguments.workloads or WORKLOADS:
    with bench() as fresh:
        WORKLOADS[name](fresh, arguments.scale, arguments.repeats)
