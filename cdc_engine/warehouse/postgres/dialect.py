"""Expressions of the working dialect, as PostgreSQL has to be told them to give DuckDB's results."""

import re
from collections.abc import Callable
from typing import Any

from sqlglot import exp
from sqlglot.errors import SqlglotError

from cdc_engine.errors import QueryError
from cdc_engine.warehouse.postgres import casts, functions
from cdc_engine.warehouse.postgres.calls import call, in_zone
from cdc_engine.warehouse.postgres.casts import own_type as own_type
from cdc_engine.warehouse.postgres.spelling import Writer, has_hole, only_duckdb, spelt

_ALIKE = (
    *(exp.Case, exp.If, exp.Coalesce, exp.Exists, exp.Connector, exp.Array, exp.Unnest, exp.RowNumber, exp.Lead),
    *(exp.CurrentDate, exp.CurrentTimestamp, exp.Localtimestamp),
)
_REFUSED: dict[type, str] = {
    exp.Collate: "COLLATE",
    exp.Comprehension: "a list comprehension",
    exp.Dot: "a struct's field, or a call with a dot,",
    exp.Glob: "GLOB",
    exp.Lambda: "a lambda",
    exp.PropertyEQ: "a STRUCT, or a named argument,",
    exp.Kwarg: "a named argument",
    exp.Placeholder: "a parameter",
    exp.Parameter: "a parameter",
}
_MAY_BE_TYPED = re.compile(r"(?i)[^a-z]|$|(t|f|y|n|true|false|yes|no|null|nan|inf|infinity|epoch|[\da-f-]{32,})$")


def render(tree: exp.Expr) -> str:
    root = exp.Paren(this=tree)
    # Innermost first, so that a rewrite may take its operands along.
    for node in reversed(list(tree.dfs())):
        parent, key, index = node.parent or root, node.arg_key or "this", node.index
        if rewrite := _REWRITES.get(type(node)):
            if (new := rewrite(node)) is not None:
                parent.set(key, new, index)
        elif type(node) in _REFUSED or (isinstance(node, exp.Func) and not isinstance(node, _ALIKE)):
            raise only_duckdb(_REFUSED.get(type(node), node.key.upper()))
    try:
        return Writer().generate(root.this, copy=False)
    except SqlglotError as error:
        raise QueryError(f"the SQL cannot be run on PostgreSQL: {error}", "Write it another way.") from None


def column_type(type_: exp.DataType) -> str:
    """Text sorts by its bytes, as on DuckDB, whatever the database's collation."""
    sql = render(type_)
    return f'{sql} COLLATE "C"' if sql.startswith("TEXT") else sql


def _literal(node: exp.Literal) -> exp.Expr | None:
    if not node.is_string:
        return spelt("CAST($1 AS FLOAT8)", node) if "e" in node.name.lower() else None
    # Where no column's collation would reach it.
    parent = node.parent
    is_result = isinstance(parent, exp.Alias | exp.Tuple | exp.Array) or node.arg_key in ("true", "false", "default")
    around = parent.parent.parent if isinstance(parent, exp.Alias) and parent.parent else None
    if isinstance(around, exp.SetOperation | exp.Insert | exp.Subquery):
        # Only a bare literal takes its type from the other branch, or from the column that it goes into.
        return None if _MAY_BE_TYPED.match(node.name) else spelt('(CAST($1 AS TEXT) COLLATE "C")', node)
    is_result |= isinstance(parent, exp.Anonymous) and parent.name.lower() in ("coalesce", "if", "least", "greatest")
    is_ranked = isinstance(parent, exp.LT | exp.LTE | exp.GT | exp.GTE | exp.Between)
    return spelt('($1 COLLATE "C")', node) if is_result or is_ranked else None


def _anonymous(node: exp.Anonymous) -> exp.Expr:
    name, parent, arguments = node.name.lower(), node.parent, node.expressions
    if name in ("range", "generate_series"):
        rows = f"{name}_of($*)"
        return spelt(rows if isinstance(parent, exp.Table | exp.Lateral) else f"ARRAY(SELECT {rows})", *arguments)
    if name == "strptime" and _is_tried(node):
        name = "try_strptime"
    if isinstance(parent, exp.WithinGroup) and node.arg_key == "this":
        return node
    if isinstance(parent, exp.IgnoreNulls) and isinstance(parent.parent, exp.Window):
        arguments = [*arguments[:-1], exp.IgnoreNulls(this=arguments[-1])]
    return call(name, *arguments, is_windowed=isinstance(parent, exp.Window) and node.arg_key == "this")


