"""A tree of relations for any SELECT at all, with the rows' identities and without what is not read.

A part that has no incremental plan, such as a LIMIT or a grand total, becomes an input of its own. It is computed
whole, and `Step` says how to go on from its rows.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp
from sqlglot.errors import SqlglotError

from cdc_engine.changes import Column
from cdc_engine.errors import QueryError
from cdc_engine.transform.compiler.expressions import Unsupported, bare, column, is_query, own_nodes
from cdc_engine.transform.compiler.inputs import Input, bind
from cdc_engine.transform.compiler.model import Select
from cdc_engine.transform.compiler.normalize import normalize
from cdc_engine.transform.compiler.parse import folded, render
from cdc_engine.transform.compiler.planner import Planner
from cdc_engine.transform.compiler.relations import Block, Relation, Scan

_NO_PLAN = (Unsupported, QueryError, SqlglotError, RecursionError)
_ROW_CLAUSES = ("from_", "joins", "where")


class Step(NamedTuple):
    sources: Sequence[Relation]
    picks: bool = False
    """Whether its rows are some of its one source's. Otherwise every row of the sources bears on each."""
    obstacle: str = ""
    """Why nothing is known but the tables that it reads, if so."""


@dataclass(frozen=True)
class Outline(Planner):
    identity: Callable[[Input], Sequence[Column]]
    steps: dict[Input, Step] = field(default_factory=dict)
    floats: dict[Relation, set[str]] = field(default_factory=dict)

    def of(self, select: Select, columns: Sequence[Column]) -> Relation:
        """Its first outputs are `columns`, perhaps under other names."""
        try:
            tree = normalize(select.tree, select.inputs)
            if self.types(tree) != self.types(select.tree):
                raise Unsupported("reads differently once its names are resolved")
            if isinstance(tree, exp.Select) and len(tree.selects) == len(columns):
                tree.set("expressions", _numbered([bare(output) for output in tree.selects], "output"))
            return self.relation(tree, None)
        except _NO_PLAN as reason:
            return self._whole(select.tree, self._tables_of(select.tree, reason))

    def relation(self, node: exp.Expr, used: Collection[str] | None) -> Relation:
        if isinstance(node, exp.Table) and (input_ := self.input_of(node)):
            key = [*self.identity(input_), *(input_.staged.key if input_.staged else ())]
            return super().relation(node, None if used is None else {*used, *(folded(part.name) for part in key)})
        node = node if used is None else _pruned(node, used)
        try:
            found = super().relation(node, used)
        except _NO_PLAN as reason:
            found = self._whole(node, self._step(node, reason))
        if isinstance(node, exp.Query) and not (isinstance(node, exp.Subquery) and found in self.floats):
            pairs = zip(node.named_selects, self.types(node), strict=False)
            self.floats[found] = {name for name, type_ in pairs if is_float(type_)}
        return found

    def steady(self, relation: Relation) -> list[str]:
        """The outputs by which a row can be found again. A sum of floats may come out otherwise each time."""
        if isinstance(relation, Scan) and relation.input not in self.steps:
            return [folded(part.name) for part in self.identity(relation.input)] or relation.names
        return [name for name in relation.names if name not in self.floats.get(relation, ())]

    def keys(self, relation: Relation, *, likely: bool = False) -> Iterator[list[str]]:
        """Sets of outputs that tell the rows apart, or that may well do so."""
        if isinstance(relation, Scan):
            if identity := self.identity(relation.input):
                yield [folded(part.name) for part in identity]
            elif (step := self.steps.get(relation.input)) and step.picks:
                yield from (key for key in self.keys(step.sources[0], likely=likely) if {*key} <= {*relation.names})
        elif isinstance(relation, Block):
            named = {value: name.name for name, value in relation.outputs.items()}
            if relation.tree.args.get("group"):
                if likely or (relation.only_groups and {*(relation.grain or ())} <= named.keys()):
                    yield [name for value, name in named.items() if relation.is_row_level(value)]
            elif likely or (len(relation.joined) == 1 and not relation.tree.find(exp.Explode, exp.Unnest)):
                for alias, source in relation.joined.items():
                    for key in self.keys(source, likely=likely):
                        if all(column(name, alias) in named for name in key):
                            yield [named[column(name, alias)] for name in key]

    def _whole(self, node: exp.Expr, step: Step) -> Scan:
        query = render(node) if is_query(node) else f"SELECT * FROM {render(node)}"
        columns = self.describe(bind(query, self.inputs, lambda input_: input_.empty))
        whole = Input("a step", columns, f"({bind(query, self.inputs, lambda input_: input_.current)})")
        self.steps[whole], scan = step, Scan(whole, columns)
        self.floats[scan] = {folded(found.name) for found in columns if is_float(found.type)}
        return scan

    def _step(self, node: exp.Expr, reason: Exception) -> Step:
        with suppress(*_NO_PLAN):
            if node.args.get("limit") or node.args.get("offset"):
                return Step([self.relation(_unlimited(node), None)], picks=not node.args.get("offset"))
            if isinstance(node, exp.Select) and (parts := _before_totals(node)):
                return Step([self.relation(part, None) for part in parts])
        return self._tables_of(node, reason)

    def _tables_of(self, node: exp.Expr, reason: Exception) -> Step:
        read = {folded(table.name) for table in node.find_all(exp.Table)}
        scans = [Scan(input_, input_.columns) for input_ in self.inputs if input_.placeholder in read]
        return Step(scans, obstacle=str(reason) if isinstance(reason, Unsupported) else "cannot be taken apart")


