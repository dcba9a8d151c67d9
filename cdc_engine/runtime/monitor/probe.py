"""Tells a warehouse that is busy with a long statement from one that is blocked or gone."""

import threading
from typing import Any

from cdc_engine.runtime.monitor.sampler import Sampler
from cdc_engine.runtime.shared import Shared
from cdc_engine.warehouse.adapter import Session

# Short statements are left out: they show by ending, and the transformer's would hide a blocked writer.
_AT_WORK = """
    SELECT 1 FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user
        AND application_name = current_setting('application_name')
        AND state = 'active' AND query_start < now() - interval '1 s'
        AND coalesce(wait_event_type, '') NOT IN ('Lock', 'Client') AND wait_event IS DISTINCT FROM 'SyncRep'
"""


def start_probe(shared: Shared, stopping: threading.Event) -> Sampler[Any]:
    project, vitals = shared.project, shared.vitals
    # However slow the answers are, too long a rest would look like an outage.
    interval, rest = vitals.patience / 6, 0

    def note(*, is_at_work: bool) -> None:
        vitals.warehouse.beat()
        if is_at_work:
            vitals.at_work_at = vitals.clock()

    def ask_any(session: Session) -> None:
        """Nobody else can lock a DuckDB file, and Trino has no locks, so one that answers is taken to be working."""
        if project.server:
            session.rows("SELECT batch_id FROM _cdc.batches WHERE batch_id < 0")
        note(is_at_work=True)

    if not project.server or project.is_on_trino:
        return Sampler(shared.warehouse.session, ask_any, interval, stopping, rest)

    from cdc_engine.warehouse.postgres.connection import Connection, parameters_of

    class Activity(Connection):
        def close(self) -> None:
            self.raw.close()

    return Sampler(
        lambda: Activity(parameters_of(project.server or ""), project.timezone),
        lambda connection: note(is_at_work=bool(connection.rows(_AT_WORK))),
        interval,
        stopping,
        rest,
    )
