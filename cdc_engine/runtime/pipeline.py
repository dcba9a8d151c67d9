"""The Python interface. The command line is a thin layer over it."""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import structlog
from tenacity import retry, retry_if_exception_type

from cdc_engine.config.loader import load_project
from cdc_engine.config.project import Project
from cdc_engine.connector import Finding
from cdc_engine.errors import ConfigError, Interrupted, WarehouseError, suggest
from cdc_engine.runtime import access
from cdc_engine.runtime.capture import Goal
from cdc_engine.runtime.check import Report, check
from cdc_engine.runtime.control import Request
from cdc_engine.runtime.feeds import feeds_of
from cdc_engine.runtime.logs import configure_logs
from cdc_engine.runtime.queries import run_query
from cdc_engine.runtime.rejects import list_rejects
from cdc_engine.runtime.replicator import Replicator
from cdc_engine.runtime.retries import Retries
from cdc_engine.runtime.shared import Progress, Shared
from cdc_engine.runtime.status import Status, add_source_status, warehouse_status
from cdc_engine.runtime.verification import Verification, Verify
from cdc_engine.staging.tables import definitions, parse
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.warehouse.adapter import InUse, MoreMemoryGranted, Overtaken, Warehouse, WarehouseAway

log = structlog.get_logger()


class Pipeline:
    """One project. Between calls it holds nothing open. Every failure is a `CdcError`."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._stopping = threading.Event()
        if not structlog.is_configured():
            configure_logs()

    @classmethod
    def from_file(cls, path: str | os.PathLike[str] = "cdc.yaml") -> "Pipeline":
        return cls(load_project(Path(path)))

    def snapshot(
        self, tables: str | Iterable[str] = (), *, adopt: str | Iterable[str] = (), progress: Progress | None = None
    ) -> None:
        """Load the tables that are not staged yet, then update the models.

        `tables` (as `source.table`) are read again. The sources in `adopt` are accepted although they are
        not the servers that were followed so far. Both record only the differences.
        """
        reread, adopted = _names(tables), _known(adopt, self.project.sources, "source")
        if reread and not adopted:
            with suppress(OSError):
                self._ask_owner({"command": "reread", "tables": reread})
                return
        self._run(lambda replicator: replicator.run(Goal.SNAPSHOT, reread=reread, adopt=adopted), progress)

    def run(self, once: bool = False, *, progress: Progress | None = None) -> None:
        """Replicate until `stop` is called. With `once`, take what was committed before the call, and return."""
        self._run(lambda replicator: replicator.run(Goal.CATCH_UP if once else Goal.FOLLOW), progress, ends=once)

    def stop(self) -> None:
        """End the `run`, `snapshot` or `rebuild` under way, or else the next. Safe from threads and signal handlers."""
        self._stopping.set()

    def rebuild(self, models: str | Iterable[str] = ()) -> None:
        """Compute these models and their dependants anew, or all of them, from staging alone."""
        bare = [name.removeprefix(f"{self.project.star}.") for name in _names(models)]
        names = _known(bare, self.project.models, "model") or list(self.project.models)
        with suppress(OSError):
            self._ask_owner({"command": "rebuild", "models": names, "digests": self._graph.digests})
            return
        self._need_warehouse()
        self._run(lambda replicator: replicator.rebuild_alone(names), None)

    def verify(self, repair: bool = False, *, progress: Progress | None = None) -> Verification:
        """Compare every table with its source, and every model with a fresh computation."""
        with suppress(OSError):
            request = {"command": "verify", "repair": repair, "digests": self._graph.digests}
            verification: Verification = self._ask_owner(request)
            return verification
        status: Status = self._read({"command": "status"})
        if not status["warehouse_id"] and not status["sources"]:
            raise access.no_warehouse(self.project)
        for source in status["sources"]:
            states = {table["state"] for table in status["tables"] if table["feed"] == source["name"]}
            is_loaded = any(t["source"] == source["source"] and t["state"] == "live" for t in status["tables"])
            is_only_polled = is_loaded and "stale" not in states and not source["by_trigger"]
            # Verifying would otherwise start a slot, which holds the source's log from then on.
            if not (source["position"] or is_only_polled):
                raise WarehouseError(
                    f"Source {source['name']} is not being followed, so there is nothing to verify.",
                    "Run `cdc run --once`.",
                )
        verify = Verify(repair)
        self._run(lambda replicator: replicator.run(Goal.SNAPSHOT, verify=verify), progress)
        return verify.result(self.project.star)

    def check(self) -> Report:
        """Test the sources and the models, and change nothing."""
        findings: list[Finding] = []
        try:
            findings += access.check(self.project)
            status = self._read({"command": "status"})
        except WarehouseError as error:
            if not self.project.server:
                raise
            findings = findings or [Finding(error.problem, error.remedy)]
            status = warehouse_status(None, self.project, running=False)
        staged = self._read({"command": "tables"}) if status["tables"] else []
        report = check(self.project, status, list(map(parse, staged)))
        return report._replace(sources=report.sources | ({"(the warehouse)": findings} if findings else {}))

    def query(self, sql: str, *, as_of: date | str | None = None, known_at: date | int | str | None = None) -> pa.Table:
        """Read-only SQL. Staged tables read as they were at valid time `as_of`, by what was known at `known_at`."""
        moments = {"as_of": as_of, "known_at": known_at}
        return self._read(
            {"command": "query", "sql": sql} | {k: None if v is None else str(v) for k, v in moments.items()}
        )

    def status(self) -> Status:
        status: Status = self._read({"command": "status"})
        add_source_status(status, self.project)
        return status

    def rejects(self, table: str | None = None) -> pa.Table:
        """The files that wait for a person, then the rejected rows: of one table or model, or of all."""
        return self._read({"command": "rejects", "table": table})

    def accept(self, file: str | os.PathLike[str]) -> None:
        """Load a held file as it is, and update the models."""
        with suppress(OSError):
            self._ask_owner({"command": "accept", "file": os.fspath(file)})
            return
        self._need_warehouse()
        self._run(lambda replicator: replicator.accept_alone(os.fspath(file)), None)

    def teardown(self) -> list[str]:
        """Remove what the engine made on the sources, and name each thing removed. The warehouse stays."""
        removed = []
        with access.own(self.project) as ownership, closing(ownership.warehouse.session()) as session:
            for feed in feeds_of(self.project, session):
                writer = feed.writer(session, threading.Lock(), as_staged=True)
                with closing(feed.connect(ownership.id)) as connector:
                    removed += [f"{feed.source}: {thing}" for thing in connector.teardown(writer.checkpoint.position)]
                writer.forget_position()
        return removed

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.project)

    def _run(self, work: Callable[[Replicator], None], progress: Progress | None, *, ends: bool = True) -> None:
        """Starts over whenever the warehouse goes away. If it is not there at first, a setting is likelier wrong."""
        was_reached = False

        def attempt() -> None:
            nonlocal was_reached
            if was_reached and self._stopping.is_set():
                raise Interrupted
            try:
                with self._replicator(progress) as replicator:
                    was_reached = True
                    work(replicator)
            except InUse as error:
                # Until the server notices that our earlier connections are dead, they keep their locks.
                raise WarehouseAway(error.problem, error.remedy) if was_reached else error from None

        def failed(error: WarehouseAway, pause: float) -> None:
            if not was_reached:
                raise error
            log.warning("trying the warehouse again", cause=error.problem, seconds=round(pause, 1))

        try:
            Retries(self._stopping.wait, failed, WarehouseAway).run(attempt, without_limit=not ends)
        except Interrupted:
            if ends:
                raise
        finally:
            self._stopping = threading.Event()

    @contextmanager
    def _replicator(self, progress: Progress | None) -> Iterator[Replicator]:
        graph = self._graph

        def answer(request: Request) -> Any:
            if request.get("digests", graph.digests) != graph.digests:
                raise ConfigError(
                    "The models have been edited since the replicator started.",
                    "Restart it, which rebuilds the edited models and their dependants.",
                )
            match request["command"]:
                case "rebuild":
                    return replicator.rebuild(request["models"])
                case "reread":
                    return replicator.reread(request["tables"])
                case "accept":
                    return replicator.accept(request["file"])
                case "verify":
                    replicator.verify(verify := Verify(request["repair"]))
                    return verify.result(self.project.star)
            return self._answer(request, ownership.warehouse, running=True)

        with access.own(self.project) as ownership:
            shared = Shared(self.project, ownership.warehouse, ownership.id, self._stopping, progress)
            replicator = Replicator(shared, graph)
            with ownership.serving(answer):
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
            if request["command"] == "status":
                return warehouse_status(session, self.project, running=running)
            if request["command"] == "tables":
                return definitions(session)
            if request["command"] == "rejects":
                return list_rejects(session, self.project, request["table"])
            return run_query(session, self.project, request["sql"], request["as_of"], request["known_at"])

    def _need_warehouse(self) -> None:
        if not self._read({"command": "status"})["warehouse_id"]:
            raise access.no_warehouse(self.project)


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _known(names: str | Iterable[str], known: Collection[str], what: str) -> list[str]:
    for name in (names := _names(names)):
        if name not in known:
            raise ConfigError(f"The project has no {what} `{name}`.", suggest(name, known, f"See `{what}s:`."))
    return names
