"""Expressions and types of the working dialect, as Trino has to be told them to give DuckDB's results."""

import json
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from cdc_engine.errors import QueryError
from cdc_engine.warehouse.portable.clauses import column
from cdc_engine.warehouse.trino import calls, spelling

_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "UTINYINT", "USMALLINT"), "INTEGER"),
    **dict.fromkeys(("JSON", "UUID", "INTERVAL", "ENUM", "TEXT", "NULL"), "VARCHAR"),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMP_S", "TIMESTAMP_MS"), "TIMESTAMP(6)"),
    **dict.fromkeys(("INT128", "UINT128"), "DECIMAL(38, 0)"),
    "UINT": "BIGINT",
    "UBIGINT": "DECIMAL(20, 0)",
    "TIME": "TIME(6)",
    "TIMESTAMPTZ": "TIMESTAMP(6) WITH TIME ZONE",
}
_ENDS = {"-infinity": "0001-01-03", "infinity": "9999-12-31"}
"""Trino has no infinite times, and none is staged on it. The engine's own only have to lie beyond all others."""

_OPERATORS: dict[type, str] = {
    exp.Div: "CAST(a AS DOUBLE) / b",
    # A sum of integers is a decimal here, whose division rounds.
    exp.IntDiv: "(a - a % b) / b",
    exp.BitwiseRightShift: "bitwise_right_shift_arithmetic(a, b)",
    exp.RegexpFullMatch: calls.SCALARS["regexp_full_match(a, b)"],
}
_REFUSED = (exp.JSONExtract, exp.JSONExtractScalar, exp.AtTimeZone, exp.Bracket, exp.Collate, exp.Glob, exp.SimilarTo)
_CHECKED = {
    "UUID": "CAST({cast}(a AS UUID) AS VARCHAR)",
    "JSON": "IF({attempt}(json_parse(a)) IS NOT NULL, a)",
    **{name: f"CAST({{cast}}(a AS {name}) AS INTEGER)" for name in ("TINYINT", "SMALLINT")},
}
"""Types that are stored as a wider one, which would take any value."""
_SERIES = ("range", "generate_series")


@cache
def type_for(type_: str) -> str:
    return render(exp.DataType.build(type_.strip('"'), dialect="duckdb"), {})


def render(tree: exp.Expr, types: Mapping[str, str]) -> str:
    """`types` has those of the columns that the statement's tables have, by name."""
    root, rewriter = exp.Paren(this=tree), _Rewriter(types)
    try:
        # Innermost first, so that a rewrite may render its operands.
        for node in reversed(list(tree.dfs())):
            parent, key, index = node.parent or root, node.arg_key or "this", node.index
            if (new := rewriter.rewritten(node)) is not None:
                parent.set(key, new, index)
        return _sql(root.this)
    except SqlglotError as error:
        raise QueryError(f"the SQL cannot be run on Trino: {error}", "Write it another way.") from None


def _sql(node: exp.Expr) -> str:
    return str(node.sql("trino", comments=False, unsupported_level=ErrorLevel.RAISE))


def _raw(sql: str, type_: str = "") -> exp.Expr:
    node = exp.Var(this=f"({sql})")
    node.meta["type"] = type_
    return node


def _filled(pattern: str, *arguments: exp.Expr) -> str:
    texts = dict(zip("abc", map(_sql, arguments), strict=False))
    return re.sub(
        r"'[^']*'|\b[abc]\b", lambda found: f"({texts[found[0]]})" if found[0] in texts else found[0], pattern
    )


def _refusal(what: str) -> QueryError:
    return QueryError(f"{what} is not supported on Trino", "Write it another way.")


