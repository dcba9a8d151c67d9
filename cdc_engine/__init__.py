"""Change data capture into bi-temporal history and an incrementally maintained star schema."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cdc_engine.errors import CdcError, ConfigError, ModelError, QueryError, SourceError, WarehouseError

if TYPE_CHECKING:
    from cdc_engine.runtime.pipeline import Pipeline

__all__ = ["CdcError", "ConfigError", "ModelError", "Pipeline", "QueryError", "SourceError", "WarehouseError"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `cdc --help` and connectors do not pay for the whole engine.
    if name == "Pipeline":
        return import_module("cdc_engine.runtime.pipeline").Pipeline
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
