"""Freshness against efficiency, as batches grow from one row to the default."""

import math
import random
import time
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import yaml

from benchmarks.harness import Bench
from benchmarks.models import shop
from benchmarks.models.live import Live, percentiles, replicating
from benchmarks.models.pacing import steadily
from benchmarks.results import Figure, Findings

# A batch closes on its size in a backlog, and on its wait under a steady load, so the two grow together.
BATCHES = {1: "1ms", 10: "5ms", 100: "20ms", 1000: "50ms", 10_000: "100ms", 250_000: "200ms"}
RATE, SECONDS = 20, 2.5
"""The steady load is low, so that batches of one row have a chance."""
BACKLOG = 15
"""Times `max_rows`, up to the whole table."""


class Drain(NamedTuple):
    seconds: float
    cpu_seconds: float
    batches: int


def freshness(bench: Bench, scale: float, repeats: int) -> Findings:
    lines = int(100_000 * scale)
    shop.load(bench, lines)
    for rows, wait in BATCHES.items():
        _configure(bench, {"max_rows": rows, "max_wait": wait})
        backlog = min(BACKLOG * rows, lines)
        with replicating(bench) as live:
            _delays(bench, live, lines, 0.1)  # Warms the replicator up.
            delays = [_delays(bench, live, lines, SECONDS * math.sqrt(scale)) for _ in range(repeats)]
            drains = [_drain(bench, live, backlog) for _ in range(repeats)]
        shop.checker(bench)()
        at: dict[str, float | str] = {"max_rows": rows, "max_wait": wait}
        yield Figure("cdc", "throughput", "changes/s", [backlog / each.seconds for each in drains], at)
        yield Figure("cdc", "CPU per change", "µs", [each.cpu_seconds * 1e6 / backlog for each in drains], at)
        yield Figure("cdc", "batch size", "changes", [backlog / each.batches for each in drains], at)
        yield from percentiles(delays, at)


def _configure(bench: Bench, batch: Mapping[str, object]) -> None:
    path = bench.folder / "cdc.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"batch": batch}))


def _delays(bench: Bench, live: Live, lines: int, seconds: float) -> list[float]:
    draw = random.Random(0)
    with bench.server.connect() as connection:

        def commit() -> None:
            connection.execute("update lines set quantity = quantity + 1 where id = %s", [draw.randint(1, lines)])

        return live.delays(["lines"], partial(steadily, commit, RATE, seconds))


def _drain(bench: Bench, live: Live, changes: int) -> Drain:
    """What it takes to make a backlog of one-row transactions visible."""
    before = live.last_batch
    # Starting a process would take longer than the backlog does, so one that is running is held still instead.
    with live.paused():
        bench.sql(f"""
            do $$ begin
                for line in 1..{changes} loop
                    if line < {changes} then set local synchronous_commit = off; end if;
                    update lines set quantity = quantity + 1 where id = line;
                    commit;
                end loop;
            end $$
        """)
        cpu, started = live.cpu_seconds, time.time()
    seen = live.settle()
    return Drain(seen - started, live.cpu_seconds - cpu, live.last_batch - before)
