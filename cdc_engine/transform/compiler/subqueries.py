"""Rewrites EXISTS, IN and scalar subqueries so that each reads one uncorrelated derived table.

    EXISTS (SELECT 1 FROM a JOIN b ON ... WHERE a.open AND a.x = outer.x)
    EXISTS (SELECT 1 FROM (SELECT a.x AS c0 FROM a JOIN b ON ... WHERE a.open) AS p WHERE p.c0 = outer.x)

The planner then treats that table as one more source of the outer block.
"""

from typing import NamedTuple

from sqlglot import exp

from cdc_engine.transform.compiler.expressions import (
    Unsupported,
    column,
    conjuncts,
    free_aliases,
    has_query,
    is_query,
    own_nodes,
    sources_of,
)


class Probe(NamedTuple):
    select: exp.Select
    source: exp.Subquery
    conditions: list[exp.Expr]
    """They hold between an outer row and every row of the source that can matter to it."""


def isolate_subqueries(select: exp.Select, prefix: str) -> list[Probe]:
    joined = [source.unnest() for source in sources_of(select)]
    subqueries = [node for node in own_nodes(select) if is_query(node) and not any(node is j for j in joined)]
    probes = []
    for number, subquery in enumerate(subqueries):
        if not isinstance(subquery.find_ancestor(exp.Join, exp.Group, exp.Select), exp.Select):
            raise Unsupported("has a subquery in ON or GROUP BY")
        isolate = _correlated if free_aliases(subquery) else _uncorrelated
        probes.append(isolate(subquery, f"{prefix}?{number}"))
    return probes


def _uncorrelated(subquery: exp.Expr, alias: str) -> Probe:
    assert isinstance(subquery, exp.Query)
    outputs = [column(name, alias) for name in subquery.named_selects]
    source = _derived(subquery.copy(), alias)
    select = exp.Select(expressions=outputs, from_=exp.From(this=source))
    subquery.replace(select)
    test = select.parent.parent if select.parent else None
    if not isinstance(test, exp.In) or test.args.get("query") is not select.parent or not _only_filters(test):
        return Probe(select, source, [])
    tested = test.this.expressions if isinstance(test.this, exp.Tuple) else [test.this]
    pairs = zip(tested, outputs, strict=True) if len(tested) == len(outputs) else ()
    conditions: list[exp.Expr] = [exp.EQ(this=exp.paren(a), expression=b.copy()) for a, b in pairs]
    if len(conditions) > 1 and not has_query(test.this):
        # Keeping instants apart correlates the subquery, which DuckDB cannot do for an IN of several columns.
        test.replace(exp.Exists(this=select.where(*(part.copy() for part in conditions), copy=False)))
    return Probe(select, source, conditions)


def _only_filters(test: exp.Expr) -> bool:
    """Whether false and NULL come to the same. Elsewhere a NULL in the subquery changes every answer."""
    while isinstance(test.parent, exp.And | exp.Or | exp.Paren):
        test = test.parent
    return isinstance(test.parent, exp.Where) and isinstance(test.parent.parent, exp.Select)


def _correlated(select: exp.Expr, alias: str) -> Probe:
    if not isinstance(select, exp.Select) or not sources_of(select):
        raise Unsupported("has a correlated subquery that is not a plain SELECT ... FROM")
    own = {source.alias for source in sources_of(select)}
    conditions = conjuncts(select.args.get("where"))
    inner = exp.Select(from_=select.args["from_"].pop(), joins=select.args.pop("joins", None))
    inner.where(*(part for part in conditions if free_aliases(part) <= own), copy=False)
    select.set("where", None)
    select.where(*(part for part in conditions if not free_aliases(part) <= own), copy=False)
    if free_aliases(inner) or any(map(has_query, own_nodes(select))):
        raise Unsupported("has a subquery that is correlated through a join or a second subquery")

    names: dict[exp.Expr, str] = {}
    for found in [found for found in select.find_all(exp.Column) if found.table in own]:
        found.replace(column(names.setdefault(found.copy(), f"c{len(names)}"), alias))
    outputs = names or {exp.true(): "c0"}
    inner.set("expressions", [exp.alias_(value, name, quoted=True) for value, name in outputs.items()])
    source = _derived(inner, alias)
    select.set("from_", exp.From(this=source))
    return Probe(select, source, [part.copy() for part in conjuncts(select.args.get("where"))])


def _derived(query: exp.Expr, alias: str) -> exp.Subquery:
    return exp.Subquery(this=query, alias=exp.TableAlias(this=exp.to_identifier(alias, quoted=True)))
