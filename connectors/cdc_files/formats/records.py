"""The grammar of a delimited row, for the lines that Arrow would refuse or misread."""

import re
from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np
import pyarrow.compute as pc

from cdc_engine.buffers import Mask
from cdc_engine.extracts import Layout
from cdc_files.formats.headers import MAX_COLUMNS, SEARCHED_ROWS
from cdc_files.formats.text import Lines

MAX_SURPLUS = 4
"""With more fields too many than this, a row's key is not looked for."""

Fields = list[str | None]


class Grammar:
    """Spaces around a field are no part of it, unless they are inside its quotes."""

    def __init__(self, delimiter: str, quote: str) -> None:
        self.delimiter, self.quote = delimiter, quote
        self.suits_arrow = len(delimiter.encode()) == 1
        between, pad = re.escape(delimiter), "" if " " in delimiter else " *+"
        # Without quoting, a byte that UTF-8 never has stands in for the quote.
        mark = quote or r"\xff"
        inside = f"(?:[^{mark}]++|{mark}{mark})*+"
        bare = f"[^{between}\n]*+" if self.suits_arrow else f"(?:(?!{between})[^\n])*+"
        field = f"{pad}(?:{mark}({inside}){mark}{pad}\r*+|(?!{mark})({bare}))"
        self._field = re.compile(f"{field}(?:({between})|\n)".encode())
        self._unclosed = re.compile(rf"{pad}{mark}{inside}\Z".encode())

    def bare_lines(self, lines: Lines) -> Mask:
        """Those without a quote."""
        if not (self.quote and self.quote.encode() in lines.data):
            return np.ones(len(lines), bool)
        return ~np.array(pc.match_substring_regex(lines.binary, self.quote), bool)

    def plain_lines(self, lines: Lines) -> Mask:
        """Those that are a whole row, with no spaces around a field."""
        if not self.suits_arrow:
            return np.zeros(len(lines), bool)
        between, mark = rf"\x{ord(self.delimiter):02x}", self.quote
        stops = rf"{between}\r\n"
        field = rf"(?:{mark}(?:[^{mark}\r\n]|{mark}{mark})*{mark}|[^{stops} {mark}](?:[^{stops}]*[^{stops} ])?)?"
        matches = pc.match_substring_regex(lines.binary, rf"^{field}(?:{between}{field})*\r?\n$")
        return np.array(matches, bool)

    def record(self, lines: Lines, index: int, width: int = MAX_COLUMNS) -> tuple[Fields | None, int | None]:
        """The row that starts at a line, or None if its quotes are wrong.

        Also the line after it, or None if it is still inside quotes where the lines end.
        """
        start, first_end = lines.offsets[index : index + 2].tolist()
        position, fields = start, Fields()
        while match := self._field.match(lines.data, position):
            quoted, bare, goes_on = match.groups()
            text = (bare.rstrip(b" \r") if quoted is None else quoted).decode(errors="backslashreplace")
            fields.append((text if quoted is None else text.replace(2 * self.quote, self.quote)) or None)
            position = match.end()
            if not goes_on:
                return fields, index + lines.data.count(b"\n", start, position)
            if position > first_end and len(fields) > width + MAX_SURPLUS:
                return None, index + 1  # Or else every line could lead to the last.
        return None, None if self._unclosed.match(lines.data, position) else index + 1

    def first_rows(self, lines: Lines, layout: Layout) -> list[Fields]:
        """One for each line, and empty for a line that starts none."""
        rows: list[Fields] = []
        wanted = SEARCHED_ROWS + (layout.header if type(layout.header) is int else 0)
        while len(rows) < min(len(lines), wanted):
            fields, after = self.record(lines, len(rows))
            is_hint = bool(re.fullmatch("(?i)sep=.", lines.text(len(rows))))
            rows += [[] if is_hint else fields or [], *[[]] * ((after or 0) - len(rows) - 1)]
        return rows


def guesses(fields: Fields, width: int, key: Sequence[int], delimiter: str) -> list[Fields]:
    """Rows with each key that a row of the wrong width may have had, given the indexes of the key's columns."""

    def row(values: Sequence[str | None]) -> Fields:
        by_index = dict(zip(key, values, strict=True))
        return [by_index.get(index) for index in range(width)]

    surplus = len(fields) - width
    if surplus < 0:
        # Any field may be the missing one, so only a key that leads the row can be trusted.
        is_word = len(fields) > 1 or not re.search(r"[\s,;|]", fields[0] or "")
        return [row(fields[: len(key)])] if is_word and max(key, default=0) < min(len(key), len(fields)) else []
    if surplus > MAX_SURPLUS or surplus >= max(width - 1, 2):
        return []  # It may be two rows that have lost the line end between them.
    found = set()
    # Each stray delimiter lies in one of the columns, and moves all after it along.
    for strays in combinations_with_replacement(sorted({*key, *(n - 1 for n in key if n), width - 1}), surplus):
        spans = [(n + sum(stray < n for stray in strays), 1 + strays.count(n)) for n in key]
        parts = [[field or "" for field in fields[start : start + size]] for start, size in spans]
        found |= {tuple(joint.join(part) or None for part in parts) for joint in (delimiter, f"{delimiter} ")}
    return list(map(row, found))
