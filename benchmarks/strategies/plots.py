"""Small multiples, with a column for each size. A mark is a median, and its whisker spans the values."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Picture
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.results import Figure, Outcome
from benchmarks.strategies import measures
from benchmarks.strategies.live import STEADY_RATE
from benchmarks.strategies.measures import LIVE, Measure
from benchmarks.strategies.subjects import POLL_SECONDS, STRATEGIES

NAMES = [strategy.name for strategy in STRATEGIES]
# Okabe and Ito's colours, with a marker each for print.
COLOURS = dict(zip(NAMES, ("#0072B2", "#56B4E9", "#009E73", "#E69F00", "#D55E00", "#CC79A7", "#000000"), strict=True))
MARKERS = dict(zip(NAMES, "osD^vPX", strict=True))

_BACKLOG = (measures.THROUGHPUT, measures.CATCH_UP, measures.SOURCE_CPU, measures.BYTES_READ, measures.MEMORY)
_LIVE = (measures.LATENCY_P50, measures.LATENCY_P99, measures.LOSS, measures.VERSIONS_SEEN, measures.DELETES_SEEN)
_LOGARITHMIC = (measures.THROUGHPUT, measures.BYTES_READ)
_WHISKERS = "Medians; whiskers span the values."


def plot(outcome: Outcome) -> dict[str, Picture]:
    sizes = sorted({int(figure.at["rows"]) for figure in outcome.figures})
    return {"strategies-backlog": _backlogs(outcome, sizes), "strategies-live": _live(outcome, sizes)} if sizes else {}


def _backlogs(outcome: Outcome, sizes: Sequence[int]) -> Picture:
    picture, grid = _grid(_BACKLOG, sizes, 2.1, sharex=True)
    picture.suptitle(f"Catching up with a backlog, start-up included\n{_WHISKERS}", fontsize="medium")
    for measure, row in zip(_BACKLOG, grid, strict=True):
        for rows, axes in zip(sizes, row, strict=True):
            _curves(axes, list(outcome.select(measure.name, rows=rows)))
            _scale(axes, measure)
        row[0].set_ylabel(f"{measure.name} ({measure.unit})")
    for axes in grid[-1]:
        axes.set_xlabel("changes, as a share of the rows")
    picture.legend(*grid[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return picture


def _curves(axes: Axes, figures: Sequence[Figure]) -> None:
    for name in NAMES:
        own = sorted((each for each in figures if each.subject == name), key=lambda each: float(each.at["changed"]))
        shares, medians = [float(each.at["changed"]) for each in own], [each.median for each in own]
        style: dict[str, Any] = {"color": COLOURS[name], "marker": MARKERS[name], "markersize": 5, "linewidth": 1.2}
        axes.errorbar(shares, medians, _spread(own), label=name, capsize=2, **style)
    shares = sorted({float(each.at["changed"]) for each in figures})
    axes.set_xscale("log")
    axes.set_xticks(shares, [f"{100 * share:g}%" for share in shares])
    axes.set_xticks([], minor=True)
    axes.grid(color="0.9")


def _scale(axes: Axes, measure: Measure) -> None:
    """Each panel has its own, or the largest table would flatten the others."""
    if measure in _LOGARITHMIC:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(numticks=8))
        axes.yaxis.set_minor_formatter(NullFormatter())
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    else:
        axes.set_ylim(0, 1.05 * axes.get_ylim()[1])


def _live(outcome: Outcome, sizes: Sequence[int]) -> Picture:
    picture, grid = _grid(_LIVE, sizes, 2.0, sharex="row", sharey=True)
    load = f"{STEADY_RATE} changes/s (full speed for the loss)"
    picture.suptitle(f"Live, at {load}\nPolls {POLL_SECONDS} s apart. {_WHISKERS}", fontsize="medium")
    for measure, row in zip(_LIVE, grid, strict=True):
        for rows, axes in zip(sizes, row, strict=True):
            _bars(axes, list(outcome.select(measure.name, rows=rows, load=LIVE)), measure)
    grid[0][0].set_yticks(range(len(NAMES)), NAMES)
    grid[0][0].invert_yaxis()
    return picture


def _bars(axes: Axes, figures: Sequence[Figure], measure: Measure) -> None:
    places, colours = [NAMES.index(each.subject) for each in figures], [COLOURS[each.subject] for each in figures]
    bars = axes.barh(places, [each.median for each in figures], xerr=_spread(figures), color=colours, ecolor="0.5")
    labels = [f"{each.median:.{1 if measure.unit == '%' else 2}f}" for each in figures]
    axes.bar_label(bars, labels, padding=3, fontsize="small")
    axes.set_xlabel(f"{measure.name} ({measure.unit})")
    axes.margins(x=0.2)


def _grid(rows: Sequence[Measure], sizes: Sequence[int], height: float, **shared: Any) -> tuple[Picture, Any]:
    picture = Picture(figsize=(max(1.2 + 3.1 * len(sizes), 6), 1 + height * len(rows)), layout="constrained")
    grid = picture.subplots(len(rows), len(sizes), squeeze=False, **shared)
    for axes in grid.flat:
        axes.spines[["top", "right"]].set_visible(False)
    for size, axes in zip(sizes, grid[0], strict=True):
        axes.set_title(f"{size:,} rows", fontweight="bold", fontsize="medium")
    return picture, grid


def _spread(figures: Sequence[Figure]) -> list[list[float]]:
    return [[each.median - min(each.values) for each in figures], [max(each.values) - each.median for each in figures]]
