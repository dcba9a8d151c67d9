"""From PostgreSQL's types and their text forms to the engine's types and Arrow. COPY and the log share this."""

import json
import re
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.postgres import types

from cdc_engine.changes import NUMBER, Column, Rows, Stray

_NUMERIC, MONEY = types["numeric"].oid, types["money"].oid
_TYPES = {
    types[name].oid: engine_type
    for name, engine_type in {
        "bool": "BOOLEAN",
        "int2": "SMALLINT",
        "int4": "INTEGER",
        "int8": "BIGINT",
        "oid": "BIGINT",
        "float4": "FLOAT",
        "float8": "DOUBLE",
        "bytea": "BLOB",
        "date": "DATE",
        "time": "TIME",
        "timestamp": "TIMESTAMP",
        "timestamptz": "TIMESTAMPTZ",
        "interval": "INTERVAL",
        "uuid": "UUID",
        "json": "JSON",
        "jsonb": "JSON",
    }.items()
}
_CASTS = {
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
}
_TIMES = {"DATE": pa.date32(), "TIMESTAMP": pa.timestamp("us"), "TIMESTAMPTZ": pa.timestamp("us", "UTC")}
_MONEY_DIGITS = 19
_DAY = 86_400_000_000


def engine_type(oid: int, modifier: int) -> str:
    """Text, which loses nothing, for every type that has no closer match."""
    if oid != _NUMERIC:
        return _TYPES.get(oid, "VARCHAR")
    if modifier < 0:
        return NUMBER
    # The scale is a signed 11-bit number, and may be negative or exceed the precision.
    precision, scale = (modifier - 4) >> 16, (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400
    digits = max(precision, scale, precision - scale)
    return f"DECIMAL({digits},{max(scale, 0)})" if digits <= 38 else "VARCHAR"


def money_type(scale: int) -> str:
    return f"DECIMAL({_MONEY_DIGITS},{scale})"


def convert(columns: Sequence[Column], texts: Sequence[pa.Array]) -> Rows:
    arrays, strays = [], []
    for column, text in zip(columns, texts, strict=True):
        values = _converter(column.type)(text)
        if values.null_count > text.null_count:
            lost = pc.indices_nonzero(pc.and_(values.is_null(), text.is_valid()))
            found = zip(lost.to_pylist(), text.take(lost).to_pylist(), strict=True)
            strays += [Stray(row, column.name, value) for row, value in found]
        arrays.append(values)
    return Rows(pa.table(arrays, names=[column.name for column in columns]), strays)


def _converter(type_: str) -> Callable[[pa.Array], pa.Array]:
    """A converter answers NULL for a value that the type cannot hold."""
    if type_ in _CASTS:
        return lambda text: text.cast(_CASTS[type_])
    if type_ in _TIMES:
        return lambda text: _times(text, _TIMES[type_])
    if type_.startswith("DECIMAL"):
        return lambda text: _decimal(text, pa.decimal128(*map(int, re.findall(r"\d+", type_))))
    return _BY_NAME.get(type_, lambda text: text)


def _without(text: pa.Array, unwanted: pa.Array) -> pa.Array:
    return pc.if_else(unwanted, None, text) if unwanted.true_count else text


def _finite(text: pa.Array) -> pa.Array:
    """Numbers, without NaN, Infinity and -Infinity."""
    return _without(text, pc.or_(pc.ends_with(text, "N"), pc.ends_with(text, "y")))


def _decimal(text: pa.Array, type_: pa.Decimal128Type) -> pa.Array:
    if type_.precision == _MONEY_DIGITS and pc.match_substring(text, "$").true_count:
        # Money is a count of its smallest unit, which the C locale prints as cents in any currency.
        units = pc.replace_substring_regex(text, "[$,.]", "").cast(pa.int64())
        return units.cast(pa.decimal128(_MONEY_DIGITS)).view(type_)
    return _finite(text).cast(type_)


def _interval(text: pa.Array) -> pa.Array:
    return pc.replace_substring(_without(text, pc.ends_with(text, "infinity")), "+", "")


def _binary(text: pa.Array) -> pa.Array:
    digits = pc.ascii_ltrim(pc.fill_null(text, ""), "\\x")
    offsets = np.frombuffer(digits.buffers()[1], np.int64, len(digits) + 1)
    data = bytes.fromhex(str(digits.buffers()[2][: offsets[-1]], "ascii"))
    buffers = [None, pa.py_buffer(offsets // 2), pa.py_buffer(data)]
    return _without(pa.Array.from_buffers(pa.large_binary(), len(text), buffers), text.is_null())


def _json(text: pa.Array) -> pa.Array:
    """Without documents that escape half a surrogate pair, which `json` accepts and no parser has to."""
    unpaired = np.zeros(len(text), bool)
    for row in pc.indices_nonzero(pc.match_substring_regex(text, r"\\u[dD][89a-fA-F]")).to_pylist():
        strings = re.findall(r'"(?:[^"\\]|\\.)*+"', text[row].as_py())
        unpaired[row] = any(re.search("[\ud800-\udfff]", json.loads(string)) for string in strings)
    return _without(text, pa.array(unpaired))


def _times(text: pa.Array, type_: pa.DataType) -> pa.Array:
    try:
        return text.cast(type_)
    except pa.ArrowInvalid:
        unusual = pc.fill_null(pc.match_substring_regex(text, r"infinity|BC|^\d{5}"), False)
    encoded = text.filter(unusual).dictionary_encode()
    is_date = type_ == pa.date32()
    numbers = [_unusual_time(value, is_date) for value in encoded.dictionary.to_pylist()]
    values = pa.array(numbers, pa.int32() if is_date else pa.int64()).cast(type_).take(encoded.indices)
    return pc.replace_with_mask(_without(text, unusual).cast(type_), unusual, values)


def _unusual_time(text: str, is_date: bool) -> int | None:
    """Days or microseconds since 1970 for what Arrow cannot parse: infinity, BC, and years past 9999."""
    infinity = 2**31 - 1 if is_date else 2**63 - 1
    if text.endswith("infinity"):
        return -infinity if text.startswith("-") else infinity
    year, _, rest = text.removesuffix(" BC").removesuffix("+00").partition("-")
    day, _, clock = rest.partition(" ")
    date = np.datetime64(f"{1 - int(year) if text.endswith('BC') else int(year):05}-{day}", "D")
    number = int(date.astype(np.int64))
    if not is_date:
        hours, minutes, seconds = clock.split(":")
        number = number * _DAY + (int(hours) * 60 + int(minutes)) * 60_000_000 + round(float(seconds) * 1e6)
    return number if number < infinity else None


_BY_NAME: dict[str, Callable[[pa.Array], pa.Array]] = {
    "BOOLEAN": lambda text: pc.equal(text, "t"),
    "BLOB": _binary,
    "INTERVAL": _interval,
    "JSON": _json,
    NUMBER: _finite,
}
