"""Runs workloads, and writes their results as JSON, tables and plots."""

import argparse
import os
import platform
import re
import sys
from pathlib import Path

import psutil

from benchmarks import tables, targets
from benchmarks.results import Results
from benchmarks.workloads import WORKLOADS

SIZES = {"tiny": (0.002, 1), "quick": (0.1, 1), "full": (1.0, 3)}
"""A share of the full size, and how often each run is made."""


def main() -> int:
    parser, arguments = _arguments()
    scale, repeats = SIZES[arguments.size]
    folder: Path = arguments.out or Path("bench-results", "other" if arguments.scale else arguments.size)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        results, status = _earlier(folder / "results.json"), 0
    except (OSError, ValueError, LookupError, TypeError) as error:
        parser.error(f"cannot add to {folder / 'results.json'}: {error}; remove it, or choose another --out")
    try:
        for name in arguments.workloads or [name for name, workload in WORKLOADS.items() if workload.by_default]:
            print(f"## {name}\n", flush=True)
            results.workloads[name] = outcome = WORKLOADS[name].run(
                arguments.scale or scale, arguments.repeats or repeats, with_peers=not arguments.no_peers
            )
            print(tables.of_outcome(outcome), flush=True)
            results.save(folder / "results.json")
            status |= not outcome.figures
    except KeyboardInterrupt:
        status = 130
    _publish(results, folder)
    print(f"{targets.table(results)}\nThe figures, tables and plots are in {folder}.")
    return status


def _arguments() -> tuple[argparse.ArgumentParser, argparse.Namespace]:
    parser = argparse.ArgumentParser("make bench ARGS=", description="Each workload starts servers of its own.")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--size", choices=SIZES, default="quick", help="default: quick, a tenth of the full size")
    parser.add_argument("--scale", type=float, help="another share of the full size, from 0.002 on")
    parser.add_argument("--repeats", type=int, help="the median of this many runs is reported")
    parser.add_argument("--no-peers", action="store_true", help="run no other tool, but for star's generator")
    parser.add_argument("--out", type=Path, help="a folder; default: bench-results/SIZE")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - WORKLOADS.keys():
        parser.error(f"no workload is called {', '.join(unknown)}; choose from {', '.join(WORKLOADS)}")
    if arguments.scale is not None and not arguments.scale >= SIZES["tiny"][0]:
        parser.error(f"--scale must be at least {SIZES['tiny'][0]}")
    if arguments.repeats is not None and arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    return parser, arguments


def _earlier(path: Path) -> Results:
    """Workloads that are not run again keep their figures."""
    about = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", about.read_text()) if about.exists() else None
    machine = {
        "processor": f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}",
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GB",
        "system": f"{platform.system()}, Python {platform.python_version()}",
    }
    if (results := Results.load(path) if path.exists() else Results(machine, {})).machine != machine:
        raise ValueError("it is from another machine")
    return results


def _publish(results: Results, folder: Path) -> None:
    page = ["# Results\n", f"{'; '.join(results.machine.values())}.\n", targets.table(results)]
    plots = targets.plot(results)
    for name, workload in WORKLOADS.items():
        if outcome := results.workloads.get(name):
            versions = ", ".join(f"{program} {version}" for program, version in outcome.versions.items())
            page += [
                f"## {name}\n",
                f"At {outcome.scale:g} of the full size; {versions}.\n",
                tables.of_outcome(outcome),
            ]
            plots |= workload.plot(outcome) if outcome.figures else {}
    for stem, plot in plots.items():
        plot.savefig(folder / f"{stem}.png", dpi=100)
        page.append(f"![{stem}]({stem}.png)\n")
    (folder / "results.md").write_text("\n".join(page))


sys.exit(main())
