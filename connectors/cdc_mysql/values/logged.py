"""One column of row images, to Arrow."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pymysqlreplication.constants import FIELD_TYPE as T

from cdc_engine.buffers import Bytes, Offsets
from cdc_mysql.binlog.compression import decompressed
from cdc_mysql.binlog.images import Spans
from cdc_mysql.binlog.table_maps import BLOB_COMPRESSED, INTEGERS, STRINGS, VARCHAR_COMPRESSED, VECTOR, Field
from cdc_mysql.values import documents, numbers, times, types
from cdc_mysql.values.charsets import WIDE, Charsets, as_text
from cdc_mysql.values.columns import FROM_BYTES, binary, each_distinct, with_nulls
from cdc_mysql.values.types import Converted

_TYPES = {
    T.YEAR: "SMALLINT",
    T.FLOAT: "FLOAT",
    T.DOUBLE: "DOUBLE",
    T.DATE: "DATE",
    T.DATETIME2: "TIMESTAMP",
    T.TIMESTAMP2: "TIMESTAMPTZ",
    T.TIME2: "INTERVAL",
    T.JSON: "JSON",
    T.GEOMETRY: "BLOB",
    VECTOR: "BLOB",
}
_TIMES = {T.DATETIME2: times.logged_datetimes, T.TIMESTAMP2: times.logged_timestamps, T.TIME2: times.logged_durations}


class LoggedValues:
    """`declared` is a column's type in the catalog. The log alone does not tell MariaDB's UUID from BINARY(16)."""

    def __init__(self, charsets: Charsets) -> None:
        self._charsets = charsets

    def engine_type(self, field: Field, declared: str) -> str | None:
        if declared in FROM_BYTES:
            fits = field.kind == T.STRING and field.precision == (4 if declared == "inet4" else 16)
            return types.engine_type(declared, "") if fits else None
        if field.kind in INTEGERS:
            return types.integer_type(8 * field.size + field.is_unsigned)
        if field.kind == T.BIT:
            return types.integer_type(field.precision + 1)
        if field.kind == T.NEWDECIMAL:
            return types.decimal_type(field.precision, field.scale)
        if field.kind in _TYPES:
            return _TYPES[field.kind]
        charset = self._charsets.by_collation.get(field.collation)
        return charset and types.text_type(charset)

    def convert(self, data: Bytes, spans: Spans, declared: str) -> Converted:
        field, starts, ends, null = spans
        return with_nulls(null, lambda rows: self._convert(data, field, starts[rows], ends[rows], declared))

    def _convert(self, data: Bytes, field: Field, starts: Offsets, ends: Offsets, declared: str) -> Converted:
        kind, size = field.kind, field.size
        if kind in _TIMES:
            return _TIMES[kind](data, starts, field.scale)
        if kind == T.DATE:
            return times.logged_dates(data, starts)
        if kind == T.NEWDECIMAL:
            return Converted(numbers.decimals(data, starts, field.precision, field.scale))
        if kind in (T.ENUM, T.SET):
            return self._labelled(field, numbers.little_endian(data, starts, size))
        if field.is_counted:
            return self._from_bytes(field, binary(data, starts, ends), declared)

        if kind == T.BIT:
            values = numbers.big_endian(data, starts, size)
        else:
            values = numbers.little_endian(data, starts, size, is_signed=kind in INTEGERS and not field.is_unsigned)
        if kind == T.YEAR:
            values = np.where(values > 0, values + 1900, 0)
        type_ = types.ARROW[self.engine_type(field, declared) or ""]
        if kind in (T.FLOAT, T.DOUBLE) and not field.has_negative_zero:
            values[values << 65 - 8 * size == 0] = 0
        return Converted(pa.array(values.astype(f"i{type_.byte_width}")).view(type_))

    def _from_bytes(self, field: Field, raw: pa.Array, declared: str) -> Converted:
        if field.kind == T.JSON:
            return as_text(each_distinct(raw, documents.printed))
        if field.kind not in STRINGS:
            return Converted(raw)
        charset = self._charsets.by_collation[field.collation]
        if field.kind in (BLOB_COMPRESSED, VARCHAR_COMPRESSED):
            raw = each_distinct(raw, decompressed)
        elif field.kind == T.STRING and charset == "binary":
            # The log drops a BINARY's trailing zeros, as it does a CHAR's spaces. SELECT drops only the spaces.
            zeros = pc.binary_repeat(pa.scalar(b"\0", raw.type), pc.subtract(field.precision, pc.binary_length(raw)))
            raw = pc.binary_join_element_wise(raw, zeros, pa.scalar(b"", raw.type))
        if declared in FROM_BYTES:
            return as_text(each_distinct(raw, lambda value: FROM_BYTES[declared](value).encode()))
        return self._charsets.convert(charset, raw)

    def _labelled(self, field: Field, values: Offsets) -> Converted:
        charset = self._charsets.by_collation[field.collation]
        comma = ",".encode(WIDE.get(charset, "ascii"))

        def label(value: int) -> bytes:
            if field.kind == T.ENUM:
                return field.labels[value - 1] if value else b""
            # The server prints no comma after an empty label that comes first.
            return comma.join(each for bit, each in enumerate(field.labels) if value >> bit & 1).removeprefix(comma)

        return self._charsets.convert(charset, each_distinct(pa.array(values), label))
