"""One table's incoming rows, from Arrow to a relation in the warehouse, until they are committed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from cdc_engine.changes import Rows
from cdc_engine.errors import SourceError
from cdc_engine.sql import literal, typed
from cdc_engine.staging import numbers
from cdc_engine.staging.ledger import Batch
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


class Spool:
    """Arrow tables of one shape. All but the latest wait in the warehouse, which spills them to disk."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._latest: pa.Table | None = None
        self.earlier: str | None = None

    def add(self, data: pa.Table) -> None:
        self.flush()
        self._latest = data

    def flush(self) -> None:
        if self._latest is None:
            return
        with self._session.expose(self._latest) as name:
            if self.earlier:
                self._session.run(f"INSERT INTO {self.earlier} SELECT * FROM {name}")
            else:
                self.earlier, _ = self._session.scratch(f"SELECT * FROM {name}")
        self._latest = None

    def table(self, empty: pa.Table) -> str:
        """A table of everything added, or like `empty` if nothing was."""
        if not self:
            self.add(empty)
        self.flush()
        return self.earlier or ""

    def __bool__(self) -> bool:
        return self._latest is not None or self.earlier is not None

    @contextmanager
    def drain(self) -> Iterator[str]:
        """A name for everything added so far, which is then forgotten."""
        if self.earlier:
            self.flush()
            yield self.earlier
        else:
            with self._session.expose(self._latest) as name:
                yield name
        self._latest = self.earlier = None


class Intake:
    def __init__(self, session: Session, table: StagedTable) -> None:
        self._session = session
        self._stored = table
        self._rows = Spool(session)
        self._strays = Spool(session)
        self._extra: list[str] = []
        self.table = table
        """Wider than the stored table if the rows need that, until that is widened."""
        self.count = 0

    def add(self, rows: Rows, **extra: pa.Array) -> None:
        self._rows.flush()
        self.table, rows = numbers.fit(self._session, self.table, rows, self._rows.earlier)
        if rows.strays:
            self._strays.add(self._rejects(rows))
        self._extra = list(extra)
        names = [*rows.values.column_names, *extra]
        self._rows.add(pa.table([*rows.values.columns, *extra.values()], names=names))
        self.count += rows.values.num_rows

    def widen(self) -> None:
        """Needs an open transaction."""
        numbers.widen(self._session, self._stored, self.table)
        self._stored = self.table

    @contextmanager
    def typed(self, batch: Batch) -> Iterator[str]:
        """The rows added since the last call, in the table's own types. Needs an open transaction."""
        self.widen()
        if self._strays:
            with self._strays.drain() as strays:
                self._session.run(f"""
                    INSERT INTO _cdc.rejects SELECT {batch.id}, * FROM (
                        SELECT {literal(self.table.target)}, reason, origin, raw FROM {strays}
                        EXCEPT SELECT target, reason, origin, raw FROM _cdc.rejects
                    )
                """)
        with self._rows.drain() as rows:
            yield f"(SELECT {', '.join([typed(self.table.columns), *self._extra])} FROM {rows})"

    def _rejects(self, rows: Rows) -> pa.Table:
        table = self.table
        types = {column.name: column.type for column in table.columns}
        keys = rows.values.select(table.schema.key).take([stray.row for stray in rows.strays])
        with self._session.expose(keys if table.schema.key else pa.table({"row": [None] * len(rows.strays)})) as name:
            texts = self._session.read(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {name}").to_pylist()
        rejects = []
        for stray, key in zip(rows.strays, texts, strict=True):
            reason = f"column {stray.column} holds a value that {types[stray.column]} cannot"
            if stray.column in table.schema.key:
                raise SourceError(
                    f"{table.target} cannot be staged: its key {reason}: {stray.text}.",
                    "Leave the table out of `tables`.",
                )
            origin = json.dumps(key if table.schema.key else {}, ensure_ascii=False)
            rejects.append({"reason": f"{reason}; the row has NULL there", "origin": origin, "raw": stray.text})
        return pa.Table.from_pylist(rejects)
