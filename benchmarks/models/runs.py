"""The figures of whole processes."""

from collections.abc import Iterator, Mapping, Sequence

from benchmarks.harness import Run
from benchmarks.results import Figure


def run_figures(
    subject: str, runs: Sequence[Run], models_alone: Sequence[float], at: Mapping[str, float | str]
) -> Iterator[Figure]:
    yield Figure(subject, "time", "s", [run.seconds for run in runs], at)
    yield Figure(subject, "models alone", "s", models_alone, at)
    yield Figure(subject, "peak memory", "MB", [run.peak_megabytes for run in runs], at)
