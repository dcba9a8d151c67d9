"""What the operating system knows of a server's work."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

import psutil


def cpu_seconds(server: psutil.Process) -> float:
    """Those of its children too, living or not."""
    while True:
        children = server.children()
        with suppress(psutil.NoSuchProcess):
            total = sum(sum(process.cpu_times()[:4]) for process in (server, *children))
            # One that ended meanwhile would be counted twice, or not at all.
            if server.children() == children:
                return total
        if not server.is_running():
            raise psutil.NoSuchProcess(server.pid)


def loopback_bytes() -> int:
    """Of the whole machine. PostgreSQL does not count what it sends, and a relay that did would change the pace."""
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


@contextmanager
def apart(server: psutil.Process, replicator: psutil.Process | None = None) -> Iterator[None]:
    """Gives one core to the server and to us, its application, and the others to the replicator.

    So the application loses only what capture asks of the source, as it would on a machine of its own.
    """
    cores = sorted(os.sched_getaffinity(0))
    try:
        _pin([psutil.Process(), server, *server.children()], cores[:1])
        _pin([replicator] if replicator else [], cores[1:] or cores)
        yield
    finally:
        _pin([psutil.Process(), server], cores)
        _pin([*server.children(), *filter(None, [replicator])], cores)


def _pin(processes: Collection[psutil.Process], cores: Collection[int]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for thread in process.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, cores)
