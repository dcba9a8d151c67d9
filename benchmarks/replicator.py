"""`cdc run` as a process, for as long as a block lasts."""

import json
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import CDC, Failed

PATIENCE, GLANCE = 300.0, 0.02
Event = Mapping[str, Any]


class Replicator:
    def __init__(self, process: "subprocess.Popen[str]", on_event: Callable[[Event], None] | None) -> None:
        self.process, self.has_started = psutil.Process(process.pid), False
        self.log = deque[str](maxlen=10)
        self.reader = threading.Thread(target=self._read, args=(process.stderr, on_event))

    def wait_until(self, holds: Callable[[], bool], pause: float = GLANCE) -> None:
        # The reader ends with the process. If it ended alone, every delay would seem longer than it is.
        wait_until(lambda: not self.reader.is_alive() or holds(), "cdc got no further", pause)
        if not self.reader.is_alive():
            raise Failed(f"cdc ended, or could not be read:\n{''.join(self.log)}")

    def _read(self, lines: Iterator[str], on_event: Callable[[Event], None] | None) -> None:
        for line in lines:
            self.log.append(line)
            if line.startswith("{"):
                event = json.loads(line)
                self.has_started |= event["event"].startswith(("replicating", "watching"))
                if on_event:
                    on_event(event)


@contextmanager
def replicating(folder: Path, on_event: Callable[[Event], None] | None = None) -> Iterator[Replicator]:
    """`on_event` is told of all that `--verbose` logs, in a thread of its own."""
    options = ["--verbose"] if on_event else []
    with subprocess.Popen([CDC, "run", *options], cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        (replicator := Replicator(process, on_event)).reader.start()
        try:
            replicator.wait_until(lambda: replicator.has_started)
            yield replicator
        finally:
            process.terminate()
            replicator.reader.join()
            # This is the cause of whatever else went wrong.
            if process.wait():
                raise Failed(f"cdc failed:\n{''.join(replicator.log)}")


def wait_until(holds: Callable[[], bool], otherwise: str, pause: float = GLANCE) -> None:
    deadline = time.monotonic() + PATIENCE
    while not holds():
        if time.monotonic() > deadline:
            raise Failed(f"{otherwise} in {PATIENCE:.0f} s.")
        time.sleep(pause)
