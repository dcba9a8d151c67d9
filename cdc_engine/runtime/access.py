"""Who may write the warehouse, and how other commands reach it.

One process writes a DuckDB file, and others read through that process. On a server anyone reads, and each source,
and the models, have one writer.
"""

import fcntl
import json
import os
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import IO, Any

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdc_engine.config.project import Project
from cdc_engine.connector import Finding
from cdc_engine.errors import WarehouseError
from cdc_engine.runtime import control
from cdc_engine.warehouse.adapter import InUse, Server, Warehouse
from cdc_engine.warehouse.embedded import DuckDBWarehouse
from cdc_engine.warehouse.format import initialise, read_id

# A command that only reads holds the file briefly, and a replicator takes a moment to start or end.
_patiently = retry(retry=retry_if_exception_type(InUse), stop=stop_after_delay(5), wait=wait_fixed(0.05), reraise=True)


@dataclass(frozen=True)
class Ownership:
    warehouse: Warehouse
    id: str
    _lock_file: IO[str]

    @contextmanager
    def serving(self, answer: control.Answer) -> Iterator[None]:
        with control.serving(answer, self.warehouse.interrupt) as socket:
            _announce(self._lock_file, socket=os.fspath(socket))
            yield


@contextmanager
def own(project: Project) -> Iterator[Ownership]:
    """Become the one writer of what the project has, creating the warehouse if need be."""
    path = _lock_path(project)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock_file = path.open("a+")
    except OSError as error:
        raise WarehouseError(
            f"Cannot write {path}, the warehouse's lock: {error.strerror}.", "Check `warehouse:` and the permissions."
        ) from None
    with lock_file:
        holder = _holder(project)
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WarehouseError(
                f"Another cdc process (pid {holder.get('pid', 'unknown')}) is using {_named(project)}.",
                "Stop it first. query, status, check, verify, rebuild and snapshot --table work beside it.",
            ) from None
        if "socket" in holder:
            control.remove_abandoned(Path(holder["socket"]))
        _announce(lock_file)
        try:
            with _writing(project) as (warehouse, warehouse_id):
                yield Ownership(warehouse, warehouse_id, lock_file)
        finally:
            lock_file.truncate(0)


def ask_owner(project: Project, request: control.Request, stopping: threading.Event | None = None) -> Any:
    """Raises OSError if no process on this machine runs the project."""
    if not (socket := _holder(project).get("socket")):
        raise FileNotFoundError
    return control.ask(Path(socket), request, stopping)


@_patiently
def read(project: Project, request: control.Request, answer: Callable[[Warehouse | None, bool], Any]) -> Any:
    """`answer` gets the warehouse, or None if there is none yet, and whether the project is running."""
    if not project.server:
        with suppress(OSError):
            return ask_owner(project, request)
        if not project.warehouse.exists():
            return answer(None, False)
    server = _server(project) if project.server else None
    warehouse: Warehouse = server or DuckDBWarehouse(project.warehouse, project.timezone, read_only=True)
    with closing(warehouse):
        with closing(warehouse.session()) as session:
            is_warehouse = read_id(session) is not None
        is_running = bool(server and request["command"] == "status" and server.is_claimed(_parts(project)))
        return answer(warehouse if is_warehouse else None, is_running)


def check(project: Project) -> list[Finding]:
    if not project.server:
        return []
    with closing(_server(project)) as server:
        return [Finding(problem, remedy, (sql,) if sql else ()) for problem, remedy, sql in server.faults()]


def no_warehouse(project: Project) -> WarehouseError:
    place = "in that database" if project.server else f"at {project.warehouse}"
    return WarehouseError(f"There is no warehouse {place} yet.", "Run `cdc snapshot` or `cdc run`.")


@contextmanager
def _writing(project: Project) -> Iterator[tuple[Warehouse, str]]:
    server = _server(project) if project.server else None
    warehouse: Warehouse = server or _patiently(DuckDBWarehouse)(project.warehouse, project.timezone, frugal=True)
    with closing(warehouse):
        if server:
            _patiently(server.claim)(_parts(project))
        with closing(warehouse.session()) as session:
            warehouse_id = initialise(session)
        if server:
            server.ready(with_grants=bool(project.models))
        yield warehouse, warehouse_id


def _server(project: Project) -> Server:
    # Imported on demand, since they are slow to load.
    if project.is_on_trino:
        from cdc_engine.warehouse.trino import TrinoWarehouse

        return TrinoWarehouse(project.server or "", project.timezone)
    from cdc_engine.warehouse.postgres import PostgresWarehouse

    return PostgresWarehouse(project.server or "", project.timezone, project.star, project.grants)


def _parts(project: Project) -> list[str]:
    return [f"source {name}" for name in project.sources] + ["the models"] * bool(project.models)


def _named(project: Project) -> str:
    return "the warehouse for this project" if project.server else f"the warehouse {project.warehouse}"


def _lock_path(project: Project) -> Path:
    if not project.server:
        return project.warehouse.with_name(f"{project.warehouse.name}.lock")
    folder = Path(tempfile.gettempdir(), f"cdc-engine-{os.getuid()}")
    with suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
    if folder.exists() and folder.lstat().st_uid != os.getuid():
        raise WarehouseError(f"The folder {folder} belongs to another user.", "Remove it, or set TMPDIR.")
    return folder / f"{sha256(repr((project.server, list(project.sources))).encode()).hexdigest()[:24]}.lock"


def _holder(project: Project) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(_lock_path(project).read_text()))
    return {}


def _announce(lock_file: IO[str], **details: str) -> None:
    lock_file.truncate(0)
    json.dump({"pid": os.getpid(), **details}, lock_file)
    lock_file.flush()
