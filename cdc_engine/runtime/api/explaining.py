"""Where numbers come from, and why they changed."""

from __future__ import annotations

import json
import time
from collections.abc import Iterable, Mapping
from datetime import date
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from cdc_engine.errors import ConfigError
from cdc_engine.runtime.api.base import Base, as_names
from cdc_engine.runtime.control import Request
from cdc_engine.runtime.queries import is_batch_id, read_batch, read_time, refuse_broken_text
from cdc_engine.staging import past
from cdc_engine.warehouse.adapter import Session

# Each method imports what it runs, so that other commands start without it.
if TYPE_CHECKING:
    from cdc_engine.explain.attempts import Attempts
    from cdc_engine.explain.catalog import Catalog
    from cdc_engine.explain.column_lineage import Lineage
    from cdc_engine.explain.diff import Diff
    from cdc_engine.explain.moments import Moment
    from cdc_engine.explain.row_lineage import RowLineage

When = date | int | str


class Explaining(Base):
    def diff(
        self,
        table_or_sql: str,
        start: When,
        end: When | None = None,
        *,
        valid_time: bool = False,
        key: str | Iterable[str] = (),
        limit: int | None = None,
    ) -> Diff:
        """The rows that differ between two times or batch ids, and the source changes behind them.

        A moment is what the warehouse showed then or, with `valid_time`, what was true then as it is known now.
        `key` pairs old rows with new ones. `limit` caps `rows` and `changes`, but not the counts.
        """
        from cdc_engine.explain.diff import Diff

        request = {"subject": table_or_sql, "valid_time": valid_time, "key": as_names(key), "limit": _checked(limit)}
        request |= {"start": str(start), "end": None if end is None else str(end)}
        return Diff(**_unpacked(self._explain("diff", request)))

    def lineage(self, name: str | None = None) -> Lineage:
        """Where a column (`model.column`), or each column of a model, comes from. Without a name, each model."""
        from cdc_engine.explain.column_lineage import project_lineage

        if name is None and not self._read({"command": "status"})["warehouse_id"]:
            return project_lineage(self._graph)
        found: Lineage = self._explain("lineage", {"name": name})
        return found

    def row_lineage(self, name: str, key: object, *, limit: int | None = None) -> RowLineage:
        """The source versions behind a model's row. `key` is a value, a list of them, or a dict by column."""
        from cdc_engine.explain.row_lineage import RowLineage

        def text(value: object) -> str:
            return "NULL" if value is None else str(value)

        values: object = list(map(text, key if isinstance(key, list | tuple) else [key]))
        if isinstance(key, Mapping):
            values = {column: text(value) for column, value in key.items()}
        request = {"name": name, "key": values, "limit": _checked(limit)}
        return RowLineage(**_unpacked(self._explain("row_lineage", request)))

    def _explain(self, command: str, request: Request) -> Any:
        refuse_broken_text(json.dumps(request, ensure_ascii=False))
        return self._read(request | {"command": command, "digests": self._graph.digests})

    def _answer_diff(self, session: Session, request: Request) -> pa.Table:
        from cdc_engine.explain.attempts import despite_setbacks
        from cdc_engine.explain.diff import diff

        def work(catalog: Catalog, attempts: Attempts) -> Diff:
            start, end = (self._moment(catalog, request, *end) for end in (("start", "--from"), ("end", "--to")))
            if (start.known.id, start.as_of or 0) > (end.known.id, end.as_of or 0):
                raise ConfigError(f"--from, {start}, is later than --to, {end}.", "Give the earlier moment first.")
            return diff(catalog, attempts, request["subject"], [start, end], request["key"], request["limit"])

        return _packed(vars(despite_setbacks(session, self._graph, work)))

    def _answer_lineage(self, session: Session, request: Request) -> Lineage:
        from cdc_engine.explain.catalog import reading
        from cdc_engine.explain.column_lineage import column_lineage

        with reading(session, self._graph) as catalog:
            return column_lineage(catalog, request["name"])

    def _answer_row_lineage(self, session: Session, request: Request) -> pa.Table:
        from cdc_engine.explain.attempts import despite_setbacks
        from cdc_engine.explain.row_lineage import row_lineage

        def work(catalog: Catalog, attempts: Attempts) -> RowLineage:
            return row_lineage(catalog, attempts, request["name"], request["key"], request["limit"])

        return _packed(vars(despite_setbacks(session, self._graph, work)))

    def _moment(self, catalog: Catalog, request: Request, field: str, option: str) -> Moment:
        from cdc_engine.explain.moments import Moment

        session, text, timezone = catalog.session, request[field], self.project.timezone
        is_now = text in (None, "now")
        if not request["valid_time"]:
            try:
                return Moment(catalog.latest if is_now else read_batch(session, text, timezone, option))
            except ConfigError as error:
                remedy = error.remedy.replace("--as-of", "--valid-time")
                if "knew nothing yet" in error.problem and catalog.latest.id:
                    first = session.value("SELECT min(batch_id) FROM _cdc.batches")
                    remedy = f"For all since the first batch, give {option} {first}. {remedy.partition('. ')[2]}"
                raise ConfigError(error.problem, remedy) from None
        if is_now:
            # A source's clock may be ahead of ours.
            clock = session.value("SELECT epoch_us(max(clock)) FROM _cdc.sources") or 0
            return Moment(catalog.latest, max(clock, time.time_ns() // 1000))
        if is_batch_id(text):
            raise ConfigError(
                f"{option} {text} is a batch, which has no valid time.", "Give a time, such as 2024-05-01."
            )
        past.refuse_if_pruned(session, valid_time := read_time(text, timezone, option))
        return Moment(catalog.latest, valid_time)


def _checked(limit: int | None) -> int | None:
    if limit is not None and not (isinstance(limit, int) and 0 <= limit < 2**63):
        raise ConfigError(f"The limit cannot be {limit}.", "Give a number of rows.")
    return limit


def _packed(fields: Mapping[str, Any]) -> pa.Table:
    """A reply is one table, so each of several goes into a cell."""
    cells = {
        name: pa.LargeListArray.from_arrays([0, len(value)], value.to_struct_array().combine_chunks())
        if isinstance(value, pa.Table)
        else [json.dumps(value)]
        for name, value in fields.items()
    }
    return pa.table(cells)


def _unpacked(reply: pa.Table) -> dict[str, Any]:
    return {
        name: pa.Table.from_struct_array(cell[0].values)
        if pa.types.is_large_list(cell.type)
        else json.loads(cell[0].as_py())
        for name, cell in zip(reply.column_names, reply.columns, strict=True)
    }
