"""Parses users' SQL, and tells which names in it are tables."""

from collections.abc import Iterator

import sqlglot
from sqlglot import exp
from sqlglot.errors import ErrorLevel, ParseError, SqlglotError

from cdc_engine.errors import QueryError
from cdc_engine.sql import DIALECT


def parse(text: str, dialect: str) -> exp.Expr:
    """Exactly one statement or expression."""
    try:
        trees = [tree for tree in sqlglot.parse(text, dialect=dialect) if tree and not isinstance(tree, exp.Semicolon)]
    except ParseError as error:
        where = error.errors[0] if error.errors else {}
        place = f" at line {where['line']}, near `{where['highlight']}`" if where.get("line") else ""
        raise QueryError(f"syntax error{place}", f"Correct the SQL; it is read as {dialect}.") from None
    except SqlglotError:
        raise QueryError("syntax error: a quote or a comment is not closed", "Correct the SQL.") from None
    except RecursionError:
        raise QueryError("the SQL is nested too deeply", "Split it into several steps.") from None
    if len(trees) != 1:
        raise QueryError(f"expected one statement, and found {len(trees)}", "Write a single SELECT.")
    # PostgreSQL's bare NUMERIC keeps every digit, where DuckDB's would keep three decimals.
    for type_ in list(trees[0].find_all(exp.DataType)) if dialect == "postgres" else ():
        if type_.is_type("decimal") and not type_.expressions:
            type_.replace(exp.DataType.build("DECIMAL(38, 12)"))
    return trees[0]


def parse_select(text: str, dialect: str) -> exp.Query:
    tree = parse(text, dialect)
    if not isinstance(tree, exp.Query) or tree.find(exp.Into, exp.DML):
        raise QueryError("the SQL is not a SELECT", "Write a single SELECT.")
    return tree


def render(tree: exp.Expr) -> str:
    try:
        return tree.sql(DIALECT, comments=False, unsupported_level=ErrorLevel.RAISE)
    except SqlglotError as error:
        raise QueryError(f"the SQL cannot be run on the warehouse: {error}", "Write it another way.") from None


def folded(name: str) -> str:
    """A name as the warehouse compares it, which ignores the case of ASCII letters only."""
    return name.encode().lower().decode()


def named_tables(tree: exp.Expr) -> Iterator[exp.Table]:
    """References to stored tables: neither CTEs nor table functions."""
    for table in list(tree.find_all(exp.Table)):
        if isinstance(table.this, exp.Identifier) and not cte_of(table):
            yield table


def cte_of(table: exp.Table) -> exp.CTE | None:
    """The CTE that a table's name refers to, if any."""
    if table.db:
        return None
    node: exp.Expr = table
    while parent := node.parent:
        visible: list[exp.CTE] = []
        if isinstance(parent, exp.With):
            visible = parent.expressions[: None if parent.recursive else node.index]
        elif isinstance(parent, exp.Query) and not isinstance(node, exp.With):
            visible = parent.ctes
        for cte in visible:
            if folded(cte.alias) == folded(table.name):
                return cte
        node = parent
    return None


def replace_table(table: exp.Table, replacement: exp.Table | exp.Subquery) -> None:
    """Put another relation in a table's place, under the same alias."""
    for column in table.root().find_all(exp.Column):
        if column.db and (folded(column.db), folded(column.table)) == (folded(table.db), folded(table.name)):
            column.set("db", None)
    for part in ("joins", "pivots", "sample"):
        replacement.set(part, table.args.get(part))
    replacement.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this.copy()))
    table.replace(replacement)
