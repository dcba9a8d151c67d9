"""One JSON object a line. Arrow's reader would turn numbers into doubles, and fail a file for one bad line."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cdc_engine.buffers import Mask
from cdc_engine.extracts import Ending, Layout, Unreadable, plain
from cdc_files.content import Content
from cdc_files.formats import headers
from cdc_files.formats.blocks import BLOCK_CELLS, Block, Malformed, Number, as_json, block_of
from cdc_files.formats.json_shapes import Shape
from cdc_files.formats.text import NOT_UTF8, Lines, Text

MAX_ARRAY_BYTES = 256 << 20
"""A file that is one array is parsed whole."""


class _Row(NamedTuple):
    line: int
    text: str
    members: dict[str, Any]
    fault: str | None = None


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has a name twice")
    return members


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_twins, parse_float=Number, parse_int=Number, parse_constant=Number, strict=False
)


class JsonLinesReader:
    header_cells: Sequence[str] = ()
    may_group_by_points, omits_nulls = False, True

    def __init__(self, content: Content, layout: Layout) -> None:
        self._text, self.ending = Text(content, layout.encoding, layout.footer), Ending()
        whole = Text(content, layout.encoding)
        is_array = re.match(rb"\s*\[\s*[{\]]", whole.head().data)
        self._array = _array(whole)[: -layout.footer or None] if is_array else None
        # Any line may bring a new name, so all are read once for those.
        folded: dict[str, str] = {}
        for names in self._spellings():
            folded |= {name: " ".join(name.lower().split()) for name in names if name not in folded}
            if len(folded) > headers.MAX_COLUMNS:
                break
        distinct = list(dict.fromkeys(folded.values()))
        self.names: Sequence[str | None] = headers.named(distinct, layout)
        self._places = {name: distinct.index(same) for name, same in folded.items()}
        self._key = {
            index: re.compile(rf'(?i)"{re.escape(name)}"\s*:\s*(?:"([^"\\]+)"|(-?\d[-+.\de]*))\s*[,}}]')
            for index, name in enumerate(distinct)
            if plain(name) in map(plain, layout.key)
        }

    def blocks(self) -> Iterator[Block]:
        if self._array is not None:
            yield from self._blocks(self._array)
            return
        for lines in self._text.blocks():
            shape, is_alike, others = _sorted(lines)
            if lines.is_last:
                # An object that parses is whole, with or without a line end.
                is_cut = lines.is_cut(row.line for row in others if row.fault)
                self.ending = Ending(not is_cut, is_cut)
            if shape:
                yield self._alike(shape, lines, is_alike)
            yield from self._blocks(others)

    def _spellings(self) -> Iterator[Iterable[str]]:
        if self._array is not None:
            yield from (row.members for row in self._array)
            return
        for shape, _, others in map(_sorted, self._text.blocks()):
            yield shape.names if shape else ()
            yield from dict.fromkeys(tuple(row.members) for row in others)

    def _alike(self, shape: Shape, lines: Lines, is_alike: Mask) -> Block:
        indexes = np.flatnonzero(is_alike)
        texts = lines.texts(indexes)
        cells, numbers = [pa.nulls(len(texts), pa.string())] * len(self.names), {}
        for name, (column, is_number) in zip(shape.names, shape.columns(texts), strict=True):
            cells[self._places[name]], numbers[self._places[name]] = column, is_number
        return Block(cells, lines.first + indexes, texts.take, numbers=numbers)

    def _blocks(self, rows: Sequence[_Row]) -> Iterator[Block]:
        size = BLOCK_CELLS // max(len(self.names), 1) + 1
        return (self._block(rows[start : start + size]) for start in range(0, len(rows), size))

    def _block(self, rows: Sequence[_Row]) -> Block:
        cells, kept, malformed = [], [], []
        for row in rows:
            try:
                cells.append(self._cells(row))
                kept.append(row)
            except (ValueError, RecursionError) as error:
                malformed.append(Malformed(row.line, _reason(error), row.text, [self._guess(row.text)]))
        lines = [row.line for row in kept]
        return block_of(cells, len(self.names), lines, lambda row: kept[row].text, malformed, has_numbers=True)

    def _cells(self, row: _Row) -> list[str | None]:
        if row.fault:
            raise ValueError(row.fault)
        cells: list[str | None] = [None] * len(self.names)
        for name, value in row.members.items():
            if cells[place := self._places[name]] is not None:
                raise ValueError("the row has a name twice, but for case")
            cells[place] = value if value is None or isinstance(value, str) else as_json(value)
        return cells

    def _guess(self, text: str) -> list[str | None]:
        """The key of a line that is rejected, if the line shows it exactly once."""
        found = {index: pattern.findall(text) for index, pattern in self._key.items()}
        # It may be two rows that have lost the line end between them.
        is_one = not re.search(r"\\x[89a-f]|\}\s*\{|[^\s,:\[]\{\s*\"", text)
        return ["".join(found[n][0]) if is_one and len(found.get(n, ())) == 1 else None for n in range(len(self.names))]


def _sorted(lines: Lines) -> tuple[Shape | None, Mask, list[_Row]]:
    """The first line's shape, the lines that have it, and all the others parsed."""
    undecodable = set(lines.undecodable())
    shape = Shape.of(lines.text(0)) if len(lines) else None
    is_alike = shape.matches(lines) if shape else np.zeros(len(lines), bool)
    is_alike[list(undecodable)] = False
    indexes = np.flatnonzero(~is_alike).tolist()
    texts = lines.data.decode(errors="backslashreplace").split("\n") if indexes else []
    others = [
        _Row(lines.first + index, text, {}, NOT_UTF8) if index in undecodable else _parsed(lines.first + index, text)
        for index in indexes
        if (text := texts[index].strip())
    ]
    return shape if is_alike.any() else None, is_alike, others


def _parsed(line: int, text: str) -> _Row:
    try:
        members = _DECODER.decode(text.removesuffix(","))
        if not isinstance(members, dict):
            raise ValueError("the line is not a JSON object")
        if re.search(r"\\u[dD]", text):
            as_json(members).encode()
    except (ValueError, RecursionError) as error:
        return _Row(line, text, {}, _reason(error))
    return _Row(line, text, members)


def _reason(error: Exception) -> str:
    match error:
        case json.JSONDecodeError():
            return f"the line is not valid JSON: {_complaint(error)}"
        case UnicodeEncodeError():
            return "an escape stands for half a character"
        case RecursionError():
            return "a value is nested too deeply"
    return str(error)


def _complaint(error: json.JSONDecodeError) -> str:
    """Some lead up to a position."""
    return error.msg.removesuffix(" at").removesuffix(" starting")


def _array(text: Text) -> list[_Row]:
    """Each item's number stands for its line."""
    data = bytearray()
    for lines in text.blocks():
        data += lines.data
        if len(data) > MAX_ARRAY_BYTES:
            raise Unreadable(f"it is one JSON array of over {MAX_ARRAY_BYTES >> 20} MB", "Deliver JSON Lines.")
    try:
        texts = [as_json(item).encode(errors="backslashreplace").decode() for item in _DECODER.decode(data.decode())]
    except (ValueError, RecursionError) as error:
        why = _complaint(error) if isinstance(error, json.JSONDecodeError) else _reason(error)
        raise Unreadable(f"it is cut off, or is no JSON array of objects ({why})", "Deliver it again.") from None
    return [_parsed(number, item) for number, item in enumerate(texts, 1)]
