"""Seeded: random layouts and lines against plain slicing. CDC_FUZZ_ROUNDS makes a longer campaign."""

import os
import random
from itertools import accumulate, pairwise

import pytest

from cdc_engine.extracts import Unreadable

ROUNDS = int(os.environ.get("CDC_FUZZ_ROUNDS", "60"))
# None of them spells a header, a rule or a total.
PLAIN, ODD = 'xyz019   "",', "\t\0\x0b\x0c\x1c\\"
WIDE = {
    "utf-8": "ë東😀\u0301\xa0\x85\u2028\u3000\ufffd",
    "cp1252": "ë€\xa0",
    "cp932": "東ｱ表\u3000",
    "gb18030": "東ë😀",
    "utf-16-le": "ë東😀\u0a0d",
    "cp037": "ë\xa0",
}


class Case:
    def __init__(self, rng):
        self.widths = [rng.randint(1, 6) for _ in range(rng.randint(1, 4))]
        self.encoding, self.unit = rng.choice([*WIDE, "utf-8", "utf-8"]), rng.choice(["characters", "bytes"])
        letters = PLAIN + rng.choice(["", ODD]) + rng.choice(["", WIDE[self.encoding]])
        self.lines = [self._line(rng, letters) for _ in range(rng.randint(1, 12))]
        ends = rng.choice([["\n"], ["\r\n"], ["\r"], ["\n", "\r\n"], ["\r\r\n"]])
        texts = [line + rng.choice(ends) for line in self.lines]
        texts[-1] = rng.choice([texts[-1], texts[-1], texts[-1] + "\x1a", self.lines[-1]])
        self.data = "".join(texts).encode(self.encoding)
        self.options = {
            "widths": {f"c{number}": width for number, width in enumerate(self.widths)},
            "width_unit": self.unit,
            "encoding": self.encoding,
            "key": "",
        }

    def _units(self, text):
        return text.encode(self.encoding) if self.unit == "bytes" else text

    def _line(self, rng, letters):
        line, length = "", sum(self.widths) + rng.choice([0] * 8 + [-1, 1, -3, 9, -99])
        while len(self._units(line)) < length:
            line += rng.choice(letters)
        return line

    def cells(self, line):
        """None for a line that does not fit the widths."""
        edges = {len(self._units(line[:end])): end for end in range(len(line) + 1)}
        places = list(accumulate(self.widths, initial=0))
        if max(edges) != places[-1] or not edges.keys() >= set(places):
            return None
        return tuple(line[edges[start] : edges[end]].strip(" ") or None for start, end in pairwise(places))


@pytest.mark.parametrize("seed", range(5))
def test_each_line_is_its_slices_or_a_reject_with_its_text(read, block_size, seed):
    for number in range(ROUNDS):
        case = Case(rng := random.Random(f"{seed} {number}"))
        block_size(rng.choice([3, 17, 1000]))
        found, about = read(case.data, **case.options), (number, case.data, case.options)
        cut = {n: case.cells(line) for n, line in enumerate(case.lines, 1)}
        sound = {n: cells for n, cells in cut.items() if cells and any(cells)}
        bad = {n: line for n, line in enumerate(case.lines, 1) if line.strip() and not cut[n]}
        assert dict(zip(found.lines, found.rows, strict=True)) == sound, about
        assert {line: raw for line, _, raw in found.rejects} == bad, about


@pytest.mark.parametrize("seed", range(5))
def test_any_bytes_give_rows_rejects_or_a_held_file(read, block_size, seed):
    for number in range(ROUNDS):
        case = Case(rng := random.Random(f"{seed} {number}"))
        block_size(rng.choice([3, 17, 1000]))
        data = bytearray(case.data)
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(data) + 1)
            data[start : start + rng.randrange(2)] = rng.choice([rng.randbytes(1), b"\r", b"\n", b"\xef\xbb\xbf", b""])
        options = case.options | {
            "encoding": rng.choice([case.encoding, case.encoding, None]),
            "key": rng.choice(["", *case.options["widths"]]),
            "types": {"c0": rng.choice(["VARCHAR", "INTEGER", "DATE"])},
            "header": rng.choice([None, None, True, 1, 20]),
            "footer": rng.choice([0, 0, 1, 3]),
        }
        try:
            found = read(bytes(data), **options)
        except Unreadable:
            continue
        lines = found.lines + found.rejected
        assert len(set(lines)) == len(lines), (number, data, options)
