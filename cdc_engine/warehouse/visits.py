"""Other commands' reads inside the replicator. They end when their client has gone, or would harm capture."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from cdc_engine.errors import Interrupted, QueryError

GLANCE = 0.02
SPARE_SHARE = 0.125
"""Of the machine's memory. DuckDB does not count the values that are in flight, and long ones can pass any limit."""


@dataclass
class _Visit:
    interrupts: list[Callable[[], None]] = field(default_factory=list)
    is_evicted: bool = False


class Visits:
    def __init__(self) -> None:
        self._by_thread: dict[int, _Visit] = {}

    def note(self, interrupt: Callable[[], None]) -> None:
        """Told of each new session, in the thread that opens it."""
        if visit := self._by_thread.get(threading.get_ident()):
            visit.interrupts.append(interrupt)

    def evict(self) -> bool:
        """Free the visitors' memory for the caller. False if there are none, or it is one itself."""
        visits = dict(self._by_thread)
        if threading.get_ident() in visits:
            return False
        for visit in visits.values():
            visit.is_evicted = True
        return bool(visits)

    @contextmanager
    def watching(self, has_left: Callable[[], bool], limit: Callable[[], int], machine: int) -> Iterator[None]:
        """`limit` is DuckDB's, and `machine` all the memory there is, in bytes."""
        visit, is_over, before = _Visit(), threading.Event(), _resident_bytes()

        def watch() -> None:
            while not is_over.wait(GLANCE):
                visit.is_evicted |= _resident_bytes() > max(before, limit()) + SPARE_SHARE * machine
                # An interrupt reaches only the statement under way, so it is repeated.
                for interrupt in visit.interrupts if has_left() or visit.is_evicted else ():
                    interrupt()

        self._by_thread[threading.get_ident()] = visit
        (watcher := threading.Thread(target=watch, name="cdc-visit")).start()
        try:
            yield
        except Interrupted:
            if not visit.is_evicted:
                raise
            raise QueryError(
                "The query was ended, as it took memory that the replicator needs.",
                "Ask for less at a time, or run it while the replicator is stopped.",
            ) from None
        finally:
            del self._by_thread[threading.get_ident()]
            is_over.set()
            watcher.join()


def _resident_bytes() -> int:
    """Zero where the system does not tell."""
    with suppress(OSError):
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0
