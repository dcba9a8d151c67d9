"""Incremental loading against a full refresh as the changed share grows, and which of them the engine chooses."""

import math
import os
import shutil
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import Bench
from benchmarks.models import shop
from benchmarks.models.forcing import CHOSEN, FULL, INCREMENTAL, Round, run_round, stage
from benchmarks.results import Absence, Figure, Findings

SHARE = "changed %"
SHARES = (0.1, 1, 5, 10, 20, 50, 100)
BISECTIONS = 3


def crossover(bench: Bench, scale: float, repeats: int) -> Findings:
    shop.load(bench, int(1_000_000 * scale))
    rounds = {share: _rounds(bench, share, repeats) for share in SHARES}
    for share, by_way in rounds.items():
        for way, done in by_way.items():
            yield Figure(way, "time", "s", [each.seconds for each in done], {SHARE: share})
        counts = [len(each.recomputed) for each in by_way[CHOSEN]]
        yield Figure(CHOSEN, "recomputed", "models", counts, {SHARE: share})

    ratios = [
        {share: by_way[INCREMENTAL][run].seconds / by_way[FULL][run].seconds for share, by_way in rounds.items()}
        for run in range(repeats)
    ]
    if crossings := [found for run in ratios if (found := crossing(run)) is not None]:
        yield Figure(CHOSEN, "curves cross at", "% changed", crossings)
    else:
        yield Absence("crossing", "At this size, the incremental curve does not rise through the full one.")

    is_whole = {share: shop.FACT in by_way[CHOSEN][0].recomputed for share, by_way in rounds.items()}
    if brackets := [(low, high) for low, high in pairwise(SHARES) if is_whole[high] and not is_whole[low]]:
        yield Figure(CHOSEN, "switches at", "% changed", _narrowed(bench, *brackets[0]))
    else:
        yield Absence("switch", "At this size, the engine makes the same choice at every share.")


def crossing(ratios: Mapping[float, float]) -> float | None:
    """The share from which the ratio stays above 1, interpolated on logarithmic axes."""
    for (low, below), (high, above) in reversed(list(pairwise(ratios.items()))):
        if below <= 1 < above:
            return float(low * (high / low) ** (math.log(below) / math.log(below / above)))
        if above <= 1:
            break
    return None


def _rounds(bench: Bench, share: float, repeats: int) -> Mapping[str, Sequence[Round]]:
    """Every round starts from a copy of one warehouse, in which the change is staged."""
    _change(bench, share)
    check, warehouse = shop.checker(bench), Path(bench.warehouse.setting)
    staged = shutil.copy(warehouse, warehouse.with_name("staged"))
    rounds: dict[str, list[Round]] = {INCREMENTAL: [], FULL: [], CHOSEN: []}
    for _ in range(repeats):
        for way, done in rounds.items():
            shutil.copy(staged, warehouse)
            _flush(warehouse)
            done.append(run_round(bench.folder, way))
            check()
    return rounds


def _narrowed(bench: Bench, low: float, high: float) -> list[float]:
    """The last share found at which the engine updates the fact, and the first at which it recomputes it."""
    for _ in range(BISECTIONS):
        _change(bench, middle := math.sqrt(low * high))
        low, high = (low, middle) if shop.FACT in run_round(bench.folder, CHOSEN).recomputed else (middle, high)
    shop.checker(bench)()
    return [low, high]


def _change(bench: Bench, share: float) -> None:
    # The golden ratio spreads the rows evenly, and hits the share closely even in a small table.
    bench.sql(f"update lines set quantity = quantity + 1 where id * 618033989 % 1000000000 < {int(share * 1e7)}")
    stage(bench.folder)


def _flush(path: Path) -> None:
    """Otherwise the round's commit would pay for writing the copy."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
