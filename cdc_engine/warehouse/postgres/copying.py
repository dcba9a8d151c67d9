"""Arrow columns in COPY's binary format, a column at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

SLICE_ROWS = 16_384
"""The server loads one slice while the next is encoded."""

_HEADER, _TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_DAYS, _MICROS = 10_957, 946_684_800_000_000
"""From 1970 to 2000, where PostgreSQL counts from."""
_PLAIN = {
    pa.bool_(): ("boolean", "u1"),
    **dict.fromkeys((pa.int8(), pa.uint8(), pa.int16()), ("smallint", ">i2")),
    **dict.fromkeys((pa.uint16(), pa.int32()), ("integer", ">i4")),
    **dict.fromkeys((pa.uint32(), pa.int64()), ("bigint", ">i8")),
    pa.float32(): ("real", ">f4"),
    pa.float64(): ("double precision", ">f8"),
}


def type_for(type_: pa.DataType) -> str:
    if type_ in _PLAIN:
        return _PLAIN[type_][0]
    if pa.types.is_timestamp(type_):
        return "timestamptz" if type_.tz else "timestamp"
    kinds = {
        "numeric": pa.types.is_decimal(type_) or type_ == pa.uint64(),
        "date": pa.types.is_date(type_),
        "time": pa.types.is_time(type_),
        "interval": pa.types.is_duration(type_),
        "bytea": type_ in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(type_),
    }
    return next((name for name, is_it in kinds.items() if is_it), "text")


def encoded(table: pa.Table) -> Iterator[Any]:
    yield _HEADER
    width = pa.scalar(table.num_columns.to_bytes(2, "big"), pa.large_binary())
    for batch in table.to_batches(SLICE_ROWS):
        if batch.num_rows:
            parts = [part for column in batch.columns for part in _field(column)]
            rows = pc.binary_join_element_wise(width, *parts, pa.scalar(b"", width.type), null_handling="replace")
            yield memoryview(rows.buffers()[2])[: np.frombuffer(rows.buffers()[1], np.int64)[len(rows)]]
    yield _TRAILER


def _field(values: pa.Array) -> list[pa.Array]:
    """Each value's length, which is -1 for NULL, and its bytes."""
    if (name := type_for(values.type)) in ("text", "bytea"):
        data = (values.cast(pa.large_string()) if name == "text" else values).cast(pa.large_binary())
        return [_binary(pc.binary_length(data).fill_null(-1).to_numpy().astype(">i4")), data]
    fixed = _fixed(values, name).reshape(len(values), -1).view(np.uint8)
    sized = np.empty((len(values), 4 + fixed.shape[1]), np.uint8)
    sized[:, :4], sized[:, 4:] = list(fixed.shape[1].to_bytes(4, "big")), fixed
    null = pa.scalar(b"\xff" * 4, pa.large_binary())
    return [pc.if_else(values.is_null(), null, _binary(sized)) if values.null_count else _binary(sized)]


def _fixed(values: pa.Array, name: str) -> NDArray[Any]:
    if values.type in _PLAIN:
        return np.array(values.fill_null(False if name == "boolean" else 0), _PLAIN[values.type][1])
    if name == "numeric":
        return _numeric(values.cast(pa.decimal128(20, 0)) if values.type == pa.uint64() else values)
    if name == "date":
        return _since_2000(values.cast(pa.date32()).view(pa.int32()), _DAYS).astype(">i4")
    if name in ("time", "interval"):
        micros = np.array(
            values.cast(pa.time64("us") if name == "time" else pa.duration("us")).view(pa.int64()).fill_null(0)
        )
        parts = [micros] if name == "time" else [micros, np.zeros_like(micros)]
        return np.column_stack(parts).astype(">i8")
    return _since_2000(values.cast(pa.timestamp("us", values.type.tz)).view(pa.int64()), _MICROS).astype(">i8")


def _since_2000(counts: pa.Array, shift: int) -> NDArray[Any]:
    numbers = np.array(counts.fill_null(0))
    infinity = np.iinfo(numbers.dtype).max
    return np.asarray(np.select([numbers == infinity, numbers == -infinity], [numbers, numbers - 1], numbers - shift))


def _numeric(values: pa.Array) -> NDArray[Any]:
    """Digits to the base 10,000, after their count, the weight of the first, the sign and the scale."""
    scale = values.type.scale
    after, before = -(-scale // 4), -(-(values.type.precision - scale) // 4)
    whole = values.view(pa.decimal128(38, 0)).fill_null(0)
    text = pc.ascii_lpad(pc.abs(whole).cast(pa.string()), 4 * before + scale, "0")
    digits = np.zeros((len(values), 4 * (before + after)), np.int16)
    digits[:, : 4 * before + scale] = (
        np.frombuffer(text.buffers()[2], np.uint8, len(values) * (4 * before + scale)).reshape(len(values), -1) - 48
    )
    result = np.empty((len(values), 4 + before + after), ">i2")
    result[:, :4] = before + after, before - 1, 0, scale
    result[:, 2] = np.where(np.array(pc.less(whole, pa.scalar(0, whole.type))), 0x4000, 0)
    result[:, 4:] = digits[:, 0::4] * 1000 + digits[:, 1::4] * 100 + digits[:, 2::4] * 10 + digits[:, 3::4]
    return result


def _binary(rows: NDArray[Any]) -> pa.Array:
    offsets = np.arange(len(rows) + 1) * (rows.nbytes // len(rows))
    return pa.Array.from_buffers(pa.large_binary(), len(rows), [None, pa.py_buffer(offsets), pa.py_buffer(rows)])
