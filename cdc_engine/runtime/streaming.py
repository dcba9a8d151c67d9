"""Users' queries, a piece at a time, so that the process that runs one never holds its result."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import pyarrow as pa

from cdc_engine.config.project import Project
from cdc_engine.runtime.queries import run_query
from cdc_engine.warehouse.adapter import Session
from cdc_engine.warehouse.pieces import Take


def stream_query(
    session: Session, project: Project, text: str, as_of: str | None, known_at: str | None, take: Take
) -> None:
    """Inside the caller's transaction, which may span several queries."""
    run_query(cast(Session, _Streaming(session, take)), project, text, as_of, known_at)


class _Streaming:
    """A session whose `read` hands the rows to `take`."""

    def __init__(self, session: Session, take: Take) -> None:
        self._session, self._take = session, take

    def transaction(self, *, read_only: bool = False) -> AbstractContextManager[None]:
        return nullcontext()

    def read(self, query: str) -> pa.Table:
        self._session.stream(query, self._take)
        return pa.table({})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)
