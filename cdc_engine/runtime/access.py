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
from concurrent.futures import Future
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdc_engine.config.project import Project
from cdc_engine.connector import Finding
from cdc_engine.errors import ConfigError, WarehouseError
from cdc_engine.runtime import control
from cdc_engine.runtime.shared import cut_short
from cdc_engine.warehouse.adapter import NO_BACKUPS, InUse, Server, Site, Warehouse
from cdc_engine.warehouse.embedded import DuckDBWarehouse
from cdc_engine.warehouse.file_site import FileSite
from cdc_engine.warehouse.format import initialise, read_id

if TYPE_CHECKING:
    from cdc_engine.warehouse.postgres import PostgresWarehouse

# A command that only reads holds the file briefly, and a replicator takes a moment to start or end.
_patiently = retry(retry=retry_if_exception_type(InUse), stop=stop_after_delay(5), wait=wait_fixed(0.05), reraise=True)


@dataclass(frozen=True)
class Ownership:
    warehouse: Warehouse
    id: str
    _lock_file: IO[str]

    @contextmanager
    def serving(self, answer: control.Answer) -> Iterator[None]:
        # On a server, those who only read have connections of their own.
        visit = self.warehouse.visit if isinstance(self.warehouse, DuckDBWarehouse) else lambda _: nullcontext()
        with control.serving(answer, self.warehouse.interrupt, visit) as socket:
            _announce(self._lock_file, socket=os.fspath(socket))
            yield


@contextmanager
def own(project: Project) -> Iterator[Ownership]:
    """Become the one writer of what the project has, creating the warehouse if need be."""
    with _locked(project) as lock_file, _writing(project) as (warehouse, warehouse_id):
        yield Ownership(warehouse, warehouse_id, lock_file)


@contextmanager
def vacated(project: Project) -> Iterator[Site]:
    """Keep every replicator away from the warehouse, so as to replace it."""
    with _locked(project), closing(_site(project)) as site:
        yield site


def refuse_trino(project: Project) -> None:
    if project.is_on_trino:
        raise ConfigError(*NO_BACKUPS)


@_patiently
def _site(project: Project) -> Site:
    if not project.server:
        return FileSite(project.warehouse, project.timezone)
    server = _postgres(project)
    try:
        server.claim_all(_parts(project))
    except BaseException:
        server.close()
        raise
    return server


@contextmanager
def _locked(project: Project) -> Iterator[IO[str]]:
    path = lock_path(project)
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
                "Stop it first: this needs the warehouse to itself. Commands that only read work beside a replicator.",
            ) from None
        if "socket" in holder:
            control.remove_abandoned(Path(holder["socket"]))
        _announce(lock_file)
        try:
            yield lock_file
        finally:
            lock_file.truncate(0)


def ask_owner(project: Project, request: control.Request, stopping: threading.Event | None = None) -> Any:
    """Raises OSError if no process on this machine runs the project."""
    if not (socket := _holder(project).get("socket")):
        raise FileNotFoundError
    return control.ask(Path(socket), request, stopping)


def read(project: Project, request: control.Request, answer: Callable[[Warehouse | None, bool], Any]) -> Any:
    """`answer` gets the warehouse, or None if there is none yet, and whether the project is running."""
    request = request | {"only_reads": True}
    is_denied = False
    if not project.server:
        # Patience starts only afterwards, since a long read may be cut off by the replicator's stop.
        try:
            return ask_owner(project, request)
        except OSError as error:
            is_denied = isinstance(error, PermissionError)
    try:
        return _read(project, request, answer)
    except InUse:
        if not is_denied:
            raise
        raise InUse(f"Another user's replicator has {_named(project)}.", "Run this command as that user.") from None


@_patiently
def _read(project: Project, request: control.Request, answer: Callable[[Warehouse | None, bool], Any]) -> Any:
    if not project.server:
        with suppress(OSError):
            return ask_owner(project, request)
        if not project.warehouse.exists():
            return answer(None, False)
    server = _server(project) if project.server else None
    # DuckDB would otherwise cache all that a scan reads, up to most of the machine's memory.
    frugal = bool(request.get("only_scans"))
    warehouse: Warehouse = server or DuckDBWarehouse(project.warehouse, project.timezone, read_only=True, frugal=frugal)
    with closing(warehouse):
        with closing(warehouse.session()) as session:
            is_warehouse = read_id(session) is not None
        is_running = bool(server and request["command"] == "status" and server.is_claimed(_parts(project)))
        return _interruptibly(lambda: answer(warehouse if is_warehouse else None, is_running), warehouse)


def _interruptibly(work: Callable[[], Any], warehouse: Warehouse) -> Any:
    """In a thread, because this one would not see Ctrl-C until a statement ended."""
    # An executor would lose track of the work if Ctrl-C came while it was starting its thread.
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            if outcome.set_running_or_notify_cancel():
                outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    try:
        threading.Thread(target=run, name="cdc-read").start()
        return outcome.result()
    finally:
        outcome.cancel()
        cut_short([outcome], warehouse.interrupt)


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
    return _postgres(project)


def _postgres(project: Project) -> "PostgresWarehouse":
    from cdc_engine.warehouse.postgres import PostgresWarehouse

    return PostgresWarehouse(project.server or "", project.timezone, project.star, project.grants)


def _parts(project: Project) -> list[str]:
    return [f"source {name}" for name in project.sources] + ["the models"] * bool(project.models)


def _named(project: Project) -> str:
    return "the warehouse for this project" if project.server else f"the warehouse {project.warehouse}"


def lock_path(project: Project) -> Path:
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
        return dict(json.loads(lock_path(project).read_text()))
    return {}


def _announce(lock_file: IO[str], **details: str) -> None:
    lock_file.truncate(0)
    json.dump({"pid": os.getpid(), **details}, lock_file)
    lock_file.flush()