def is_float(type_: str) -> bool:
    return "FLOAT" in type_ or "DOUBLE" in type_


def aggregates(output: exp.Expr) -> bool:
    """Whether it does so itself, and not only in a subquery."""
    return any(isinstance(node, exp.AggFunc) for node in output.walk(prune=is_query))


def _numbered(values: Sequence[exp.Expr], prefix: str) -> list[exp.Expr]:
    return [exp.alias_(value, f"{prefix}#{number}", quoted=True) for number, value in enumerate(values)]


def _pruned(node: exp.Expr, used: Collection[str]) -> exp.Expr:
    """Without the unread aggregates, and the unread outputs of a UNION ALL, which a model's plan keeps."""
    if not is_query(node) or not isinstance(node, exp.Query):
        return node
    node = node.copy()
    unread = [index for index, name in enumerate(node.named_selects) if name not in used]
    branches, waiting = list[exp.Select](), list[exp.Expr]([node])
    while waiting:
        part = waiting.pop().unnest()
        if any(map(part.args.get, ("distinct", "by_name", "order"))) or not isinstance(part, exp.Union | exp.Select):
            return node
        if isinstance(part, exp.Select):
            branches.append(part)
        else:
            waiting += [part.this, part.expression]
    for select in branches:
        # The other outputs of a GROUP BY may be its groups, and a total's last aggregate is what makes it one.
        if select.args.get("group"):
            unread = [index for index in unread if aggregates(select.selects[index])]
        elif not any(aggregates(output) for i, output in enumerate(select.selects) if i not in unread):
            unread = [index for index in unread if not aggregates(select.selects[index])]
        unread = [index for index in unread if not select.selects[index].find(exp.Explode, exp.Unnest, exp.Anonymous)]
    for select in branches if len(unread) < len(node.selects) else ():
        select.set("expressions", [output for index, output in enumerate(select.selects) if index not in unread])
    return node


def _unlimited(node: exp.Expr) -> exp.Expr:
    """All the rows that a LIMIT picks from, with the values that it picks by."""
    node = node.copy()
    order = node.args.get("order")
    if isinstance(node, exp.Select) and order and not node.args.get("distinct"):
        values = [term.this.copy() for term in order.expressions if term.this.find(exp.Column, exp.AggFunc)]
        node.select(*_numbered(values, "order"), copy=False)
    for clause in ("limit", "offset"):
        node.set(clause, None)
    return node


def _before_totals(select: exp.Select) -> list[exp.Expr]:
    """The rows that a SELECT adds up, and its subqueries. Nothing if it is of another kind."""
    rest = select.copy()
    rows = exp.Select(**{clause: rest.args.pop(clause, None) for clause in _ROW_CLAUSES})
    nodes = list(own_nodes(rest))
    subqueries = [node.copy() for node in nodes if is_query(node)]
    if not rows.args["from_"]:
        return [] if rows.find(exp.Where) else subqueries
    if not rest.args.get("group") and not any(isinstance(node, exp.AggFunc) for node in nodes):
        return []
    values = list({node.copy(): None for node in nodes if isinstance(node, exp.Column)})
    return [rows.select(*_numbered(values or [exp.true()], "value"), copy=False), *subqueries]
