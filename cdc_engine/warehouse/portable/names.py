"""Spells out what DuckDB infers: the columns behind a star, a name for every output and source, and aliases in use.

    SELECT * EXCLUDE (b), a + 1 AS c, c * 2 FROM t
    SELECT t.a AS a, a + 1 AS c, (a + 1) * 2 AS _column2 FROM t AS t

Afterwards every name can be folded to lower case, which is how DuckDB's indifference to case is kept.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import count, takewhile
from typing import NamedTuple

from sqlglot import exp

from cdc_engine.errors import QueryError
from cdc_engine.warehouse.portable import clauses
from cdc_engine.warehouse.portable.clauses import Source, column, lowered, name_of
from cdc_engine.warehouse.portable.using import Using

MAX_NAME_BYTES = 63

Names = list[str]
Ctes = Mapping[str, Names]


class Stored(NamedTuple):
    """A table, under the engine's own spelling of its names."""

    schema: str | None
    name: str
    columns: tuple[str, ...]


def shortened(name: str) -> str:
    """PostgreSQL would cut a long name off, and so make two of them one."""
    if len(data := name.encode()) <= MAX_NAME_BYTES:
        return name
    return f"{data[: MAX_NAME_BYTES - 9].decode(errors='ignore')}_{sha256(data.lower()).hexdigest()[:8]}"


def folded(name: str) -> str:
    return lowered(shortened(name))


def spelt(name: str) -> exp.Identifier:
    """An identifier that `fold` leaves alone."""
    identifier = name_of(shortened(name))
    identifier.meta["spelt"] = True
    return identifier


def fold(tree: exp.Expr) -> None:
    for identifier in tree.find_all(exp.Identifier):
        identifier.set("quoted", True)
        if not identifier.meta.get("spelt"):
            identifier.set("this", folded(identifier.name))


class Resolver:
    def __init__(self, find: Callable[[exp.Table], Stored], keeps_using: bool = True) -> None:
        self._find, self._numbers, self._keeps_using = find, count(), keeps_using

    def query(self, node: exp.Expr, ctes: Ctes, outer: frozenset[str] = frozenset()) -> Names:
        """Rewrites a query in place, and returns the names of its outputs. It must have a parent."""
        ctes = self._with(node, ctes, outer)
        if isinstance(node, exp.Subquery):
            return self.query(node.this, ctes, outer)
        if isinstance(node, exp.Select):
            return self._select(node, ctes, outer)
        if isinstance(node, exp.SetOperation):
            left, right = self.query(node.this, ctes, outer), self.query(node.expression, ctes, outer)
            names = clauses.align_by_name(node, left, right) if node.args.get("by_name") else left
            clauses.order_by_all(node, len(names))
            return names
        if isinstance(node, exp.Values):
            return [f"col{index}" for index in range(len(node.expressions[0].expressions))]
        raise QueryError(f"{node.key.upper()} works only on DuckDB", "Write it with plain SELECTs.")

    def source(self, node: exp.Expr, ctes: Ctes, outer: frozenset[str] = frozenset()) -> Source:
        alias, names = node.alias, self._columns_of(node, ctes, outer)
        given = node.alias_column_names
        is_table = isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier)
        alias = alias or (node.name if is_table else f"_source{next(self._numbers)}")
        is_plain = not given and (isinstance(node, exp.Subquery) or (is_table and all(n == folded(n) for n in names)))
        if not isinstance(node, exp.Subquery | exp.Table | exp.Values) and not given and node.alias:
            names = [alias]
        names = [*given, *names[len(given) :]]
        node.set("alias", exp.TableAlias(this=name_of(alias), columns=None if is_plain else list(map(name_of, names))))
        return Source(alias, names)

    def subqueries(self, node: exp.Expr, ctes: Ctes, outer: frozenset[str]) -> None:
        """Those inside expressions."""
        for inner in [found for found in _own(node) if isinstance(found, exp.Select | exp.SetOperation)]:
            self.query(inner, ctes, outer)

    def _columns_of(self, node: exp.Expr, ctes: Ctes, outer: frozenset[str]) -> Names:
        is_bracketed = isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table)
        if is_bracketed or any(map(node.args.get, ("pivots", "joins", "sample"))):
            raise QueryError("PIVOT, samples and joins in brackets work only on DuckDB", "Write it with subqueries.")
        if isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier):
            if not node.db and folded(node.name) in ctes:
                return ctes[folded(node.name)]
            stored, alias = self._find(node), node.args.get("alias") or exp.TableAlias(this=name_of(node.name))
            node.set("alias", alias)
            node.set("this", spelt(stored.name))
            node.set("db", stored.schema and spelt(stored.schema))
            return list(stored.columns)
        if isinstance(node, exp.Subquery | exp.Values):
            return self.query(node, ctes, outer)
        if isinstance(node, exp.Lateral) and isinstance(node.this, exp.Subquery):
            return self.query(node.this, ctes, outer)
        self.subqueries(node, ctes, outer)
        return [node.this.name.lower() if isinstance(node.this, exp.Anonymous) else "unnest"]

    def _with(self, node: exp.Expr, ctes: Ctes, outer: frozenset[str]) -> Ctes:
        for cte in clause.expressions if (clause := node.args.get("with_")) else ():
            name, given, body = folded(cte.alias), cte.alias_column_names, cte.this
            if clause and clause.recursive and isinstance(body, exp.Union):
                first = self.query(body.this, ctes, outer)
                ctes = {**ctes, name: [*given, *first[len(given) :]]}
                self.query(body.expression, ctes, outer)
            else:
                ctes = {**ctes, name: [*given, *self.query(body, ctes, outer)[len(given) :]]}
        return ctes

    def _select(self, select: exp.Select, ctes: Ctes, outer: frozenset[str]) -> Names:
        if select.args.get("sample"):
            raise QueryError("USING SAMPLE works only on DuckDB", "Use ORDER BY and LIMIT.")
        # After a leading FROM, sqlglot hangs the joins on the first table.
        if (start := select.args.get("from_")) and (early := start.this.args.pop("joins", None)):
            select.set("joins", [*early, *(select.args.get("joins") or ())])
        joins = select.args.get("joins") or []
        sources, visible = list[Source](), frozenset[str]()
        for node in [start.this, *(join.this for join in joins)] if start else ():
            sources.append(self.source(node, ctes, outer | visible))
            visible |= set(map(folded, sources[-1].names))
        self.subqueries(select, ctes, outer | visible)
        for found in (found for found in _own(select) if isinstance(found, exp.Column)):
            found.set("db", None)
        using = Using(joins, sources, self._keeps_using)
        select.set(
            "expressions", [item for output in select.selects for item in _expanded(output, sources, using.everything)]
        )
        names = _name_outputs(select)
        _inline_aliases(select, visible)
        ordered = set(map(folded, names))
        using.resolve([c for c in _own(select) if isinstance(c, exp.Column) and not _orders_by(select, c, ordered)])
        clauses.standardise(select, sources)
        return names


