"""One column of a block, in its declared type."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Mask
from cdc_engine.changes import Column
from cdc_engine.extracts import Layout
from cdc_files.formats.blocks import Block
from cdc_files.values import as_mask, bytes_of, numbers, times
from cdc_files.values.conventions import Conventions

_TRUE, _FALSE = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")
_UUID = r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"


def texts_of(block: Block, index: int, is_text: bool, layout: Layout) -> pa.Array:
    """With NULL for all that stands for no value."""
    texts = block.cells[index]
    if (block.is_padded or not is_text) and _has_edges(texts):
        texts = pc.ascii_trim(texts, " ") if is_text else pc.utf8_trim_whitespace(texts)
        texts = pc.if_else(pc.equal(texts, ""), None, texts)
    if layout.null_values:
        texts = pc.if_else(pc.is_in(texts, pa.array(layout.null_values)), None, texts)
    return texts


def cast(
    texts: pa.Array, column: Column, native: Mask | None, block: Block, layout: Layout, conventions: Conventions
) -> pa.Array:
    if type_ := numbers.arrow_type(column.type):
        return numbers.cast(texts, type_, conventions.decimal_mark(block), native)
    if column.type in times.TYPES:
        # A declared format may look like ISO, with the day before the month.
        if not layout.date_format and (iso := times.cast_iso(texts, column.type, layout.timezone)) is not None:
            return iso
        spellings = times.patterns(layout.date_format, conventions.is_day_first(block))
        return times.cast(texts, column.type, layout.timezone, spellings)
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


def _has_edges(texts: pa.Array) -> bool:
    """Whether any text may be empty, or start or end with a space. Most columns are spared the trimming."""
    offsets = np.frombuffer(texts.buffers()[1] or bytes(4), np.int32)[texts.offset :][: len(texts) + 1]
    data, is_filled = bytes_of(texts), offsets[1:] > offsets[:-1]
    if is_filled.sum() + texts.null_count < len(texts) or not len(data):
        return bool(as_mask(texts.is_valid()).any())
    edges = data.view(np.int8).take(np.concatenate([offsets[:-1], offsets[1:] - 1]), mode="clip")
    return bool(edges.min(initial=127) <= ord(" "))
