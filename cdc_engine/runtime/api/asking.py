"""Reading the warehouse."""

from datetime import date

import pyarrow as pa

from cdc_engine.runtime.api.base import Base
from cdc_engine.runtime.control import Request
from cdc_engine.runtime.queries import run_query
from cdc_engine.runtime.rejects import list_rejects
from cdc_engine.warehouse.adapter import Session


class Asking(Base):
    def query(self, sql: str, *, as_of: date | str | None = None, known_at: date | int | str | None = None) -> pa.Table:
        """Read-only SQL. Staged tables read as they were at valid time `as_of`, by what was known at `known_at`."""
        moments = {"as_of": as_of, "known_at": known_at}
        return self._read(
            {"command": "query", "sql": sql} | {k: None if v is None else str(v) for k, v in moments.items()}
        )

    def rejects(self, table: str | None = None) -> pa.Table:
        """The files that wait for a person, then the rejected rows: of one table or model, or of all."""
        return self._read({"command": "rejects", "table": table})

    def _answer_query(self, session: Session, request: Request) -> pa.Table:
        return run_query(session, self.project, request["sql"], request["as_of"], request["known_at"])

    def _answer_rejects(self, session: Session, request: Request) -> pa.Table:
        return list_rejects(session, self.project, request["table"])
