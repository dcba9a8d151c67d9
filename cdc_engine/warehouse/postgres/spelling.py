"""PostgreSQL text with holes for expressions, as a node of the tree."""

import re

from sqlglot import exp
from sqlglot.errors import ErrorLevel
from sqlglot.generators.postgres import PostgresGenerator

from cdc_engine.errors import QueryError

_HOLE = re.compile(r"\$(\d+|\*|order|over)")


def spelt(form: str, *arguments: exp.Expr | str, order: exp.Expr | None = None) -> exp.Expr:
    """`$1` is an argument and `$*` all of them. In an aggregate, `$over` is where FILTER and OVER go.

    A user's text never goes into `form`: a string among the arguments becomes a literal.
    """
    nodes = [exp.Literal.string(each) if isinstance(each, str) else each for each in arguments]
    return exp.Anonymous(this=form, expressions=nodes, order=order)


def has_hole(node: exp.Expr, hole: str) -> bool:
    return isinstance(node, exp.Anonymous) and hole in node.name


def only_duckdb(what: str, remedy: str = "Write it another way.") -> QueryError:
    return QueryError(f"{what} works only on DuckDB", remedy)


def text_of(node: exp.Expr, what: str) -> str:
    """For an argument that has to be translated itself."""
    if not node.is_string:
        raise only_duckdb(f"{what} that is not a constant", "Write it out in quotes.")
    return node.name


class Writer(PostgresGenerator):
    def __init__(self) -> None:
        super().__init__(dialect="postgres", comments=False, unsupported_level=ErrorLevel.RAISE)

    def anonymous_sql(self, expression: exp.Anonymous) -> str:
        arguments = [self.sql(argument) for argument in expression.expressions]
        holes = {str(number): text for number, text in enumerate(arguments, 1)} | {
            "*": ", ".join(arguments),
            "order": f" {order}" if (order := self.sql(expression, "order").strip()) else "",
            "over": "".join(f" {self.sql(clause).strip()}" for clause in expression.args.get("over") or ()),
        }
        return _HOLE.sub(lambda hole: holes[hole[1]], expression.name)
