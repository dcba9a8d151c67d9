"""Expressions and types of the working dialect, as PostgreSQL has to be told them to give DuckDB's results."""

import json
import re
from collections.abc import Callable
from typing import Any

from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import ErrorLevel, SqlglotError
from sqlglot.parsers.duckdb import DuckDBParser

from cdc_engine.errors import QueryError
from cdc_engine.warehouse.postgres import functions

_TYPES = {
    "TINYINT": "SMALLINT",
    "UTINYINT": "SMALLINT",
    "USMALLINT": "INT",
    "UINT": "BIGINT",
    "UBIGINT": "DECIMAL(20, 0)",
    "INT128": "DECIMAL(38, 0)",
    "UINT128": "DECIMAL(39, 0)",
    "JSON": "JSONB",
    "ENUM": "TEXT",
    "TIMESTAMP_S": "TIMESTAMP",
    "TIMESTAMP_MS": "TIMESTAMP",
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
    "timestamp without time zone": "TIMESTAMP",
    "timestamp with time zone": "TIMESTAMPTZ",
    "interval": "INTERVAL",
    "uuid": "UUID",
    "bytea": "BLOB",
    "jsonb": "JSON",
    "numeric": "DOUBLE",
}
_AS_WRITTEN = {*functions.NAMES, "ARG_MAX_NULL", "ARG_MIN_NULL"} - {"DATE_TRUNC"}


class _Parser(DuckDBParser):
    FUNCTIONS = {name: build for name, build in DuckDBParser.FUNCTIONS.items() if name not in _AS_WRITTEN}  # noqa: RUF012
    FUNCTION_PARSERS = {  # noqa: RUF012
        name: parse for name, parse in DuckDBParser.FUNCTION_PARSERS.items() if name not in _AS_WRITTEN
    }


def parse(text: str) -> list[exp.Expr]:
    dialect = DuckDB()
    try:
        return [tree for tree in _Parser(dialect=dialect).parse(dialect.tokenize(text), text) if tree]
    except (SqlglotError, RecursionError):
        raise QueryError("the SQL has syntax that works only on DuckDB", "Write it in standard SQL.") from None


def render(tree: exp.Expr) -> str:
    root = exp.Paren(this=tree)
    # Innermost first, so that a rewrite may copy its operands.
    for node in reversed(list(tree.dfs())):
        if (rewrite := _REWRITES.get(type(node))) and (new := rewrite(node)) is not None:
            parent, key, index = node.parent or root, node.arg_key or "this", node.index
            parent.set(key, new, index)
    try:
        return str(root.this.sql("postgres", copy=False, comments=False, unsupported_level=ErrorLevel.RAISE))
    except SqlglotError as error:
        raise QueryError(f"the SQL cannot be run on PostgreSQL: {error}", "Write it another way.") from None


def own_type(name: str) -> str:
    """The working dialect's name for a type of PostgreSQL's."""
    if name.endswith("[]"):
        return f"{own_type(name[:-2])}[]"
    size = re.fullmatch(r"numeric(\((\d+),\d+\))", name)
    return f"DECIMAL{size[1]}" if size and int(size[2]) <= 38 else _OWN_TYPES.get(name, "VARCHAR")


def _call(name: str, *arguments: exp.Expr) -> exp.Expr:
    return exp.Anonymous(this=name, expressions=[argument.copy() for argument in arguments])


def _cast(value: exp.Expr, type_: str) -> exp.Expr:
    return exp.Cast(this=value, to=exp.DataType.build(type_, dialect="postgres"))


def _type(node: exp.DataType) -> exp.Expr | None:
    if node.this.name in ("STRUCT", "MAP", "UNION"):
        raise QueryError(f"PostgreSQL has no type like {node.this.name}", "Select its fields, or make it JSON.")
    return exp.DataType.build(name, dialect="postgres") if (name := _TYPES.get(node.this.name)) else None


def _null_safe(node: exp.NullSafeEQ) -> exp.Expr | None:
    """PostgreSQL joins on IS NOT DISTINCT FROM by trying every pair, where it can hash arrays."""
    if not (node.left.find(exp.Column) and node.right.find(exp.Column)) or node.find(exp.Window):
        return None
    if not isinstance(node.find_ancestor(exp.Join, exp.Where, exp.Alias, exp.Not, exp.Or), exp.Join | exp.Where):
        return None

    def boxed(own: exp.Expr, other: exp.Expr) -> exp.Expr:
        # The branch that is never taken gives both sides one type, and is gone before the join is planned.
        typed = exp.Case(ifs=[exp.If(this=exp.false(), true=other.copy())], default=own.copy())
        return exp.Array(expressions=[typed])

    return exp.EQ(this=boxed(node.left, node.right), expression=boxed(node.right, node.left))


