"""A DuckDB file that is about to be replaced by a backup."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import pyarrow as pa
import structlog
from tenacity import retry, retry_if_exception_type

from cdc_engine.errors import QueryError, WarehouseError
from cdc_engine.sql import quote
from cdc_engine.warehouse import afresh
from cdc_engine.warehouse.adapter import InUse, MoreMemoryGranted, Session, Warehouse
from cdc_engine.warehouse.embedded import DuckDBWarehouse
from cdc_engine.warehouse.format import OtherFormat
from cdc_engine.warehouse.kept import Dumped, Kept

log = structlog.get_logger()


class FileSite:
    """Holds the file from the start, so that no other program writes to it meanwhile."""

    def __init__(self, path: Path, timezone: str) -> None:
        self._path, self._timezone, self._open = path, timezone, ExitStack()
        self._warehouse: DuckDBWarehouse | None = None
        self._fault: WarehouseError | None = None
        try:
            self._warehouse = self._hold() if path.exists() else None
        except (InUse, OtherFormat):
            raise
        except WarehouseError as fault:
            self._fault = fault

    def present(self) -> Warehouse | None:
        if self._fault:
            raise self._fault
        return self._warehouse

    def replace(self, contents: Sequence[Kept], dumped: Dumped, finish: Callable[[Session], None]) -> Warehouse:
        with afresh.replacing(self._path) as path:
            with closing(DuckDBWarehouse(path, self._timezone, frugal=True)) as new, closing(new.session()) as session:
                _fill(session, contents, dumped)
                new.lift_memory_limit()
                with session.transaction():
                    finish(session)
            try:
                self._open.close()
            except WarehouseError as fault:
                log.warning("the warehouse that is being replaced did not close cleanly", cause=fault.problem)
        return self._hold()

    def close(self) -> None:
        self._open.close()

    def _hold(self) -> DuckDBWarehouse:
        return self._open.enter_context(closing(DuckDBWarehouse(self._path, self._timezone, frugal=True)))


def _fill(session: Session, contents: Sequence[Kept], dumped: Dumped) -> None:
    for schema in {kept.schema for kept in contents}:
        session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(schema)}")
    for table in (kept for kept in contents if not kept.is_view):
        session.run(f"CREATE TABLE {table.relation} ({table.definition})")
        for piece in dumped(table):
            _insert(session, table, piece)
    _make_views(session, [kept for kept in contents if kept.is_view])


@retry(retry=retry_if_exception_type(MoreMemoryGranted), reraise=True)
def _insert(session: Session, table: Kept, piece: pa.Table) -> None:
    with session.expose(piece) as rows:
        session.run(f"INSERT INTO {table.relation} FROM {rows}")


def _make_views(session: Session, views: Sequence[Kept]) -> None:
    """DuckDB does not record what a view reads, so those that fail are tried again after the others."""
    failed = []
    for view in views:
        try:
            session.run(view.definition)
        except QueryError as error:
            failed.append((view, error))
    if 0 < len(failed) < len(views):
        _make_views(session, [view for view, _ in failed])
        return
    for view, failure in failed:
        log.warning("this view does not work, and is left out", view=view.relation, cause=failure.problem)
