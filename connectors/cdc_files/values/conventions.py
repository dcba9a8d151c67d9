"""Settles, for one file, whether 1,234 is over a thousand, and whether 01/02/2024 is in February.

The values that can be read in just one way decide for those that can be read in two. Where there are none, the
table's other files do.
"""

import operator
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Mask
from cdc_engine.changes import Column
from cdc_engine.extracts import Ambiguous, Habits, Layout
from cdc_files.formats.blocks import Block, Reader
from cdc_files.values import as_mask, bytes_of, numbers, times

_CLEAR = 10
"""By how many times one reading must outnumber the other, whose values are then rejected as mistakes."""


class _Evidence(NamedTuple):
    for_usual: Mask
    for_other: Mask
    assumed: Mask
    """Values that either reading would take, with different results, where the usual one is a safe default."""
    doubtful: Mask
    """Those for which it is not."""


class _Tally(NamedTuple):
    for_usual: int = 0
    for_other: int = 0
    assumed: int = 0
    doubtful: int = 0
    example: str | None = None
    """The first value that has two readings, and where it is."""

    def plus(self, other: "_Tally") -> "_Tally":
        usual, rest, assumed, doubtful = map(operator.add, self[:4], other[:4])
        return _Tally(usual, rest, assumed, doubtful, self.example or other.example)

    @property
    def is_enough(self) -> bool:
        return self.for_usual + self.for_other >= _CLEAR

    @property
    def is_clear(self) -> bool:
        usual, other = self.for_usual, self.for_other
        if other > usual:
            # One stray 1,5 must not multiply a column of 1.234 by a thousand.
            return other >= max(_CLEAR * usual, self.assumed)
        return usual >= max(_CLEAR * other, 1) or not self.doubtful


class _Question:
    """Which of two readings the file follows."""

    def __init__(
        self, reader: Reader, tally: Callable[[Block], _Tally], habit: bool | None, doubt: str, remedy: str
    ) -> None:
        self._reader, self._count, self._habit, self._doubt, self._remedy = reader, tally, habit, doubt, remedy
        self._tally, self._is_settled = _Tally(), False
        self._counted: Block | None = None

    def is_usual(self, block: Block) -> bool:
        if not self._is_settled and block is not self._counted:
            tally = self._tally.plus(self._count(block))
            if tally.example and not tally.is_enough:
                tally = self._survey(tally.example)
            if tally.doubtful and not any(tally[:2]) and self._habit is not None:
                tally = _Tally(int(self._habit), int(not self._habit), example=tally.example)
            if tally.example and not tally.is_clear:
                raise Ambiguous(f"{tally.example} may have {self._doubt}", self._remedy)
            self._tally, self._counted = tally, block
            self._is_settled = bool(tally.example) or max(tally[:2]) >= _CLEAR * max(min(tally[:2]), 1)
        return self._tally.for_usual >= self._tally.for_other

    @property
    def answer(self) -> bool | None:
        """Whether it is the usual one, if the blocks so far have shown that clearly."""
        usual, other = self._tally[:2]
        return usual > other if max(usual, other) >= max(_CLEAR * min(usual, other), 1) else None

    def _survey(self, example: str) -> _Tally:
        """From the start, and as far as it takes."""
        tally = _Tally()
        for block in self._reader.blocks():
            if (tally := tally.plus(self._count(block))).is_enough and tally.example:
                break
        return tally._replace(example=tally.example or example)


class Conventions:
    def __init__(self, reader: Reader, layout: Layout, columns: Mapping[int, Column]) -> None:
        self._reader, self._layout, self._columns = reader, layout, columns
        self._point = _Question(
            reader,
            lambda block: self._tally(block, self._weigh_numbers),
            layout.habits.has_decimal_point,
            "a decimal mark or a thousands one",
            'Set `decimal` to "." or ",".',
        )
        self._day_first = _Question(
            reader,
            lambda block: self._tally(block, _weigh_dates),
            layout.habits.is_day_first,
            "the day first or the month",
            'Set `date_format` to "%d/%m/%Y", "%m/%d/%Y" or the like.',
        )

    @property
    def habits(self) -> Habits:
        return Habits(self._point.answer, self._day_first.answer)

    def decimal_mark(self, block: Block) -> str:
        return self._layout.decimal or ("." if self._point.is_usual(block) else ",")

    def is_day_first(self, block: Block) -> bool:
        return bool(self._layout.date_format) or self._day_first.is_usual(block)

    def _tally(self, block: Block, weigh: Callable[[Column, pa.Array], _Evidence | None]) -> _Tally:
        tally = _Tally()
        for index, column in self._columns.items():
            texts, is_native = block.cells[index], block.numbers.get(index)
            if column.type == "VARCHAR" or (is_native is not None and is_native.all()):
                continue
            if is_native is not None:
                texts = pc.if_else(is_native, None, texts)
            if self._layout.null_values:
                is_null = pc.is_in(pc.utf8_trim_whitespace(texts), pa.array(self._layout.null_values))
                texts = pc.if_else(is_null, None, texts)
            if evidence := weigh(column, texts):
                example = None
                for row in np.flatnonzero(evidence.doubtful | evidence.assumed)[:1]:
                    value = "a value" if self._layout.is_secret else f"`{texts[row]}`"
                    example = f"{value} in column {column.name} on line {block.lines[row]}"
                usual, other, assumed, doubtful = (int(mask.sum()) for mask in evidence)
                tally = tally.plus(_Tally(usual, other, assumed, doubtful, example))
        return tally

    def _weigh_numbers(self, column: Column, texts: pa.Array) -> _Evidence | None:
        type_ = numbers.arrow_type(column.type)
        if not type_ or not ((bytes_of(texts) | 2) == ord(".")).any():  # A point, or a comma.
            return None
        texts = pc.utf8_trim_whitespace(texts)
        has_comma = as_mask(pc.match_substring(texts, ","))
        by_point, by_comma = numbers.is_spelt_with(texts, "."), numbers.is_spelt_with(texts, ",")
        is_open = by_point & by_comma & (has_comma | as_mask(pc.match_substring(texts, ".")))
        is_suspect = has_comma | (self._reader.may_group_by_points or pa.types.is_integer(type_))
        return _Evidence(by_point & ~by_comma, by_comma & ~by_point, is_open & ~is_suspect, is_open & is_suspect)


def _weigh_dates(column: Column, texts: pa.Array) -> _Evidence | None:
    if column.type not in times.TYPES:
        return None
    firsts, marks, seconds, years = pc.extract_regex(pc.utf8_trim_whitespace(texts), times.EITHER_WAY).flatten()
    first, second, year = (part.cast(pa.int64()).fill_null(0).to_numpy() for part in (firsts, seconds, years))
    low, high = np.minimum(first, second), np.maximum(first, second)
    is_date = (low > 0) & (low <= 12) & (high <= 31)
    # A day that its month does not have is a mistake, and shows nothing.
    late = np.flatnonzero(is_date & (high > 28))
    months = ((year[late] - 1970) * 12 + low[late] - 1).astype("datetime64[M]")
    is_date[late] = (months.astype("datetime64[D]") + (high[late] - 1)).astype(months.dtype) == months
    is_open = is_date & (high <= 12) & (low != high)
    # With points between them, the day comes first wherever dates are written so.
    has_points = as_mask(pc.equal(marks, "."))
    return _Evidence(is_date & (first > 12), is_date & (second > 12), is_open & has_points, is_open & ~has_points)
