"""What the engine aims for. Each target is a ratio of two figures from one run, where more is better."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import matplotlib.figure

from benchmarks import tables
from benchmarks.logs.race import WITH_STAR
from benchmarks.results import Figure, Outcome, Results


class Side(NamedTuple):
    """The best of the figures whose subject starts with one of these, or else is just this."""

    subject: str | tuple[str, ...]
    measure: str = "time"
    at: Mapping[str, float | str] = {}

    def find(self, outcome: Outcome) -> Figure | None:
        found = [figure for figure in outcome.select(self.measure, None, **self.at) if self.covers(figure.subject)]
        return min(found, key=lambda figure: figure.median, default=None)

    def covers(self, subject: str) -> bool:
        return subject.startswith(self.subject) if isinstance(self.subject, tuple) else subject == self.subject


class Target(NamedTuple):
    workload: str
    title: str
    theirs: Side
    factor: float
    ours: Side = Side("cdc")


class Score(NamedTuple):
    target: Target
    ours: Figure
    theirs: Figure

    @property
    def ratio(self) -> float:
        return self.theirs.median / self.ours.median


_DEBEZIUM, _INGESTR, _SINKS = Side(("Debezium",)), Side(("ingestr",)), Side(("ingestr", "PostgreSQL's own"))
_USUAL, _TENFOLD = (("peak memory", {"rows": rows}) for rows in (1_000_000, 10_000_000))
_DBT_STEP = Side(("dbt",), "models alone")
_MEMORY = Side(("Debezium",), "peak memory"), 1, Side("cdc", "peak memory")
TARGETS = (
    Target("bulk", "PostgreSQL log, bulk", Side(("pg_recvlogical",)), 2),
    Target("oltp", "PostgreSQL log, oltp", _DEBEZIUM, 3),
    Target("wide", "PostgreSQL log, wide", _SINKS, 2),
    Target("many", "PostgreSQL log, many", _SINKS, 2),
    Target("bulk", "Log to star, bulk", _DEBEZIUM, 2, Side(WITH_STAR)),
    Target("oltp", "Log to star, oltp", _DEBEZIUM, 2, Side(WITH_STAR)),
    Target("mysql-bulk", "MySQL log, bulk", _INGESTR, 2),
    Target("mysql-oltp", "MySQL log, oltp", _DEBEZIUM, 2),
    Target("snapshot", "Snapshot", _INGESTR, 1.5),
    Target("pg-bulk", "Into PostgreSQL, bulk", _INGESTR, 2),
    Target("pg-oltp", "Into PostgreSQL, oltp", _INGESTR, 2),
    Target("dimension", "Dimension, models alone", _DBT_STEP, 4, Side("cdc", "models alone")),
    Target("dimension", "Dimension, whole process", _DBT_STEP, 4),
    Target("star", "Star, models alone", Side("cdc rebuild", "models alone"), 10, Side("cdc", "models alone")),
    Target("star", "Star, whole process", Side("cdc rebuild"), 10),
    Target("star", "Commit to visible, p99", Side(("dbt",)), 10, Side("cdc", "latency p99")),
    *(
        Target("file", f"Full file, {at['order']}", Side(("DuckDB",), at=at), 0.5, Side("cdc", at=at))
        for at in ({"order": "in key order"}, {"order": "shuffled"})
    ),
    Target("bulk", "Peak memory, bulk", *_MEMORY),
    Target("oltp", "Peak memory, oltp", *_MEMORY),
    *(
        Target("growth", f"Peak memory, ten times the {work}", Side(work, *_USUAL), 0.8, Side(work, *_TENFOLD))
        for work in ("backlog", "transaction")
    ),
)


def scores(results: Results) -> Iterator[Score]:
    for target in TARGETS:
        outcome = results.workloads.get(target.workload)
        if outcome and (ours := target.ours.find(outcome)) and (theirs := target.theirs.find(outcome)):
            yield Score(target, ours, theirs)


def table(results: Results) -> str:
    found = {score.target.title: score for score in scores(results)}
    rows = [
        _row(score, results.workloads[target.workload])
        if (score := found.get(target.title))
        else [target.title, "", "", "not measured", f"{target.factor:g}×"]
        for target in TARGETS
        if target.workload in results.workloads
    ]
    return tables.table(["work", "`cdc`", "against", "advantage", "target"], rows) if rows else ""


def _row(score: Score, outcome: Outcome) -> list[str]:
    target, ours, theirs = score.target, *(f"{tables.number(s.median)} {s.unit}" for s in (score.ours, score.theirs))
    if outcome.scale < 1:
        verdict = "for the full size"
    elif score.ratio < target.factor:
        verdict = "**missed**"
    else:
        verdict = "a peer is missing" if any(target.theirs.covers(a.subject) for a in outcome.absences) else "met"
    against = f"{score.theirs.subject}: {theirs}"
    return [target.title, ours, against, f"{score.ratio:.2f}×", f"{target.factor:g}×, {verdict}"]


def plot(results: Results) -> dict[str, matplotlib.figure.Figure]:
    if not (found := list(scores(results))[::-1]):
        return {}
    figure = matplotlib.figure.Figure(figsize=(9, 1.2 + 0.3 * len(found)), layout="constrained")
    axes, places = figure.subplots(), range(len(found))
    least = [min(score.theirs.values) / max(score.ours.values) for score in found]
    most = [max(score.theirs.values) / min(score.ours.values) for score in found]
    axes.axvline(1, color="0.7", linewidth=1)
    axes.hlines(places, least, most, color="#0072B2", label="between the worst and best pair of runs")
    axes.plot([score.ratio for score in found], places, "o", color="#0072B2", label="measured")
    axes.plot([score.target.factor for score in found], places, "|", color="#D55E00", ms=14, mew=2, label="target")
    axes.set_yticks(places, [f"{score.target.title}, against {score.theirs.subject}" for score in found], fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_xlabel("advantage of cdc")
    axes.grid(axis="y", color="0.92")
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize=8)
    return {"targets": figure}
