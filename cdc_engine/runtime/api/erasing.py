"""Removing history for good. A running replicator steps aside for that, and goes on afterwards."""

import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from cdc_engine.errors import ConfigError, Interrupted
from cdc_engine.runtime import access, handover
from cdc_engine.runtime.api.base import Base, as_names
from cdc_engine.runtime.control import Request
from cdc_engine.runtime.queries import read_time
from cdc_engine.runtime.replicator import Replicator
from cdc_engine.sql import BEGINNING, micros
from cdc_engine.transform.transformer import Rounds
from cdc_engine.warehouse.adapter import Session

if TYPE_CHECKING:
    from cdc_engine.erasure.forget import Forgetting
    from cdc_engine.erasure.prune import Pruning

T = TypeVar("T")


class Erasing(Base):
    def prune(self, before: date | timedelta | str, *, dry_run: bool = False) -> "Pruning":
        """Remove the versions that were over by a time, or by an age such as "90d". Returns what goes."""
        from cdc_engine.erasure import prune

        cutoff = self._cutoff(before)
        planned: Pruning = self._read({"command": "prune", "cutoff": cutoff})
        work = partial(prune.carry_out, project=self.project, graph=self._graph, cutoff=cutoff)
        return planned if dry_run else self._rewrite(work, scrub=False)

    def forget(
        self,
        table: str,
        *,
        keys: str | int | Iterable[str | int] = (),
        columns: str | Iterable[str] = (),
        dry_run: bool = False,
    ) -> "Forgetting":
        """Erase these rows, or all values of these columns, and keep them out. Returns what goes and what stays."""
        from cdc_engine.erasure import forget

        texts = [str(key) for key in ([keys] if isinstance(keys, str | int) else keys)]
        wish = forget.Wish(table, texts, as_names(columns))
        planned: Forgetting = self._read({"command": "forget", "wish": wish})
        work = partial(forget.carry_out, project=self.project, graph=self._graph, wish=wish)
        return planned if dry_run else self._rewrite(work, scrub=True)

    def _answer_prune(self, session: Session, request: Request) -> "Pruning":
        from cdc_engine.erasure import prune

        with session.transaction(read_only=True):
            return prune.plan(session, self.project, self._graph, request["cutoff"])

    def _answer_forget(self, session: Session, request: Request) -> "Forgetting":
        from cdc_engine.erasure import forget

        with session.transaction(read_only=True):
            return forget.plan(session, self.project, self._graph, forget.Wish(*request["wish"]))

    def _do_step_aside(self, replicator: Replicator, request: Request) -> None:
        replicator.step_aside(request["ticket"])

    def _rewrite(self, work: Callable[[Session, Rounds], T], *, scrub: bool) -> T:
        results = []
        ticket = handover.ticket_for(lock := access.lock_path(self.project)).absolute()
        try:
            with handover.holding(ticket, self._stopping):
                with suppress(OSError):
                    self._ask_owner({"command": "step_aside", "ticket": str(ticket), "digests": self._graph.digests})
                    handover.await_release(lock, self._stopping)
                self._run(lambda replicator: results.append(replicator.rewrite_alone(work, scrub=scrub)), None)
        except Interrupted:
            self._stopping = threading.Event()
            raise
        return results[-1]

    def _cutoff(self, before: date | timedelta | str) -> int:
        given = datetime.now(UTC) - before if isinstance(before, timedelta) else before
        cutoff = read_time(str(given), self.project.timezone, "--before")
        if not BEGINNING < cutoff <= micros(datetime.now(UTC)):
            raise ConfigError(f"--before {before} is not between 1900 and now.", "Give a past time, or an age: 90d.")
        return cutoff
