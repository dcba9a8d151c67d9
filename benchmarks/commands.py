"""What a project costs when nothing changes: starting, asking about the past, and standing by."""

import time
from collections.abc import Mapping
from datetime import UTC, datetime

from benchmarks.harness import Bench, figures
from benchmarks.replicator import replicating
from benchmarks.results import Figure, Findings
from cdc_engine import Pipeline

IDLE_SECONDS = 10
"""Long enough for a few looks at the catalog, and for positions to be committed."""


def at_rest(bench: Bench, table: str, repeats: int, at: Mapping[str, float], scale: float) -> Findings:
    """The warehouse must have caught up."""
    summary, now = "select count(*), sum(amount) from {}", datetime.now(UTC).isoformat()
    query = summary.format(f"shop.{table}")
    for subject, arguments in {
        "run --once, no changes": ("run", "--once"),
        "status": ("status",),
        "query --as-of": ("query", query, "--as-of", now),
    }.items():
        yield from figures(subject, [bench.cdc(*arguments) for _ in range(repeats)], at=at)

    pipeline, seconds = Pipeline.from_file(bench.folder), []
    for _ in range(repeats):
        started = time.perf_counter()
        result = pipeline.query(query, as_of=now)
        seconds.append(time.perf_counter() - started)
        bench.expect(summary.format(table), [tuple(row.values()) for row in result.to_pylist()])
    yield Figure("Pipeline.query, as of", "time", "s", seconds, at)
    yield from _idle(bench, max(1, IDLE_SECONDS * min(1, 10 * scale)), at)


def _idle(bench: Bench, seconds: float, at: Mapping[str, float]) -> Findings:
    with replicating(bench.folder) as replicator:
        time.sleep(1)
        share, megabytes = replicator.process.cpu_percent(seconds), replicator.process.memory_info().rss / 2**20
    yield Figure("run, idle", "CPU", "% of a core", [share], at)
    yield Figure("run, idle", "memory", "MB", [megabytes], at)