class _Rewriter:
    def __init__(self, types: Mapping[str, str]) -> None:
        self._types = types
        self._rules: dict[type, Callable[[Any], exp.Expr | None]] = {
            **dict.fromkeys((exp.Add, exp.Sub), self._shift),
            **dict.fromkeys((exp.Substring, exp.Trim), self._as_call),
            exp.Anonymous: self._call,
            exp.Cast: self._cast,
            exp.CTE: lambda node: node.set("materialized", None),
            exp.DataType: self._type,
            exp.DPipe: lambda node: _raw(f"{self._spelt(node.left)} || {self._spelt(node.right)}", "VARCHAR"),
            exp.Explode: self._explode,
            exp.Extract: lambda node: self._call(exp.Anonymous(this=node.name, expressions=[node.expression.copy()])),
            exp.Is: self._is,
            exp.Literal: self._literal,
            exp.NullSafeEQ: self._null_safe,
            exp.Select: self._with_in_set,
            exp.Try: lambda node: _raw(f"TRY({_sql(node.this)})"),
            exp.TryCast: self._cast,
        }

    def rewritten(self, node: exp.Expr) -> exp.Expr | None:
        if isinstance(node, _REFUSED):
            raise _refusal(type(node).__name__)
        if pattern := _OPERATORS.get(type(node)):
            return _raw(_filled(pattern, *filter(None, (node.this, node.args.get("expression")))))
        return rule(node) if (rule := self._rules.get(type(node))) else None

    def _type_of(self, node: exp.Expr) -> str:
        node = node.unnest()
        if isinstance(node, exp.Literal):
            return "VARCHAR" if node.is_string else "DOUBLE" if "e" in node.name.lower() else "DECIMAL"
        return self._types.get(node.name, "") if isinstance(node, exp.Column) else str(node.meta.get("type", ""))

    def _text(self, node: exp.Expr) -> str:
        """Equal for equal values of one type, and never NULL."""
        type_ = self._type_of(node)
        if type_ == "BLOB" or type_.endswith("]"):
            return f"coalesce({'to_hex({})' if type_ == 'BLOB' else 'json_format(CAST({} AS JSON))'}, '')".format(
                _sql(node)
            )
        return f"coalesce(CAST({_sql(node)} AS VARCHAR), '')"

    def _texts(self, nodes: list[exp.Expr]) -> str:
        return ", ".join(map(self._spelt, nodes))

    def _spelt(self, node: exp.Expr) -> str:
        return _filled(spelling.as_text(self._type_of(node)), node)

    def _type(self, node: exp.DataType) -> exp.Expr | None:
        if node.this.name in ("STRUCT", "MAP", "UNION"):
            raise QueryError(f"{node.this.name} is not supported on Trino", "Select its fields, or make it JSON.")
        if isinstance(node.parent, exp.Cast):
            node.parent.meta["asked"] = node.this.name
        name = _TYPES.get(node.this.name)
        return exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=name) if name else None

    def _call(self, node: exp.Anonymous) -> exp.Expr | None:
        name, arguments = node.name.lower(), node.expressions
        signature, texts = f"{name}({', '.join('abcd'[: len(arguments)])})", ", ".join(map(_sql, arguments))
        if name in calls.ALIKE or (name in _SERIES and isinstance(node.parent, exp.Explode)):
            return None
        if any(isinstance(argument, exp.Distinct | exp.Order) for argument in arguments):
            raise _refusal(f"DISTINCT or ORDER BY in {name}")
        if signature in calls.AGGREGATES:
            return exp.Var(this=_filled(calls.AGGREGATES[signature], *arguments))
        if signature in calls.SCALARS:
            return _raw(_filled(calls.SCALARS[signature], *arguments))
        match name:
            case "concat":
                return _raw(f"concat_ws('', {self._texts(arguments)})")
            case "concat_ws":
                return _raw(f"concat_ws({self._texts(arguments)})")
            case "least" | "greatest":
                # Trino's own is NULL if any argument is.
                known = f"filter(ARRAY[{texts}], _cdc_item -> _cdc_item IS NOT NULL)"
                return _raw(f"array_{'min' if name == 'least' else 'max'}({known})")
            case "hash":
                joined = f"array_join(ARRAY[{', '.join(map(self._text, arguments))}], ',')"
                digest = f"from_big_endian_64(xxhash64(to_utf8({joined})))"
                return _raw(f"CAST(bitwise_right_shift({digest}, 1) AS DECIMAL(20, 0))")
            case "json_array":
                return self._json([("", item) for item in arguments], "[]")
            case "json_object" if all(key.is_string for key in arguments[::2]):
                keys = (f"{json.dumps(key.name, ensure_ascii=False)}:" for key in arguments[::2])
                return self._json(list(zip(keys, arguments[1::2], strict=True)), "{}")
            case "regexp_replace" if arguments[2].is_string and [flags.name for flags in arguments[3:]] in ([], ["g"]):
                if r"\0" in arguments[2].name and not arguments[3:]:
                    raise _refusal(r"\0 without the flag g")
                return self._replace(*arguments[:3], is_global=bool(arguments[3:]))
        raise _refusal(signature)

    def _cast(self, node: exp.Cast) -> exp.Expr | None:
        value = node.this
        if isinstance(value, exp.Var) and (
            hexadecimal := re.fullmatch(r"\(CAST\('0x' AS VARCHAR\) \|\| (.*)\)", value.name)
        ):
            return _raw(f"from_base({hexadecimal[1]}, 16)")
        if value.is_string and node.to.is_type("array"):
            return _raw(f"CAST(json_parse({_sql(value)}) AS {_sql(node.to)})")
        if value.is_string and value.name in _ENDS and _sql(node.to).startswith(("DATE", "TIMESTAMP")):
            return _raw(f"CAST(TIMESTAMP '{_ENDS[value.name]} 00:00:00.000000 UTC' AS {_sql(node.to)})")
        if value.is_string and _sql(node.to).startswith("TIMESTAMP"):
            value.set("this", re.sub(r"(?<=\d)T(?=\d)", " ", value.name))
        if self._type_of(value) == "BLOB" and _sql(node.to) == "VARCHAR":
            return _raw(f"to_hex({_sql(value)})")
        asked, is_try = node.meta.get("asked", ""), isinstance(node, exp.TryCast)
        if asked in ("VARCHAR", "TEXT", "CHAR"):
            return _raw(self._spelt(value), "VARCHAR")
        if asked == "TIME" and self._type_of(value) == "TIMESTAMP":
            # Before 1970, Trino's own cast is a second out if there is a fraction.
            return _raw(_filled("CAST(substr(CAST(a AS VARCHAR), 12) AS TIME(6))", value))
        if value.is_string and _sql(node.to) == "VARBINARY":
            data = re.sub(rb"\\x([\da-fA-F]{2})", lambda found: bytes([int(found[1], 16)]), value.name.encode())
            return _raw(f"X'{data.hex()}'")
        if asked == "INTERVAL" and (is_try or value.is_string):
            raise _refusal("a cast of text to INTERVAL")
        cast = _sql(node)
        if (pattern := _CHECKED.get(asked)) and not isinstance(value, exp.Null):
            cast = _filled(pattern.format(cast="TRY_" * is_try + "CAST", attempt="TRY" * is_try), value)
        if re.match("(?!INTERVAL).*INT", asked) and self._type_of(value) in ("", "DOUBLE", "FLOAT"):
            cast += "" if isinstance(value, exp.Null) else f" - {_filled(spelling.to_even(_sql(node.to)), value)}"
        return _raw(cast, asked if asked in ("JSON", "DATE") else "")

    def _shift(self, node: exp.Add | exp.Sub) -> exp.Expr | None:
        """A day is one of the calendar, not 24 hours, and a date takes and gives numbers of them."""
        left, right, sign = node.left, node.right.unnest(), "-" * isinstance(node, exp.Sub)
        types = self._type_of(left), self._type_of(right)
        if isinstance(right, exp.Interval) and right.text("unit").upper() in ("DAY", "DAYS"):
            return _raw(_filled(f"date_add('day', {sign}CAST(b AS BIGINT), a)", left, right.this))
        if types == ("DATE", "DATE"):
            return _raw(_filled("date_diff('day', b, a)", left, right), "BIGINT")
        if types[0] == "DATE" and re.match("DECIMAL|INTEGER|SMALLINT", types[1]):
            return _raw(_filled(f"date_add('day', {sign}b, a)", left, right), "DATE")
        return None

    def _as_call(self, node: exp.Substring | exp.Trim) -> exp.Expr | None:
        if isinstance(node, exp.Substring):
            name, parts = "substr", (node.this, node.args.get("start"), node.args.get("length"))
        else:
            name = {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(str(node.args.get("position")).upper(), "trim")
            parts = node.this, node.expression, None
        return self._call(exp.Anonymous(this=name, expressions=[part.copy() for part in parts if part]))

    def _literal(self, node: exp.Literal) -> exp.Expr | None:
        """DuckDB takes a quoted date for a date wherever one is wanted."""
        if not node.is_string:
            return None
        is_compared = isinstance(node.parent, exp.Predicate) and not isinstance(node.parent, exp.Like | exp.ILike)
        if not (is_compared and re.fullmatch(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d[\d:.+-]*)?", node.name) and node.parent):
            return None
        others = list(node.parent.find_all(exp.Column))
        if not others or not all(self._type_of(found).startswith(("DATE", "TIMESTAMP")) for found in others):
            return None
        return _raw(f"TIMESTAMP '{node.name.replace('T', ' ')}'")

    def _with_in_set(self, node: exp.Select) -> exp.Expr | None:
        """A side of a UNION may not start with WITH."""
        outer = node.parent
        while isinstance(outer, exp.Subquery) and not outer.alias:
            outer = outer.parent
        if node.args.get("with_") and isinstance(outer, exp.SetOperation):
            return exp.Select(expressions=[exp.Star()], from_=exp.From(this=_raw(_sql(node))))
        return None

    def _is(self, node: exp.Is) -> exp.Expr | None:
        if not isinstance(node.expression, exp.Boolean):
            return None
        return _raw(
            f"({_sql(node.this)}) IS {'' if node.args.get('negate') else 'NOT '}DISTINCT FROM {_sql(node.expression)}"
        )

    def _null_safe(self, node: exp.NullSafeEQ) -> exp.Expr | None:
        """Trino joins on IS NOT DISTINCT FROM by trying every pair, so it gets an equality to hash as well."""
        sides = node.left.unnest(), node.right.unnest()
        types = set(map(self._type_of, sides))
        is_join = isinstance(node.find_ancestor(exp.Join, exp.Where, exp.Alias, exp.Not, exp.Or), exp.Join | exp.Where)
        # Only where equal values are sure to have one text.
        if not (is_join and len(types) == 1 and re.match("VARCHAR|UUID|DATE|.*INT", types.pop())):
            return None
        return _raw(f"{_sql(node)} AND {' = '.join(map(self._text, sides))}")

    def _replace(self, value: exp.Expr, pattern: exp.Expr, replacement: exp.Expr, *, is_global: bool) -> exp.Expr:
        text = re.sub(r"\\(\d)|(\$)", lambda found: r"\$" if found[2] else f"${found[1]}", replacement.name)
        # Trino replaces every match, so the first is made to take in the rest.
        whole = _sql(pattern) if is_global else f"'(?:' || {_sql(pattern)} || ')(?<rest>(?s:.*))'"
        text = _sql(exp.Literal.string(text + ("" if is_global else "${rest}")))
        return _raw(f"regexp_replace({_sql(value)}, {whole}, {text})")

    def _explode(self, node: exp.Explode) -> exp.Expr:
        items, select = node.this, node.find_ancestor(exp.Select)
        assert select
        values = _sql(items)
        if isinstance(items, exp.Anonymous) and items.name.lower() in _SERIES:
            bounds = ["0"] * (len(items.expressions) == 1) + list(map(_sql, items.expressions))
            # A sequence whose end is lower counts down.
            is_within = f"_cdc_item {'<' if items.name.lower() == 'range' else '<='} {bounds[1]}"
            values = f"filter(sequence({', '.join(bounds)}), _cdc_item -> {is_within})"
        unnest = exp.Var(this=f"UNNEST({values}) AS _cdc_items(_cdc_value)")
        if select.args.get("from_"):
            select.append("joins", exp.Join(this=unnest, kind="CROSS"))
        else:
            select.set("from_", exp.From(this=unnest))
        return column("_cdc_value")

    def _json(self, parts: list[tuple[str, exp.Expr]], brackets: str) -> exp.Expr:
        items = []
        for prefix, value in parts:
            own, is_special = _sql(value), re.search(r"BLOB|\]", self._type_of(value))
            text = self._text(value) if is_special else self._spelt(value)
            is_bare = f"regexp_like(typeof({own}), '^(.*int|integer|decimal|double|real|boolean|array)')"
            is_bare = "TRUE" if self._type_of(value) == "JSON" else is_bare
            quoted = f"json_format(CAST({text} AS JSON))"
            member = f"CASE WHEN {own} IS NULL THEN 'null' WHEN {is_bare} THEN {text} ELSE {quoted} END"
            items.append(f"{_sql(exp.Literal.string(prefix))} || {member}")
        return _raw(f"'{brackets[0]}' || array_join(ARRAY[{', '.join(items)}], ',') || '{brackets[1]}'", "JSON")
