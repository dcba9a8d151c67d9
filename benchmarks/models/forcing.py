"""Runs the engine in this process, where its choice of how to update a model can be overruled."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from structlog.testing import capture_logs

from benchmarks.harness import Failed
from cdc_engine import Pipeline
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.incremental.steps import Recompute
from cdc_engine.transform.kinds import table
from cdc_engine.transform.transformer import Transformer
from cdc_engine.warehouse.embedded import DuckDBWarehouse

INCREMENTAL, FULL, CHOSEN = "forced incremental", "forced full", "cdc"


class Round(NamedTuple):
    seconds: float
    recomputed: list[str]
    """The models that were computed whole."""


def stage(folder: Path) -> None:
    """Capture what the source has, and leave the models behind."""
    with capture_logs(), patch.object(Transformer, "update", return_value={}):
        Pipeline.from_file(folder).run(once=True)


def run_round(folder: Path, way: str) -> Round:
    """Bring the models up to date with what is staged. The time includes the commit, and not the planning."""
    with (
        _transformer(folder) as transformer,
        _forced(way),
        patch.object(table, "recompute", wraps=table.recompute) as spy,
    ):
        started = time.perf_counter()
        transformer.update()
        done = Round(time.perf_counter() - started, [call.args[1].name for call in spy.call_args_list])
    if way != CHOSEN and bool(done.recomputed) != (way == FULL):
        raise Failed(f"The engine did not obey `{way}`, so there is no figure.")
    return done


def _forced(way: str) -> AbstractContextManager[object]:
    if way == INCREMENTAL:
        return patch.object(table, "LARGE_SHARE", 1e6)
    if way == FULL:
        return patch.object(table, "update", side_effect=Recompute("the benchmark says so"))
    return nullcontext()


@contextmanager
def _transformer(folder: Path) -> Iterator[Transformer]:
    project = Pipeline.from_file(folder).project
    with capture_logs(), closing(DuckDBWarehouse(project.warehouse, project.timezone)) as warehouse:
        transformer = Transformer(warehouse.session(), warehouse.session(), Graph(project))
        transformer.plan_ahead()
        yield transformer
