"""Numbers as people write them. Nothing is rounded, except into a double."""

import re
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Mask
from cdc_files.values import as_mask, bytes_of

_INTEGERS = {"TINYINT": pa.int8(), "SMALLINT": pa.int16(), "INTEGER": pa.int32(), "BIGINT": pa.int64()}
_SPACES = "[ '\u2019\u00a0\u202f\u2009]"
_EXPONENT = r"(?:[eE][-+]?\d{1,3})?"


def arrow_type(type_: str) -> pa.DataType | None:
    if size := re.fullmatch(r"DECIMAL\((\d+),(\d+)\)", type_):
        return pa.decimal128(int(size[1]), int(size[2]))
    return pa.float64() if type_ == "DOUBLE" else _INTEGERS.get(type_)


def is_spelt_with(texts: pa.Array, mark: str) -> Mask:
    """Which texts are numbers if `mark` is the decimal one."""
    return as_mask(pc.match_substring_regex(_signed(texts), _spelling(mark)))


def cast(texts: pa.Array, type_: pa.DataType, mark: str, native: Mask | None) -> pa.Array:
    data = bytes_of(texts)
    # Arrow would also take hexadecimal, and overflows in silence on very many digits.
    is_simple = data.max(initial=0) <= ord("9") and (mark == "." or not (data == ord(".")).any())
    if is_simple and (not pa.types.is_decimal(type_) or _longest(texts) + type_.scale <= 38):
        with suppress(pa.ArrowInvalid):
            texts[:100].cast(type_)  # It takes long over each value that fails, and goes on to the end.
            return _finite(texts.cast(type_), texts)
    plain = _plain(texts, mark)
    plain = plain if native is None else pc.if_else(native, texts, plain)
    if type_ == pa.float64():
        special = pc.match_substring_regex(texts, r"(?i)^[-+]?(nan|inf|infinity)$")
        return pc.if_else(special, pc.if_else(special, texts, None).cast(type_), _finite(plain.cast(type_), plain))
    if pa.types.is_decimal(type_):
        return _exact(plain, type_)
    whole, bound = _exact(plain, pa.decimal128(20, 0)), Decimal(2 ** (type_.bit_width - 1))
    return pc.if_else(pc.and_(pc.less(whole, bound), pc.greater_equal(whole, -bound)), whole, None).cast(type_)


def _spelling(mark: str) -> str:
    other = "," if mark == "." else r"\."
    # The second form groups as in India: 12,34,567.
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{other}\d{{3}})+|(?:{_SPACES}\d{{3}})+)|[1-9]\d?(?:{other}\d\d)+{other}\d{{3}}"
    return rf"^[-+]?(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+){_EXPONENT}$"


def _signed(texts: pa.Array) -> pa.Array:
    """With any minus in front: accountants write (5) or 5-."""
    data = bytes_of(texts)
    if data.max(initial=0) > 127:
        texts = pc.replace_substring(texts, "\u2212", "-")
    if (data == ord("(")).any() or pc.any(pc.ends_with(texts, "-")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(?:\(([^-+].*)\)|([^-+].*)-)$", r"-\1\2")
    return texts


def _plain(texts: pa.Array, mark: str) -> pa.Array:
    signed = _signed(texts)
    plain = pc.if_else(pc.match_substring_regex(signed, _spelling(mark)), signed, None)
    plain = pc.replace_substring(plain, "," if mark == "." else ".", "")
    if np.isin(bytes_of(plain), (32, 39, 0xC2, 0xE2)).any():
        plain = pc.replace_substring_regex(plain, _SPACES, "")
    return pc.replace_substring(plain, ",", ".")


def _exact(plain: pa.Array, type_: pa.DataType) -> pa.Array:
    is_odd = as_mask(pc.or_(pc.match_substring(plain, "e", ignore_case=True), pc.greater(pc.binary_length(plain), 18)))
    if is_odd.any():
        plain = pc.replace_with_mask(plain, is_odd, pa.array(map(_shortest, plain.filter(is_odd).to_pylist()), "str"))
    whole, scale = type_.precision - type_.scale, type_.scale
    fits = pc.match_substring_regex(plain, rf"^[-+]?0*\d{{0,{whole}}}(?:\.\d{{0,{scale}}}0*)?$")
    return pc.if_else(fits, plain, None).cast(type_)


def _shortest(text: str) -> str | None:
    if not re.fullmatch(rf"[-+]?[\d.]{{1,200}}{_EXPONENT}", text):
        return None
    digits = f"{Decimal(text):f}"
    return digits.rstrip("0").removesuffix(".") if "." in digits else digits


def _longest(texts: pa.Array) -> int:
    return pc.max(pc.binary_length(texts)).as_py() or 0


def _finite(values: pa.Array, texts: pa.Array) -> pa.Array:
    """Without the doubles that overflowed, or that vanished."""
    if values.type != pa.float64():
        return values
    is_lost = pc.is_inf(values)
    if _longest(texts) > 300 or bytes_of(texts).max(initial=0) > ord("9"):
        is_lost = pc.or_(is_lost, pc.and_(pc.equal(values, 0), pc.match_substring_regex(texts, "^[^eE]*[1-9]")))
    return pc.if_else(is_lost, None, values)
