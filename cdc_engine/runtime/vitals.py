"""Signs of life, which the threads of a run leave in memory. Reading them waits for no source and no warehouse."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

LONG_STEP = 10
"""How many times the usual patience a step gets that may rightly show nothing for long, such as a scan on a source."""


@dataclass(eq=False)
class Pulse:
    """One line of work. Times are those of `clock`."""

    clock: Callable[[], float] = time.monotonic
    moved_at: float = 0.0
    is_active: bool = False
    is_long_step: bool = False
    usual_seconds: float = 0.0
    """How long the same work took before."""
    calls: set[int] = field(default_factory=set)
    """The threads that are waiting for the warehouse."""
    retries: int = 0
    failures: tuple[float, float, float] | None = None
    """Since the last success: when the first and the latest were, and when the next try was due."""

    def begin(self, *, is_long_step: bool = False, after: float = 0.0) -> None:
        self.moved_at, self.is_long_step, self.is_active = self.clock() + after, is_long_step, True

    def beat(self) -> None:
        self.moved_at = max(self.moved_at, self.clock())

    def end(self) -> None:
        self.is_active = False

    def succeed(self) -> None:
        self.failures = None

    def fail(self, pause: float, patience: float) -> None:
        now, earlier = self.clock(), self._recent_failures(patience)
        self.failures, self.moved_at = (earlier[0] if earlier else now, now, now + pause), now + pause
        self.retries += 1

    def failing_for(self, patience: float) -> float:
        """Seconds since the first of failures that have gone on for longer than `patience`, or else 0."""
        first, latest, _ = self._recent_failures(patience) or (0.0, 0.0, 0.0)
        return self.clock() - first if latest - first > patience else 0.0

    @property
    def quiet_for(self) -> float:
        return max(self.clock() - self.moved_at, 0.0) if self.is_active else 0.0

    def _recent_failures(self, patience: float) -> tuple[float, float, float] | None:
        """A try that has been moving for as long as `patience` counts as a success, though its end may be hours off."""
        failures = self.failures
        return failures if failures and self.moved_at - failures[2] < patience else None


@dataclass
class SourceVitals:
    """Of a feed or a folder."""

    pulse: Pulse
    is_folder: bool = False
    reads: dict[str, Pulse] = field(default_factory=dict)
    """Each table's latest full read or poll."""
    silence: float = 0.0
    """Seconds spent waiting for the log since it last said anything. Even an idle one tells the time."""
    level: tuple[float, float] | None = None
    """In Unix time: the source's clock at the checkpoint, and ours when that was committed."""


class Vitals:
    """They outlast a reconnection to the warehouse. Without a `patience`, nobody is watching."""

    def __init__(self, patience: float = 0.0, clock: Callable[[], float] = time.monotonic) -> None:
        self.patience, self.clock = patience, clock
        self.sources: dict[str, SourceVitals] = {}
        self.warehouse = Pulse(clock)
        self.warehouse.begin(is_long_step=True)
        self.at_work_at = float("-inf")
        """When the warehouse was last seen to be working on a statement, rather than waiting."""

    def enrol(self, name: str, *, is_folder: bool = False) -> SourceVitals:
        source = self.sources.setdefault(name, SourceVitals(Pulse(self.clock), is_folder))
        source.silence = 0.0
        source.pulse.begin(is_long_step=True)
        return source

    def succeed(self, source: SourceVitals) -> None:
        source.pulse.succeed()
        self.warehouse.succeed()
