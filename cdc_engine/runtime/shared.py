"""What the threads of one run have in common."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from dataclasses import dataclass, field, replace
from typing import Any

from cdc_engine.config.project import Project
from cdc_engine.errors import Interrupted
from cdc_engine.runtime.observed import Observed, ObservedLock
from cdc_engine.runtime.vitals import Pulse, Vitals
from cdc_engine.warehouse.adapter import Warehouse

Progress = Callable[[str, int, int | None], None]
"""Told a table's name, how many of its rows have been read, and how many there may be. They are equal at the end."""


@dataclass
class Shared:
    project: Project
    warehouse: Warehouse
    owner: str
    asked_to_stop: threading.Event
    progress: Progress | None = None
    stopping: threading.Event = field(default_factory=threading.Event)
    """Set on that request, and at the first failure."""
    write_lock: threading.Lock = field(default_factory=threading.Lock)
    committed: threading.Event = field(default_factory=threading.Event)
    vitals: Vitals = field(default_factory=Vitals)

    def beating(self, pulse: Pulse) -> "Shared":
        """The same, except that if anyone is watching, each use of the warehouse is a beat of `pulse`."""
        if not self.vitals.patience:
            return self
        warehouse: Any = Observed(self.warehouse, pulse, self.vitals.warehouse)
        write_lock: Any = ObservedLock(self.write_lock, pulse)
        return replace(self, warehouse=warehouse, write_lock=write_lock)

    def stop_if_asked(self) -> None:
        if self.stopping.is_set() or self.asked_to_stop.is_set():
            raise Interrupted


def cut_short(futures: Collection[Future[None]], cancel: Callable[[], None]) -> None:
    """Returns once the work has ended. Cancelling reaches only the statement under way, so it is repeated."""
    while wait([future for future in futures if not future.cancelled()], timeout=0.2).not_done:
        cancel()
