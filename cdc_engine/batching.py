"""Decides when what a log reader has gathered becomes a batch."""

import time
from typing import Generic, NamedTuple, Protocol, TypeVar

from cdc_engine.buffers import Bytes
from cdc_engine.connector import SourceSpec

MAX_BATCH_BYTES = 64 << 20
BACKLOG_WAIT = 2.0
"""Changes older than this gain nothing from a quick small batch, so a backlog's batches fill up."""
IDLE_INTERVAL = 5.0
"""How often a position is committed when no captured table changes, so that the source can drop its log."""


class Run(Protocol):
    """A stretch of the log, not decoded yet."""

    @property
    def data(self) -> Bytes: ...

    @property
    def change_count(self) -> int: ...


R = TypeVar("R", bound=Run)


class Due(NamedTuple, Generic[R]):
    runs: list[R]
    ends_at_commit: bool


class Batcher(Generic[R]):
    def __init__(self, spec: SourceSpec) -> None:
        self._spec = spec
        self._whole: list[R] = []
        self._open: list[R] = []
        """Runs up to the last commit, and those of the transaction after it."""
        self._rows = self._bytes = 0
        self._last_batch = self._waiting_since = time.monotonic()
        self.inside_transaction = self.is_behind = False

    @property
    def has_commits(self) -> bool:
        return bool(self._whole)

    @property
    def is_full(self) -> bool:
        return self._rows >= self._spec.max_rows or self._bytes >= MAX_BATCH_BYTES

    def add(self, run: R, *, ends_at_commit: bool) -> None:
        """A run that does not end at a commit has none in it."""
        self._open.append(run)
        self._rows, self._bytes = self._rows + run.change_count, self._bytes + len(run.data)
        self.inside_transaction = not ends_at_commit
        if ends_at_commit:
            if not self._whole:
                self._waiting_since = time.monotonic()
            self._whole += self._open
            self._open = []

    def take(self, *, is_last: bool, knows_time: bool) -> Due[R] | None:
        """The next batch, if it is due. One without changes is only worth having if the reader `knows_time`."""
        now, is_full = time.monotonic(), self.is_full
        if self._whole:
            wait = max(self._spec.max_wait, BACKLOG_WAIT if self.is_behind else 0)
            is_due = is_full or now - self._waiting_since >= wait
        elif is_full and not is_last:
            piece, self._open, self._rows, self._bytes = self._open, [], 0, 0
            return Due(piece, ends_at_commit=False)
        else:
            is_due = knows_time and not self.inside_transaction and now - self._last_batch >= IDLE_INTERVAL
        if not (is_due or is_last):
            return None
        runs, self._whole, self._last_batch = self._whole, [], now
        self._rows, self._bytes = sum(run.change_count for run in self._open), sum(len(run.data) for run in self._open)
        return Due(runs, ends_at_commit=True)
