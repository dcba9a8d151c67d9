"""Which columns a model's column is computed from, model by model down to the staged tables."""

from collections.abc import Sequence
from typing import TypedDict

from cdc_engine.changes import Column
from cdc_engine.explain.catalog import Catalog
from cdc_engine.explain.selected import Place, resolved, selected
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.model import VERSIONING, Model
from cdc_engine.transform.compiler.parse import folded, named_tables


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
        return "its rows", [(input_, None) for input_ in resolved(catalog, model)[1].values()]
    if column in model.columns:
        return selected(catalog, model, column)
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
