"""One rewrite for each clause that only DuckDB has. Every output and source has its name by now."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlglot import exp

from cdc_engine.errors import QueryError

_AGGREGATES = {
    *("count", "count_star", "count_if", "countif", "sum", "avg", "mean", "min", "max", "bool_and", "bool_or"),
    *("bit_and", "bit_or", "any_value", "arbitrary", "first", "last", "list", "array_agg", "string_agg", "listagg"),
    *("group_concat", "arg_max", "arg_min", "argmax", "argmin", "max_by", "min_by", "arg_max_null", "arg_min_null"),
    *("median", "quantile", "quantile_cont", "quantile_disc", "percentile_cont", "percentile_disc", "grouping"),
    *("stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop", "covar_pop", "covar_samp", "product"),
}
"""Calls are parsed as written, so only their names tell."""
_KEEP, _NEXT = "_cdc_keep", "_cdc_next"


class Source(NamedTuple):
    alias: str
    names: list[str]


def lowered(name: str) -> str:
    """DuckDB ignores the case of ASCII letters only."""
    return name.encode().lower().decode()


def name_of(text: str) -> exp.Identifier:
    return exp.Identifier(this=text, quoted=True)


def column(name: str, table: str | None = None) -> exp.Column:
    return exp.Column(this=name_of(name), table=table and name_of(table))


def standardise(select: exp.Select, sources: Sequence[Source]) -> None:
    """The SELECT may be replaced in its parent."""
    _group_by_all(select)
    order_by_all(select, len(select.selects))
    before = sources[0] if sources else Source("", [])
    for join, source in zip(list(select.args.get("joins") or ()), sources[1:], strict=True):
        if join.method == "ASOF":
            _asof(join, source)
        elif join.kind in ("SEMI", "ANTI"):
            _semi(select, join)
        elif join.side == "FULL":
            _full(join, before, source)
        elif join.method == "POSITIONAL":
            raise QueryError("POSITIONAL JOIN works only on DuckDB", "Join on a row number.")
        before = before if join.kind in ("SEMI", "ANTI") else source
    _qualify(_distinct_on(_qualify(select)))


def align_by_name(union: exp.SetOperation, left: Sequence[str], right: Sequence[str]) -> list[str]:
    names = [*left, *(name for name in right if lowered(name) not in map(lowered, left))]
    for side, own in (("this", left), ("expression", right)):
        has = set(map(lowered, own))
        outputs = [exp.Alias(this=column(n) if lowered(n) in has else exp.null(), alias=name_of(n)) for n in names]
        union.set(side, exp.Select(expressions=outputs, from_=exp.From(this=_derived(union.args[side], "_side"))))
    union.set("by_name", None)
    return names


def order_by_all(query: exp.Expr, width: int) -> None:
    order = query.args.get("order")
    if order and isinstance(first := order.expressions[0].this, exp.Var) and first.name.upper() == "ALL":
        terms = [order.expressions[0].copy() for _ in range(width)]
        for number, term in enumerate(terms, 1):
            term.set("this", exp.Literal.number(number))
        order.set("expressions", terms)


def _group_by_all(select: exp.Select) -> None:
    if (group := select.args.get("group")) and group.args.get("all"):
        plain = [n for n, output in enumerate(select.selects, 1) if output.find(exp.Column) and not _combines(output)]
        select.set("group", exp.Group(expressions=list(map(exp.Literal.number, plain))) if plain else None)


def is_aggregate(node: exp.Expr) -> bool:
    is_call = isinstance(node, exp.Anonymous) and lowered(node.name) in _AGGREGATES
    return is_call or isinstance(node, exp.Filter | exp.WithinGroup)


def _combines(expression: exp.Expr) -> bool:
    return any(
        is_aggregate(node) or isinstance(node, exp.Window)
        for node in expression.walk(prune=lambda node: isinstance(node, exp.Select))
    )


def _semi(select: exp.Select, join: exp.Join) -> None:
    if any(later.side in ("RIGHT", "FULL") for later in select.args["joins"][(join.index or 0) + 1 :]):
        raise QueryError("a SEMI or ANTI join before a RIGHT or FULL one works only on DuckDB", "Use a subquery.")
    probe = exp.Select(expressions=[exp.true()], from_=exp.From(this=join.this), where=exp.Where(this=join.args["on"]))
    test = exp.Exists(this=probe)
    join.pop()
    select.where(exp.Not(this=test) if join.kind == "ANTI" else test, copy=False)


def _full(join: exp.Join, left: Source, right: Source) -> None:
    """PostgreSQL wants an equality between the sides, so where there may be none it gets one that always holds."""
    if not (on := join.args.get("on") and join.args["on"].unnest()):
        return
    for test in on.flatten() if isinstance(on, exp.And) else [on]:
        if isinstance(test, exp.EQ | exp.NullSafeEQ):
            sides = [{lowered(found.table) for found in side.find_all(exp.Column)} for side in (test.left, test.right)]
            own, other = sides if lowered(right.alias) in sides[0] else reversed(sides)
            if own == {lowered(right.alias)} and other and not other & {*own, ""}:
                return
    one, two = (
        exp.case().when(column(side.names[0], side.alias).is_(exp.null()), exp.true()).else_(exp.true())
        for side in (left, right)
    )
    join.on(one.eq(two), copy=False)


def _asof(join: exp.Join, source: Source) -> None:
    """The nearest row is the one that meets the inequality, while the row after it does not."""

    def is_own(side: exp.Expr) -> bool:
        return any(lowered(found.table) == lowered(source.alias) for found in side.find_all(exp.Column))

    on = join.args["on"].unnest()
    tests = [test.unnest() for test in (on.flatten() if isinstance(on, exp.And) else [on])]
    ranges = [test for test in tests if isinstance(test, exp.GT | exp.GTE | exp.LT | exp.LTE)]
    if len(ranges) != 1 or not all(isinstance(t, exp.Binary) and is_own(t.left) != is_own(t.right) for t in tests):
        raise QueryError("this ASOF JOIN works only on DuckDB", "Put its table's alias before each column in ON.")
    sides = {test: "this" if is_own(test.this) else "expression" for test in tests}
    side = sides.pop(nearest := ranges[0])
    is_backwards = isinstance(nearest, exp.LT | exp.LTE) == (side == "expression")
    order = exp.Order(expressions=[exp.Ordered(this=nearest.args[side].copy(), desc=is_backwards, nulls_first=False)])
    partition = [test.args[own].copy() for test, own in sides.items()]
    following = exp.Window(this=exp.Lead(this=nearest.args[side].copy()), partition_by=partition, order=order)
    rows = exp.Select(expressions=[exp.Star(), exp.Alias(this=following, alias=name_of(_NEXT))])
    rows.set("from_", exp.From(this=join.this))
    is_overtaken = nearest.copy()
    is_overtaken.set(side, column(_NEXT, source.alias))
    join.set("this", _derived(rows, source.alias))
    join.set("method", None)
    join.on(exp.Not(this=exp.Coalesce(this=is_overtaken, expressions=[exp.false()])), copy=False)


def _distinct_on(select: exp.Select) -> exp.Select:
    """PostgreSQL has it too, but only with an ORDER BY that starts with the same expressions."""
    if not (on := select.args.get("distinct") and select.args["distinct"].args.get("on")):
        return select
    outputs: dict[str, exp.Expr] = {lowered(output.alias): output.this for output in select.selects}

    def meant(term: exp.Expr) -> exp.Expr:
        if term.is_int and not 0 < int(term.name) <= len(outputs):
            raise QueryError(f"there is no column number {term.name}", "Correct the SQL.")
        if term.is_int:
            return list(outputs.values())[int(term.name) - 1].copy()
        is_bare = isinstance(term, exp.Column) and not term.table
        return (outputs.get(lowered(term.name), term) if is_bare else term).copy()

    order = select.args.get("order") and select.args["order"].copy()
    for term in order.expressions if order else ():
        term.set("this", meant(term.this))
    rank = exp.Window(this=exp.RowNumber(), partition_by=list(map(meant, on.expressions)), order=order)
    select.set("distinct", None)
    select.set("qualify", exp.Qualify(this=rank.eq(1)))
    return select


def _qualify(select: exp.Select) -> exp.Select:
    if not (qualify := select.args.get("qualify")):
        return select
    names = [output.alias for output in select.selects]
    outer = exp.Select(expressions=[exp.Alias(this=column(name), alias=name_of(name)) for name in names])
    for clause in ("distinct", "order", "limit", "offset"):
        outer.set(clause, select.args.pop(clause, None))
    select.set("qualify", None)
    select.append("expressions", exp.Alias(this=qualify.this, alias=name_of(_KEEP)))
    on = outer.args.get("distinct") and outer.args["distinct"].args.get("on")
    terms = [term.this for term in order.expressions] if (order := outer.args.get("order")) else []
    known = {output.this: output.alias for output in select.selects} | {column(lowered(name)): name for name in names}
    for term in [*terms, *(list(on.expressions) if on else ())]:
        plain = column(lowered(term.name)) if isinstance(term, exp.Column) and not term.table else term
        if not isinstance(term, exp.Literal):
            if plain not in known:
                known[plain.copy()] = f"_cdc_term{len(known)}"
                select.append("expressions", exp.Alias(this=term.copy(), alias=name_of(known[plain])))
            term.replace(column(known[plain]))
    select.replace(outer)
    outer.set("from_", exp.From(this=_derived(select, "_qualified")))
    outer.set("where", exp.Where(this=column(_KEEP)))
    return outer


def _derived(query: exp.Expr, alias: str) -> exp.Subquery:
    return exp.Subquery(this=query, alias=exp.TableAlias(this=name_of(alias)))
