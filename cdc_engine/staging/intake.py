"""One table's incoming rows, from Arrow to a relation in the warehouse, until they are committed."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from cdc_engine.changes import Rows, Stray
from cdc_engine.errors import SourceError
from cdc_engine.sql import literal, quote, typed
from cdc_engine.staging import numbers, unheld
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
        rows = rows if self._session.holds_any_time else unheld.remove_far_times(rows)
        rows, altered = (rows, []) if self._session.holds_nul else unheld.remove(self.table, rows)
        for stray in (stray for stray in rows.strays if stray.column in self.table.schema.key):
            raise SourceError(
                f"{self.table.target} cannot be staged: its key {self._reason(stray)}: {stray.text}.",
                "Leave the table out of `tables`.",
            )
        for strays, outcome in ((rows.strays, "the row has NULL there"), (altered, unheld.STAND_IN_NOTE)):
            if strays:
                self._strays.add(self._rejects(rows.values, strays, outcome))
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

    def _rejects(self, values: pa.Table, strays: Sequence[Stray], outcome: str) -> pa.Table:
        rejects = [
            {
                "reason": f"{self._reason(stray)}; {outcome}",
                "origin": json.dumps(key, ensure_ascii=False),
                "raw": stray.text if self._session.holds_nul else unheld.escaped(stray.text),
            }
            for stray, key in zip(strays, self._keys(values, [stray.row for stray in strays]), strict=True)
        ]
        return pa.Table.from_pylist(rejects)

    def _reason(self, stray: Stray) -> str:
        type_ = next(column.type for column in self.table.columns if column.name == stray.column)
        return f"column {stray.column} holds a value that {type_} cannot"

    def _keys(self, values: pa.Table, rows: Sequence[int]) -> list[dict[str, str]]:
        if not (key := self.table.schema.key):
            return [{} for _ in rows]
        texts = ", ".join(f"CAST({quote(name)} AS VARCHAR)" for name in key)
        with self._session.expose(values.select(key).take(rows).append_column("_seq", [range(len(rows))])) as keys:
            found = self._session.rows(f"SELECT {texts} FROM {keys} ORDER BY _seq")
        return [dict(zip(key, row, strict=True)) for row in found]
