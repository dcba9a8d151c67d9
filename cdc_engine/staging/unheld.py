"""What some warehouses cannot hold: text with U+0000, JSON that is not strictly such, and far-off times."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.changes import Column, Rows, Stray
from cdc_engine.sql import literal
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session

STAND_IN = "\u2400"
"""The symbol for U+0000. It takes that character's place in a key, where NULL would lose the row."""
STAND_IN_NOTE = f"the row has {STAND_IN} for U+0000 there"

_DOUBTFUL_JSON = r"\x00|\\u(0000|[dD][89a-fA-F])|\d[eE][+-]?\d{4}|(?i:[\[:,]\s*-?(nan|inf)|^\s*-?(nan|inf))|,\s*[\]}]"
_MOST_WHOLE_DIGITS, _MOST_DECIMALS = 131_072, 16_383


def unfit(session: Session, columns: Sequence[Column], values: pa.Table) -> list[Stray]:
    """All the values that this warehouse cannot hold."""
    strays = [] if session.holds_any_time else list(remove_far_times(Rows(values)).strays)
    for column in () if session.holds_nul else columns:
        texts = values[column.name]
        strays += [Stray(row, column.name, texts[row].as_py()) for row in _unfit_texts(column, texts)]
    return strays


def remove(table: StagedTable, rows: Rows) -> tuple[Rows, list[Stray]]:
    """The rows with such values as strays, and apart from those, the keys that got a stand-in."""
    values, strays, altered = rows.values, list(rows.strays), list[Stray]()
    naming = {*table.schema.key, *(name for key in table.schema.foreign_keys for name in key.columns)}
    for index, column in enumerate(table.columns):
        texts = values.column(index)
        if not (found := _unfit_texts(column, texts)):
            continue
        is_key = column.type == "VARCHAR" and column.name in naming
        (altered if is_key else strays).extend(Stray(row, column.name, texts[row].as_py()) for row in found)
        is_found = pa.array(np.isin(np.arange(len(texts)), found))
        values = values.set_column(
            index, column.name, _stood_in(texts) if is_key else pc.if_else(is_found, None, texts)
        )
    return Rows(values, strays), altered


def remove_far_times(rows: Rows) -> Rows:
    """With the infinite ones, and those outside the years 1 to 9999, as strays."""
    values, strays = rows.values, list(rows.strays)
    for index, (name, times) in enumerate(zip(values.column_names, values.columns, strict=True)):
        if not (pa.types.is_timestamp(times.type) or pa.types.is_date32(times.type)):
            continue
        unit, whole = ("D", pa.int32()) if pa.types.is_date32(times.type) else ("us", pa.int64())
        counts = times.cast(whole).fill_null(0).to_numpy()
        first, end = np.array(["0001-01-01", "10000-01-01"], f"datetime64[{unit}]").astype(np.int64)
        if (is_far := (counts < first) | (counts >= end)).any():
            for row in np.flatnonzero(is_far).tolist():
                is_infinite, count = abs(counts[row]) == np.iinfo(counts.dtype).max, int(counts[row])
                text = "-" * (count < 0) + "infinity" if is_infinite else str(np.array(count, f"datetime64[{unit}]"))
                strays.append(Stray(row, name, text))
            values = values.set_column(index, name, pc.if_else(pa.array(is_far), None, times))
    return Rows(values, strays)


def with_stand_ins(session: Session, keys: pa.Table) -> pa.Table:
    if session.holds_nul:
        return keys
    return pa.table([_stood_in(column) if _is_text(column) else column for column in keys.columns], keys.column_names)


def with_escapes(session: Session, rejects: pa.Table) -> pa.Table:
    if session.holds_nul:
        return rejects
    columns = [pc.replace_substring(each, "\0", escaped("\0")) if _is_text(each) else each for each in rejects.columns]
    return pa.table(columns, rejects.column_names)


def has_stand_ins(session: Session, table: StagedTable) -> bool:
    own = f"target = {literal(table.target)} AND ends_with(reason, {literal(STAND_IN_NOTE)})"
    return not session.holds_nul and bool(session.rows(f"SELECT 1 FROM _cdc.rejects WHERE {own} LIMIT 1"))


def escaped(text: str) -> str:
    return text.replace("\0", "\\u0000")


def _is_text(values: pa.ChunkedArray) -> bool:
    return values.type in (pa.string(), pa.large_string())


def _stood_in(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring(texts, "\0", STAND_IN)


def _unfit_texts(column: Column, texts: pa.ChunkedArray) -> list[int]:
    if column.type not in ("VARCHAR", "JSON") or not _is_text(texts):
        return []
    return list(_unfit_json(texts) if column.type == "JSON" else _with_nul(texts))


def _with_nul(texts: pa.ChunkedArray) -> list[int]:
    # One pass over the bytes clears nearly every column.
    buffers = (chunk.buffers()[2] for chunk in texts.chunks)
    if all(np.frombuffer(data, np.uint8).min(initial=1) for data in buffers if data):
        return []
    return list(pc.indices_nonzero(pc.match_substring(texts, "\0")).to_pylist())


def _unfit_json(texts: pa.ChunkedArray) -> Iterator[int]:
    doubtful = pc.indices_nonzero(pc.match_substring_regex(texts, _DOUBTFUL_JSON)).to_pylist() if len(texts) else []
    return (row for row in doubtful if not _is_fit(texts[row].as_py()))


def _is_fit(document: str) -> bool:
    try:
        with suppress(RecursionError):
            json.loads(document, parse_int=_check_number, parse_float=_check_number, parse_constant=int)
        strings = re.findall(r'"(?:[^"\\]|\\.)*+"', document)
        return not any(re.search("[\0\ud800-\udfff]", json.loads(string)) for string in strings)
    except (ValueError, ArithmeticError):
        return False


def _check_number(text: str) -> None:
    number = Decimal(text)
    if number.adjusted() >= _MOST_WHOLE_DIGITS or -int(number.as_tuple().exponent) > _MOST_DECIMALS:
        raise ValueError
