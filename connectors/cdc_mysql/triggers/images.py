"""A row's image, which a trigger lays out just as the server would send the row of a SELECT."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa

from cdc_engine.changes import Rows, TableSchema
from cdc_mysql.names import quoted
from cdc_mysql.packets import Block, with_padding
from cdc_mysql.values import selected
from cdc_mysql.values.charsets import Charsets
from cdc_mysql.values.columns import FROM_BYTES
from cdc_mysql.values.types import INTEGERS, base_name, declared_types

_NULL = b"\xfb"
_SHORT = (*INTEGERS, "decimal", "float", "double", "bit", "year", "date", "time", "datetime", "timestamp")


def expression(table: TableSchema, row: str, only: Collection[str] | None = None) -> str:
    """`row` is OLD or NEW. It is NULL if the image would be longer than max_allowed_packet."""
    fields = [
        _field(f"{row}.{quoted(name)}", declared) if only is None or name in only else f"x'{_NULL.hex()}'"
        for name, declared in declared_types(table).items()
    ]
    return f"CONCAT({', '.join(fields)})"


def rows(table: TableSchema, images: pa.Array, charsets: Charsets) -> Rows:
    _, bounds, data = images.fill_null(_NULL * len(table.columns)).buffers()
    offsets = np.frombuffer(bounds, np.int64, len(images) + 1)
    padded = with_padding(np.frombuffer(data, np.uint8))
    return selected.convert(Block(padded, offsets[:-1], offsets[1:]), table.columns, table.details["types"], charsets)


def form(declared: str, charset: str) -> str:
    """Types of one form have their values written alike."""
    name = base_name(declared)
    if name in INTEGERS or name == "decimal":
        return "number"
    return charset if re.search("char|text|binary|blob|enum|set", name) else f"{declared} {charset}"


def _field(column: str, declared: str) -> str:
    value = f"CAST({_value(column, declared)} AS BINARY)"
    long = f"CONCAT(x'fe', REVERSE(UNHEX(LPAD(HEX(LENGTH({value})), 16, '0'))))"
    short = f"CHAR(LENGTH({value}))"
    length = short if base_name(declared) in _SHORT else f"IF(LENGTH({value}) < 251, {short}, {long})"
    return f"IF(ISNULL({column}), x'{_NULL.hex()}', CONCAT({length}, {value}))"


def _value(column: str, declared: str) -> str:
    name = base_name(declared)
    if name == "timestamp":
        # Its text is in the writer's time zone, where an hour may come twice.
        scale = int(digits[0]) if (digits := re.search(r"\d", declared)) else 0
        seconds, zero = f"UNIX_TIMESTAMP({column})", "0000-00-00 00:00:00.000000"[: 19 + scale + bool(scale)]
        utc = f"CAST(TIMESTAMP'1970-01-01 00:00:00' + INTERVAL {seconds} * 1000000 MICROSECOND AS DATETIME({scale}))"
        return f"IF({seconds} > 0, CAST({utc} AS CHAR), '{zero}')"
    if name in ("float", "double"):
        # On MySQL, any other way to text cuts the longest numbers short.
        return f"JSON_EXTRACT(JSON_ARRAY({selected.expression(column, declared)}), '$[0]')"
    return f"CAST({column} AS CHAR)" if name in FROM_BYTES else selected.expression(column, declared)
