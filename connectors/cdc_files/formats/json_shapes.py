"""Cuts, without Python, the JSON lines that are flat and written just as a sample is. Most files have no others."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Mask
from cdc_files.formats.text import Lines
from cdc_files.values import as_mask

# Half a character may be all that an escape from \ud800 on stands for, so those are left to the parser.
_STRING = r'"(?:[^"\\\n]|\\["\\/bfnrt]|\\u(?:[0-9a-cA-CefEF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2})*"'
_VALUE = rf"(?:{_STRING}|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null)"
_MAX_NAMES = 100


@dataclass(frozen=True)
class Shape:
    names: tuple[str, ...]
    space: str
    """What follows each colon and comma."""

    @classmethod
    def of(cls, line: str) -> "Shape | None":
        try:
            members = json.loads(line, parse_int=str)
        except (ValueError, RecursionError):
            return None
        names = tuple(members) if isinstance(members, dict) else ()
        # With such names, the text between two values cannot also be inside one.
        are_simple = all(re.fullmatch(r"(?a)\w[\w -]*", name) for name in names)
        if not (are_simple and 0 < len({" ".join(name.lower().split()) for name in names}) == len(names) <= _MAX_NAMES):
            return None
        return cls(names, " " if line.startswith(f'{{"{names[0]}": ') else "")

    def matches(self, lines: Lines) -> Mask:
        members = f",{self.space}".join(f'"{name}":{self.space}{_VALUE}' for name in self.names)
        return as_mask(pc.match_substring_regex(lines.binary, rf"^\{{{members}\}}\r?\n$"))

    def columns(self, texts: pa.Array) -> Iterator[tuple[pa.Array, Mask]]:
        """For each name, the cells of lines that match, and which of them are numbers."""
        rest = pc.binary_slice(texts.view(pa.binary()), len(f'{{"{self.names[0]}":{self.space}'), -1)
        evens = np.arange(len(texts)) * 2
        for name in self.names[1:]:
            halves = pc.split_pattern(rest, f',{self.space}"{name}":{self.space}', max_splits=1).flatten()
            yield _cells(halves.take(evens))
            rest = halves.take(evens + 1)
        yield _cells(rest)


def _cells(values: pa.Array) -> tuple[pa.Array, Mask]:
    starts = np.frombuffer(values.buffers()[2], np.uint8)[np.frombuffer(values.buffers()[1], np.int32)[: len(values)]]
    is_string = starts == ord('"')
    texts = pc.if_else(is_string, pc.binary_slice(values, 1, -1), values) if is_string.any() else values
    texts = pc.if_else(starts == ord("n"), None, texts).view(pa.string())
    if (has_escape := as_mask(pc.match_substring(values, "\\"))).any():
        decoded = json.loads(b"[%b]" % b",".join(values.filter(has_escape).to_pylist()), strict=False)
        texts = pc.replace_with_mask(texts, has_escape, pa.array(decoded, pa.string()))
    return texts, ~is_string & (starts <= ord("9"))
