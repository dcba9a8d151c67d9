"""Other tools. Each is installed into `.peers/`, and knows of no server but the throwaway ones."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness import FAILURES, Run, absence, figures
from benchmarks.results import Absence, Findings

Checked = Mapping[str, Sequence[str]]
"""For each table, the columns that are compared with the source's."""
SLOW = 25
"""A peer that takes more seconds than this is run only once."""
_QUIET = {"DO_NOT_TRACK": "1", "INGESTR_DISABLE_TELEMETRY": "true", "RUNTIME__DLTHUB_TELEMETRY": "false"}


class Peer(ABC):
    name: str

    def prepare(self) -> None:  # noqa: B027 - not every peer has anything to do
        """Before a backlog is written, and not timed."""

    @abstractmethod
    def run(self) -> Run:
        """Does the whole work, however often it is called, and checks the result."""


class Field:
    """The peers of one workload. One that fails drops out, and is reported."""

    def __init__(self, peers: Sequence[Peer]) -> None:
        self._runs: dict[Peer, list[Run]] = {peer: [] for peer in peers}
        self._absences: list[Absence] = []
        for peer in peers:
            with self._may_drop_out(peer):
                peer.prepare()

    def run(self, before_each: Callable[[], None] = lambda: None) -> None:
        for peer, runs in list(self._runs.items()):
            if not runs or runs[0].seconds <= SLOW:
                before_each()
                with self._may_drop_out(peer):
                    runs.append(peer.run())

    def findings(self, work: int) -> Findings:
        for peer, runs in self._runs.items():
            yield from figures(peer.name, runs, work=work)
        yield from self._absences

    @contextmanager
    def _may_drop_out(self, peer: Peer) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            self._absences.append(absence(peer.name, error))
            del self._runs[peer]


def patience(changes: int) -> int:
    """The seconds after which a peer has stalled: several times what the slowest needs."""
    return 60 + changes // 4000


def environment(home: Path) -> dict[str, str]:
    """With telemetry off, and none of the caller's settings, which could name other servers."""
    kept = {name: os.environ[name] for name in ("PATH", "JAVA_HOME", "TMPDIR") if name in os.environ}
    return kept | _QUIET | {"HOME": str(home)}
