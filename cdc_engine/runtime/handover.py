"""Lends the warehouse to a command that must have it alone.

The command holds a lock on a file, its ticket, and the replicator waits for that. So it goes on even after a kill.
A warehouse has one ticket, so that several commands take turns.
"""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cdc_engine.errors import Interrupted, WarehouseError


def ticket_for(lock: Path) -> Path:
    return lock.with_name(f"{lock.name}.turn")


@contextmanager
def holding(path: Path, stopping: threading.Event) -> Iterator[None]:
    """Waits until nobody else has the lock on this file."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT, 0o666)
    except OSError as error:
        raise WarehouseError(f"Cannot open {path}: {error.strerror}.", "Check the permissions.") from None
    try:
        while not _take(descriptor):
            if stopping.wait(0.05):
                raise Interrupted
        yield
    finally:
        os.close(descriptor)


def await_release(path: Path, stopping: threading.Event) -> None:
    with holding(path, stopping):
        pass


def _take(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
