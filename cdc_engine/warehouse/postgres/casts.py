"""Types and casts."""

import re

from sqlglot import exp

from cdc_engine.errors import QueryError
from cdc_engine.warehouse.postgres.calls import BUILT_JSON
from cdc_engine.warehouse.postgres.spelling import has_hole, spelt

_TYPES = {
    "TINYINT": "SMALLINT",
    "UTINYINT": "SMALLINT",
    "USMALLINT": "INT",
    "UINT": "BIGINT",
    "UBIGINT": "DECIMAL(20, 0)",
    "INT128": "DECIMAL(38, 0)",
    "UINT128": "DECIMAL(39, 0)",
    "JSON": "JSONB",
    **dict.fromkeys(("NULL", "ENUM", "TEXT", "VARCHAR", "CHAR", "NCHAR", "NVARCHAR", "BPCHAR"), "TEXT"),
    "TIMESTAMP_S": "TIMESTAMP(0)",
    "TIMESTAMP_MS": "TIMESTAMP(3)",
}
_RANGES = {"TINYINT": (-128, 127), "UTINYINT": (0, 255), "USMALLINT": (0, 65535), "UINT": (0, (1 << 32) - 1)} | {
    "UBIGINT": (0, (1 << 64) - 1)
}
_OWN_TYPES = {
    "smallint": "SMALLINT",
    "integer": "INTEGER",
    "bigint": "BIGINT",
    "real": "FLOAT",
    "double precision": "DOUBLE",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "time without time zone": "TIME",
    "time with time zone": "TIMETZ",
    "timestamp without time zone": "TIMESTAMP",
    "timestamp with time zone": "TIMESTAMPTZ",
    "interval": "INTERVAL",
    "uuid": "UUID",
    "bytea": "BLOB",
    "jsonb": "JSON",
    "numeric": "DOUBLE",
}


def own_type(name: str) -> str:
    """The working dialect's name for a type of PostgreSQL's."""
    if name.endswith("[]"):
        return f"{own_type(name[:-2])}[]"
    size = re.fullmatch(r"numeric(\((\d+),\d+\))", name)
    return (
        f"DECIMAL{size[1]}" if size and int(size[2]) <= 38 else _OWN_TYPES.get(re.sub(r"\(\d\)", "", name), "VARCHAR")
    )


def data_type(node: exp.DataType) -> exp.Expr | None:
    if node.this.name in ("STRUCT", "MAP", "UNION"):
        raise QueryError(f"PostgreSQL has no type like {node.this.name}", "Select its fields, or make it JSON.")
    if not (name := _TYPES.get(node.this.name)):
        return None
    new = exp.DataType.build(name, dialect="postgres")
    new.meta["range"] = _RANGES.get(node.this.name)
    return new


def is_text(type_: exp.DataType) -> bool:
    return type_.is_type("text") or (type_.is_type("array") and is_text(type_.expressions[0]))


def cast(node: exp.Cast) -> exp.Expr | None:
    value, to = node.this, node.to
    inner = value.unnest() if isinstance(value, exp.Paren) else value
    if has_hole(inner, "||") and inner.expressions[0].is_string and inner.expressions[0].name == "0x":
        return spelt("from_hex_digits($1)", inner.expressions[1])
    if isinstance(value, exp.Null) or (has_hole(value, "ARRAY[") and not value.expressions):
        form = "CAST($1 AS $2)"
    elif to.is_type("text") and isinstance(value, exp.Anonymous) and value.name == BUILT_JSON:
        form, value = "$1", value.expressions[0]
    elif to.is_type("text"):
        form = "compact($1)" if has_hole(inner, "#>") else "as_text($1)"
    elif to.is_type("array") and not to.expressions[0].is_type("array"):
        form = "CAST(as_list($1) AS $2)"
    elif to.is_type("array") and value.is_string:
        form = "CAST(translate($1, '[]', '{}') AS $2)"
    elif has_hole(inner, "#>") and not to.is_type("jsonb"):
        form = "CAST(json_text($1) AS $2)"
    elif to.is_type("varbinary", "blob", "binary"):
        form = "as_bytes($1)"
    elif (limits := to.meta.get("range")) and not to.is_type("decimal"):
        form = f"in_range(CAST($1 AS $2), {limits[0]}, {limits[1]})"
    elif to.is_type("decimal") and not isinstance(value, exp.Literal):
        form = f"CAST(at_scale($1, {_size(to)[1]}) AS $2)"
    else:
        return None
    return spelt(f'({form} COLLATE "C")' if is_text(to) else form, value, to)


def try_cast(node: exp.Cast) -> exp.Expr | None:
    value, to = node.this, node.to
    if to.is_type("text") or isinstance(value, exp.Null):
        return cast(node)
    if to.is_type("array") and not to.expressions[0].is_type("array"):
        value = spelt("as_list($1)", value)
    elif value.is_string:
        value = spelt("CAST($1 AS TEXT)", value)
    form = "try_cast($1, CAST(NULL AS $2))"
    if to.is_type("decimal"):
        digits, scale = _size(to)
        form = f"CAST(fitted(try_cast(at_scale($1, {scale}), CAST(NULL AS NUMERIC)), {digits}, {scale}) AS $2)"
    if limits := to.meta.get("range"):
        form = f"if_between({form}, {limits[0]}, {limits[1]})"
    return spelt(form, value, to)


def _size(decimal: exp.DataType) -> tuple[int, int]:
    digits, scale, *_ = [*(int(size.name) for size in decimal.expressions), 0] if decimal.expressions else [18, 3]
    return digits, scale
