"""All that is ever shown of a run: names, states and numbers. Times are in seconds, and None is unknown."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Problem:
    """A reason why capture is stuck."""

    cause: Literal["source_away", "source_silent", "overdue", "warehouse_away", "warehouse_blocked"]
    source: str | None
    text: str


@dataclass(frozen=True)
class Source:
    name: str
    kind: str
    state: str
    lag: float | None
    behind_bytes: int | None
    retained_bytes: int | None
    retries: int


@dataclass(frozen=True)
class Table:
    name: str
    source: str
    capture: str
    state: str
    lag: float | None
    rows: int | None
    rejects: int
    held_files: int
    progress: float | None
    """The share of a full read that is done."""
    rate: float
    """Rows applied per second."""
    read: int
    applied: int
    rejected: int
    """These three count rows since the run began."""


@dataclass(frozen=True)
class Model:
    name: str
    kind: str
    state: str
    lag: float | None
    rows: int | None
    rejects: int
    inputs: list[str]


@dataclass(frozen=True)
class Audit:
    """One that fails now. `change` and `limit` are shares."""

    target: str
    period: str
    measure: str
    change: float | None
    limit: float
    result: str


@dataclass(frozen=True)
class Report:
    project: str
    warehouse: str
    """Its kind."""
    batch: int
    sample_age: float
    """Since the warehouse last told the states and counts."""
    problems: list[Problem]
    sources: list[Source]
    tables: list[Table]
    models: list[Model]
    audits: list[Audit]
