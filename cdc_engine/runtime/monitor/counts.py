"""Row counts that cost little. A status asks for all of them at once, which on a server can take minutes."""

import threading
import time
from typing import Any

from cdc_engine.errors import Interrupted, QueryError
from cdc_engine.warehouse.adapter import Session

EXACT_UP_TO = 50_000
"""On PostgreSQL, past this many rows the planner's estimate serves."""
REST = 200
"""A table is counted again only after this many times as long as its count took."""


class Counts:
    def __init__(self, *, are_estimated: bool) -> None:
        self._are_estimated = are_estimated
        self._rows: dict[str, int] = {}
        self._due: dict[str, float] = {}

    def recall(self, table: str) -> int | None:
        """None until `refresh` has got to it."""
        self._due.setdefault(table, 0.0)
        return self._rows.get(table)

    def refresh(self, session: Session) -> None:
        for table, due in self._due.copy().items():
            if due <= (started := time.monotonic()):
                try:
                    self._rows[table] = self._count(session, table)
                except QueryError:
                    # It has been dropped or replaced. If it is still wanted, it will be asked for again.
                    del self._due[table]
                else:
                    self._due[table] = started + REST * (time.monotonic() - started)

    def _count(self, session: Session, table: str) -> int:
        estimate = session.estimate(table)
        if not self._are_estimated or estimate > EXACT_UP_TO:
            return estimate
        # A table that has not been analysed yet can be of any size.
        return int(session.value(f"SELECT count(*) FROM (SELECT 1 AS one FROM {table} LIMIT {EXACT_UP_TO}) AS few"))


class Stoppable:
    """A session that starts nothing once `stopping` is set."""

    def __init__(self, session: Session, stopping: threading.Event) -> None:
        self._session, self._stopping = session, stopping

    def __getattr__(self, name: str) -> Any:
        if self._stopping.is_set() and name != "close":
            raise Interrupted
        return getattr(self._session, name)
