"""Tries again in a plainer way after a statement has failed, which takes the transaction with it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

import structlog

from cdc_engine.errors import QueryError
from cdc_engine.explain.catalog import Catalog, reading
from cdc_engine.explain.moments import Moment
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.incremental.steps import Recompute
from cdc_engine.transform.refresh import Attempt
from cdc_engine.warehouse.adapter import Session

log = structlog.get_logger()

T = TypeVar("T")


class TryAgain(Exception):
    pass


@dataclass
class Attempts:
    builds: dict[tuple[Moment, str], Attempt] = field(default_factory=dict)
    failed_traces: int = 0

    @property
    def is_lenient(self) -> bool:
        """Whether a trace takes a value that cannot be computed for NULL."""
        return self.failed_traces == 1

    @property
    def can_trace(self) -> bool:
        return self.failed_traces < 2

    @contextmanager
    def tracing(self) -> Iterator[None]:
        """Like an incremental plan, a trace evaluates rows that the SELECT itself never sees."""
        try:
            yield
        except (QueryError, Recompute) as error:
            log.debug("rows not traced", cause=str(error))
            self.failed_traces += 1
            raise TryAgain from None


def despite_setbacks(session: Session, graph: Graph, work: Callable[[Catalog, Attempts], T]) -> T:
    attempts = Attempts()
    while True:
        try:
            with reading(session, graph) as catalog:
                return work(catalog, attempts)
        except TryAgain:
            continue
