"""Lends the warehouse to a command that must have it alone.

The command holds a lock on a file, its ticket, and the replicator waits for that. So it goes on even after a kill.
"""

import fcntl
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cdc_engine.errors import Interrupted


@contextmanager
def ticket() -> Iterator[str]:
    with tempfile.NamedTemporaryFile(prefix="cdc-ticket-") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield os.fspath(file.name)


def await_release(path: Path, stopping: threading.Event) -> None:
    with suppress(FileNotFoundError), path.open() as file:
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            if stopping.wait(0.05):
                raise Interrupted
    return None
