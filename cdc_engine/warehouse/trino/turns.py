"""Lets one process write at a time, and keeps the committed state, both in views of the catalog.

Making a view is atomic, and fails if its name exists. So turn n + 1 belongs to whoever makes the view `turn_<n + 1>`,
which is allowed once turn n has ended or its process has died. Replacing that view is the commit.
"""

import os
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

from cdc_engine.errors import CdcError, Interrupted
from cdc_engine.warehouse.adapter import WarehouseAway
from cdc_engine.warehouse.trino.client import Client, Missing, Taken
from cdc_engine.warehouse.trino.state import State

SCHEMA = "_cdc_turns"
PULSE, SELF_DOUBT, PRESUMED_DEAD = 10, 40, 90
"""Seconds between signs of life; without one, until a process stops writing; and until others take its place."""

_OPEN: set[str] = set()
"""This process's own names that are in use."""


def new_process_name() -> str:
    return f"{_machine()}_{os.getpid()}_{uuid4().hex[:8]}"


class Turns:
    def __init__(self, client: Client, process: str) -> None:
        self._client, self._process = client, process
        self._mine, self._closed = threading.Lock(), threading.Event()
        self._number, self._pulse_at = 0, 0.0
        self.state = State()
        """As last seen."""
        self.is_interrupted = False

    def refresh(self) -> int:
        """Returns the latest turn's number."""
        while numbers := self._numbers():
            with suppress(Missing):
                ((text,),) = self._run(f"SELECT state FROM {SCHEMA}.turn_{max(numbers)}")
                self.state = State.unpacked(text)
                return max(numbers)
        return 0

    def enrol(self) -> None:
        self._run(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
        _OPEN.add(self._process)
        self._show_life()
        threading.Thread(target=self._keep_alive, name="cdc-pulse", daemon=True).start()

    def take(self) -> str | None:
        """Waits for the turn. Returns the process that died in the one before, if any did."""
        self._mine.acquire()
        try:
            while True:
                number, before = self.refresh() + 1, self.state.writer
                if before in (None, self._process) or self._has_died_in(number - 1):
                    with suppress(Taken):
                        self._write(number, replace(self.state, writer=self._process), "CREATE")
                        # A number that was used and cleared away can be made again, by someone who was very slow.
                        if max(numbers := self._numbers()) == number:
                            break
                if self.is_interrupted:
                    raise Interrupted
                time.sleep(0.5)
            self._number = number
            for old in (old for old in numbers if old < number - 1):
                self._run(f"DROP VIEW IF EXISTS {SCHEMA}.turn_{old}")
            return before
        except BaseException:
            self._mine.release()
            raise

    def commit(self, state: State, *, ends_turn: bool) -> None:
        self.check()
        self._write(self._number, state := replace(state, writer=None if ends_turn else self._process))
        self.state = state

    def leave(self) -> None:
        """Unless the turn was ended by a commit, whoever is next cleans up after it."""
        self._mine.release()

    def check(self) -> None:
        if time.time() - self._pulse_at > SELF_DOUBT:
            raise WarehouseAway("The warehouse has not heard from us for too long.", "Nothing is lost. Run again.")

    def is_alive(self, process: str) -> bool:
        machine, pid, _ = process.split("_")
        if machine == _machine() and not (process in _OPEN if int(pid) == os.getpid() else _is_running(int(pid))):
            return False
        with suppress(Missing):
            ((at,),) = self._run(f"SELECT seen_at FROM {SCHEMA}.alive_{process}")
            return bool(time.time() - at < PRESUMED_DEAD)
        return False

    def forget(self, process: str) -> None:
        self._run(f"DROP VIEW IF EXISTS {SCHEMA}.alive_{process}")

    def close(self) -> None:
        self._closed.set()
        if self._process in _OPEN:
            _OPEN.discard(self._process)
            with suppress(CdcError):
                self.forget(self._process)

    def _has_died_in(self, number: int) -> bool:
        """A writer that is gone may have committed and left since its turn was read."""
        writer = self.state.writer or ""
        return not self.is_alive(writer) and (self.refresh(), self.state.writer) == (number, writer)

    def _numbers(self) -> list[int]:
        with suppress(Missing):
            return [int(name[5:]) for (name,) in self._run(f"SHOW TABLES FROM {SCHEMA} LIKE 'turn%'")]
        return []

    def _write(self, number: int, state: State, verb: str = "CREATE OR REPLACE") -> None:
        self._run(f"{verb} VIEW {SCHEMA}.turn_{number} AS SELECT '{state.packed()}' AS state")

    def _keep_alive(self) -> None:
        while not self._closed.wait(PULSE):
            with suppress(CdcError):
                self.check()
                self._show_life()

    def _show_life(self) -> None:
        now = int(time.time())
        self._run(f"CREATE OR REPLACE VIEW {SCHEMA}.alive_{self._process} AS SELECT {now} AS seen_at")
        self._pulse_at = now

    def _run(self, sql: str) -> list[tuple[Any, ...]]:
        return self._client.rows(sql, may_cancel=False)


def _machine() -> str:
    """The same only for processes that can see each other's ids."""
    seen = [socket.gethostname()]
    with suppress(OSError):
        seen += [Path("/proc/sys/kernel/random/boot_id").read_text(), str(Path("/proc/self/ns/pid").readlink())]
    return f"m{sha256(repr(seen).encode()).hexdigest()[:10]}"


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
