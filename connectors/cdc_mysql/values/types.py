"""The engine's type for each of the source's."""

import re
from typing import NamedTuple

import pyarrow as pa

from cdc_engine.changes import TableSchema

INTEGERS = {"tinyint": 1, "smallint": 2, "mediumint": 3, "int": 4, "bigint": 8}
_BY_NAME = {
    "year": "SMALLINT",
    "float": "FLOAT",
    "double": "DOUBLE",
    "date": "DATE",
    "datetime": "TIMESTAMP",
    "timestamp": "TIMESTAMPTZ",
    "time": "INTERVAL",
    "json": "JSON",
    "uuid": "UUID",
    "inet4": "VARCHAR",
    "inet6": "VARCHAR",
}
ARROW = {
    "TINYINT": pa.int8(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "UBIGINT": pa.uint64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "DATE": pa.date32(),
    "TIMESTAMP": pa.timestamp("us"),
    "TIMESTAMPTZ": pa.timestamp("us", "UTC"),
    "INTERVAL": pa.duration("us"),
    "BLOB": pa.large_binary(),
}


class Converted(NamedTuple):
    values: pa.Array
    strays: dict[int, str] = {}  # noqa: RUF012
    """By row, the text of each value that the type cannot hold."""


def declared_types(table: TableSchema) -> dict[str, str]:
    """By column, its type as the catalog spells it."""
    return {column.name: type_ for column, (type_, _) in zip(table.columns, table.details["types"], strict=True)}


def base_name(declared: str) -> str:
    return re.split(r"\W", declared)[0]


def engine_type(declared: str, charset: str) -> str:
    """`declared` is as the catalog spells it, such as `int(11) unsigned`."""
    name, sizes = base_name(declared), [int(size) for size in re.findall(r"\d+", declared)]
    if name in INTEGERS:
        return integer_type(8 * INTEGERS[name] + ("unsigned" in declared))
    if name == "bit":
        return integer_type(sizes[0] + 1)
    if name == "decimal":
        return decimal_type(*sizes)
    return _BY_NAME.get(name) or text_type(charset)


def integer_type(bits: int) -> str:
    """The bits include one for the sign."""
    return next(
        (name for name in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT") if ARROW[name].bit_width >= bits), "UBIGINT"
    )


def decimal_type(precision: int, scale: int) -> str:
    return f"DECIMAL({precision},{scale})" if precision <= 38 else "VARCHAR"


def text_type(charset: str) -> str:
    return "BLOB" if charset == "binary" else "VARCHAR"


def arrow_type(type_: str) -> pa.DataType:
    if type_.startswith("DECIMAL"):
        return pa.decimal128(*map(int, re.findall(r"\d+", type_)))
    return ARROW.get(type_, pa.large_string())
