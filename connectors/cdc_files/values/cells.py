"""One column of a block, in its declared type."""

import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Mask
from cdc_engine.changes import Column
from cdc_engine.extracts import Layout
from cdc_files.formats.blocks import Block
from cdc_files.values import numbers, times, trimmed
from cdc_files.values.conventions import Conventions

_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"


def texts_of(block: Block, index: int, is_text: bool, layout: Layout) -> pa.Array:
    """With NULL for all that stands for no value."""
    texts = block.cells[index]
    if block.is_padded or not is_text:
        texts = trimmed(texts, of_any_space=not is_text)
    if layout.null_values:
        texts = pc.if_else(pc.is_in(texts, pa.array(layout.null_values)), None, texts)
    return texts


def cast(
    texts: pa.Array, column: Column, native: Mask | None, block: Block, layout: Layout, conventions: Conventions
) -> pa.Array:
    if type_ := numbers.arrow_type(column.type):
        return numbers.cast(texts, type_, conventions.decimal_mark(block), native)
    if column.type in times.TYPES:
        return times.cast(
            texts, column.type, layout.timezone, layout.date_format, lambda: conventions.is_day_first(block)
        )
    if column.type == "TIME":
        return times.cast_clock(texts)
    if column.type == "BOOLEAN":
        index = pc.index_in(pc.ascii_lower(texts), pa.array(_TRUE + _FALSE))
        return pc.less(index, len(_TRUE))
    if column.type == "UUID":
        lower = pc.ascii_trim(pc.ascii_lower(texts), "{}")
        return pc.if_else(pc.match_substring_regex(lower, _UUID), lower, None)
    return texts


def hint(column: Column) -> str:
    """Completes the reason for a value that does not cast."""
    if column.type in times.TYPES:
        return "; see `date_format`" + (", `timezone`" if column.type == "TIMESTAMPTZ" else "") + " and `null_values`"
    return "; see `decimal` and `null_values`" if numbers.arrow_type(column.type) else "; see `null_values`"
