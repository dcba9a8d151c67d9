"""The models that an erasure reaches."""

from collections.abc import Collection

from cdc_engine.config.project import Project
from cdc_engine.errors import ConfigError
from cdc_engine.transform import records
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.warehouse.adapter import Session


def with_dependants(graph: Graph, names: Collection[str]) -> list[str]:
    found: list[str] = []
    for name, definition in graph.definitions.items():
        if name in names or not definition.needs.isdisjoint(found):
            found.append(name)
    return found


def need_all_models(session: Session, project: Project) -> None:
    """On a server, another project may run them."""
    if project.server and not project.models and records.load(session):
        raise ConfigError(
            "The warehouse has models, and this project has none.",
            "Use a project file that has the models too, with their replicator stopped.",
        )
