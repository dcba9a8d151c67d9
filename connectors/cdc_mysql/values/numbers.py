"""The log's integers and decimals."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Bytes, Offsets, integers

_BYTES_FOR_DIGITS = (0, 1, 1, 2, 2, 3, 3, 4, 4, 4)


def little_endian(data: Bytes, starts: Offsets, size: int, *, is_signed: bool = False) -> Offsets:
    """Eight unsigned bytes come back as the signed number with the same bits."""
    spare = 64 - 8 * size
    shifted = integers(data, starts, "<i8") << spare
    return shifted >> spare if is_signed else (shifted.view(np.uint64) >> spare).view(np.int64)


def big_endian(data: Bytes, starts: Offsets, size: int) -> Offsets:
    return (integers(data, starts, ">i8").view(np.uint64) >> (64 - 8 * size)).view(np.int64)


def decimal_groups(precision: int, scale: int) -> list[tuple[int, int]]:
    """The digits and bytes of each group that a decimal is stored in. Both sides of the point have their own."""
    whole = precision - scale
    groups = [whole % 9, *[9] * (whole // 9 + scale // 9), scale % 9]
    return [(digits, _BYTES_FOR_DIGITS[digits]) for digits in groups if digits]


def decimals(data: Bytes, starts: Offsets, precision: int, scale: int) -> pa.Array:
    """As text where they are too long for Arrow's own type, spelt as the server would."""
    is_negative = data[starts] < 0x80
    groups, at = list[tuple[int, Offsets]](), starts
    for digits, size in decimal_groups(precision, scale):
        # The first bit is flipped, and so is every bit of a negative number.
        flips = is_negative * ((1 << 8 * size) - 1) ^ (0 if groups else 0x80 << 8 * (size - 1))
        groups.append((digits, big_endian(data, at, size) ^ flips))
        at = at + size
    if precision <= 18:
        unscaled = np.zeros(len(starts), np.int64)
        for digits, values in groups:
            unscaled = unscaled * 10**digits + values
        if unscaled.max(initial=0) >= 10**precision:
            raise ValueError("a decimal has too many digits")
        unscaled = np.where(is_negative, -unscaled, unscaled)
        words = pa.py_buffer(np.column_stack([unscaled, unscaled >> 63]))
        return pa.Array.from_buffers(pa.decimal128(precision, scale), len(starts), [None, words])
    text = pc.binary_join_element_wise(*(padded(values, digits) for digits, values in groups), "")
    whole = pc.ascii_lpad(pc.ascii_ltrim(pc.utf8_slice_codeunits(text, 0, precision - scale), "0"), 1, "0")
    fraction = [".", pc.utf8_slice_codeunits(text, precision - scale)] if scale else []
    text = pc.binary_join_element_wise(pc.if_else(is_negative, "-", ""), whole, *fraction, "")
    return text.cast(pa.decimal128(precision, scale) if precision <= 38 else pa.large_string())


def padded(values: Offsets, digits: int) -> pa.Array:
    return pc.ascii_lpad(pa.array(values).cast(pa.string()), digits, "0")
