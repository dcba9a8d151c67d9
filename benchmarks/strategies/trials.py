"""Takes each strategy through a trial for each size: a first load, backlogs, live loads, and the checks."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median, quantiles

from benchmarks.harness import bench, mysql_bench
from benchmarks.results import Figure, Findings, Versions
from benchmarks.strategies import live, measures, meters
from benchmarks.strategies.checks import History, check_caught_up
from benchmarks.strategies.measures import LIVE, Measure
from benchmarks.strategies.project import Project
from benchmarks.strategies.sources import MySQLSource, PostgresSource, Source
from benchmarks.strategies.subjects import STRATEGIES, Strategy
from benchmarks.strategies.workload import Transaction, Workload

SIZES = (10_000, 100_000, 1_000_000)
SHARES = (0.001, 0.01, 0.1, 0.5)
"""The changes of a backlog, as a share of the table's rows."""
LARGEST_TRANSACTION = 1000
BASELINES = 3

Stage = float | str
"""A backlog's share, or `LIVE`."""
Values = defaultdict[tuple[Stage, Measure], list[float]]


@dataclass(frozen=True)
class Plan:
    rows: int
    shares: Sequence[float]
    steady_seconds: float
    full_speed_seconds: float


def strategies(scale: float, repeats: int) -> Findings:
    with bench() as postgres_server, mysql_bench() as mysql_server:
        postgres, mysql = PostgresSource(postgres_server), MySQLSource(mysql_server)
        yield Versions(postgres_server.version | mysql_server.version)
        for plan in _plans(scale):
            found = {strategy.name: Values(list) for strategy in STRATEGIES}
            # In turns, so that a slow spell of the machine does not fall on one strategy.
            for strategy in STRATEGIES * repeats:
                _trial(strategy, mysql if strategy.on_mysql else postgres, plan, found[strategy.name])
            for name, values in found.items():
                yield from _figures(name, plan.rows, values)


def _plans(scale: float) -> list[Plan]:
    """Most of a trial's time does not shrink with its table, so smaller scales have fewer trials."""
    if scale < 0.01:
        return [Plan(max(round(SIZES[-1] * scale), 1000), [0.1], 1, 0.2)]
    sizes = [round(size * scale) for size in (SIZES if scale >= 1 else SIZES[-1:])]
    # A larger table takes longer to poll, and a load has to span some polls.
    return [Plan(rows, SHARES, 2.5 + 2.5 * rows / 1e6, 1.5 + 1.5 * rows / 1e6) for rows in sizes]


def _trial(strategy: Strategy, source: Source, plan: Plan, values: Values) -> None:
    source.create(plan.rows)
    with tempfile.TemporaryDirectory() as folder:
        project, workload = Project(strategy, source, Path(folder)), Workload(plan.rows)
        project.catch_up()
        stages: dict[Stage, Sequence[Transaction]] = {
            share: _backlog(project, workload, share, values) for share in plan.shares
        }
        source.tidy()
        stages[LIVE], with_capture = _live(project, workload, plan, values)
        project.catch_up()
        history = History(project, workload)
        project.pipeline.teardown()

    # Only now is there no trigger and no slot, on a table in the same state.
    with meters.apart(source.process):
        baselines = [live.full_speed(source, workload, plan.full_speed_seconds / 5) for _ in range(BASELINES)]
    values[LIVE, measures.LOSS].append(100 * (1 - with_capture / median(baselines)))
    for stage, transactions in stages.items():
        # A backlog of a few changes may have neither.
        if versions := history.versions_seen(transactions):
            values[stage, measures.VERSIONS_SEEN].append(100.0 * mean(versions))
        if deletes := history.deletes_seen(transactions):
            values[stage, measures.DELETES_SEEN].append(100.0 * mean(deletes))


def _backlog(project: Project, workload: Workload, share: float, values: Values) -> Sequence[Transaction]:
    """It is written while the replicator is stopped, so that all of the server's work afterwards is for capture."""
    changes, server = max(round(workload.rows * share), 1), project.source.process
    size = min(max(changes // 10, 1), LARGEST_TRANSACTION)
    transactions = [workload.draw(min(size, changes - done)) for done in range(0, changes, size)]
    with project.source.application() as commit:
        for transaction in transactions:
            commit(transaction)

    cpu_before, bytes_before = meters.cpu_seconds(server), meters.loopback_bytes()
    run = project.catch_up()
    values[share, measures.THROUGHPUT].append(changes / run.seconds)
    values[share, measures.CATCH_UP].append(run.seconds)
    values[share, measures.SOURCE_CPU].append(meters.cpu_seconds(server) - cpu_before)
    values[share, measures.BYTES_READ].append((meters.loopback_bytes() - bytes_before) / 2**20)
    values[share, measures.MEMORY].append(run.peak_megabytes)
    check_caught_up(project)
    return transactions


def _live(project: Project, workload: Workload, plan: Plan, values: Values) -> tuple[Sequence[Transaction], float]:
    """Returns the steady load's transactions, and the application's full speed."""
    probe = live.write_a_row(project.source, workload)
    with project.running() as replicator:
        # Start-up is over once that has come through.
        live.Reader(project).wait_for(probe.version)
        percentiles = quantiles(live.latencies(project, workload, plan.steady_seconds), n=100, method="inclusive")
        steady = workload.record[probe.version :]
        with meters.apart(project.source.process, replicator):
            speed = live.full_speed(project.source, workload, plan.full_speed_seconds)
    values[LIVE, measures.LATENCY_P50].append(percentiles[49])
    values[LIVE, measures.LATENCY_P99].append(percentiles[98])
    return steady, speed


def _figures(subject: str, rows: int, values: Values) -> Iterator[Figure]:
    for (stage, measure), measured in values.items():
        at: dict[str, float | str] = {"rows": rows, "load" if stage == LIVE else "changed": stage}
        yield Figure(subject, measure.name, measure.unit, measured, at)
