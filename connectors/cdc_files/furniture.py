"""Tells the lines that belong to a report's page rather than to its table."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Mask
from cdc_engine.changes import Column
from cdc_files.formats.blocks import Block, Malformed, Reader
from cdc_files.values import as_mask, numbers, trimmed

_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum(me)?:?|gesamt(summe)?:?")
_COUNT = re.compile(r"\(\d+ (rows?|row\(s\))( affected)?\)")
"""As psql and sqlcmd end their output."""
_RULE = re.compile(r"(?=.*(--|==))[-=+|,;\s]+")
_IS_RULE, _IS_COUNT, _IS_TOTAL = "it only underlines the header", "it only counts the rows", "it is a row of totals"


class Furniture:
    def __init__(self, reader: Reader, columns: Mapping[int, Column]) -> None:
        self._reader, self._columns = reader, columns
        self.ends_the_file = False
        """Whether the last line is a count or a total, so that no row is cut off."""

    def among_rows(self, block: Block, texts: Sequence[pa.Array], is_filled: Mask) -> Iterator[tuple[Mask, str]]:
        """Each kind, with its reason."""
        if not (self._reader.header_cells and is_filled.any()):
            return
        named = [(cell, column) for cell, column in zip(self._reader.header_cells, texts, strict=False) if cell]
        if named[1:] and as_mask(pc.equal(named[0][1], named[0][0])).any():
            repeats = np.logical_and.reduce([as_mask(pc.equal(column, cell)) for cell, column in named])
            is_filled = is_filled & ~repeats
            yield repeats, "it repeats the header"
        if not len(rows := np.flatnonzero(is_filled)):
            return
        if self._is_rule(self._filled(texts, first := rows[block.lines[rows].argmin()])):
            yield block.lines == block.lines[first], _IS_RULE
        if block.is_last and (reason := self._closing(block, texts, last := rows[block.lines[rows].argmax()])):
            self.ends_the_file = all(row.line < block.lines[last] for row in block.malformed)
            yield block.lines == block.lines[last], reason

    def among_malformed(self, block: Block) -> dict[int, str]:
        """The reasons, by line."""
        reasons = {row.line: reason for row in block.malformed if (reason := _of_malformed(row))}
        if reasons and block.is_last:
            last = max(block.lines.max(initial=0), *(row.line for row in block.malformed))
            self.ends_the_file |= reasons.get(last) == _IS_COUNT
        return reasons

    def _filled(self, texts: Sequence[pa.Array], row: int) -> dict[int, str]:
        return {index: text for index in self._columns if (text := texts[index][row].as_py())}

    def _is_rule(self, filled: Mapping[int, str]) -> bool:
        """A single dash is also a common way to write no value."""
        is_drawn = all(re.fullmatch("-+|=+", text) for text in filled.values())
        return len(filled) > 1 and is_drawn and max(map(len, filled.values())) > 1

    def _closing(self, block: Block, texts: Sequence[pa.Array], row: int) -> str | None:
        """Total may be a name, so a row that has all its values, and could be sound, must add up too."""
        if not (filled := self._filled(texts, row)):
            return None
        label = filled.pop(min(filled))
        if not filled:
            return _IS_COUNT if _COUNT.fullmatch(label) else None
        if not (_TOTAL.fullmatch(label) and all(re.fullmatch(r"[-+(]?[\d.,' ]+[-)%]?", t) for t in filled.values())):
            return None
        is_odd = len(filled) + 1 < len(self._columns) or self._columns[min(self._columns)].type != "VARCHAR"
        return _IS_TOTAL if is_odd or self._adds_up(filled, block.lines[row]) else None

    def _adds_up(self, totals: Mapping[int, str], line: int) -> bool:
        """Reads the file again, so that the many without such a line pay nothing."""
        sums = {(index, mark): 0.0 for index in totals for mark in ".,"}
        for block in self._reader.blocks():
            for index, mark in sums:
                sums[index, mark] += _sum(block.cells[index].filter(block.lines < line), mark)
        return all(
            any(_is_near(sums[index, mark], pa.array([text]), mark) for mark in ".,") for index, text in totals.items()
        )


def _of_malformed(row: Malformed) -> str | None:
    if _COUNT.fullmatch(row.raw.strip()):
        return _IS_COUNT
    return _IS_RULE if _RULE.fullmatch(row.raw) else None


def _sum(texts: pa.Array, mark: str) -> float:
    return pc.sum(numbers.cast(trimmed(texts), pa.float64(), mark, None)).as_py() or 0.0


def _is_near(expected: float, text: pa.Array, mark: str) -> bool:
    return bool(numbers.is_spelt_with(text, mark)[0]) and math.isclose(expected, _sum(text, mark), abs_tol=1e-6)