def _try_cast(node: exp.TryCast) -> exp.Expr:
    value = _cast(node.this.copy(), "TEXT") if isinstance(node.this, exp.Null) or node.this.is_string else node.this
    if not node.to.is_type("decimal"):
        return _call("try_cast", value, exp.Cast(this=exp.null(), to=node.to.copy()))
    digits, scale = (exp.Literal.number(size.name) for size in [*node.to.expressions, exp.Literal.number(0)][:2])
    number = _call("try_cast", value, _cast(exp.null(), "DECIMAL"))
    return exp.Cast(this=_call("fitted", number, digits, scale), to=node.to.copy())


def _plain_cast(node: exp.Cast) -> exp.Expr | None:
    value = node.this
    if isinstance(value, exp.DPipe) and value.this.is_string and value.this.name == "0x":
        return _call("from_hex_digits", value.expression)
    if value.is_string and node.to.is_type("array"):
        return exp.Cast(this=exp.Literal.string(value.name.translate(str.maketrans("[]", "{}"))), to=node.to.copy())
    return None


def _best(node: exp.Expr, value: exp.Expr, by: exp.Expr, *, highest: bool, skips_nulls: bool) -> exp.Expr:
    """`arg_max` and its kin. A FILTER around the call has been left for this to take in."""
    needed = [
        exp.Not(this=exp.Is(this=exp.paren(e), expression=exp.null())) for e in ([by, value] if skips_nulls else [by])
    ]
    own = [node.expression.this] if isinstance(node, exp.Filter) else []
    order = exp.Order(this=value.copy(), expressions=[exp.Ordered(this=by.copy(), desc=highest, nulls_first=highest)])
    values = exp.Filter(this=_call("array_agg", order), expression=exp.Where(this=exp.and_(*needed, *own)))
    return exp.Bracket(this=exp.Paren(this=values), expressions=[exp.Literal.number(1)], offset=1)


def _arg_extreme(node: exp.Expr) -> exp.Expr | None:
    call = node.this if isinstance(node, exp.Filter) else node
    if call is node and isinstance(node.parent, exp.Filter) and node.arg_key == "this":
        return None
    if isinstance(call, exp.ArgMax | exp.ArgMin):
        return _best(node, call.this, call.expression, highest=isinstance(call, exp.ArgMax), skips_nulls=True)
    if isinstance(call, exp.Anonymous) and (name := call.name.lower()) in ("arg_max_null", "arg_min_null"):
        return _best(node, *call.expressions[:2], highest="max" in name, skips_nulls=False)
    return None


def _anonymous(node: exp.Anonymous) -> exp.Expr | None:
    if node.name.lower() == "hash":
        return _call("hash_record_extended", _call("ROW", *node.expressions), exp.Literal.number(0))
    return _arg_extreme(node)


def _json(parts: list[tuple[str, exp.Expr]], brackets: str) -> exp.Expr:
    """As text without spaces, where PostgreSQL's own functions would add them, and take at most 100 values."""
    items = []
    for prefix, value in parts:
        text = _cast(_call("to_json", _cast(value.copy(), "TEXT") if value.is_string else value), "TEXT")
        known = exp.Coalesce(this=text, expressions=[exp.Literal.string("null")])
        items.append(exp.DPipe(this=exp.Literal.string(prefix), expression=known))
    joined = _call("array_to_string", _cast(exp.Array(expressions=items), "TEXT[]"), exp.Literal.string(","))
    return _cast(_call("concat", exp.Literal.string(brackets[0]), joined, exp.Literal.string(brackets[1])), "JSON")


def _json_object(node: exp.JSONObject) -> exp.Expr:
    if not all(pair.this.is_string for pair in node.expressions):
        return _call("json_build_object", *(part for pair in node.expressions for part in (pair.this, pair.expression)))
    return _json([(f"{json.dumps(p.this.name, ensure_ascii=False)}:", p.expression) for p in node.expressions], "{}")


def _series(node: exp.Explode) -> exp.Expr | None:
    return node.this.copy() if isinstance(node.this, exp.GenerateSeries) else None


def _extract(node: exp.Extract) -> exp.Expr | None:
    return _call(node.name.lower(), node.expression) if node.name.upper() in functions.NAMES else None


_REWRITES: dict[type, Callable[[Any], exp.Expr | None]] = {
    exp.Anonymous: _anonymous,
    exp.ArgMax: _arg_extreme,
    exp.ArgMin: _arg_extreme,
    exp.Cast: _plain_cast,
    exp.DataType: _type,
    exp.Div: lambda node: _call("divide", node.left, node.right),
    exp.Explode: _series,
    exp.Extract: _extract,
    exp.Filter: _arg_extreme,
    exp.IntDiv: lambda node: _call("whole_divide", node.left, node.right),
    exp.JSONArray: lambda node: _json([("", item) for item in node.expressions], "[]"),
    exp.JSONObject: _json_object,
    exp.NullSafeEQ: _null_safe,
    exp.RegexpFullMatch: lambda node: _call("regexp_full_match", node.this, node.expression),
    exp.SHA2: lambda node: _call("sha256_of", node.this),
    # There is no catching an error in an expression. The transformer then tries again in a plainer way.
    exp.Try: lambda node: exp.Paren(this=node.this.copy()),
    exp.TryCast: _try_cast,
}
