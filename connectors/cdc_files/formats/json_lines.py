"""One JSON object a line. Arrow's reader would turn numbers into doubles, and fail a file for one bad line."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from cdc_engine.extracts import Ending, Layout, Unreadable, plain
from cdc_files.content import Content
from cdc_files.formats import headers
from cdc_files.formats.blocks import Block, Malformed, Number, as_json, block_of
from cdc_files.formats.text import NOT_UTF8, Lines, Text

BLOCK_BYTES = 4 << 20
MAX_ARRAY_BYTES = 256 << 20
"""A file that is one array is parsed whole."""

Parsed = tuple[list[dict[str, Any]], list[int], list[str], list[Malformed]]


def _without_twins(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(members := dict(pairs)) < len(pairs):
        raise ValueError("an object has a name twice")
    return members


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_twins, parse_float=Number, parse_int=Number, parse_constant=Number, strict=False
)


class JsonLinesReader:
    header_cells: Sequence[str] = ()
    may_group_by_points = False

    def __init__(self, content: Content, layout: Layout) -> None:
        self._layout, self._text, self.ending = layout, Text(content, layout.encoding), Ending()
        # Any line may bring a new name, so all are read once for those.
        spellings: dict[str, None] = {}
        for objects, *_ in self._parsed():
            for shape in dict.fromkeys(map(tuple, objects)):
                spellings |= dict.fromkeys(filter(_is_text, shape))
            if len(spellings) > headers.MAX_COLUMNS:
                break
        folded = {name: " ".join(name.lower().split()) for name in spellings}
        distinct = list(dict.fromkeys(folded.values()))
        self.names: Sequence[str | None] = headers.named(distinct, layout)
        self._places = {name: distinct.index(same) for name, same in folded.items()}

    def blocks(self) -> Iterator[Block]:
        return (self._block(*parsed) for parsed in self._parsed())

    def _block(
        self, objects: list[dict[str, Any]], lines: list[int], texts: list[str], malformed: list[Malformed]
    ) -> Block:
        rows, kept = [], []
        for index, (members, text) in enumerate(zip(objects, texts, strict=True)):
            row: list[str | None] = [None] * len(self.names)
            if "\\u" in text and not _is_text(as_json(members)):
                malformed.append(Malformed(lines[index], "an escape stands for half a character", text))
                continue
            for name, value in members.items():
                if row[place := self._places[name]] is not None:
                    malformed.append(Malformed(lines[index], "the row has a name twice, but for case", text, [row]))
                    break
                row[place] = value if value is None or isinstance(value, str) else as_json(value)
            else:
                rows.append(row)
                kept.append(index)
        numbers = [lines[index] for index in kept]
        return block_of(rows, len(self.names), numbers, lambda row: texts[kept[row]], malformed, has_numbers=True)

    def _parsed(self) -> Iterator[Parsed]:
        head = next(self._text.blocks(BLOCK_BYTES), None)
        if head and re.match(rb"\s*\[\s*[{\]]", head.data):
            yield self._array()
        else:
            yield from map(self._objects, self._text.blocks(BLOCK_BYTES))

    def _objects(self, lines: Lines) -> Parsed:
        parsed: Parsed = [], [], [], []
        objects, numbers, texts, malformed = parsed
        undecodable = set(lines.undecodable())
        for index, line in enumerate(lines.data.decode(errors="backslashreplace").split("\n")):
            if not (text := line.strip()):
                continue
            try:
                if index in undecodable:
                    raise ValueError(NOT_UTF8)
                if not isinstance(members := _DECODER.decode(text.removesuffix(",")), dict):
                    raise ValueError("the line is not a JSON object")
            except (ValueError, RecursionError) as error:
                reason = (
                    f"the line is not valid JSON: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
                )
                malformed.append(Malformed(lines.first + index, str(reason), text, self._guesses(text)))
            else:
                objects.append(members)
                numbers.append(lines.first + index)
                texts.append(text)
        is_cut = not lines.is_terminated and any(row.line == lines.first + len(lines) - 1 for row in malformed)
        # An object that parses is whole, with or without a line end.
        self.ending = Ending(not is_cut, is_cut)
        return parsed

    def _array(self) -> Parsed:
        data = bytearray()
        for lines in self._text.blocks():
            if len(data := data + lines.data) > MAX_ARRAY_BYTES:
                raise Unreadable(f"it is one JSON array of over {MAX_ARRAY_BYTES >> 20} MB", "Deliver JSON Lines.")
        try:
            objects = _DECODER.decode(data.decode())
            if not all(isinstance(item, dict) for item in objects):
                raise ValueError("an item is not an object")
        except ValueError as error:
            raise Unreadable(f"it is cut off, or is no JSON array of objects ({error})", "Deliver it again.") from None
        texts = [as_json(item).encode(errors="backslashreplace").decode() for item in objects]
        return objects, list(range(1, len(objects) + 1)), texts, []

    def _guesses(self, text: str) -> list[list[str | None]]:
        """The key of a line that does not parse, if the line shows it exactly once."""
        row: list[str | None] = []
        key = set(map(plain, self._layout.key))
        for name in getattr(self, "names", ()):
            pattern = rf'(?i)"{re.escape(name or "")}"\s*:\s*(?:"([^"\\]*)"|([-+.\w]+))\s*[,}}]'
            found = re.findall(pattern, text) if plain(name or "") in key else []
            row.append("".join(found[0]) if len(found) == 1 else None)
        return [row]


def _is_text(text: str) -> bool:
    return not re.search("[\ud800-\udfff]", text)
