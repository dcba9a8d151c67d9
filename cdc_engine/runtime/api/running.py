"""Replicating, and how far it has got."""

import socket
import threading
from collections.abc import Iterable
from contextlib import closing, suppress

from cdc_engine.errors import ConfigError
from cdc_engine.runtime import access, object_names
from cdc_engine.runtime.api.base import Base, as_names, known_names
from cdc_engine.runtime.capture import Goal
from cdc_engine.runtime.control import Request
from cdc_engine.runtime.feeds import feeds_of
from cdc_engine.runtime.replicator import Replicator
from cdc_engine.runtime.shared import Progress
from cdc_engine.runtime.status import Status, add_source_status, warehouse_status
from cdc_engine.warehouse.adapter import Session


class Running(Base):
    def snapshot(
        self, tables: str | Iterable[str] = (), *, adopt: str | Iterable[str] = (), progress: Progress | None = None
    ) -> None:
        """Load the tables that are not staged yet, then update the models.

        `tables` (as `source.table`) are read again. The sources in `adopt` are accepted although they are
        not the servers that were followed so far. Both record only the differences.
        """
        reread, adopted = as_names(tables), known_names(adopt, self.project.sources, "source")
        if reread and not adopted:
            with suppress(OSError):
                self._ask_owner({"command": "reread", "tables": reread})
                return
        self._run(lambda replicator: replicator.run(Goal.SNAPSHOT, reread=reread, adopt=adopted), progress)

    def run(
        self,
        once: bool = False,
        *,
        progress: Progress | None = None,
        http: str | int | socket.socket | None = None,
        stuck_after: float | None = None,
    ) -> None:
        """Replicate until `stop` is called. With `once`, take what was committed before the call, and return.

        Meanwhile `/`, `/metrics` and `/healthz` are served at `http`: a port of loopback, `host:port`, or a listening
        socket, which is closed at the end. The health check fails after `stuck_after` seconds without progress.
        """

        def work(replicator: Replicator) -> None:
            replicator.run(Goal.CATCH_UP if once else Goal.FOLLOW)

        if http is None:
            if stuck_after is not None:
                raise ConfigError("--stuck-after is for the health check, which is not being served.", "Add --http.")
            self._run(work, progress, ends=once)
            return
        # Imported here, so that other runs do not wait for it.
        from cdc_engine.runtime.monitor.monitor import Monitor

        monitor = Monitor(self._graph, stuck_after, progress)
        with monitor.serving(http):
            self._run(work, monitor.note_progress, ends=once, monitor=monitor)

    def status(self) -> Status:
        status: Status = self._read({"command": "status"})
        add_source_status(status, self.project)
        return status

    def teardown(self) -> list[str]:
        """Remove what the engine made on the sources, and name each thing removed. The warehouse stays."""
        removed = []
        with access.own(self.project) as ownership, closing(ownership.warehouse.session()) as session:
            object_names.claim(session, self.project)
            for feed in feeds_of(self.project, session):
                writer = feed.writer(session, threading.Lock(), as_staged=True)
                with closing(feed.connect(ownership.id)) as connector:
                    removed += [f"{feed.source}: {thing}" for thing in connector.teardown(writer.checkpoint.position)]
                writer.forget_position()
        return removed

    def _do_reread(self, replicator: Replicator, request: Request) -> None:
        replicator.reread(request["tables"])

    def _answer_status(self, session: Session, request: Request) -> Status:
        return warehouse_status(session, self.project, running=request["running"])
