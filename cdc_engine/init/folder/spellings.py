"""Counts how a column's values are spelt, and names the type that this suggests. The reader has the last word."""

import re
from collections import Counter
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.init import meanings
from cdc_engine.init.words import snake

NULLS = ("NULL", "null", "\\N", "NA", "N/A", "n/a", "#N/A", "None", "NaN", "-")
_MAX_SCALE = 6
"""More places than this come from floating point, whose next value may have more still."""
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\W?([ap]m)?"
_DAY = (
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}"
    r"|\d\d?[-/. ]*[a-z]{3,9}[-/., ]*\d{4}|[a-z]{3,9}\.?[- ]\d\d?[-, ]+\d{4})"
)
_GAPS = " '\u2019\u00a0\u202f\u2009"


def _number(mark: str, other: str) -> str:
    """A plus or a leading zero marks a phone number or a code, which a number would spoil."""
    digits = rf"(0|[1-9]\d*|[1-9]\d{{0,2}}([{other}{_GAPS}]\d{{3}})+)([{mark}]\d+)?|[{mark}]\d+"
    return rf"[-\x{{2212}}]?({digits})|\(({digits})\)|({digits})-"


_KINDS = {
    "whole": r"0|-?[1-9]\d{0,17}",
    "number": f"{_number('.', ',')}|{_number(',', '.')}",
    "exponent": r"-?\d(\.\d+)?e[-+]\d{1,3}",
    "compact": r"(19|20)\d\d[01]\d[0-3]\d",
    "date": _DAY,
    "timestamp": rf"{_DAY}((t|,? +){_CLOCK})?",
    "timestamptz": rf"{_DAY}(t|,? +){_CLOCK} ?(z|utc|[+-]\d\d(:?\d\d)?)",
    "time": _CLOCK,
    "boolean": "true|false|yes|no",
}
_CODE = re.compile(
    r"(^|_)(zip\w*|post\w*code|postal|plz|\w*phone|tel|fax|mobile|sku|code|isbn|ean|upc|gtin|iban|account|version)$"
)
_DATED = re.compile(r"date|(^|_)(day|dt)$|_(on|at)$")


@dataclass
class Spellings:
    values: int = 0
    """Not counting those in `nulls`."""
    empty: int = 0
    nulls: set[str] = field(default_factory=set)
    """The usual words for no value that it has."""
    kinds: Counter[str] = field(default_factory=Counter)
    scale: int = 0
    longest: int = 0
    separators: set[str] = field(default_factory=set)
    """Of dates that end with the year."""

    def add(self, texts: pa.Array) -> None:
        self.empty += texts.null_count
        texts, counts = pc.value_counts(pc.utf8_trim_whitespace(texts.drop_null())).flatten()
        is_null = pc.is_in(texts, pa.array(NULLS))
        self.nulls |= set(texts.filter(is_null).to_pylist())
        is_value = pc.and_not(pc.not_equal(texts, ""), is_null)
        texts, counts = texts.filter(is_value), counts.filter(is_value)
        self.values += pc.sum(counts).as_py() or 0
        for kind, pattern in _KINDS.items():
            matches = pc.match_substring_regex(texts, f"(?i)^({pattern})$")
            self.kinds[kind] += pc.sum(counts.filter(matches)).as_py() or 0
        self.longest = max(self.longest, pc.max(pc.utf8_length(texts)).as_py() or 0)
        if self.kinds["number"] > self.kinds["whole"]:
            self.scale = max(self.scale, pc.max(pc.utf8_length(_part(texts, r"[.,](?P<part>\d+)[)-]?$"))).as_py() or 0)
        if self.kinds["timestamp"]:
            self.separators |= set(_part(texts, r"^\d\d?(?P<part>[-/.])\d\d?[-/.]\d{4}").unique().to_pylist())

    def suggested(self, column: str, share: float = 1) -> str | None:
        """The type of at least that share of the values, as cdc.yaml spells it. None for text."""

        def are(*kinds: str) -> bool:
            return sum(self.kinds[kind] for kind in kinds) >= share * self.values > 0

        name = snake(column)
        if are("compact") and _DATED.search(name):
            return "date"
        if are("number", "exponent") and not _CODE.search(name):
            if are("whole") and (meanings.ID.search(name) or not meanings.MONEY.search(name)):
                return "bigint"
            # Digits beyond those of a bigint are an identifier's.
            if meanings.ID.search(name) or self.longest > 30 or (self.longest > 18 and not self.scale):
                return None
            if self.kinds["exponent"] or (self.scale > _MAX_SCALE and self.longest <= 20):
                return "double"
            scale = max(self.scale, 2)
            return f"decimal({18 if self.longest + scale <= 18 else 38},{scale})"
        return next((kind for kind in ("date", "timestamp", "timestamptz", "time", "boolean") if are(kind)), None)


def _part(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.extract_regex(texts, pattern).drop_null().field("part")
