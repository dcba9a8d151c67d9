"""Why a table, a model or a query changed: the rows that differ, and the source changes behind them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.changes import Column
from cdc_engine.errors import ConfigError, QueryError
from cdc_engine.explain import changes
from cdc_engine.explain.attempts import Attempts
from cdc_engine.explain.catalog import Catalog, Subject
from cdc_engine.explain.compare import Comparison, compare
from cdc_engine.explain.moments import Moment
from cdc_engine.explain.outline import is_float
from cdc_engine.explain.past import pasts
from cdc_engine.explain.tracer import Reached, Tracer
from cdc_engine.sql import quote, typed, union_all
from cdc_engine.transform.compiler.binder import pick
from cdc_engine.transform.compiler.volatility import volatile_part


@dataclass(frozen=True)
class Diff:
    subject: str
    start: dict[str, Any]
    end: dict[str, Any]
    """Each has `batch_id`, `recorded_at` and `valid_time`, as far as they apply."""
    key: list[str] | None
    """The columns by which an old row was paired with a new one."""
    added: int
    removed: int
    changed: int
    sources: dict[str, int]
    """How many changes of each staged table are behind them."""
    notes: list[str]
    rows: pa.Table
    """`change`, `copies`, and the structs `old` and `new`."""
    changes: pa.Table

    @property
    def equal(self) -> bool:
        return not (self.added or self.removed or self.changed)


def diff(
    catalog: Catalog, attempts: Attempts, text: str, moments: Sequence[Moment], key: Sequence[str], limit: int | None
) -> Diff:
    session, subject = catalog.session, _subject(catalog, text)
    try:
        given = pick(subject.columns, key, "--key") or None
    except QueryError as error:
        raise ConfigError(f"{error.problem}.", error.remedy) from None
    tracer = Tracer(catalog, pasts(catalog, moments, subject.select.inputs, attempts), attempts.is_lenient)
    found = compare(catalog, subject, tracer.sides, given)
    counts = dict(session.rows(f"SELECT change, sum(copies) FROM {found.rows} GROUP BY change"))
    behind = _causes(tracer, attempts, subject, found) if counts else changes.changes_behind(session, [], *moments)
    sources = dict(session.rows(f'SELECT "table", count(*) FROM {behind} GROUP BY 1 ORDER BY 1'))
    between = f"batch_id > {moments[0].known.id} AND batch_id <= {moments[1].known.id}"
    for (table,) in session.rows(f"SELECT DISTINCT target FROM _cdc.gaps WHERE {between} ORDER BY 1"):
        if table in sources:
            catalog.note(f"Some changes of {table} were seen only by their result; see _cdc.gaps.")
    first = "" if limit is None else f"LIMIT {limit}"
    order = 'batch_id, "table", valid_time, length("key"), "key", "new", "old"'
    return Diff(
        subject.name,
        moments[0].described,
        moments[1].described,
        None if found.key is None else [part.name for part in found.key],
        counts.get("added", 0),
        counts.get("removed", 0),
        counts.get("changed", 0),
        sources,
        catalog.notes,
        _read_rows(catalog, subject.columns, found, first),
        session.read(f"SELECT {typed(changes.COLUMNS)} FROM {behind} ORDER BY {order} {first}"),
    )


def _subject(catalog: Catalog, text: str) -> Subject:
    if subject := catalog.named(text) or catalog.named(text.strip()):
        return subject
    if len(text.split()) < 2 and "(" not in text:
        raise catalog.unknown(text.strip())
    subject = catalog.query(text, catalog.graph.config.dialect)
    if part := volatile_part(subject.select.tree):
        catalog.note(f"{part} is evaluated now, for both moments.")
    return subject


def _causes(tracer: Tracer, attempts: Attempts, subject: Subject, found: Comparison) -> str:
    catalog, (old, new) = tracer.catalog, (side.moment for side in tracer.sides)
    session, columns = catalog.session, subject.columns

    def listing(reached: Iterable[Reached]) -> str:
        return changes.changes_behind(session, list(reached), old, new)

    if attempts.can_trace:
        rows = union_all(
            f"SELECT {', '.join(f'{side}{index} AS {quote(c.name)}' for index, c in enumerate(columns))} "
            f"FROM {found.rows} WHERE change <> '{without}'"
            for side, without in (("o", "added"), ("n", "removed"))
        )
        by = found.key or [column for column in columns if not is_float(column.type)]
        with attempts.tracing():
            behind = listing(tracer.rows(subject.name, subject.select, columns, by, f"({rows})"))
        if session.rows(f"SELECT 1 FROM {behind} LIMIT 1"):
            return behind
    catalog.note("The rows could not be traced, so every change of the tables behind them is listed.")
    return listing(tracer.everything(subject.select))


def _read_rows(catalog: Catalog, columns: Sequence[Column], found: Comparison, first: str) -> pa.Table:
    places = [columns.index(part) for part in found.key or columns]
    order = ", ".join([*(f"coalesce(n{place}, o{place})" for place in places), "change"])
    shown = [Column(f"{side}{index}", column.type) for side in "on" for index, column in enumerate(columns)]
    shown = [Column("change", "VARCHAR"), Column("copies", "BIGINT"), *shown]
    flat = catalog.session.read(f"SELECT {typed(shown)} FROM (FROM {found.rows} ORDER BY {order} {first})")
    change, copies, *values = (column.combine_chunks() for column in flat.columns)
    names = [column.name for column in columns]
    old, new = (
        pa.StructArray.from_arrays(part, names, mask=pc.equal(change, without))
        for part, without in ((values[: len(names)], "added"), (values[len(names) :], "removed"))
    )
    return pa.table({"change": change, "copies": copies, "old": old, "new": new})
