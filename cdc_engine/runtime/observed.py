"""Stand-ins for the warehouse and its write lock, through which work shows its pulse without being written for that."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from cdc_engine.runtime.vitals import Pulse


class Observed:
    """Passes on every call to a warehouse, to its sessions and to their `with` blocks. Each is a beat of `pulse`."""

    def __init__(self, target: Any, pulse: Pulse, warehouse: Pulse) -> None:
        self._target, self._pulse, self._warehouse = target, pulse, warehouse

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        # Closing succeeds even when the server is gone.
        return partial(self._call, found, name == "session") if callable(found) and name != "close" else found

    def __enter__(self) -> Any:
        return self._call(self._target.__enter__, False)

    def __exit__(self, *details: object) -> Any:
        return self._call(self._target.__exit__, False, *details)

    def _call(self, method: Callable[..., Any], is_session: bool, /, *arguments: Any, **options: Any) -> Any:
        pulse, thread = self._pulse, threading.get_ident()
        pulse.beat()
        pulse.calls.add(thread)
        try:
            result = method(*arguments, **options)
        finally:
            pulse.beat()
            pulse.calls.discard(thread)
        self._warehouse.beat()
        is_observed = is_session or isinstance(result, AbstractContextManager)
        return Observed(result, pulse, self._warehouse) if is_observed else result


class ObservedLock:
    """Waiting for another writer is no fault of the one that waits. If that other is stuck, its own pulse shows it."""

    def __init__(self, lock: threading.Lock, pulse: Pulse) -> None:
        self._lock, self._pulse = lock, pulse

    def __enter__(self) -> None:
        while not self._lock.acquire(timeout=0.5):
            self._pulse.beat()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
