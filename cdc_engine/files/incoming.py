"""A file's rows and rejects in temporary tables, where they wait to be compared and committed."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.changes import Rows, Stray
from cdc_engine.connector import CHUNK_ROWS
from cdc_engine.errors import SourceError
from cdc_engine.extracts import REJECTS, Chunk, Unreadable
from cdc_engine.shaping.shape import Shape
from cdc_engine.sql import typed
from cdc_engine.staging import unheld
from cdc_engine.staging.intake import Spool
from cdc_engine.warehouse.adapter import Session

LINE = "_cdc_line"
QUOTED_VALUE = r" \(`(.|\n)*`\)"
"""In a reject's reason. It has no flags, which only DuckDB would take."""


@dataclass
class Incoming:
    stored: str
    """The table behind `rows`."""
    rows: str
    """The staged columns, `LINE`, and `_exists`, which is false for a delete."""
    rejects: str
    """As `REJECTS`."""
    spared: str | None
    """The keys that the rejected rows may have, if the table has a key."""
    read: int
    rejected: int
    first_without_key: int | None
    last_line: int
    is_ascending: bool
    """Whether the keys rise from row to row, so that none comes twice."""
    with_nulls: set[str]
    """The file's columns that are NULL in a row other than a delete."""

    def first_reject(self, session: Session) -> str | None:
        query = f"SELECT line, reason FROM {self.rejects} ORDER BY line LIMIT 1"
        return next((f"line {line}: {reason}" for line, reason in session.rows(query)), None)


def spool(session: Session, shape: Shape, mode: str, chunks: Iterable[Chunk]) -> Incoming:
    schema = shape.schema
    rows, rejects, spared = Spool(session), Spool(session), Spool(session)
    read = rejected = last_line = 0
    waiting: pa.Table | None = None
    without_key, is_ascending, last_key = list[int](), bool(schema.key), None
    with_nulls: set[str] = set()
    for chunk in chunks:
        with_nulls.update(_with_nulls(chunk))
        read += len(chunk.lines) + chunk.rejects.num_rows
        rejected += chunk.rejects.num_rows
        last_line = max(last_line, int(chunk.lines.max(initial=0)))
        without_key += filter(None, [chunk.first_without_key])
        if chunk.rejects.num_rows:
            rejects.add(unheld.with_escapes(session, _without_text(chunk.rejects) if shape.sieve else chunk.rejects))
        if schema.key and chunk.rejected_keys.num_rows:
            keys = shape.concealed(shape.remembered(Rows(_widened(shape, chunk.rejected_keys)))).values.select(
                schema.key
            )
            spared.add(unheld.with_stand_ins(session, keys))
        staged = _staged(shape, mode, chunk)
        if strays := {stray.row: stray for stray in unheld.unfit(session, schema.columns, staged)}:
            unfit, staged = staged.take(list(strays)), staged.filter(~np.isin(np.arange(staged.num_rows), list(strays)))
            rejected += unfit.num_rows
            rejects.add(unheld.with_escapes(session, _as_rejects(unfit[LINE], strays.values())))
            if schema.key:
                spared.add(unheld.with_stand_ins(session, unfit.select(schema.key)))
            else:
                without_key.append(pc.min(unfit[LINE]).as_py())
        if staged.num_rows:
            waiting = staged if waiting is None else pa.concat_tables([waiting, staged])
            if whole := waiting.num_rows // CHUNK_ROWS * CHUNK_ROWS:
                rows.add(waiting.slice(0, whole))
                waiting = waiting.slice(whole)
            if is_ascending:
                keys = staged.select(schema.key)
                is_ascending = _ascends(keys if last_key is None else pa.concat_tables([last_key, keys]))
                last_key = keys.slice(keys.num_rows - 1)
    if waiting:
        rows.add(waiting)

    nothing = pa.table({column.name: pa.array([], pa.string()) for column in schema.columns})
    no_rows = nothing.append_column(LINE, pa.array([], pa.int64())).append_column("_exists", pa.array([], pa.bool_()))
    stored, key = rows.table(no_rows), [column for column in schema.columns if column.name in schema.key]
    return Incoming(
        stored,
        f"(SELECT {typed(schema.columns)}, {LINE}, _exists FROM {stored})",
        rejects.table(REJECTS.empty_table()),
        session.scratch(f"SELECT {typed(key)} FROM {spared.table(nothing)}")[0] if key else None,
        read,
        rejected,
        min(without_key, default=None),
        last_line,
        is_ascending,
        with_nulls,
    )


def _without_text(rejects: pa.Table) -> pa.Table:
    """A line that cannot be read may be that of a forgotten key."""
    reasons = pc.replace_substring_regex(rejects["reason"], QUOTED_VALUE, "")
    return pa.table([rejects["line"], reasons, pa.nulls(rejects.num_rows, pa.string())], schema=REJECTS)


def _as_rejects(lines: pa.ChunkedArray, strays: Collection[Stray]) -> pa.Table:
    reasons = [f"column {stray.column} holds a value that the warehouse cannot" for stray in strays]
    return pa.table([lines, reasons, [stray.text for stray in strays]], schema=REJECTS)


def _with_nulls(chunk: Chunk) -> Iterator[str]:
    for name, column in zip(chunk.values.column_names, chunk.values.columns, strict=True):
        if column.null_count and (not chunk.deletes.any() or column.filter(~chunk.deletes).null_count):
            yield name


def _staged(shape: Shape, mode: str, chunk: Chunk) -> pa.Table:
    schema, values, exists = shape.schema, _widened(shape, chunk.values), ~chunk.deletes
    is_kept = exists | (not schema.keeps_deleted)
    if shape.condition:
        try:
            exists = shape.condition.matches(values, exists, {})
        except SourceError as error:
            raise Unreadable(error.problem.rstrip("."), error.remedy) from None
        # A row that misses `where` is a delete, which only needs saying where absence does not say it.
        if not (mode == "delta" or (mode == "full" and schema.keeps_deleted and schema.key)):
            is_kept = exists
    if shape.sieve:
        is_kept = is_kept & ~shape.sieve.forgotten(Rows(values))
    staged = shape.concealed(Rows(values)).values.append_column(LINE, [chunk.lines]).append_column("_exists", [exists])
    return staged if is_kept.all() else staged.filter(is_kept)


def _widened(shape: Shape, values: pa.Table) -> pa.Table:
    """With NULL for the columns that the file lacks."""
    names, blank = [column.name for column in shape.raw.columns], pa.nulls(values.num_rows, pa.string())
    return pa.table([values[name] if name in values.column_names else blank for name in names], names=names)


def _ascends(keys: pa.Table) -> bool:
    rises, is_level = np.zeros(keys.num_rows - 1, bool), np.ones(keys.num_rows - 1, bool)
    for column in keys.columns:
        if pa.types.is_floating(column.type):
            return False
        before, after = column.slice(0, len(column) - 1), column.slice(1)
        rises |= is_level & np.array(pc.less(before, after), bool)
        is_level &= np.array(pc.equal(before, after), bool)
    return bool(rises.all())
