"""Commits transactions at a steady rate."""

import time
from collections.abc import Callable


def steadily(commit: Callable[[], object], rate: float, seconds: float) -> float:
    """Returns the transactions per second that were reached. A late one does not put off the next."""
    count, started = max(1, round(rate * seconds)), time.monotonic()
    for number in range(1, count + 1):
        time.sleep(max(0.0, started + number / rate - time.monotonic()))
        commit()
    return count / (time.monotonic() - started)
