"""How a command gets at the warehouse: by itself, or through the replicator that holds it.

A request is JSON. One called `x` is met by `_answer_x(session, request)` if it only reads, and by
`_do_x(replicator, request)` if it needs the writer. The reply is JSON or an Arrow table.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any

import structlog
from tenacity import retry, retry_if_exception_type

from cdc_engine.config.project import Project
from cdc_engine.errors import ConfigError, Interrupted, suggest
from cdc_engine.runtime import access, handover
from cdc_engine.runtime.control import Request
from cdc_engine.runtime.logs import configure_logs
from cdc_engine.runtime.replicator import Replicator
from cdc_engine.runtime.retries import Retries
from cdc_engine.runtime.shared import Progress, Shared
from cdc_engine.runtime.status import warehouse_status
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.warehouse.adapter import InUse, MoreMemoryGranted, Overtaken, Warehouse, WarehouseAway

if TYPE_CHECKING:
    from cdc_engine.runtime.monitor.monitor import Monitor

log = structlog.get_logger()


class Base:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._stopping = threading.Event()
        if not structlog.is_configured():
            configure_logs()

    def stop(self) -> None:
        """End the `run`, `snapshot` or `rebuild` under way, or else the next. Safe from threads and signal handlers."""
        self._stopping.set()

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.project)

    def _run(
        self,
        work: Callable[[Replicator], None],
        progress: Progress | None,
        *,
        ends: bool = True,
        monitor: "Monitor | None" = None,
    ) -> None:
        """Starts over whenever the warehouse goes away. If it is not there at first, a setting is likelier wrong."""
        was_reached, turn = False, ExitStack()

        def attempt() -> None:
            nonlocal was_reached
            while not (was_reached and self._stopping.is_set()):
                replicator = None
                try:
                    with turn, self._replicator(progress, monitor) as replicator:
                        # Only now can the next command ask us to step aside, rather than race us for the warehouse.
                        turn.close()
                        was_reached = True
                        return work(replicator)
                except InUse as error:
                    # Until the server notices that our earlier connections are dead, they keep their locks.
                    raise WarehouseAway(error.problem, error.remedy) if was_reached else error from None
                except Interrupted:
                    if not (replicator and replicator.successor):
                        raise
                    turn.enter_context(handover.holding(replicator.successor, self._stopping))
            raise Interrupted

        def failed(error: WarehouseAway, pause: float) -> None:
            if not was_reached:
                raise error
            if monitor:
                monitor.vitals.warehouse.fail(pause, monitor.vitals.patience)
            log.warning("trying the warehouse again", cause=error.problem, seconds=round(pause, 1))

        try:
            Retries(self._stopping.wait, failed, WarehouseAway).run(attempt, without_limit=not ends)
        except Interrupted:
            if ends:
                raise
        finally:
            turn.close()
            self._stopping = threading.Event()

    @contextmanager
    def _replicator(self, progress: Progress | None, monitor: "Monitor | None" = None) -> Iterator[Replicator]:
        graph = self._graph

        def answer(request: Request) -> Any:
            if request.get("digests", graph.digests) != graph.digests:
                raise ConfigError(
                    "The models have been edited since the replicator started.",
                    "Restart it, which rebuilds the edited models and their dependants.",
                )
            if work := getattr(self, f"_do_{request['command']}", None):
                return work(replicator, request)
            return self._answer(request, ownership.warehouse, running=True)

        with access.own(self.project) as ownership:
            shared = Shared(self.project, ownership.warehouse, ownership.id, self._stopping, progress)
            replicator = Replicator(shared, graph)
            with monitor.attached(shared) if monitor else nullcontext(), ownership.serving(answer):
                try:
                    yield replicator
                finally:
                    shared.stopping.set()

    def _ask_owner(self, request: Request) -> Any:
        """Raises OSError if no replicator is running."""
        try:
            return access.ask_owner(self.project, request, self._stopping)
        except Interrupted:
            self._stopping = threading.Event()
            raise

    def _read(self, request: Request) -> Any:
        return access.read(self.project, request, lambda found, running: self._answer(request, found, running=running))

    @retry(retry=retry_if_exception_type((MoreMemoryGranted, Overtaken)), reraise=True)
    def _answer(self, request: Request, warehouse: Warehouse | None, *, running: bool) -> Any:
        if warehouse is None and request["command"] == "status":
            return warehouse_status(None, self.project, running=False)
        if warehouse is None:
            raise access.no_warehouse(self.project)
        with closing(warehouse.session()) as session:
            if not (reply := getattr(self, f"_answer_{request['command']}", None)):
                raise ConfigError("The replicator is of another version of cdc-engine.", "Restart it.")
            return reply(session, request | {"running": running})

    def _need_warehouse(self) -> None:
        if not self._read({"command": "status"})["warehouse_id"]:
            raise access.no_warehouse(self.project)


def as_names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def known_names(names: str | Iterable[str], known: Collection[str], what: str) -> list[str]:
    for name in (names := as_names(names)):
        if name not in known:
            raise ConfigError(f"The project has no {what} `{name}`.", suggest(name, known, f"See `{what}s:`."))
    return names
