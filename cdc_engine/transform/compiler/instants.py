"""Rewrites a SELECT so that one run answers for many instants.

Every source carries an instant column. Rows then join, group and rank only with rows of their own instant.
"""

from collections.abc import Sequence

from sqlglot import exp

from cdc_engine.transform.compiler.expressions import AT, Unsupported, column, is_comma, own_nodes, sources_of
from cdc_engine.transform.compiler.subqueries import Probe


def separate_instants(select: exp.Select, probes: Sequence[Probe]) -> exp.Expr:
    """Changes `select` in place, and returns the expression for a joined row's instant."""
    instant: exp.Expr = column(AT, sources_of(select)[0].alias)
    joins = select.args.get("joins") or []
    if any(join.side in ("RIGHT", "FULL") for join in joins) and any(map(is_comma, joins)):
        raise Unsupported("mixes a comma with a right or full join")
    for join in joins:
        own = column(AT, join.this.alias)
        if join.kind == "CROSS":
            join.set("kind", None)
        join.on(own.eq(instant.copy()), copy=False)
        if join.side == "RIGHT":
            instant = own
        elif join.side == "FULL":
            instant = exp.Coalesce(this=instant, expressions=[own])

    for probe in probes:
        probe.select.where(column(AT, probe.source.alias).eq(instant.copy()), copy=False)
    for window in [node for node in own_nodes(select) if isinstance(node, exp.Window)]:
        window.append("partition_by", instant.copy())
    if (group := select.args.get("group")) and not group.args.get("all"):
        group.append("expressions", instant.copy())
    if (distinct := select.args.get("distinct")) and distinct.args.get("on"):
        distinct.args["on"].append("expressions", instant.copy())
    select.append("expressions", exp.alias_(instant, AT))

    for source in [*sources_of(select), *(probe.source for probe in probes)]:
        source.replace(exp.table_(source.alias, quoted=True))
    return instant
