"""The rows of a SELECT, as the text protocol sends them, to Arrow. Text comes in each column's own character set."""

import re
from collections.abc import Sequence

from cdc_engine.buffers import Bytes, Offsets
from cdc_engine.changes import Column, Rows
from cdc_mysql.cursor import packed
from cdc_mysql.packets import Block
from cdc_mysql.values import times, types
from cdc_mysql.values.charsets import Charsets, as_text
from cdc_mysql.values.columns import as_rows, binary, with_nulls
from cdc_mysql.values.types import Converted

_NULL = 251


def expression(column: str, declared: str) -> str:
    """What to select for a quoted column, so that its text is exact and plain."""
    name = types.base_name(declared)
    if name in ("float", "double"):
        # Left alone, a FLOAT is printed with six digits.
        return f"{column} * 1e0"
    if declared == "year(2)":
        return f"year({column})"
    return f"{column} + 0" if name in ("bit", "year") or declared.endswith("zerofill") else column


def convert(block: Block, columns: Sequence[Column], declared: Sequence[Sequence[str]], charsets: Charsets) -> Rows:
    """`declared` has each column's type and character set in the catalog."""
    data, at, converted = block.data, block.starts, {}
    for column, (type_, charset) in zip(columns, declared, strict=True):
        null = data[at] == _NULL
        lengths, starts = packed(data, at)
        at = starts + lengths * ~null
        converted[column.name] = with_nulls(
            null,
            lambda rows: _convert(data, starts[rows], at[rows], column.type, type_, charset, charsets),  # noqa: B023
        )
    return as_rows(converted)


def _convert(
    data: Bytes, starts: Offsets, ends: Offsets, type_: str, declared: str, charset: str, charsets: Charsets
) -> Converted:
    if type_ in ("DATE", "TIMESTAMP", "TIMESTAMPTZ", "INTERVAL"):
        scale = int(digits[1]) if (digits := re.match(r"\w+\((\d)\)", declared)) else 0
        if type_ == "INTERVAL":
            return times.selected_durations(data, starts, ends, scale)
        return times.selected_dates(data, starts, type_, scale)
    raw = binary(data, starts, ends)
    if type_ == "BLOB" or charset != "binary":
        return charsets.convert(charset, raw)
    text, strays = as_text(raw)
    exact = text.cast(types.ARROW["DOUBLE"]) if type_ == "FLOAT" else text
    return Converted(exact.cast(types.arrow_type(type_)), strays)
