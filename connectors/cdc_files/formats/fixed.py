"""Lines that are cut at declared widths."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.extracts import Ending, Layout, Unreadable, plain
from cdc_files.content import Content
from cdc_files.formats import headers
from cdc_files.formats.blocks import Block, Malformed, block_of, joined
from cdc_files.formats.text import NOT_UTF8, Lines, Text

MAX_SHIFT = 8
"""How far off its length a line may be for its key to be looked for in each place."""


class FixedWidthReader:
    may_group_by_points = omits_nulls = False

    def __init__(self, content: Content, layout: Layout) -> None:
        self._layout, self.ending = layout, Ending()
        self._text = Text(content, layout.encoding, layout.footer, quote="")
        widths = layout.widths or ()
        self._spans = list(pairwise(accumulate(widths.values() if isinstance(widths, Mapping) else widths, initial=0)))
        self._length = self._spans[-1][1]
        head = self._text.head()
        searched = headers.SEARCHED_ROWS + (layout.header if type(layout.header) is int else 0)
        rows = [self._cut(_line(head, index)) for index in range(min(len(head), searched))]
        given = list(widths) if isinstance(widths, Mapping) else headers.given_names(layout)
        index = _header(rows, given, layout)
        self._skipped = 0 if index is None else index + 1
        self.header_cells: Sequence[str] = () if index is None else [cell or "" for cell in rows[index]]
        self.names: Sequence[str | None] = headers.named(given or self.header_cells, layout)
        if self.names and len(self.names) != len(self._spans):
            raise Unreadable(f"there are {len(self._spans)} widths for {len(self.names)} names", "Correct `widths`.")

    def blocks(self) -> Iterator[Block]:
        return map(self._block, self._text.blocks(after=self._skipped) if self.names else ())

    def _block(self, lines: Lines) -> Block:
        undecodable = np.isin(np.arange(len(lines)), lines.undecodable())
        texts = pc.utf8_rtrim(pc.if_else(undecodable, None, lines.binary).cast(pa.string()), "\r\n")
        is_ascii = pc.string_is_ascii(texts).fill_null(False).to_numpy(zero_copy_only=False)
        # Where bytes and characters differ, and bytes count, the line is cut in Python.
        is_narrow = is_ascii & (len(self._units(" ")) == 1)
        in_arrow = ~undecodable if self._layout.width_unit == "characters" else is_narrow
        fits = in_arrow & (pc.utf8_length(texts).fill_null(0).to_numpy() == self._length)
        fitting = texts.filter(fits)
        cells = [_sliced(fitting, start, end, bool(is_ascii.all())) for start, end in self._spans]
        rows, indexes, malformed = [], [], []
        for index in np.flatnonzero(~fits).tolist():
            text = _line(lines, index)
            if not (reason := NOT_UTF8 if undecodable[index] else self._fault(text)):
                rows.append(self._cut(text))
                indexes.append(index)
            elif text.strip():
                shifts = self._shifts(text) if not undecodable[index] else ()
                malformed.append(Malformed(lines.first + index, reason, text, [self._cut(text, n) for n in shifts]))
        kept = np.flatnonzero(fits)
        parts = [
            Block(cells, lines.first + kept, lambda picks: texts.take(kept[picks]), is_padded=True),
            block_of(rows, len(self._spans), [lines.first + n for n in indexes], lambda n: _line(lines, indexes[n])),
        ]
        if lines.is_last:
            is_cut = lines.is_cut(row.line for row in malformed if self._may_be_cut(row))
            # A line of the right length is whole, with or without its end.
            self.ending = Ending(not is_cut, is_cut)
        return joined(parts, malformed, is_last=lines.is_last)

    def _may_be_cut(self, row: Malformed) -> bool:
        return row.reason == NOT_UTF8 or len(self._units(row.raw)) <= self._length

    def _units(self, text: str) -> str | bytes:
        if self._layout.width_unit == "characters":
            return text
        return text.encode(self._encoding, "replace")

    @property
    def _encoding(self) -> str:
        return self._text.encoding or "utf-8"

    def _cut(self, text: str, shift: int = 0) -> list[str | None]:
        units = self._units(text)
        parts = (units[max(start + shift, 0) : max(end + shift, 0)] for start, end in self._spans)
        texts = (part if isinstance(part, str) else part.decode(self._encoding, "replace") for part in parts)
        return [text.strip(" ") or None for text in texts]

    def _fault(self, text: str) -> str | None:
        unit, length = self._layout.width_unit, len(self._units(text))
        if length == self._length:
            is_split = "".join(filter(None, self._cut(text))).count("\ufffd") > text.count("\ufffd")
            return "a column ends inside a character; see `widths`" if is_split else None
        other = {"characters": len(text), "bytes": len(text.encode(self._encoding, "replace"))}
        hint = next((f"; it would fit with `width_unit: {name}`" for name in other if other[name] == self._length), "")
        return f"the line has {length} {unit[:-1] if length == 1 else unit}, and not {self._length}{hint}"

    def _shifts(self, text: str) -> Sequence[int]:
        """How far the key may have moved. One that starts the line has not, unless the line is two."""
        surplus, key = len(self._units(text)) - self._length, set(map(plain, self._layout.key))
        places = [index for index, name in enumerate(self.names) if name and plain(name) in key]
        if places and places[-1] < len(places) and self._length + surplus - self._spans[places[-1]][1] >= 0:
            return [0] if 2 * surplus < self._length else []
        return range(min(surplus, 0), max(surplus, 0) + 1) if abs(surplus) <= MAX_SHIFT else []


def _line(lines: Lines, index: int) -> str:
    """A file that was converted twice ends its lines in two returns."""
    return lines.text(index).rstrip("\r")


def _sliced(texts: pa.Array, start: int, end: int, is_ascii: bool) -> pa.Array:
    if is_ascii:  # Characters are counted from each line's start, which is slow for a wide one.
        return pc.binary_slice(texts.view(pa.binary()), start, end).view(pa.string())
    return pc.utf8_slice_codeunits(texts, start, end)


def _header(rows: Sequence[headers.Row], given: Sequence[str] | None, layout: Layout) -> int | None:
    """Its index. Where the names are given, a file needs none."""
    first = next((index for index, row in enumerate(rows) if any(row)), None)
    if first is None:
        return None
    if (names := headers.given_names(layout)) is not None:
        return first if names and headers.given_lines(rows, names) else None
    if given and type(layout.header) is int:
        if layout.header > len(rows):
            raise headers.not_found(layout)
        return layout.header - 1  # It need not name anything, as with an HDR record.
    index = headers.find(rows, layout)
    if given:
        found = (n for n in (first, index) if n is not None and _is_header(rows[n], given))
        return next(found, (first if index is None else index) if layout.header else None)
    if index is None:
        raise headers.not_found(layout)
    return index


def _is_header(row: Sequence[str | None], names: Sequence[str]) -> bool:
    """A name may have been cut to its column's width."""
    pairs = zip(row, names, strict=False)
    return all(cell and plain(name).startswith(plain(cell)) for cell, name in pairs)
