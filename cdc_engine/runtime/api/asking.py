"""Reading the warehouse."""

from datetime import date
from functools import partial

import pyarrow as pa

from cdc_engine.runtime.api.base import Base
from cdc_engine.runtime.control import Request
from cdc_engine.runtime.queries import prepared, stream_query
from cdc_engine.runtime.rejects import list_rejects
from cdc_engine.warehouse.adapter import Session
from cdc_engine.warehouse.pieces import Gathered, joined


class Asking(Base):
    def query(self, sql: str, *, as_of: date | str | None = None, known_at: date | int | str | None = None) -> pa.Table:
        """Read-only SQL. Staged tables read as they were at valid time `as_of`, by what was known at `known_at`."""
        result = Gathered()
        self._read({"command": "query", "sql": sql, "sink": result} | moments(as_of, known_at))
        return joined(result.pieces)

    def rejects(self, table: str | None = None) -> pa.Table:
        """The files that wait for a person, then the rejected rows: of one table or model, or of all."""
        return self._read({"command": "rejects", "table": table})

    def _answer_query(self, session: Session, request: Request) -> None:
        (sink := request["sink"]).begin(None)
        query = prepared(session, self.project, request["sql"])
        with session.transaction(read_only=True):
            take = partial(sink.add, 0)
            stream_query(session, self.project, query, request["as_of"], request["known_at"], take)

    def _answer_rejects(self, session: Session, request: Request) -> pa.Table:
        return list_rejects(session, self.project, request["table"])


def moments(as_of: date | str | None, known_at: date | int | str | None) -> Request:
    return {name: None if time is None else str(time) for name, time in (("as_of", as_of), ("known_at", known_at))}
