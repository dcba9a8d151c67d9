"""Rolls off the versions that were over before a time."""

from contextlib import closing
from typing import TypedDict

from cdc_engine.config.project import Project
from cdc_engine.erasure.readers import need_all_models, with_dependants
from cdc_engine.erasure.traces import origins
from cdc_engine.errors import ModelError
from cdc_engine.explain.catalog import Catalog
from cdc_engine.sql import moment
from cdc_engine.staging import horizon, tables
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.parse import folded, named_tables
from cdc_engine.transform.kinds import dimension, frozen
from cdc_engine.transform.transformer import Rounds
from cdc_engine.warehouse.adapter import Session
from cdc_engine.warehouse.embedded import DuckDBWarehouse


class Pruning(TypedDict):
    before: str
    versions: dict[str, int]
    """How many go, by table."""
    dimensions: list[str]
    """Those whose history up to then is kept as it stands."""
    shortened: list[str]
    """The models that are made from history tables, and so lose what those lose."""


def plan(session: Session, project: Project, graph: Graph, cutoff: int) -> Pruning:
    need_all_models(session, project)
    published = _published(session)
    counts = {
        table.target: int(session.value(f"SELECT count(*) FROM {table.ended} WHERE {horizon.outdated(cutoff)}"))
        for table in published
    }
    histories = {folded(f"{t.source}_history.{t.name}") for t in published if counts[t.target]}
    readers = {
        name
        for name, definition in graph.definitions.items()
        if any(folded(f"{table.db}.{table.name}") in histories for table in named_tables(definition.tree))
    }
    dimensions = [name for name, model in project.models.items() if model.kind == "dimension"]
    shortened = with_dependants(graph, readers)
    return Pruning(before=moment(cutoff).isoformat(), versions=counts, dimensions=dimensions, shortened=shortened)


def carry_out(session: Session, rounds: Rounds, project: Project, graph: Graph, cutoff: int) -> Pruning:
    """Every model must first absorb the versions that go."""
    pruning = plan(session, project, graph, cutoff)
    level = rounds(())
    # Apart, since an audit cannot hold what is rebuilt here.
    if scheduled := [name for name in pruning["dimensions"] if project.models[name].every]:
        level = rounds(scheduled)
    for record in (record for record in level.after.values() if record.state != "current"):
        raise ModelError(
            f"Nothing was pruned, since model {record.name} is not up to date: {record.cause.rstrip('.')}.",
            "It still needs the old versions. Let it catch up first; `cdc status` says how.",
        )
    with closing(DuckDBWarehouse(None, project.timezone)) as scrap:
        catalog = Catalog(session, graph, scrap.session())
        for model in (level.star.models[name] for name in pruning["dimensions"]):
            if any(input_.has_timeline for input_ in model.select.inputs):
                frozen.freeze(session, model, dimension.all_states(model), cutoff, origins(catalog, model))
    for table in _published(session):
        horizon.move(session, table, cutoff)
    rounds(pruning["shortened"])
    return pruning


def _published(session: Session) -> list[tables.StagedTable]:
    return [table for table in tables.load(session) if table.state != "loading"]
