"""Gives a USING column the value that SQL does: the left side's, the right side's, or after a full join either.

sqlglot expands it to a COALESCE over every table that has the name. That widens its type, can pick up
a table that USING never named, and hides from the planner which source the value comes from.
"""

from sqlglot import exp

from cdc_engine.transform.compiler.expressions import Unsupported, is_comma
from cdc_engine.transform.compiler.parse import folded


def note_using(tree: exp.Expr) -> None:
    """Call before sqlglot qualifies the tree, which forgets these things."""
    for coalesce in tree.find_all(exp.Coalesce):
        coalesce.meta["written"] = True
    for join in tree.find_all(exp.Join):
        names = {folded(name.name) for name in join.args.get("using") or []}
        join.meta["using"] = None if join.method == "NATURAL" else names
        earlier = join.parent.args["joins"][: join.index] if join.parent else []
        if (names or join.method == "NATURAL") and any(map(is_comma, earlier)):
            raise Unsupported("mixes a comma with a USING or NATURAL join")


def resolve_using(tree: exp.Expr) -> None:
    """Aliases must be unique by now."""
    joins = {join.this.alias: join for join in tree.find_all(exp.Join)}
    hidden = {alias for alias, join in joins.items() if join.kind in ("SEMI", "ANTI")}
    for coalesce in [node for node in tree.find_all(exp.Coalesce) if not node.meta.get("written")]:
        visible = [part for part in (coalesce.this, *coalesce.expressions) if part.table not in hidden]
        parts = visible[:1]
        for part in visible[1:]:
            join = joins.get(part.table)
            if join and (join.meta["using"] is None or part.name in join.meta["using"]):
                parts = {"RIGHT": [part], "FULL": [*parts, part]}.get(join.side, parts)
        if parts:
            coalesce.replace(exp.Coalesce(this=parts[0], expressions=parts[1:]) if parts[1:] else parts[0])