def _within_group(node: exp.WithinGroup) -> exp.Expr:
    name, (term, *_) = node.this.name.lower(), node.expression.expressions
    if name not in ("percentile_cont", "percentile_disc") or term.args.get("desc"):
        raise only_duckdb(f"this {name} WITHIN GROUP")
    return call(name, term.this, *node.this.expressions)


def _over(node: exp.Filter | exp.Window) -> exp.Expr | None:
    """An aggregate may have become several, or have gained a cast, so it places the clause itself."""
    aggregate: exp.Expr = node.this
    if not has_hole(aggregate, "$over"):
        return None
    node.set("this", spelt(""))
    aggregate.append("over", node)
    return aggregate


def _null_safe(node: exp.NullSafeEQ) -> exp.Expr | None:
    """PostgreSQL joins on IS NOT DISTINCT FROM by trying every pair, where it can hash arrays."""
    if not (node.left.find(exp.Column) and node.right.find(exp.Column)) or node.find(exp.Window):
        return None
    if not isinstance(node.find_ancestor(exp.Join, exp.Where, exp.Alias, exp.Not, exp.Or), exp.Join | exp.Where):
        return None
    # The branch that is never taken gives both sides one type, and is gone before the join is planned.
    boxed = "ARRAY[CASE WHEN FALSE THEN $2 ELSE $1 END] = ARRAY[CASE WHEN FALSE THEN $1 ELSE $2 END]"
    # An array of a NULL list is empty, as is that of an empty list.
    nulls = "CASE WHEN ($1) IS NULL THEN ($2) IS NULL ELSE ($2) IS NOT NULL END"
    return spelt(f"({boxed} AND {nulls})", node.left, node.right)


def _rows_compared(node: exp.EQ | exp.NEQ | exp.In | exp.Is) -> exp.Expr | None:
    """To DuckDB a row is a value, and NULL in it equals NULL."""
    others = node.expressions if isinstance(node, exp.In) else [node.expression]
    if not isinstance(row := node.this, exp.Tuple):
        return None
    if isinstance(node, exp.Is):
        raise only_duckdb("IS NULL on a row", "Test its columns.")
    if not (others and all(isinstance(other, exp.Tuple) for other in others)):
        return None
    equal = exp.or_(*(spelt("($1 IS NOT DISTINCT FROM $2)", row.copy(), other) for other in others), copy=False)
    return spelt("(NOT $1)" if isinstance(node, exp.NEQ) else "($1)", equal)


def _is_tried(node: exp.Expr) -> bool:
    """Whether a NULL here makes a TRY around it NULL. PostgreSQL cannot catch an error in an expression."""
    parent = node.parent
    while isinstance(
        parent, exp.Paren | exp.Neg | exp.Cast | exp.Add | exp.Sub | exp.Mul | exp.Div | exp.IntDiv | exp.Mod
    ):
        parent = parent.parent
    return isinstance(parent, exp.Try)


def _division(name: str) -> Callable[[exp.Binary], exp.Expr]:
    return lambda node: spelt(f"{'try_' * _is_tried(node)}{name}($*)", node.left, node.right)


def _like(node: exp.Like | exp.ILike) -> exp.Expr | None:
    if isinstance(node.parent, exp.Escape) and isinstance(node, exp.Like):
        return None
    sides = "lower_of($1) {}LIKE lower_of($2)" if isinstance(node, exp.ILike) else "($1) {}LIKE ($2)"
    form = sides.format("NOT " * bool(node.args.get("negate")))
    return spelt(form if isinstance(node.parent, exp.Escape) else f"({form} ESCAPE '')", node.left, node.right)


def _joined(node: exp.DPipe) -> exp.Expr:
    sides = ("$1" if node.left.is_string else "piece_of($1)", "$2" if node.right.is_string else "piece_of($2)")
    is_text = node.left.is_string or node.right.is_string
    return spelt(("({} || {})" if is_text else "joined({}, {})").format(*sides), node.left, node.right)


