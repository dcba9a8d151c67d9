"""Builds a model's tree of relations, or raises `Unsupported` with the reason why it has none."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

import structlog
from sqlglot import exp
from sqlglot.errors import SqlglotError

from cdc_engine.changes import Column
from cdc_engine.errors import QueryError
from cdc_engine.sql import quote
from cdc_engine.transform.compiler.expressions import (
    AT,
    Unsupported,
    bare,
    cast,
    column,
    conjuncts,
    free_aliases,
    has_query,
    own_nodes,
    sources_of,
)
from cdc_engine.transform.compiler.inputs import Input, bind
from cdc_engine.transform.compiler.instants import separate_instants
from cdc_engine.transform.compiler.joins import JoinReader
from cdc_engine.transform.compiler.normalize import normalize
from cdc_engine.transform.compiler.parse import folded, render
from cdc_engine.transform.compiler.relations import (
    Block,
    Combination,
    Expressions,
    Relation,
    Scan,
    is_function_of,
)
from cdc_engine.transform.compiler.subqueries import isolate_subqueries

log = structlog.get_logger()

Describe = Callable[[str], tuple[Column, ...]]

_NOT_ROW_LEVEL = (exp.AggFunc, exp.Window, exp.Explode, exp.Unnest, exp.Select, exp.SetOperation)
_SUBTOTALS: dict[type, str] = {exp.Rollup: "ROLLUP", exp.Cube: "CUBE", exp.GroupingSets: "GROUPING SETS"}


def plan(select: exp.Query, inputs: Sequence[Input], describe: Describe) -> Relation:
    planner = Planner(inputs, describe)
    try:
        tree = normalize(select, inputs)
        if planner.types(tree) != planner.types(select):
            raise Unsupported("reads differently once the planner has resolved its names")
        return planner.relation(tree, None)
    except (QueryError, SqlglotError, RecursionError) as error:
        log.debug("planning failed", cause=str(error))
        raise Unsupported("has SQL that the planner cannot take apart") from None


@dataclass(frozen=True)
class Planner:
    inputs: Sequence[Input]
    describe: Describe

    def types(self, query: exp.Expr) -> list[str]:
        return [found.type for found in self.describe(bind(render(query), self.inputs, lambda i: i.empty))]

    def relation(self, node: exp.Expr, used: Collection[str] | None) -> Relation:
        """`used` names the outputs that are needed, if not all are."""
        if node.args.get("limit") or node.args.get("offset"):
            raise Unsupported("uses LIMIT or OFFSET")
        if isinstance(node, exp.Subquery) and not node.args.get("joins"):
            return self.relation(node.this, used)
        if isinstance(node, exp.SetOperation):
            return self._combination(node)
        if isinstance(node, exp.Select) and sources_of(node):
            return self._block(node.copy(), used)
        if isinstance(node, exp.Table) and (input_ := self.input_of(node)):
            columns = tuple(c for c in input_.columns if used is None or folded(c.name) in used)
            return Scan(input_, columns or input_.columns[:1])
        if isinstance(node, exp.Query | exp.Values | exp.Table) and not any(
            map(self.input_of, node.find_all(exp.Table))
        ):
            return self._constant(node)
        raise Unsupported("reads from something other than a table or a subquery")

    def input_of(self, table: exp.Table) -> Input | None:
        if table.args.get("joins") or table.alias_column_names:
            return None
        return next((input_ for input_ in self.inputs if input_.placeholder == folded(table.name)), None)

    def _constant(self, node: exp.Expr) -> Scan:
        """VALUES, a series, or a SELECT without FROM: an input that never changes."""
        relation = f"(SELECT * FROM {render(node.subquery() if isinstance(node, exp.Select) else node)})"
        columns = self.describe(f"SELECT * FROM {relation}")
        return Scan(Input("a constant", columns, relation), columns)

    def _combination(self, node: exp.SetOperation) -> Combination:
        if node.args.get("by_name"):
            raise Unsupported("uses UNION BY NAME")
        names, types = _distinct(node.named_selects), self.types(node)
        sides = []
        for query in (node.this, node.expression):
            side = self.relation(query, None)
            values = map(cast, map(column, side.names), self.types(query), types)
            sides.append((side, dict[exp.Expr, exp.Expr](zip(map(column, names), values, strict=True))))
        return Combination(node.key.upper() + ("" if node.args.get("distinct") else " ALL"), tuple(sides), names)

    def _block(self, select: exp.Select, used: Collection[str] | None) -> Block:
        if free_aliases(select) or not all(source.alias for source in sources_of(select)):
            raise Unsupported("has a subquery in FROM that refers to its neighbours")
        _distinct(select.named_selects)
        for what in filter(None, (_SUBTOTALS.get(type(node)) for node in own_nodes(select))):
            raise Unsupported(f"uses {what}")
        origin = exp.Select(from_=select.args["from_"].copy(), joins=select.copy().args.get("joins"))

        def is_row_level(expression: exp.Expr) -> bool:
            return self._is_row_level(expression, origin)

        if not (select.args.get("distinct") and select.args["distinct"].args.get("on")):
            select.set("order", None)
        if used is not None and not (select.args.get("group") or select.args.get("distinct")):
            needed = [output for output in select.selects if output.alias in used or not is_row_level(output.unalias())]
            select.set("expressions", needed or select.selects[:1])

        probes = isolate_subqueries(select, sources_of(select)[0].alias)
        nodes = {source.alias: source for source in [*sources_of(select), *(probe.source for probe in probes)]}

        def type_of(alias: str, expression: exp.Expr) -> str | None:
            source = exp.Select(from_=exp.From(this=nodes[alias].copy()))
            return self.types(source.select(expression))[0] if self._is_row_level(expression, source) else None

        joins = JoinReader(type_of).read(select, {probe.source.alias: probe.conditions for probe in probes})
        references = [(found.table, found.name) for found in select.find_all(exp.Column)]
        sources = {
            alias: self.relation(node, {name for table, name in references if table == alias})
            for alias, node in nodes.items()
        }
        outputs: dict[exp.Expr, exp.Expr] = {column(output.alias): bare(output).copy() for output in select.selects}
        grain = self._grain(select, origin)
        only_groups = bool(select.args.get("group")) and not any(
            isinstance(node, exp.Window | exp.Having) or node.arg_key == "distinct" for node in own_nodes(select)
        )

        instant = separate_instants(select, probes)
        joined_rows = exp.Select(from_=select.args["from_"].copy(), joins=select.copy().args.get("joins"))
        joined_rows.where(*(part for part in conjuncts(select.args.get("where")) if not has_query(part)), copy=False)
        probed = {probe.source.alias: sources.pop(probe.source.alias) for probe in probes}
        clauses = render(joined_rows).removeprefix("SELECT")
        self._try_out(select, nodes, sources | probed)
        return Block(
            sources, probed, joins, outputs, grain, only_groups, is_row_level, select, clauses, render(instant)
        )

    def _try_out(self, select: exp.Select, nodes: Mapping[str, exp.Expr], sources: Mapping[str, Relation]) -> None:
        """A rewritten block that the warehouse refuses is no plan, and would cost a rollback in every round."""
        ctes = ", ".join(
            f"{quote(alias)} AS (SELECT {', '.join(map(quote, sources[alias].names))}, 0 AS {AT} FROM {render(node)})"
            for alias, node in nodes.items()
        )
        columns = self.describe(bind(f"WITH {ctes} {render(select)}", self.inputs, lambda input_: input_.empty))
        if [found.name for found in columns] != select.named_selects:
            raise Unsupported("has an output that expands to several columns")

    def _grain(self, select: exp.Select, origin: exp.Select) -> Expressions | None:
        partitions = [node.args.get("partition_by") or [] for node in own_nodes(select) if isinstance(node, exp.Window)]
        if group := select.args.get("group"):
            every_plain_output = [bare(o) for o in select.selects if self._is_row_level(bare(o), origin)]
            partitions.append(every_plain_output if group.args.get("all") else group.expressions)
        if not (group and any(map(free_aliases, partitions[-1]))) and (group or self._aggregates(select, origin)):
            raise Unsupported("aggregates all rows into one")
        if (distinct := select.args.get("distinct")) and distinct.args.get("on"):
            partitions.append(distinct.args["on"].expressions)
        if not partitions:
            return None
        partitions = [[bare(e).copy() for e in part if self._is_row_level(e, origin)] for part in partitions]
        candidates = dict.fromkeys(expression for part in partitions for expression in part if free_aliases(expression))
        return [expression for expression in candidates if all(is_function_of(expression, part) for part in partitions)]

    def _aggregates(self, select: exp.Select, origin: exp.Select) -> bool:
        """Whether a SELECT without GROUP BY aggregates: then it could not also output a source's row."""
        if not select.args.get("having") and all(self._is_row_level(bare(o), origin) for o in select.selects):
            return False
        return not self._binds(select.select(exp.Column(this=exp.Star(), table=_first_alias(select))))

    def _is_row_level(self, expression: exp.Expr, origin: exp.Select) -> bool:
        if expression.find(*_NOT_ROW_LEVEL):
            return False
        # Only the warehouse knows what a function that sqlglot has never heard of does.
        return not expression.find(exp.Anonymous) or self._binds(
            origin.select("1").where(exp.Paren(this=expression.copy()).is_(exp.null()))
        )

    def _binds(self, query: exp.Expr) -> bool:
        try:
            self.types(query)
        except QueryError:
            return False
        return True


def _first_alias(select: exp.Select) -> exp.Identifier:
    return exp.to_identifier(sources_of(select)[0].alias, quoted=True)


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names) or not all(names) or any(name.startswith("_cdc_") for name in names):
        raise Unsupported("has a subquery whose columns do not all have names of their own")
    return names
