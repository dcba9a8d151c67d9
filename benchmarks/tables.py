"""Results as Markdown tables."""

from collections.abc import Iterable, Sequence

from benchmarks.results import Figure, Outcome


def of_outcome(outcome: Outcome) -> str:
    """A row for each subject under each set of conditions, and a column for each measure."""
    conditions = list(dict.fromkeys(name for figure in outcome.figures for name in figure.at))
    measures = list(dict.fromkeys(map(_heading, outcome.figures)))
    rows: dict[tuple[str, ...], dict[str, str]] = {}
    for figure in outcome.figures:
        row = (*(_condition(name, figure.at.get(name, "")) for name in conditions), figure.subject)
        rows.setdefault(row, {})[_heading(figure)] = _with_spread(figure)
    lines = [(*row, *(cells.get(measure, "") for measure in measures)) for row, cells in rows.items()]
    absences = (f"\nNo figure for {absence.subject}: {absence.reason}\n" for absence in outcome.absences)
    return (table([*conditions, "", *measures], lines) if lines else "") + "".join(absences)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def number(value: float) -> str:
    """To three digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def _heading(figure: Figure) -> str:
    return f"{figure.measure} ({figure.unit})" if figure.unit else figure.measure


def _condition(name: str, value: float | str) -> str:
    if isinstance(value, str):
        return value
    return f"{100 * value:g}%" if name == "changed" else f"{value:,}"


def _with_spread(figure: Figure) -> str:
    least, most = number(min(figure.values)), number(max(figure.values))
    return number(figure.median) + (f" ({least} to {most})" if least != most else "")
