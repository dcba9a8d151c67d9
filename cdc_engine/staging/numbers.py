"""Stores decimals of undeclared size at the smallest scale that holds them exactly."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.changes import NUMBER, Column, Rows, Stray
from cdc_engine.sql import quote
from cdc_engine.staging import tables
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session

DIGITS = 38
MAX_SCALE = 28
"""One very small value must not leave the column without room for ordinary ones."""


def stored(column: Column) -> Column:
    return replace(column, type=_decimal(0)) if column.type == NUMBER else column


def fit(session: Session, table: StagedTable, rows: Rows, waiting: str | None) -> tuple[StagedTable, Rows]:
    """The table as it must be to hold `rows`, and the rows without the values that it cannot hold.

    `waiting` names rows that were fitted before and are not stored yet; they too must still fit.
    """
    columns, values, strays = list(table.columns), rows.values, list(rows.strays)
    for index, column in enumerate(table.columns):
        if table.schema.columns[index].type != NUMBER:
            continue
        texts = values.column(index)
        whole, fraction = _digits(texts)
        scale = _scale(column)
        wanted = fraction[(fraction > scale) & (fraction <= MAX_SCALE) & (whole + fraction <= DIGITS)]
        if wanted.size:
            widest = int(whole[whole + np.maximum(fraction, scale) <= DIGITS].max())
            for relation in filter(None, (table.live, table.ended, waiting)):
                widest = max(widest, _widest(session, relation, column))
            scale = int(wanted[wanted <= DIGITS - widest].max(initial=scale))
            columns[index] = replace(column, type=_decimal(scale))
        unfit = (fraction > scale) | (whole > DIGITS - scale)
        if unfit.any():
            strays += [Stray(int(row), column.name, texts[row].as_py()) for row in np.flatnonzero(unfit)]
            values = values.set_column(index, column.name, pc.if_else(pa.array(unfit), None, texts))
    return replace(table, columns=tuple(columns)), Rows(values, strays)


def common(session: Session, *stores: tuple[str, Column]) -> str | None:
    """A type that holds the values of all these columns, each given with its relation, if there is one."""
    scales = [_scale(column) for _, column in stores]
    narrow = (store for store, scale in zip(stores, scales, strict=True) if scale < max(scales))
    fits = all(_widest(session, *store) + max(scales) <= DIGITS for store in narrow)
    return _decimal(max(scales)) if fits else None


def widen(session: Session, before: StagedTable, after: StagedTable) -> None:
    """Must come before any delete from the table in its transaction, or DuckDB refuses the commit."""
    if before.columns == after.columns:
        return
    for column in set(after.columns) - set(before.columns):
        for stored_table in (after.live, after.ended):
            session.run(f"ALTER TABLE {stored_table} ALTER {quote(column.name)} TYPE {column.type}")
    tables.publish(session, after)
    tables.save(session, after)


def _decimal(scale: int) -> str:
    return f"DECIMAL({DIGITS},{scale})"


def _scale(column: Column) -> int:
    return int(column.type.rstrip(")").rpartition(",")[2])


def _digits(texts: pa.ChunkedArray) -> tuple[np.ndarray, np.ndarray]:
    """How many digits each value needs before the point, and after it."""
    bare = pc.utf8_ltrim(pc.fill_null(texts, ""), "-0")
    point = pc.find_substring(bare, ".").to_numpy()
    without_zeros = pc.binary_length(pc.utf8_rtrim(bare, "0")).to_numpy()
    whole = np.where(point < 0, pc.binary_length(bare).to_numpy(), point)
    return whole, np.where(point < 0, 0, without_zeros - point - 1)


def _widest(session: Session, relation: str, column: Column) -> int:
    digits = f"length(ltrim(split_part(CAST({quote(column.name)} AS VARCHAR), '.', 1), '-0'))"
    return int(session.value(f"SELECT coalesce(max({digits}), 0) FROM {relation}"))
