"""The curves of `crossover` and `freshness`. A line joins the medians, and its band spans all runs."""

from collections.abc import Iterable

from matplotlib.axes import Axes
from matplotlib.figure import Figure as Plot
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from benchmarks.models.crossover import SHARE
from benchmarks.models.forcing import CHOSEN, FULL, INCREMENTAL
from benchmarks.results import Figure, Outcome

# Okabe and Ito's colours. Markers and dashes differ too.
BLUE, ORANGE, GREEN, BLACK = "#0072B2", "#D55E00", "#009E73", "#000000"


def plot_crossover(outcome: Outcome) -> dict[str, Plot]:
    plot = Plot(figsize=(7.5, 4.5), layout="constrained")
    axes = plot.subplots()
    _curve(axes, outcome.select("time", INCREMENTAL), SHARE, INCREMENTAL, BLUE, "o-")
    _curve(axes, outcome.select("time", FULL), SHARE, FULL, ORANGE, "s-")
    _curve(axes, outcome.select("time", CHOSEN), SHARE, "the engine's choice", BLACK, "x--")
    for measure, label, colour, dashes in (
        ("curves cross at", "the curves cross", GREEN, "-."),
        ("switches at", "the engine switches", BLACK, ":"),
    ):
        for figure in outcome.select(measure):
            axes.axvline(figure.median, color=colour, linestyle=dashes, label=f"{label} at {figure.median:.3g}%")
            axes.axvspan(min(figure.values), max(figure.values), color=colour, alpha=0.1, linewidth=0)
    _finish(axes, "Incremental loading against a full refresh", "rows changed (%)", "time to update the models (s)")
    axes.legend()
    return {"crossover": plot}


def plot_freshness(outcome: Outcome) -> dict[str, Plot]:
    plot = Plot(figsize=(12, 4), layout="constrained")
    throughput, cpu, latency = plot.subplots(1, 3)
    _curve(throughput, outcome.select("throughput"), "max_rows", "", BLUE, "o-")
    _curve(cpu, outcome.select("CPU per change"), "max_rows", "", BLUE, "o-")
    _curve(latency, outcome.select("latency p99"), "max_rows", "p99", ORANGE, "s--")
    _curve(latency, outcome.select("latency p50"), "max_rows", "p50", BLUE, "o-")
    settings = [figure.at for figure in outcome.select("throughput")]
    labels = [f"{at['max_rows']:,}\n{at['max_wait']}" for at in settings]
    for axes, title, unit in (
        (throughput, "Throughput in a backlog", "changes a second"),
        (cpu, "CPU in a backlog", "µs per change"),
        (latency, "Commit to visible, under a steady load", "seconds"),
    ):
        _finish(axes, title, "batch.max_rows and batch.max_wait", unit)
        axes.set_xticks([float(at["max_rows"]) for at in settings], labels, fontsize="small")
    latency.legend()
    return {"freshness": plot}


def _curve(axes: Axes, figures: Iterable[Figure], along: str, label: str, colour: str, style: str) -> None:
    points = sorted((float(f.at[along]), f.median, min(f.values), max(f.values)) for f in figures)
    places, medians, lows, highs = zip(*points, strict=True)
    axes.plot(places, medians, style, color=colour, label=label)
    axes.fill_between(places, lows, highs, color=colour, alpha=0.15, linewidth=0)


def _finish(axes: Axes, title: str, across: str, up: str) -> None:
    axes.set(title=title, xlabel=across, ylabel=up, xscale="log", yscale="log")
    low, high = axes.get_ylim()
    axes.yaxis.set_major_locator(LogLocator(subs=(1,) if high / low > 100 else (1, 2, 5)))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.tick_params(axis="x", which="minor", bottom=False)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
