"""Decodes one table's row messages, a column at a time over all of them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Bytes, Offsets, integers, slices
from cdc_engine.changes import Op, TableChanges, TableSchema
from cdc_postgres.messages import DELETE, INSERT, TRUNCATE, UPDATE, Damaged, Messages
from cdc_postgres.values import convert

_TEXT, _NULL, _UNCHANGED, _NEW, _OLD_KEY, _OLD_ROW = b"tnuNKO"
_FIRST_TUPLE = 5


class Cells(NamedTuple):
    """One column of many tuples: each cell's kind, and where its text lies."""

    kinds: Bytes
    starts: Offsets
    ends: Offsets


def decode_rows(table: TableSchema, messages: Messages, indexes: Offsets, transactions: Offsets) -> TableChanges:
    """`indexes` picks the table's row messages and truncations. Raises ValueError or IndexError if damaged."""
    data, width = messages.data, len(table.columns)
    kinds = messages.kinds[indexes]
    rows = indexes[kinds != TRUNCATE]
    if not len(rows):
        nothing = [pa.nulls(len(indexes), pa.large_string())] * width
        return TableChanges(convert(table.columns, nothing), np.full(len(indexes), Op.TRUNCATE, np.int8), transactions)
    paired, starts, ends = _tuples(messages, rows, width)
    cells = _walk(data, starts, width)
    if (cells[-1].ends != ends).any():
        raise Damaged("a tuple does not fill its message")

    # An update that sends its old tuple has two; `first` and `last` number each message's tuples.
    count = np.ones(len(indexes), np.int64)
    count[kinds == TRUNCATE] = 0
    count[np.flatnonzero(kinds != TRUNCATE)[paired]] = 2
    last = np.maximum(np.cumsum(count) - 1, 0)
    first = last - (count == 2)

    moved = count == 2
    if table.key and moved.any():
        key = [cell for cell, column in zip(cells, table.columns, strict=True) if column.name in table.key]
        moved[moved] = np.any([_differ(data, cell, first[moved], last[moved]) for cell in key], axis=0)
    if not table.key and ((data[starts] == _OLD_KEY).any() or ((kinds == UPDATE) & ~moved).any()):
        raise Damaged("a table without a key needs whole old rows")

    # A move becomes two changes: the delete of its old tuple, then its new one.
    message = np.repeat(np.arange(len(indexes)), 1 + moved)
    ops = np.select(
        [moved, kinds == INSERT, kinds == UPDATE, kinds == DELETE],
        [Op.MOVE, Op.INSERT, Op.UPDATE, Op.DELETE],
        Op.TRUNCATE,
    ).astype(np.int8)[message]
    own, old = last[message], first[message]
    leaving = np.flatnonzero(ops == Op.MOVE)[::2]
    ops[leaving], own[leaving] = Op.DELETE, old[leaving]

    texts, absent, has_row = [], {}, ops != Op.TRUNCATE
    for column, cell in zip(table.columns, cells, strict=True):
        picks, cell_kinds = own, cell.kinds[own]
        if (unchanged := (cell_kinds == _UNCHANGED) & has_row).any():
            picks = np.where(unchanged & (cell.kinds[old] == _TEXT), old, own)
            cell_kinds = cell.kinds[picks]
            if (missing := (cell_kinds == _UNCHANGED) & has_row).any():
                if not table.key or column.name in table.key or (ops[missing] == Op.INSERT).any():
                    raise Damaged(f"column {column.name} has no value")
                absent[column.name] = missing
        null = (cell_kinds != _TEXT) | ~has_row
        texts.append(slices(data, cell.starts, cell.ends, picks, null).cast(pa.large_string()))
    return TableChanges(convert(table.columns, texts), ops, transactions[message], absent)


def _tuples(messages: Messages, rows: Offsets, width: int) -> tuple[Offsets, Offsets, Offsets]:
    """Which messages hold two tuples, and where every tuple starts and ends, in order."""
    data, kinds = messages.data, messages.kinds[rows]
    starts, ends = messages.starts[rows] + _FIRST_TUPLE, messages.ends[rows]
    is_new = data[starts] == _NEW
    if not np.where(is_new, kinds != DELETE, (kinds != INSERT) & np.isin(data[starts], (_OLD_KEY, _OLD_ROW))).all():
        raise Damaged("a row message has the wrong kind of tuple")
    paired = np.flatnonzero((kinds == UPDATE) & ~is_new)
    if len(paired):
        last_cell = _walk(data, starts[paired], width)[-1]
        if (data[last_cell.ends] != _NEW).any():
            raise Damaged("an update lacks its new tuple")
        starts, ends = np.insert(starts, paired + 1, last_cell.ends), np.insert(ends, paired, last_cell.ends)
    return paired, starts, ends


def _walk(data: Bytes, tuples: Offsets, width: int) -> list[Cells]:
    """Step through all tuples together, one column a step."""
    if (integers(data, tuples + 1, ">u2") != width).any():
        raise Damaged("a tuple has the wrong number of columns")
    columns, cursor = [], tuples + 3
    for _ in range(width):
        kinds = data[cursor]
        is_text = kinds == _TEXT
        if is_text.all():
            starts = cursor + 5
            cursor = starts + integers(data, cursor + 1, ">u4")
        elif (is_text | (kinds == _NULL) | (kinds == _UNCHANGED)).all():
            starts = cursor + 1 + 4 * is_text
            cursor = starts + integers(data, (cursor + 1) * is_text, ">u4") * is_text
        else:
            raise Damaged("a column is of an unknown kind")
        columns.append(Cells(kinds, starts, cursor))
    return columns


def _differ(data: Bytes, cell: Cells, old: Offsets, new: Offsets) -> np.ndarray:
    before, after = (slices(data, cell.starts, cell.ends, picks, np.zeros(len(picks), bool)) for picks in (old, new))
    differ: np.ndarray = pc.not_equal(before, after).to_numpy(zero_copy_only=False) & (cell.kinds[new] != _UNCHANGED)
    return differ
