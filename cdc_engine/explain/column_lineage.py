"""Which columns a model's column is computed from, model by model down to the staged tables."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.lineage import Node as Traced
from sqlglot.lineage import lineage
from sqlglot.schema import MappingSchema

from cdc_engine.changes import Column
from cdc_engine.explain.catalog import Catalog
from cdc_engine.sql import DIALECT, quote
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform.compiler.expressions import bare, own_nodes, sources_of, unqualified
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.model import VERSIONING, Model
from cdc_engine.transform.compiler.parse import cte_of, folded, named_tables, replace_table

Place = tuple[Input, Column | None]
"""A column, or a table's rows as such."""


class Node(TypedDict):
    table: str
    column: str | None
    kind: str
    """A model's kind, or `source`."""
    how: str
    sources: list[str]


class Lineage(TypedDict):
    roots: list[str]
    nodes: dict[str, Node]
    """By name, such as `star.fact_sales.amount`."""


def column_lineage(catalog: Catalog, name: str | None) -> Lineage:
    """Of one column, of every column of a model, or without a name of the project's tables."""
    if name is None:
        return project_lineage(catalog.graph, catalog.staged)
    subject, column = catalog.with_column(name)
    table = catalog.stored_input(subject.model) if subject.model else subject.select.inputs[0]
    roots: list[Place] = [(table, own) for own in table.columns if not column or own.name == column.name]
    nodes, waiting = dict[str, Node](), list(roots)
    while waiting:
        input_, own = place = waiting.pop(0)
        if _name(place) in nodes:
            continue
        model = catalog.models[input_.model] if input_.model else None
        how, sources = _origin(catalog, model, own) if model else ("", [])
        kind = model.spec.kind if model else "source"
        names = list(dict.fromkeys(map(_name, sources)))
        nodes[_name(place)] = Node(
            table=input_.name, column=own.name if own else None, kind=kind, how=how, sources=names
        )
        waiting += sources
    return Lineage(roots=list(map(_name, roots)), nodes=nodes)


def _name(place: Place) -> str:
    return f"{place[0].name}.{place[1].name}" if place[1] else place[0].name


def project_lineage(graph: Graph, staged: Sequence[StagedTable] = ()) -> Lineage:
    star, spelling = graph.config.star, {folded(table.target): table.target for table in staged}
    nodes = {table.target: _table_node(table.target, "source", []) for table in staged}
    for name, definition in graph.definitions.items():
        read = []
        for table in named_tables(definition.tree):
            model, written = graph.model_named(table), f"{table.db}.{table.name}"
            read.append(f"{star}.{model}" if model else spelling.get(folded(written), written))
        read += [f"{star}.{reference.dimension}" for reference in definition.spec.dimensions.values()]
        nodes |= {source: _table_node(source, "source", []) for source in read if source not in nodes}
        nodes[f"{star}.{name}"] = _table_node(f"{star}.{name}", definition.spec.kind, list(dict.fromkeys(read)))
    used = {source for node in nodes.values() for source in node["sources"]}
    return Lineage(roots=sorted(nodes.keys() - used, key=lambda name: (not nodes[name]["sources"], name)), nodes=nodes)


def _table_node(name: str, kind: str, sources: list[str]) -> Node:
    return Node(table=name, column=None, kind=kind, how="", sources=sources)


def _origin(catalog: Catalog, model: Model, column: Column | None) -> tuple[str, list[Place]]:
    own = catalog.stored_input(model)
    if model.spec.kind == "calendar":
        uses = catalog.uses(model.name)
        return "covers the dates of", [(catalog.stored_input(fact), reference.by[0]) for fact, reference in uses]
    if column is None:
        return "its rows", [(input_, None) for input_ in _resolved(catalog, model)[1].values()]
    if column in model.columns:
        return _selected(catalog, model, column)
    for reference in model.references:
        if column == reference.role:
            dimension = catalog.models[reference.dimension]
            places: list[Place] = [(own, part) for part in (*reference.by, *filter(None, [reference.at]))]
            if dimension.spec.kind == "calendar":
                return f"the day's key in {dimension.name}", places
            return f"looked up in {dimension.name}", [*places, (catalog.stored_input(dimension), dimension.surrogate)]
    for earlier in model.previous:
        if column.name == f"previous_{earlier.name}":
            return "the value before the last change", [(own, earlier)]
    if column in VERSIONING[3:]:
        how = "the member is gone" if column == VERSIONING[3] else "a fact refers to a member that has not arrived"
        return f"whether {how}", [(own, part) for part in model.key]
    how = "one key for each version" if column == model.surrogate else "from the valid times of changes"
    return how, [(own, part) for part in (*model.key, *model.tracked)]


