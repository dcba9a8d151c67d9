"""The benchmarks of models, at a size that shows only that they are right."""

import io
import time
from collections.abc import Iterator

import pytest

from benchmarks import harness
from benchmarks.harness import Bench, Failed
from benchmarks.models import crossover, freshness, shop
from benchmarks.models.dimension import dimension
from benchmarks.models.forcing import CHOSEN, FULL, INCREMENTAL
from benchmarks.models.live import replicating
from benchmarks.models.plots import plot_crossover, plot_freshness
from benchmarks.results import Absence, Figure, Findings, Outcome
from cdc_engine.transform.kinds import table

pytestmark = [pytest.mark.slow, pytest.mark.duckdb_only]
TINY = 0.002


@pytest.fixture
def bench() -> Iterator[Bench]:
    with harness.bench() as fresh:
        yield fresh


def outcome_of(findings: Findings) -> Outcome:
    found = list(findings)
    figures, absences = ([each for each in found if isinstance(each, kind)] for kind in (Figure, Absence))
    return Outcome(TINY, {}, figures, absences)


def test_crossover_finds_where_the_engine_switches(bench, monkeypatch):
    monkeypatch.setattr(table, "SMALL_ROWS", 0)  # So small a table would never be recomputed.
    monkeypatch.setattr(crossover, "SHARES", (1, 100))
    outcome = outcome_of(crossover.crossover(bench, TINY, 1))

    timed = {(figure.subject, figure.at[crossover.SHARE]) for figure in outcome.select("time")}
    assert timed == {(way, share) for way in (INCREMENTAL, FULL, CHOSEN) for share in (1, 100)}
    assert [figure.median for figure in outcome.select("recomputed")] == [0, 2]
    ((low, high),) = (figure.values for figure in outcome.select("switches at"))
    assert 1 < low < high < 100
    plot_crossover(outcome)["crossover"].savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("ratios", "share"),
    [
        ({1: 0.5, 100: 2}, 10),
        ({1: 0.5, 2: 2, 4: 0.5, 16: 2, 50: 3}, 8),
        ({1: 0.5, 100: 0.9}, None),
        ({1: 2, 100: 3}, None),
        ({1: 0.5, 10: 2, 100: 0.5}, None),
    ],
)
def test_the_curves_cross_where_incremental_loading_stays_slower(ratios, share):
    assert crossover.crossing(ratios) == pytest.approx(share)


def test_freshness_runs_each_batch_size(bench, monkeypatch):
    monkeypatch.setattr(freshness, "BATCHES", {1: "1ms", 250_000: "200ms"})
    outcome = outcome_of(freshness.freshness(bench, TINY, 1))

    for measure in ("throughput", "CPU per change", "latency p50", "latency p99"):
        assert [figure.at["max_rows"] for figure in outcome.select(measure)] == [1, 250_000]
    smallest, largest = (figure.median for figure in outcome.select("batch size"))
    assert smallest == 1 < largest
    plot_freshness(outcome)["freshness"].savefig(io.BytesIO())


def test_a_delay_lasts_from_the_commit_until_the_star_shows_it(bench):
    shop.load(bench, 100)
    held = []

    def write() -> None:
        with live.paused():
            for line in (1, 2):
                bench.sql(f"update lines set quantity = 99 where id = {line}")
            committed = time.time()
            time.sleep(0.5)
            held.append(time.time() - committed)

    with replicating(bench) as live:
        started = time.time()
        delays = live.delays(["lines"], write)
        assert live.rows(f"select count(*) from star.{shop.FACT} where quantity = 99") == [(2,)]
    assert len(delays) == 2
    assert held[0] < min(delays) <= max(delays) < time.time() - started

    bench.sql("update lines set quantity = 98 where id = 1")
    with pytest.raises(Failed, match="wrong"):
        shop.checker(bench)()


def test_dimension_has_our_figures_when_dbt_will_not_run(bench, monkeypatch):
    def refuse(*_: str) -> None:
        raise Failed("pip failed.")

    monkeypatch.setattr("benchmarks.peers.dbt.peer", refuse)
    outcome = outcome_of(dimension(bench, TINY, 1))

    assert outcome.absences == [Absence("dbt 1.11.17", "pip failed.")]
    measures = ["time", "models alone", "peak memory", "commit to visible"]
    assert [(figure.subject, figure.measure) for figure in outcome.figures] == [("cdc", each) for each in measures]
