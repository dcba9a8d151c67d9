"""Evaluates SQL over raw source values, in a database of its own that has no file and never spills."""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from cdc_engine.changes import NUMBER, Column
from cdc_engine.sql import typed
from cdc_engine.warehouse.embedded import DuckDBWarehouse


class Workbench:
    """Safe from any thread. Its errors may quote a value, so they must not be shown as they are."""

    def __init__(self, timezone: str) -> None:
        self._timezone = timezone
        self._lock = threading.Lock()
        self._database: DuckDBWarehouse | None = None

    def select(self, expressions: str, columns: Sequence[Column], values: pa.Table) -> pa.Table:
        """`expressions` for each row of `values`, in order. They can use `columns`."""
        known = [replace(column, type="DOUBLE") if column.type == NUMBER else column for column in columns]
        with (
            closing(self._open().session()) as session,
            session.expose(values.select([column.name for column in columns])) as name,
        ):
            return session.read(f"SELECT {expressions} FROM (SELECT {typed(known)} FROM {name})")

    def close(self) -> None:
        with self._lock:
            if self._database:
                self._database.close()
            self._database = None

    def _open(self) -> DuckDBWarehouse:
        with self._lock:
            if not self._database:
                self._database = DuckDBWarehouse(None, self._timezone)
                with closing(self._database.session()) as session:
                    session.run("SET temp_directory = ''; SET enable_external_access = false")
                    session.run("SET preserve_insertion_order = true")
            return self._database
