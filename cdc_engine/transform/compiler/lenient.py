"""Rewrites a SELECT to give NULL where a cast, a function or arithmetic would fail.

A bad value stays in the history after the source is corrected, and must not stop a dimension for good.
"""

from collections.abc import Callable
from contextlib import suppress

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.errors import QueryError

_CAN_FAIL = (exp.Func, exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.Neg)
_LEFT_ALONE = (exp.AggFunc, exp.Connector, exp.Case, exp.If, exp.Coalesce, exp.Exists, exp.TryCast, exp.Try)


def lenient(tree: exp.Query, describe: Callable[[exp.Query], tuple[Column, ...]]) -> exp.Query:
    """Only the warehouse knows where TRY is allowed, so each rewrite is kept only if the query still binds."""
    columns = describe(tree)
    risky = {node.copy(): None for node in tree.find_all(*_CAN_FAIL) if not isinstance(node, _LEFT_ALONE)}
    # Outermost first, and all copies of an expression at once, so that outputs still match their GROUP BY.
    for expression in sorted(risky, key=lambda node: -sum(1 for _ in node.walk())):
        candidate = tree.copy()
        for node in [node for node in candidate.walk() if node == expression]:
            node.replace(_tried(node.copy()))
        with suppress(QueryError):
            tree = candidate if describe(candidate) == columns else tree
    return tree


def _tried(node: exp.Expr) -> exp.Expr:
    return exp.TryCast(this=node.this, to=node.to) if isinstance(node, exp.Cast) else exp.Try(this=node)
