"""Who may open the warehouse file. One process writes; others read through it, or directly when none does."""

import fcntl
import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdc_engine.config.project import Project
from cdc_engine.errors import WarehouseError
from cdc_engine.runtime import control
from cdc_engine.warehouse.adapter import Warehouse
from cdc_engine.warehouse.embedded import DuckDBWarehouse, FileInUse
from cdc_engine.warehouse.format import initialise, read_id

# A command that only reads holds the file briefly, and a replicator takes a moment to start or end.
_patiently = retry(
    retry=retry_if_exception_type(FileInUse), stop=stop_after_delay(5), wait=wait_fixed(0.05), reraise=True
)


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
    """Become the warehouse's one writer, creating it if need be."""
    path = project.warehouse
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock_file = _lock_path(path).open("a+")
    except OSError as error:
        raise WarehouseError(
            f"Cannot write beside the warehouse {path}: {error.strerror}.",
            "Check `warehouse:` and the permissions.",
        ) from None
    with lock_file:
        holder = _holder(path)
        try:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WarehouseError(
                f"Another cdc process (pid {holder.get('pid', 'unknown')}) is using the warehouse {path}.",
                "Stop it first. query, status, check, verify, rebuild and snapshot --table work beside it.",
            ) from None
        if "socket" in holder:
            control.remove_abandoned(Path(holder["socket"]))
        _announce(lock_file)
        try:
            with closing(_patiently(DuckDBWarehouse)(path, project.timezone, frugal=True)) as warehouse:
                with closing(warehouse.session()) as session:
                    warehouse_id = initialise(session)
                yield Ownership(warehouse, warehouse_id, lock_file)
        finally:
            lock_file.truncate(0)


def ask_owner(project: Project, request: control.Request, stopping: threading.Event | None = None) -> Any:
    """Raises OSError if no process owns the warehouse."""
    if not (socket := _holder(project.warehouse).get("socket")):
        raise FileNotFoundError
    return control.ask(Path(socket), request, stopping)


@_patiently
def read(project: Project, request: control.Request, answer: Callable[[Warehouse | None], Any]) -> Any:
    """The owner's answer if there is an owner, else `answer`'s, which gets None if there is no warehouse yet."""
    with suppress(OSError):
        return ask_owner(project, request)
    if not project.warehouse.exists():
        return answer(None)
    with closing(DuckDBWarehouse(project.warehouse, project.timezone, read_only=True)) as warehouse:
        with closing(warehouse.session()) as session:
            is_warehouse = read_id(session) is not None
        return answer(warehouse if is_warehouse else None)


def _lock_path(warehouse: Path) -> Path:
    return warehouse.with_name(f"{warehouse.name}.lock")


def _holder(warehouse: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(_lock_path(warehouse).read_text()))
    return {}


def _announce(lock_file: IO[str], **details: str) -> None:
    lock_file.truncate(0)
    json.dump({"pid": os.getpid(), **details}, lock_file)
    lock_file.flush()
