"""Whether capture is stuck, and why. The reasons are our own words, since an error's text may quote data."""

from collections import defaultdict
from collections.abc import Iterator

from cdc_engine.runtime.vitals import LONG_STEP, Pulse, SourceVitals, Vitals
from cdc_engine.web.report import Problem

LONGEST_STATEMENT = 3600.0
"""Seconds for which one statement counts as progress, while the warehouse seems to be working on it."""


def problems(vitals: Vitals) -> list[Problem]:
    # Without the warehouse no source can move, and naming them all would hide the cause.
    if away := vitals.warehouse.failing_for(vitals.patience) or _overdue(vitals.warehouse, vitals.patience):
        return [Problem("warehouse_away", None, f"The warehouse has been out of reach for {_span(away)}.")]
    return [problem for name, source in vitals.sources.copy().items() for problem in _of_source(name, source, vitals)]


def _of_source(name: str, source: SourceVitals, vitals: Vitals) -> Iterator[Problem]:
    pulse, patience = source.pulse, vitals.patience
    if seconds := pulse.failing_for(patience):
        yield Problem("source_away", name, f"Source {name} has been failing for {_span(seconds)}.")
    elif seconds := _blocked(pulse, vitals):
        yield Problem("warehouse_blocked", name, f"The warehouse has kept source {name} waiting for {_span(seconds)}.")
    elif (seconds := _overdue(pulse, patience)) and source.is_folder:
        yield Problem("overdue", name, f"The look at folder {name} is {_span(seconds)} overdue.")
    elif seconds:
        yield Problem("source_silent", name, f"Source {name} has not answered for {_span(seconds)}.")
    elif pulse.is_active and source.silence > patience:
        yield Problem("source_silent", name, f"The log of source {name} has been silent for {_span(source.silence)}.")
    else:
        yield from _of_reads(name, source, vitals)


def _of_reads(name: str, source: SourceVitals, vitals: Vitals) -> Iterator[Problem]:
    reads = defaultdict[Pulse, list[str]](list)
    for table, pulse in source.reads.copy().items():
        reads[pulse].append(table)
    for pulse, (first, *others) in reads.items():
        read = f"read of {first}{f' and {len(others)} more' * bool(others)} from source {name}"
        if seconds := pulse.failing_for(vitals.patience):
            yield Problem("overdue", name, f"The {read} has been failing for {_span(seconds)}.")
        elif seconds := _blocked(pulse, vitals):
            yield Problem("warehouse_blocked", name, f"The warehouse has kept the {read} waiting for {_span(seconds)}.")
        elif seconds := _overdue(pulse, vitals.patience):
            yield Problem("overdue", name, f"The {read} has made no progress for {_span(seconds)}.")


def _blocked(pulse: Pulse, vitals: Vitals) -> float:
    is_at_work = vitals.clock() - vitals.at_work_at <= vitals.patience
    limit = max(LONGEST_STATEMENT, LONG_STEP * vitals.patience) if is_at_work else vitals.patience
    return pulse.quiet_for if pulse.calls and pulse.quiet_for > limit else 0.0


def _overdue(pulse: Pulse, patience: float) -> float:
    limit = max(patience * (LONG_STEP if pulse.is_long_step else 1), 2 * pulse.usual_seconds)
    return pulse.quiet_for if not pulse.calls and pulse.quiet_for > limit else 0.0


def _span(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"
