"""Rewrites a model into the few forms that the planner knows: no CTEs, no stars, every column qualified."""

from collections.abc import Sequence
from itertools import count

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.qualify import qualify
from sqlglot.schema import MappingSchema

from cdc_engine.sql import DIALECT, quote
from cdc_engine.transform.compiler.expressions import Unsupported, column, own_nodes, sources_of
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.parse import cte_of, replace_table
from cdc_engine.transform.compiler.using import note_using, resolve_using

MAX_CTE_USES = 100

_UNSUPPORTED: dict[type, str] = {
    exp.Pivot: "PIVOT or UNPIVOT",
    exp.Lateral: "LATERAL",
    exp.Columns: "COLUMNS(...)",
    exp.Collate: "COLLATE",
    exp.TableSample: "a sample",
    exp.PositionalColumn: "a column by position",
    exp.TableColumn: "a whole row as a value",
}


def normalize(select: exp.Query, inputs: Sequence[Input]) -> exp.Expr:
    inlined = _inline_ctes(select.copy())
    note_using(inlined)
    tree = _qualify(inlined, inputs)
    for rewrite in (
        _refuse_unsupported,
        _make_aliases_unique,
        resolve_using,
        inline_named_windows,
        _inline_output_names,
    ):
        rewrite(tree)
    return tree


def _inline_ctes(tree: exp.Query) -> exp.Query:
    # A copy is resolved where it is pasted, so every CTE first gets a name that nothing can shadow.
    uses = [(table, cte) for table in tree.find_all(exp.Table) if (cte := cte_of(table))]
    if any(cte is ancestor for table, cte in uses for ancestor in _ancestors(table)):
        raise Unsupported("is recursive")
    ctes = {f"_cdc_cte_{number}": cte for number, cte in enumerate(tree.find_all(exp.CTE))}
    for table, cte in uses:
        replace_table(table, exp.table_(next(name for name, known in ctes.items() if known is cte)))
    for clause in list(tree.find_all(exp.With)):
        clause.pop()
    for _ in range(MAX_CTE_USES + 1):
        use = next((table for table in tree.find_all(exp.Table) if table.name in ctes), None)
        if use is None:
            return tree
        cte = ctes[use.name]
        if not use.alias_column_names:
            use.args["alias"].set("columns", [name.copy() for name in cte.args["alias"].columns])
        replace_table(use, exp.Subquery(this=cte.this.copy()))
    raise Unsupported(f"uses its CTEs over {MAX_CTE_USES} times")


def _ancestors(node: exp.Expr) -> list[exp.Expr]:
    return [node.parent, *_ancestors(node.parent)] if node.parent else []


def _qualify(tree: exp.Query, inputs: Sequence[Input]) -> exp.Expr:
    tables: dict[str, object] = {quote(i.placeholder): {quote(c.name): "UNKNOWN" for c in i.columns} for i in inputs}
    try:
        return qualify(tree, dialect=DIALECT, schema=MappingSchema(tables, dialect=DIALECT))
    except SqlglotError:
        raise Unsupported("has names that the planner cannot resolve") from None


def _refuse_unsupported(tree: exp.Expr) -> None:
    for node in tree.walk():
        if what := _UNSUPPORTED.get(type(node)):
            raise Unsupported(f"uses {what}")
        if isinstance(node, exp.Dot) and isinstance(node.this, exp.Identifier):
            raise Unsupported("calls a function with a dot, which hides the column from the planner")
        if isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count):
            raise Unsupported("has a * that the planner cannot expand")


def _make_aliases_unique(tree: exp.Expr) -> None:
    numbers = count()
    # Innermost first, so that a SELECT finds only the columns that no inner one has claimed.
    for select in reversed(list(tree.find_all(exp.Select))):
        renames = {}
        for source in sources_of(select):
            if source.alias:
                renames[source.alias] = f"{source.alias}#{next(numbers)}"
                source.args["alias"].set("this", exp.to_identifier(renames[source.alias], quoted=True))
        for found in select.find_all(exp.Column):
            if found.table in renames:
                found.set("table", exp.to_identifier(renames[found.table], quoted=True))


def inline_named_windows(tree: exp.Expr) -> None:
    for select in list(tree.find_all(exp.Select)):
        named = {window.name: window for window in select.args.get("windows") or []}
        select.set("windows", None)
        for window in [node for node in own_nodes(select) if isinstance(node, exp.Window)]:
            while base := named.get(window.alias):
                for part in ("partition_by", "order", "spec"):
                    window.set(part, window.args.get(part) or base.copy().args.get(part))
                window.set("alias", base.copy().args.get("alias"))


def _inline_output_names(tree: exp.Expr) -> None:
    """ORDER BY and DISTINCT ON may still name an output."""
    for select in list(tree.find_all(exp.Select)):
        outputs = {column(output.alias): output.unalias() for output in select.selects}
        for node in list(own_nodes(select)):
            if isinstance(node, exp.Column) and not node.table:
                if node not in outputs or node.find_ancestor(exp.Alias, exp.Select) is not select:
                    raise Unsupported(f"has a column, {node.name}, that the planner cannot resolve")
                value = outputs[node].copy()
                # A bare constant there would be read as a column's position.
                node.replace(value if value.find(exp.Column) else exp.Coalesce(this=value))