def _own(root: exp.Expr) -> Iterator[exp.Expr]:
    """The nodes of a statement's expressions, down to and including the roots of the queries in them."""
    for node in root.iter_expressions():
        if node.arg_key in ("with_", "from_", "using") or (isinstance(root, exp.Join) and node.arg_key == "this"):
            continue
        yield node
        if not isinstance(node, exp.Select | exp.SetOperation):
            yield from _own(node)


def _expanded(output: exp.Expr, sources: Sequence[Source], everything: Sequence[exp.Alias]) -> list[exp.Expr]:
    if (columns := output.find(exp.Columns)) and isinstance(columns.this, exp.Star):
        return [
            exp.Alias(this=_with_column(output.unalias(), each.unalias()), alias=name_of(each.output_name))
            for each in _expanded(columns.this, sources, everything)
        ]
    star = output.this if isinstance(output, exp.Column) else output
    if not isinstance(star, exp.Star):
        return [output]
    items = [item.copy() for item in everything]
    if star is not output:
        own = (source for source in sources if folded(source.alias) == folded(output.text("table")))
        items = [exp.Alias(this=column(name, s.alias), alias=name_of(name)) for s in own for name in s.names]
    excluded = {(folded(found.table), folded(found.name)) for found in star.args.get("except_") or ()}
    replaced = {folded(item.alias): item.this for item in star.args.get("replace") or ()}
    renamed = {folded(item.this.name): item.alias for item in star.args.get("rename") or ()}
    return [
        exp.Alias(this=replaced.get(name, item.this).copy(), alias=name_of(renamed.get(name, item.alias)))
        for item, name in ((item, folded(item.alias)) for item in items)
        if not excluded & {("", name), (folded(item.this.text("table")), name)}
    ]


def _with_column(expression: exp.Expr, found: exp.Expr) -> exp.Expr:
    return expression.transform(lambda node: found.copy() if isinstance(node, exp.Columns) else node)


def _name_outputs(select: exp.Select) -> Names:
    """As DuckDB does, it tells a second `id` from the first by calling it `id_1`."""
    names, taken, outputs = [], set(), []
    for index, output in enumerate(select.selects):
        base = output.output_name if isinstance(output, exp.Alias | exp.Column) else f"_column{index}"
        name = next(name for name in (f"{base}_{n}" if n else base for n in count()) if folded(name) not in taken)
        taken.add(folded(name))
        names.append(name)
        outputs.append(exp.Alias(this=output.unalias(), alias=name_of(name)))
    select.set("expressions", outputs)
    return names


def _inline_aliases(select: exp.Select, columns: frozenset[str]) -> None:
    """DuckDB lets any clause use an output's name, where no column has it or HAVING could not see that column."""
    aliases = {folded(output.alias): output for output in select.selects}
    group = select.args.get("group")
    grouped = {folded(found.name) for found in group.find_all(exp.Column)} if group else set()
    for found in [node for node in _own(select) if isinstance(node, exp.Column) and not node.table]:
        if not (output := aliases.get(name := folded(found.name))):
            continue
        path = list(takewhile(lambda node: node is not select, _upwards(found)))
        clause = path[-1]
        if clause.arg_key == "expressions":
            is_alias = name not in columns and (output.index or 0) < (clause.index or 0)
        elif clause.arg_key == "having" and name in columns:
            is_alias = name not in grouped and not any(map(clauses.is_aggregate, path))
        else:
            is_by_name = (clause.arg_key, len(path)) in (("group", 2), ("order", 3))
            is_alias = name not in columns and not is_by_name
        if is_alias:
            found.replace(exp.Paren(this=output.this.copy()))


def _orders_by(select: exp.Select, found: exp.Column, outputs: set[str]) -> bool:
    term = found.parent
    return isinstance(term, exp.Ordered) and term.parent is select.args.get("order") and folded(found.name) in outputs


def _upwards(node: exp.Expr | None) -> Iterator[exp.Expr]:
    while node:
        yield node
        node = node.parent
