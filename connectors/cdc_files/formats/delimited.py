"""Delimited text. Arrow parses the lines that are plainly one row each, and `records` takes the rest."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from cdc_engine.buffers import Mask, Offsets
from cdc_engine.extracts import Ending, Layout, Unreadable, plain
from cdc_files.content import Content
from cdc_files.formats import headers
from cdc_files.formats.blocks import Block, Malformed, block_of, joined
from cdc_files.formats.records import Fields, Grammar, guesses
from cdc_files.formats.text import NOT_UTF8, Lines, Text

_DELIMITERS = (",", ";", "\t", "|", "\x01", "\x1f", "~", "^", "¦")
_STAND_IN = "\x1e"
"""For a delimiter of several bytes, which Arrow does not take."""
MAX_ROW_BYTES = 16 << 20
"""A quote that is still open after this much is a stray one."""


class DelimitedReader:
    omits_nulls = False

    def __init__(self, content: Content, layout: Layout) -> None:
        self._layout, self._text = layout, Text(content, layout.encoding, layout.footer, layout.quote)
        self.ending = Ending()
        head = self._text.head()
        delimiters = [layout.delimiter] if layout.delimiter else [d for d in _DELIMITERS if d.encode() in head.data]
        grammars = [Grammar(delimiter, layout.quote) for delimiter in delimiters or ","]
        self._grammar = max(grammars, key=lambda grammar: self._score(grammar.first_rows(head, layout)))
        self.may_group_by_points = self._grammar.delimiter == ";"

        rows, self._skipped = self._grammar.first_rows(head, layout), 0
        if header := headers.given_names(layout):
            self._skipped = headers.given_lines(rows, header)
            rows = rows[self._skipped :]
        elif layout.delimiter:
            _check_delimiter(head, rows, layout)
        if not header and any(map(any, rows)):
            if (index := headers.find(rows, layout)) is None:
                raise headers.not_found(layout)
            header, rows = [cell or "" for cell in rows[index]], rows[index + 1 :]
            self._skipped = index + 1 + sum(cell.count("\n") for cell in header)
        header = list(header or ())
        self.header_cells: Sequence[str] = header
        rows = [row for row in rows if any(row)]
        if rows and all(len(row) == len(header) + 1 and not row[-1] for row in rows):
            header = [*header, ""]
        elif rows and header[-1:] == [""] and all(len(row) < len(header) for row in rows):
            header = header[:-1]
        self.names: Sequence[str | None] = headers.named(header, layout, rows)
        self._key = [index for index, name in enumerate(self.names) if name and _is_key(name, layout)]

    def blocks(self) -> Iterator[Block]:
        left = Lines(b"", 0)
        for lines in self._text.blocks(after=self._skipped) if self.names else ():
            if left.data:
                lines = replace(lines, data=left.data + lines.data, first=left.first)
            block, end = self._block(lines)
            left = lines.since(end)
            yield block

    def _score(self, rows: list[Fields]) -> tuple[int, bool, int, int]:
        """The right delimiter shows the known names, and gives many rows the header's width."""
        given, index = headers.given_names(self._layout), headers.find(rows, self._layout)
        header = given or ([] if index is None else rows[index])
        alike = sum(len(row) == len(header) for row in rows)
        return headers.fit(header, self._layout), len(header) > 1, alike, len(header)

    def _block(self, lines: Lines) -> tuple[Block, int]:
        """Also the first line of a row that goes on in the next block."""
        grammar, width, undecodable = self._grammar, len(self.names), set(lines.undecodable())
        is_bare = grammar.bare_lines(lines) & (grammar.suits_arrow or _STAND_IN.encode() not in lines.data)
        for_arrow = is_bare.copy() if is_bare.all() else is_bare | grammar.plain_lines(lines)
        for_arrow[list(undecodable)] = False
        rows, spans, malformed, end = [], [], [], len(lines)
        too_wide: set[int] = set()

        def take(index: int, fields: Fields | None, after: int) -> int:
            if fields and len(fields) != width and self._has_rows(lines, index + 1, after - 1):
                fields, after = None, index + 1  # A stray quote has swallowed them.
            if fields and len(fields) == width and undecodable.isdisjoint(range(index, after)):
                rows.append(fields)
                spans.append((index, after))
            elif fields is None or any(fields):
                malformed.append(self._malformed(lines, index, after, fields))
                too_wide.update([lines.first + index] if len(fields or ()) > width else [])
            return after

        taken = 0
        for index in np.flatnonzero(~for_arrow).tolist():
            if index >= taken:
                fields, after = grammar.record(lines, index, width)
                if not (after or lines.is_last) and len(lines.data) - lines.offsets[index] < MAX_ROW_BYTES:
                    for_arrow[(end := index) :] = False
                    break
                for_arrow[index : (taken := take(index, fields, after or index + 1))] = False
        parts = []
        # Once Arrow has taken the quotes off, the spaces inside them could not be told from padding.
        for is_chosen, is_padded in ((for_arrow & is_bare, True), (for_arrow & ~is_bare, False)):
            part, misfits = self._parsed(lines, is_chosen)
            parts += [replace(part, is_padded=is_padded)] if part else []
            for index in misfits:
                take(index, grammar.record(lines, index, width)[0], index + 1)
        if lines.is_last:
            is_cut = lines.is_cut(row.line + row.raw.count("\n") for row in malformed if row.line not in too_wide)
            self.ending = Ending(lines.is_terminated, is_cut)
        starts = [lines.first + start for start, _ in spans]
        parts.append(block_of(rows, width, starts, lambda row: lines.text(*spans[row])))
        return joined(parts, malformed, is_last=lines.is_last), end

    def _has_rows(self, lines: Lines, start: int, end: int) -> bool:
        """Whether any of these lines has enough delimiters to be a row."""
        return any(lines.text(n).count(self._grammar.delimiter) >= len(self.names) - 1 for n in range(start, end))

    def _parsed(self, lines: Lines, is_plain: Mask) -> tuple[Block | None, list[int]]:
        """Those of the lines that have the right number of fields, and the indexes of those that do not."""
        indexes: Offsets = np.flatnonzero(is_plain)
        if not len(indexes):
            return None, []
        data = lines.data if len(indexes) == len(lines) else lines.binary.filter(is_plain).buffers()[2]
        delimiter = self._grammar.delimiter
        if not self._grammar.suits_arrow:
            data, delimiter = bytes(data).replace(delimiter.encode(), _STAND_IN.encode()), _STAND_IN
        names, misfits = [str(index) for index in range(len(self.names))], list[int]()

        def skip(row: csv.InvalidRow) -> str:
            misfits.append(row.number - 1)
            return "skip"

        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=self._grammar.quote or False,
                ignore_empty_lines=False,
                invalid_row_handler=skip,
            ),
            csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        if table.num_rows + len(misfits) != len(indexes):
            # Arrow also ends a row at a lone carriage return.
            has_return = pc.match_substring_regex(lines.binary, r"\r[^\n]").to_numpy(zero_copy_only=False) & is_plain
            block, others = (
                self._parsed(lines, is_plain & ~has_return) if has_return.any() else (None, indexes.tolist())
            )
            return block, [*others, *np.flatnonzero(has_return).tolist()]
        kept = np.delete(indexes, misfits)

        cells = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
        return Block(cells, lines.first + kept, lambda rows: lines.texts(kept[rows])), indexes[misfits].tolist()

    def _malformed(self, lines: Lines, index: int, after: int, fields: Fields | None) -> Malformed:
        raw, width, quote = lines.text(index, after), len(self.names), self._grammar.quote
        unsure = r"\\x[89a-f]" + (f"|{quote}" if fields is None else "")
        if fields is None:
            reason = "a quote is not closed, or has text after it; see `quote`"
            fields = [field.strip(f" {quote}") or None for field in raw.split(self._grammar.delimiter)]
        else:
            count = "1 field" if len(fields) == 1 else f"{len(fields)} fields"
            reason = NOT_UTF8 if len(fields) == width else f"the row has {count}, and not {width}"
        is_lost = (
            "\r" in raw.replace("\r\n", "").rstrip("\r")
            or self._has_rows(lines, index + 1, after)
            or any(re.search(unsure, fields[part] or "") for part in self._key if part < len(fields))
        )
        possible = () if is_lost else guesses(fields, width, self._key, self._grammar.delimiter)
        return Malformed(lines.first + index, reason, raw, possible)


def _check_delimiter(head: Lines, rows: Sequence[Fields], layout: Layout) -> None:
    """A wrong one would make a single column of all. Only a known name may have another delimiter in it."""
    filled = [index for index in range(len(rows)) if head.text(index).strip()]
    is_divided = 2 * sum(len(row) > 1 for row in rows) > len(filled)
    if not filled or is_divided or layout.key or any(headers.fit(row, layout) for row in rows):
        return
    index = layout.header - 1 if type(layout.header) is int and layout.header - 1 in filled else filled[0]
    if len(rows[index]) > 1:
        return
    for other in _DELIMITERS:
        if len(Grammar(other, layout.quote).record(head, index)[0] or ()) > 1:
            problem = f"its header is divided by {other!r}, and not by {layout.delimiter!r}"
            raise Unreadable(problem, "Correct or remove `delimiter`. If that is one name, put it under `columns`.")


def _is_key(name: str, layout: Layout) -> bool:
    return plain(name) in map(plain, layout.key)