def _bracket(node: exp.Bracket) -> exp.Expr:
    index = node.expressions[0]
    if not isinstance(index, exp.Slice):
        return call("list_extract", node.this, index)
    if index.args.get("step"):
        raise only_duckdb("a slice with a step")
    return call(
        "list_slice", node.this, index.this or exp.Literal.number(1), index.expression or exp.Literal.number(-1)
    )


def _array(node: exp.Array) -> exp.Expr | None:
    return (
        None
        if any(isinstance(item, exp.Query) for item in node.expressions[:1])
        else call("list_value", *node.expressions)
    )


def _any(node: exp.Any) -> exp.Expr | None:
    return None if isinstance(node.this.unnest(), exp.Query) else spelt("ANY(SELECT unnest($1))", node.this)


def _interval(node: exp.Interval) -> exp.Expr | None:
    if not node.unit:
        return None
    unit = node.unit.name.lower().removesuffix("s")
    if unit not in (*functions.UNITS, "quarter"):
        return None
    one = "3 months" if unit == "quarter" else f"1 {unit}"
    # The parser makes one of '1.5 days' and '1.5' DAY, of which DuckDB truncates only the second.
    if node.this.is_string and "." in node.this.name and not unit.endswith("second"):
        raise only_duckdb(f"an interval of {node.this.name} {unit}s", "Use a smaller unit.")
    amount = "CAST($1 AS FLOAT8)" if unit.endswith("second") else "trunc(CAST($1 AS FLOAT8))"
    return spelt(f"({amount} * INTERVAL '{one}')", node.this)


def _unnest(node: exp.Explode) -> exp.Expr:
    if has_hole(node.this, "ARRAY(SELECT "):
        return spelt(node.this.name.removeprefix("ARRAY(SELECT ").removesuffix(")"), *node.this.expressions)
    return spelt("unnest($*)", node.this, *node.expressions)


def _trim(node: exp.Trim) -> exp.Expr:
    name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(
        node.text("position").upper() or node.args.get("position") or "", "trim"
    )
    return call(name, *filter(None, [node.this, node.expression]))


def _as_call(name: str, *keys: str) -> Callable[[exp.Expr], exp.Expr]:
    return lambda node: call(name, *filter(None, map(node.args.get, keys or ("this", "expression"))))


_REWRITES: dict[type, Callable[[Any], exp.Expr | None]] = {
    **dict.fromkeys((exp.EQ, exp.NEQ, exp.In, exp.Is), _rows_compared),
    exp.Anonymous: _anonymous,
    exp.Any: _any,
    exp.Array: _array,
    exp.AtTimeZone: lambda node: in_zone(node.this, node.args["zone"]),
    exp.Bracket: _bracket,
    exp.Cast: lambda node: casts.try_cast(node) if _is_tried(node) else casts.cast(node),
    exp.DataType: casts.data_type,
    exp.Div: lambda node: spelt("divide($*)", node.left, node.right),
    exp.DPipe: _joined,
    exp.Explode: _unnest,
    exp.Extract: lambda node: call("date_part", exp.Literal.string(node.name), node.expression),
    exp.Filter: _over,
    exp.IgnoreNulls: lambda node: node.this if isinstance(node.parent, exp.Window) else None,
    exp.ILike: _like,
    exp.IntDiv: _division("whole_divide"),
    exp.Interval: _interval,
    exp.JSONExtract: _as_call("json_extract"),
    exp.JSONExtractScalar: _as_call("json_extract_string"),
    exp.Like: _like,
    exp.Literal: _literal,
    exp.Mod: _division("remainder"),
    exp.NullSafeEQ: _null_safe,
    exp.Pow: _as_call("power"),
    exp.RegexpFullMatch: _as_call("regexp_full_match"),
    exp.RegexpLike: _as_call("regexp_matches", "this", "expression", "flag"),
    exp.SimilarTo: _as_call("regexp_full_match"),
    exp.StartsWith: _as_call("starts_with"),
    exp.StrPosition: _as_call("strpos", "this", "substr"),
    exp.Substring: _as_call("substring", "this", "start", "length"),
    exp.Trim: _trim,
    exp.Try: lambda node: exp.Paren(this=node.this),
    exp.TryCast: casts.try_cast,
    exp.Window: _over,
    exp.WithinGroup: _within_group,
}
