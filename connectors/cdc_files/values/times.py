"""Dates and times as people write them."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cdc_engine.buffers import Mask
from cdc_engine.time_formats import expression
from cdc_files.values import as_mask, zones

TYPES = {"DATE": pa.date32(), "TIMESTAMP": zones.LOCAL, "TIMESTAMPTZ": zones.INSTANT}
EITHER_WAY = r"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<year>\d{4})(?:\D|$)"

_CLOCK = r"(?P<H>\d\d?):(?P<M>\d\d)(?::(?P<S>\d\d)(?:[.,](?P<f>\d+))?)?[ \x{202f}]?(?P<p>[ap]m)?"
_TIME = rf"(?:(?:t|,? +){_CLOCK} ?(?P<z>z|utc|[+-]\d\d(?::?\d\d)?)?)?"
_YEAR, _MONTH, _DAY, _NAME = r"(?P<Y>\d{4})", r"(?P<m>\d\d?)", r"(?P<d>\d\d?)", r"(?P<b>[a-z]{3,9})\.?"
_ISO = rf"{_YEAR}-(?P<m>\d\d)-(?P<d>\d\d){_TIME}"
_SURE_DAY = r"^[1-9]\d{3}-(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])"
_SURE_CLOCK = r"([ T]([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?)?"
_CLEAR = (
    f"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}{_TIME}",
    rf"(?P<Y>1[89]\d\d|2[01]\d\d|9999)(?P<m>\d\d)(?P<d>\d\d){_TIME}",
    f"{_DAY}[-/. ]*{_NAME}[-/, ]*{_YEAR}{_TIME}",
    f"{_NAME}[- ]{_DAY}[-, ]+{_YEAR}{_TIME}",
)
_MONTHS = "january february march april may june july august september october november december"
_NAMES = {name[:size]: n for n, name in enumerate(_MONTHS.split(), 1) for size in (3, 9)} | {"sept": 9}
_SECOND, _DAY_MICROS = 1_000_000, 86_400_000_000
_FIRST_DAY = -719_162

Numbers = NDArray[np.int64]


def cast(
    texts: pa.Array, type_: str, timezone: str, formats: Sequence[str], is_day_first: Callable[[], bool]
) -> pa.Array:
    """ISO dates are always read, unless a format looks like them. Formats take the place of all other spellings."""
    takes_iso, quick = not any(text.startswith("%Y-%d") for text in formats), None
    if takes_iso:
        if (values := _cast_iso(texts, type_, timezone)) is not None:
            return values
        # A few odd values need not slow down the rest.
        is_sure = pc.match_substring_regex(texts, f"{_SURE_DAY}{'' if type_ == 'DATE' else _SURE_CLOCK}$")
        quick = _cast_iso(pc.if_else(is_sure, texts, None), type_, timezone)
        texts = pc.if_else(is_sure, None, texts)
    if formats:
        spellings = [expression(text) + ("" if re.search("%[HIMSfpz]", text) else _TIME) for text in formats]
        spellings += [_ISO] * takes_iso
    else:
        first, second = (_DAY, _MONTH) if is_day_first() else (_MONTH, _DAY)
        spellings = [f"{first}[-/.]{second}[-/.]{_YEAR}{_TIME}", *_CLEAR]
    distinct = texts.dictionary_encode()
    values = _cast_spelt(distinct.dictionary, type_, timezone, spellings).take(distinct.indices)
    return values if quick is None else pc.coalesce(quick, values)


def _cast_iso(texts: pa.Array, type_: str, timezone: str) -> pa.Array | None:
    """None unless all are in the usual form, which is far quicker to read."""
    for target in (TYPES[type_], zones.LOCAL) if type_ == "TIMESTAMPTZ" else (TYPES[type_],):
        with suppress(pa.ArrowInvalid):
            # Arrow takes long over each value that fails, and goes on to the end.
            texts[:100].cast(target)
            values = texts.cast(target)
            # It also has a year 0.
            if (pc.min(values).value or 0) < _FIRST_DAY * (1 if type_ == "DATE" else _DAY_MICROS):
                return None
            return values if target == TYPES[type_] else zones.placed(values, timezone)
    return None


def _cast_spelt(texts: pa.Array, type_: str, timezone: str, spellings: Sequence[str]) -> pa.Array:
    micros, offsets = np.zeros((2, len(texts)), np.int64)
    is_sound, has_zone = np.zeros((2, len(texts)), bool)
    for pattern in spellings:
        if not len(rows := np.flatnonzero(~is_sound)):
            break
        found = pc.extract_regex(texts.take(rows), f"(?i)^{pattern}$")
        parts, rows = _Parts(found.drop_null()), rows[as_mask(found.is_valid())]
        (days, is_day), (clock, is_clock) = parts.days(), parts.clock()
        offsets[rows], has_zone[rows] = parts.zone()
        micros[rows], is_sound[rows] = (
            days * _DAY_MICROS + clock,
            is_day & is_clock & (abs(offsets[rows]) < _DAY_MICROS),
        )
    if type_ == "DATE":
        return pa.array(
            (micros // _DAY_MICROS).astype(np.int32), pa.date32(), mask=~is_sound | (micros % _DAY_MICROS != 0)
        )
    local = pa.array(micros, TYPES["TIMESTAMP"], mask=~is_sound | has_zone)
    zoned = pa.array(micros - offsets, TYPES["TIMESTAMPTZ"], mask=~is_sound | ~has_zone)
    if type_ == "TIMESTAMPTZ":
        return pc.coalesce(zoned, zones.placed(local, timezone))
    return pc.coalesce(local, zones.on_clocks(zoned, timezone)) if has_zone.any() else local


def cast_clock(texts: pa.Array) -> pa.Array:
    found = pc.extract_regex(texts, f"(?i)^{_CLOCK}$")
    micros, is_clock = _Parts(found).clock()
    return pa.array(micros, pa.time64("us"), mask=~(is_clock & as_mask(found.is_valid())))


class _Parts:
    def __init__(self, found: pa.StructArray) -> None:
        self._size = len(found)
        self._texts = {field.name: part for field, part in zip(found.type, found.flatten(), strict=True)}

    def days(self) -> tuple[Numbers, Mask]:
        year, month, day = self._number("Y"), self._number("m"), self._number("d")
        if "y" in self._texts:
            year = (self._number("y") - 69) % 100 + 1969
        if name := next((name for name in "bB" if name in self._texts), None):
            index = pc.index_in(pc.ascii_lower(self._texts[name]), pa.array(_NAMES)).fill_null(len(_NAMES))
            month = np.array([*_NAMES.values(), 0])[index.to_numpy()]
        months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
        days = months.astype("datetime64[D]") + (day - 1)
        return days.astype(np.int64), (year > 0) & (month >= 1) & (month <= 12) & (days.astype(months.dtype) == months)

    def clock(self) -> tuple[Numbers, Mask]:
        hour, minute, second = self._number("H") + self._number("I"), self._number("M"), self._number("S")
        half = pc.ascii_lower(self._text("p"))
        is_halved = as_mask(pc.not_equal(half, ""))
        is_hour = np.where(is_halved, (hour >= 1) & (hour <= 12), hour < 24)
        hour = np.where(is_halved, hour % 12 + 12 * as_mask(pc.equal(half, "pm")), hour)
        digits = pc.ascii_rpad(pc.ascii_rtrim(self._text("f"), "0"), 6, "0")
        fraction = pc.utf8_slice_codeunits(digits, 0, 6).cast(pa.int64()).to_numpy()
        is_clock = is_hour & (minute < 60) & (second < 60) & as_mask(pc.equal(pc.binary_length(digits), 6))
        return ((hour * 60 + minute) * 60 + second) * _SECOND + fraction, is_clock

    def zone(self) -> tuple[Numbers, Mask]:
        """Each offset, which is a day or more if it is none that exists, and whether there is one."""
        text = self._text("z")
        digits = pc.ascii_rpad(pc.ascii_trim(pc.replace_substring(text, ":", ""), "+-zZutcUTC"), 4, "0")
        hours, minutes = np.divmod(digits.cast(pa.int64()).to_numpy(), 100)
        sign = np.where(as_mask(pc.starts_with(text, "-")), -1, 1)
        return np.where(minutes < 60, sign * (hours * 60 + minutes) * 60 * _SECOND, _DAY_MICROS), as_mask(
            pc.not_equal(text, "")
        )

    def _text(self, name: str) -> pa.Array:
        return self._texts.get(name, pa.nulls(self._size, pa.string())).fill_null("")

    def _number(self, name: str) -> Numbers:
        numbers: Numbers = pc.ascii_lpad(self._text(name), 1, "0").cast(pa.int64()).to_numpy()
        return numbers
