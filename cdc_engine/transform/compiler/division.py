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


def only_integer_division(tree: Tree, describe: Callable[[Tree], object]) -> Tree:
    """With `/` for each `//` that is not on integers. A server cannot tell a sum of integers from a whole decimal."""

    def are_whole(indexes: list[int]) -> bool:
        probe = tree.copy()
        nodes = list(probe.find_all(exp.IntDiv))
        for node in (nodes[index] for index in indexes):
            node.replace(exp.paren(exp.BitwiseOr(this=exp.paren(node), expression=exp.Literal.number(0))))
        with suppress(QueryError):
            describe(probe)
            return True
        return False

    tree = tree.copy()
    divisions = list(tree.find_all(exp.IntDiv))
    fractional = []
    # Copies of an expression are tried together, so that an output still matches its GROUP BY.
    for division in dict.fromkeys(divisions):
        if not are_whole(copies := [index for index, node in enumerate(divisions) if node == division]):
            fractional += [divisions[index] for index in copies if not are_whole([index])]
    for node in fractional:
        node.replace(exp.Div(this=node.this, expression=node.expression))
    return tree


def _truncating(tree: Tree, divisions: list[exp.Div]) -> Tree:
    tree = tree.copy()
    for node in [node for node in tree.find_all(exp.Div) if node in divisions]:
        node.replace(exp.IntDiv(this=node.this, expression=node.expression))
    return tree
