"""Small questions about expressions, and substitutions in them."""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from cdc_engine.transform.compiler.parse import render

AT = "_cdc_at"
"""The column that says at which instant a row exists."""


class Unsupported(Exception):
    """The SQL has no incremental plan. The message completes "recomputed because it ..."."""


def column(name: str, table: str | None = None) -> exp.Column:
    return exp.column(name, table, quoted=True)


def conjuncts(condition: exp.Expr | None) -> list[exp.Expr]:
    if condition is None:
        return []
    condition = (condition.this if isinstance(condition, exp.Where) else condition).unnest()
    if isinstance(condition, exp.And):
        return [part for operand in condition.flatten() for part in conjuncts(operand)]
    return [condition]


def sources_of(select: exp.Select) -> list[exp.Expr]:
    start = select.args.get("from_")
    return [start.this, *(join.this for join in select.args.get("joins") or [])] if start else []


def is_comma(join: exp.Join) -> bool:
    """A comma binds less tightly than a JOIN, which sqlglot's flat list of joins does not show."""
    return not (join.kind or join.side or join.method or join.args.get("on") or join.args.get("using"))


def own_nodes(select: exp.Select) -> Iterator[exp.Expr]:
    """The nodes of a SELECT, down to and including the roots of the queries nested in it."""
    for node in select.walk(prune=lambda node: node is not select and is_query(node)):
        if node is not select:
            yield node


def is_query(node: exp.Expr) -> bool:
    return isinstance(node, exp.Select | exp.SetOperation)


def has_query(expression: exp.Expr) -> bool:
    return any(map(is_query, expression.walk()))


def free_aliases(tree: exp.Expr) -> set[str]:
    """The aliases that `tree` uses and does not define. Aliases are unique throughout a model."""
    defined = {source.alias for select in tree.find_all(exp.Select) for source in sources_of(select)}
    return {found.table for found in tree.find_all(exp.Column) if found.table} - defined


def substitute(expression: exp.Expr, replacements: Mapping[exp.Expr, exp.Expr]) -> exp.Expr:
    """A copy, with the outermost parts that are keys of `replacements` replaced."""
    expression = bare(expression)
    if expression in replacements:
        return replacements[expression].copy()

    def replaced(node: exp.Expr) -> exp.Expr:
        if node not in replacements:
            return node
        new = replacements[node].copy()
        return new if isinstance(new, exp.Column) else exp.Paren(this=new)

    return expression.transform(replaced)


def bare(expression: exp.Expr) -> exp.Expr:
    while isinstance(expression, exp.Paren | exp.Alias):
        expression = expression.this
    return expression


def unqualified(expression: exp.Expr) -> exp.Expr:
    return expression.transform(lambda node: column(node.name) if isinstance(node, exp.Column) else node)


def in_terms_of(expression: exp.Expr, parts: Mapping[exp.Expr, exp.Expr]) -> exp.Expr | None:
    """`expression` rewritten over the values of `parts`, which are unqualified, if it needs nothing else."""
    rewritten = substitute(expression, parts)
    return None if free_aliases(rewritten) else rewritten


def cast(expression: exp.Expr, have: str, want: str) -> exp.Expr:
    if have == want:
        return expression
    return exp.TryCast(this=expression.copy(), to=exp.DataType.build(want, dialect="duckdb"))


def guarded(expression: exp.Expr) -> str:
    """SQL for an expression that runs ahead of the model's own filters, and so must not fail."""
    return render(expression) if isinstance(expression, exp.Column) else f"TRY({render(expression)})"
