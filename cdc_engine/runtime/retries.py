"""When to try a source or the warehouse again after a passing failure, and when to give up."""

import time
from collections.abc import Callable
from typing import Generic, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_never

from cdc_engine.errors import CdcError
from cdc_engine.warehouse.adapter import MoreMemoryGranted

ONE_SHOT_PATIENCE = 20.0
"""Seconds for which a command that is meant to end keeps trying to reconnect."""
FIRST_PAUSE, LONGEST_PAUSE = 0.1, 10.0
"""Seconds before reconnecting. They double with each failure in a row."""

Passing = TypeVar("Passing", bound=CdcError)


class Retries(Generic[Passing]):
    """`failed` is told of each failure that is followed by another try, and of the seconds until then."""

    def __init__(
        self, sleep: Callable[[float], object], failed: Callable[[Passing, float], None], kind: type[Passing]
    ) -> None:
        self._sleep, self._failed, self._kind = sleep, failed, kind
        self._attempted_at = self._paused = 0.0
        self._failing_since: float | None = None

    def run(self, work: Callable[[], None], *, without_limit: bool) -> None:
        for attempt in Retrying(
            retry=retry_if_exception_type(self._kind),
            wait=self._pause,
            stop=stop_never if without_limit else self._is_out_of_patience,
            sleep=self._sleep,  # type: ignore[arg-type]
            before_sleep=self._report,
            reraise=True,
        ):
            with attempt:
                self._attempted_at = time.monotonic()
                work()

    def _pause(self, _: RetryCallState) -> float:
        # Otherwise a few failures, however far apart, would make every later pause the longest.
        in_a_row = time.monotonic() - self._attempted_at < LONGEST_PAUSE
        self._paused = min(max(2 * self._paused, FIRST_PAUSE), LONGEST_PAUSE) if in_a_row else FIRST_PAUSE
        return self._paused

    def _is_out_of_patience(self, state: RetryCallState) -> bool:
        """Counted from the first failure, since a long read may have gone well for hours before it."""
        if state.outcome and isinstance(state.outcome.exception(), MoreMemoryGranted):
            return False
        if self._failing_since is None:
            self._failing_since = time.monotonic()
            return False
        return time.monotonic() - self._failing_since >= ONE_SHOT_PATIENCE

    def _report(self, state: RetryCallState) -> None:
        if state.outcome and isinstance(error := state.outcome.exception(), self._kind):
            self._failed(error, state.upcoming_sleep)
