"""Change data capture into bi-temporal history and an incrementally maintained star schema."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cdc_engine.errors import CdcError, ConfigError, ModelError, QueryError, SourceError, WarehouseError

if TYPE_CHECKING:
    from cdc_engine.init.start import init_project
    from cdc_engine.runtime.pipeline import Pipeline

__all__ = [
    "CdcError",
    "ConfigError",
    "ModelError",
    "Pipeline",
    "QueryError",
    "SourceError",
    "WarehouseError",
    "init_project",
]
_HOMES = {"Pipeline": "cdc_engine.runtime.pipeline", "init_project": "cdc_engine.init.start"}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `cdc --help` and connectors do not pay for the whole engine.
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
