"""What workloads yield, and the JSON file that keeps it along with the machine and the versions."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median


@dataclass(frozen=True)
class Figure:
    """One measure of one subject, such as the time of `cdc`, with a value from each run."""

    subject: str
    measure: str
    unit: str
    values: Sequence[float]
    at: Mapping[str, float | str] = field(default_factory=dict)
    """The conditions, such as the table's rows."""

    @property
    def median(self) -> float:
        return median(self.values)


@dataclass(frozen=True)
class Absence:
    """Why a subject has no figure."""

    subject: str
    reason: str


class Versions(dict[str, str]):
    """Of the servers that a workload started by itself."""


@dataclass(frozen=True)
class Outcome:
    """One workload's figures, which were all taken side by side."""

    scale: float
    versions: Mapping[str, str]
    figures: Sequence[Figure]
    absences: Sequence[Absence]

    def select(self, measure: str, subject: str | None = None, **at: float | str) -> Iterator[Figure]:
        for figure in self.figures:
            if figure.measure == measure and subject in (None, figure.subject) and at.items() <= figure.at.items():
                yield figure


@dataclass(frozen=True)
class Results:
    machine: Mapping[str, str]
    workloads: dict[str, Outcome]

    def save(self, path: Path) -> None:
        (draft := path.with_suffix(".draft")).write_text(json.dumps(asdict(self), indent=1) + "\n")
        draft.replace(path)

    @staticmethod
    def load(path: Path) -> "Results":
        stored = json.loads(path.read_text())
        outcomes = {
            name: Outcome(
                outcome["scale"],
                outcome["versions"],
                [Figure(**figure) for figure in outcome["figures"]],
                [Absence(**absence) for absence in outcome["absences"]],
            )
            for name, outcome in stored["workloads"].items()
        }
        return Results(stored["machine"], outcomes)


Findings = Iterable[Figure | Absence | Versions]