def _resolved(catalog: Catalog, model: Model) -> tuple[exp.Query, dict[str, Input]]:
    """The model's SQL as it was written, reading placeholders. Views are not inlined, so that they show."""
    tree, inputs = catalog.graph.definitions[model.name].tree.copy(), {}
    for table in named_tables(tree):
        name = catalog.graph.model_named(table)
        input_ = (
            catalog.stored_input(catalog.models[name]) if name else catalog.inputs[folded(f"{table.db}.{table.name}")]
        )
        inputs[input_.placeholder] = input_
        replace_table(table, exp.table_(input_.placeholder, quoted=True))
    return tree, inputs


def _selected(catalog: Catalog, model: Model, column: Column) -> tuple[str, list[Place]]:
    tree, inputs = _resolved(catalog, model)
    if len(tree.selects) == len(model.columns) and not tree.is_star and not tree.find(exp.Columns, exp.Explode):
        output = tree.selects[model.columns.index(column)]
        if not isinstance(output, exp.Alias | exp.Column):
            output.replace(exp.alias_(output, column.name, quoted=True))
    tables = {quote(name): {quote(c.name): "UNKNOWN" for c in input_.columns} for name, input_ in inputs.items()}
    try:
        if tree.find(exp.Columns, exp.PositionalColumn):
            raise LookupError
        schema = MappingSchema(dict[str, object](tables), dialect=DIALECT)
        wanted = exp.column(folded(column.name), quoted=True)
        steps = list(lineage(wanted, tree, schema, dialect=DIALECT, trim_selects=False).walk())
        places = [place for step in steps for place in _places(step, inputs)]
    except (SqlglotError, LookupError, RecursionError):
        everything: list[Place] = [(input_, own) for input_ in inputs.values() for own in input_.columns]
        return "too intricate to follow, so from any of", everything
    values = (bare(step.expression) for step in steps if isinstance(step.expression, exp.Alias))
    texts = (_plain(value) for value in values if not isinstance(value, exp.Column))
    how = "; ".join(dict.fromkeys(texts))
    for name, input_ in inputs.items():
        how = how.replace(quote(name), input_.name)
    return how, places


def _plain(value: exp.Expr) -> str:
    """Without the quotes and the tables' aliases that resolving it has added."""
    value = unqualified(value)
    for name in value.find_all(exp.Identifier):
        name.set("quoted", not name.name.isidentifier())
    return value.sql(DIALECT, comments=False)


def _places(step: Traced, inputs: dict[str, Input]) -> Iterator[Place]:
    """Raises LookupError for a column whose table is not known."""
    node = step.expression
    if isinstance(node, exp.Table) and node.name in inputs:
        input_, name = inputs[node.name], exp.to_column(step.name, dialect=DIALECT).name
        yield input_, {folded(own.name): own for own in input_.columns}[folded(name)]
    elif isinstance(node, exp.Placeholder) or (isinstance(node, exp.Table) and isinstance(node.this, exp.Identifier)):
        raise LookupError
    elif isinstance(select := step.source, exp.Select) and _counts_rows(node):
        yield from ((inputs[table.name], None) for table in _tables_behind(select) if table.name in inputs)


def _counts_rows(output: exp.Expr) -> bool:
    """As `count(*)` does, which reads no column."""
    calls = (node for node in own_nodes(exp.select(output.copy())) if isinstance(node, exp.AggFunc | exp.Window))
    return any(not call.find(exp.Column) for call in calls)


def _tables_behind(select: exp.Select) -> Iterator[exp.Table]:
    """Those in its FROM, also by way of CTEs."""
    waiting, seen = sources_of(select), set[int]()
    while waiting:
        for table in waiting.pop(0).find_all(exp.Table):
            if not (cte := cte_of(table)):
                yield table
            elif id(cte) not in seen:
                seen.add(id(cte))
                waiting.append(cte.this)
