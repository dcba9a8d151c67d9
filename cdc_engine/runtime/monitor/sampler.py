"""Asks one question over and over in a thread of its own, so that one that hangs holds up no other."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Generic, Protocol, TypeVar

import structlog

from cdc_engine.errors import CdcError

log = structlog.get_logger()

REST = 20
"""A sampler rests this many times as long as its question takes, if that is longer than its interval."""


class Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=Closable)


class Sampler(Generic[C]):
    """Starts at once. It keeps its connection until that fails, or until `stopping` is set."""

    def __init__(
        self,
        connect: Callable[[], C],
        ask: Callable[[C], None],
        interval: float,
        stopping: threading.Event,
        rest: float = REST,
    ) -> None:
        self._connect, self._ask, self._interval, self._stopping = connect, ask, interval, stopping
        self._rest = rest
        self.thread = threading.Thread(target=self._run, name="cdc-sampler", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        while not self._stopping.is_set():
            try:
                with closing(self._connect()) as connection:
                    self._repeat(connection)
            except CdcError as error:
                log.debug("a sample failed", cause=error.problem)
            except Exception as error:
                # Watching must never end a run, and one odd answer must not end the watching.
                if not self._stopping.is_set():
                    log.warning("a sample failed", cause=type(error).__name__)
            self._stopping.wait(self._interval)

    def _repeat(self, connection: C) -> None:
        earlier = 0.0
        while not self._stopping.is_set():
            started = time.monotonic()
            self._ask(connection)
            cost = time.monotonic() - started
            # The lesser of two, since one wait for a lock says nothing about the question's cost.
            self._stopping.wait(max(self._interval, self._rest * min(cost, earlier)))
            earlier = cost
