"""`cdc run --once` and its peers take turns to drain the same backlog."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from benchmarks.harness import Bench, MySQLBench, Run, figures
from benchmarks.peers import Checked, Field, Peer
from benchmarks.results import Findings

WITH_STAR = "cdc, with a star"


class Star(NamedTuple):
    models: Mapping[str, Any]
    totals: str
    """A query of the source, to which the model `totals` must be equal."""


class Backlog(NamedTuple):
    write: Callable[[], None]
    changes: int
    checked: Checked
    star: Star | None = None


def race(
    bench: Bench | MySQLBench,
    backlog: Backlog,
    peers: Sequence[Peer],
    repeats: int,
    rewind: Callable[[], None] = lambda: None,
) -> Findings:
    """`rewind` undoes what a reader leaves on the source. Our runs start from a copy of the same warehouse."""
    stars = {**({WITH_STAR: backlog.star} if backlog.star else {}), "cdc": None}
    ours: dict[str, list[Run]] = {subject: [] for subject in stars}
    bench.project()
    bench.cdc("snapshot")
    bench.warehouse.save()
    field = Field(peers if bench.with_peers else ())
    backlog.write()
    with bench.source_at_rest():
        for _ in range(repeats):
            field.run(before_each=rewind)
            for subject, star in stars.items():
                rewind()
                ours[subject].append(_drain(bench, backlog, star))
    for subject, runs in reversed(ours.items()):
        yield from figures(subject, runs, work=backlog.changes)
    yield from field.findings(work=backlog.changes)


def _drain(bench: Bench | MySQLBench, backlog: Backlog, star: Star | None) -> Run:
    bench.warehouse.restore()
    bench.project(star.models if star else None)
    if star:
        bench.cdc("rebuild")
    run = bench.cdc("run", "--once")
    bench.check_tables(backlog.checked)
    bench.check(f"select {backlog.changes}", "select sum(rows_read) from _cdc.batches where batch_id > 1")
    if star:
        bench.check(star.totals, "select * from star.totals")
    return run
