"""Settles, for one file, whether 1,234 is over a thousand, and whether 01/02/2024 is in February.

The first block that has a value which can be read in only one way decides. Nothing else counts.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Mask
from cdc_engine.changes import Column
from cdc_engine.extracts import Layout, Unreadable
from cdc_files.formats.blocks import Block, Reader
from cdc_files.values import as_mask, bytes_of, numbers, times


class _Evidence(NamedTuple):
    for_first: Mask
    for_second: Mask
    is_open: Mask
    """Values that either reading would take, with different results."""
    needs_proof: Mask
    """Those of them for which the first reading is no safe default."""


class _Tally(NamedTuple):
    first: int = 0
    second: int = 0
    is_open: bool = False
    doubt: str | None = None
    """The first value that needs proof, and where it is."""


Weigh = Callable[[Column, pa.Array], _Evidence | None]


class Conventions:
    def __init__(self, reader: Reader, layout: Layout, columns: Iterable[tuple[int, Column]]) -> None:
        self._reader, self._layout, self._columns = reader, layout, list(columns)
        self._mark, self._day_first = layout.decimal, True if layout.date_format else None

    def decimal_mark(self, block: Block) -> str:
        if not self._mark:
            first, second, is_open, doubt = self._survey(block, self._weigh_numbers)
            if doubt and first == second:
                raise Unreadable(f"{doubt} may have a decimal mark or a thousands one", 'Set `decimal` to "." or ",".')
            self._mark = "," if second > first else "." if first or is_open else None
        return self._mark or "."

    def is_day_first(self, block: Block) -> bool:
        if self._day_first is None:
            first, second, is_open, doubt = self._survey(block, self._weigh_dates)
            if (doubt and not (first or second)) or (is_open and first and second):
                raise Unreadable(
                    f"{doubt or 'a date'} may have the day first or the month",
                    'Set `date_format` to "%d/%m/%Y", "%m/%d/%Y" or the like.',
                )
            self._day_first = first >= second if first or second or is_open else None
        return self._day_first is not False

    def _survey(self, block: Block, weigh: Weigh) -> _Tally:
        tally = self._tally(block, weigh)
        if tally.is_open and not (tally.first or tally.second):
            for other in (self._tally(each, weigh) for each in self._reader.blocks()):
                tally = other._replace(is_open=True, doubt=tally.doubt or other.doubt)
                if tally.first or tally.second:
                    break
        return tally

    def _tally(self, block: Block, weigh: Weigh) -> _Tally:
        tally = _Tally()
        for column, texts, evidence in self._evidence(block, weigh):
            doubt = None
            for row in np.flatnonzero(evidence.needs_proof)[:1]:
                value = "a value" if self._layout.is_secret else f"`{texts[row]}`"
                doubt = f"{value} in column {column.name} on line {block.lines[row]}"
            first, second, is_open = (int(mask.sum()) for mask in evidence[:3])
            tally = _Tally(tally[0] + first, tally[1] + second, tally.is_open or is_open > 0, tally.doubt or doubt)
        return tally

    def _evidence(self, block: Block, weigh: Weigh) -> Iterator[tuple[Column, pa.Array, _Evidence]]:
        for index, column in self._columns:
            texts = block.cells[index]
            if index in block.numbers:
                texts = pc.if_else(block.numbers[index], None, texts)
            if evidence := weigh(column, texts):
                yield column, texts, evidence

    def _weigh_numbers(self, column: Column, texts: pa.Array) -> _Evidence | None:
        type_ = numbers.arrow_type(column.type)
        if not type_ or not ((bytes_of(texts) | 2) == ord(".")).any():  # A point, or a comma.
            return None
        texts = pc.utf8_trim_whitespace(texts)
        has_comma = as_mask(pc.match_substring(texts, ","))
        by_point, by_comma = numbers.is_spelt_with(texts, "."), numbers.is_spelt_with(texts, ",")
        is_open = by_point & by_comma & (has_comma | as_mask(pc.match_substring(texts, ".")))
        is_suspect = self._reader.may_group_by_points or pa.types.is_integer(type_)
        return _Evidence(by_point & ~by_comma, by_comma & ~by_point, is_open, is_open & (has_comma | is_suspect))

    def _weigh_dates(self, column: Column, texts: pa.Array) -> _Evidence | None:
        if column.type not in times.TYPES:
            return None
        found = pc.extract_regex(pc.utf8_trim_whitespace(texts), times.EITHER_WAY)
        texts, marks, others = found.flatten()
        first, second = (part.cast(pa.int64()).fill_null(0).to_numpy() for part in (texts, others))
        is_open = (np.minimum(first, second) > 0) & (np.maximum(first, second) <= 12) & (first != second)
        # With points between them, the day comes first wherever dates are written so.
        has_points = as_mask(pc.equal(marks, "."))
        return _Evidence((first > 12) & (second <= 12), (second > 12) & (first <= 12), is_open, is_open & ~has_points)
