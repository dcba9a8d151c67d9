"""Makes `/` truncate on integers, for the dialects in which it does, such as PostgreSQL's and T-SQL.

sqlglot leaves that undone unless it knows the types. DuckDB's `//` truncates just the integers, but does
not take an interval, so the warehouse is asked where it fits.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from sqlglot import exp

from cdc_engine.errors import QueryError

Tree = TypeVar("Tree", bound=exp.Expr)


def truncate_integer_division(tree: Tree, describe: Callable[[Tree], object]) -> Tree:
    divisions = list({node.copy(): None for node in tree.find_all(exp.Div) if node.args.get("typed")})
    if not divisions:
        return tree
    with suppress(QueryError):
        describe(whole := _truncating(tree, divisions))
        return whole
    for division in divisions:
        with suppress(QueryError):
            describe(candidate := _truncating(tree, [division]))
            tree = candidate
    return tree


def _truncating(tree: Tree, divisions: list[exp.Div]) -> Tree:
    tree = tree.copy()
    for node in [node for node in tree.find_all(exp.Div) if node in divisions]:
        node.replace(exp.IntDiv(this=node.this, expression=node.expression))
    return tree
