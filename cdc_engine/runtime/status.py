"""How far each source, table and model has got."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, TypedDict

from cdc_engine.changes import Position
from cdc_engine.config.project import Project
from cdc_engine.errors import CdcError
from cdc_engine.files.records import current_rejects
from cdc_engine.runtime.failed_audits import failed_audits
from cdc_engine.runtime.feeds import Feed, feeds_of, name_of
from cdc_engine.runtime.rejects import doubted_files
from cdc_engine.staging import ledger, tables
from cdc_engine.transform import records
from cdc_engine.warehouse.adapter import Session
from cdc_engine.warehouse.format import read_id

Entry = dict[str, Any]


class Status(TypedDict):
    running: bool
    warehouse_id: str | None
    batch_id: int
    sources: list[Entry]
    tables: list[Entry]
    models: list[Entry]
    files: list[Entry]
    """Those that a person should look at."""
    audits: list[Entry]
    """Likewise."""


Count = Callable[[str], int | None]
"""How many rows a table has, if that is known."""


def warehouse_status(session: Session | None, project: Project, *, running: bool, count: Count | None = None) -> Status:
    if session is None:
        entries = [_source(feed, ledger.Checkpoint()) for feed in feeds_of(project, None)]
        return Status(
            running=False, warehouse_id=None, batch_id=0, sources=entries, tables=[], models=[], files=[], audits=[]
        )
    count = count or (lambda table: session.value(f"SELECT count(*) FROM {table}"))
    with session.transaction(read_only=True):
        rejects = dict[str, int](session.rows(f"SELECT target, count(*) FROM {current_rejects()} GROUP BY target"))
        feeds = feeds_of(project, session)
        checkpoints = {feed.name: ledger.read_checkpoint(session, feed.name) for feed in feeds}
        known = records.load(session)
        return Status(
            running=running,
            warehouse_id=read_id(session),
            batch_id=ledger.latest_batch(session).id,
            sources=[_source(feed, checkpoints[feed.name]) for feed in feeds],
            tables=[_table(count, table, checkpoints, rejects) for table in tables.load(session)],
            models=[
                _model(session, count, project, known.get(name, records.Record(name)), rejects)
                for name in project.models
            ],
            files=doubted_files(session, project),
            audits=failed_audits(session, project),
        )


def add_source_status(status: Status, project: Project) -> None:
    """Ask each source how much log it holds for us. One that cannot be reached is reported, not raised."""
    for source in status["sources"]:
        if not source["position"]:
            continue
        try:
            with closing(feed_of(project, source).connect(status["warehouse_id"] or "")) as connector:
                position = Position(source["position"], source["server"])
                source["behind_bytes"], source["retained_bytes"] = connector.backlog(position)
                if not connector.resume(position) and not status["running"]:
                    source["problem"] = (
                        "The log no longer reaches back to the checkpoint. The next run reads its tables again."
                    )
        except CdcError as error:
            source["problem"] = error.problem
        if source["behind_bytes"] == 0:
            for entry in [
                source,
                *(table for table in status["tables"] if table["feed"] == source["name"]),
            ]:
                entry["lag_seconds"] = 0.0 if entry["position"] else entry["lag_seconds"]


def feed_of(project: Project, source: Entry) -> Feed:
    return Feed(project, source["source"], source["by_trigger"])


def _source(feed: Feed, checkpoint: ledger.Checkpoint) -> Entry:
    offset, server = checkpoint.position or (None, None)
    return {
        "name": feed.name,
        "source": feed.source,
        "by_trigger": feed.by_trigger,
        "position": offset,
        "server": server,
        "lag_seconds": _age(checkpoint.level_at) if offset else None,
        "behind_bytes": None,
        "retained_bytes": None,
        "problem": None,
    }


def _table(
    count: Count, table: tables.StagedTable, checkpoints: dict[str, ledger.Checkpoint], rejects: dict[str, int]
) -> Entry:
    checkpoint = checkpoints.get(feed := name_of(table.source, table.schema.capture == "trigger"))
    position = checkpoint.position if checkpoint and table.follows_log else None
    return {
        "name": table.target,
        "source": table.source,
        "feed": feed,
        "state": table.state,
        "capture": table.schema.capture,
        "position": position.offset if position else None,
        "lag_seconds": _age(checkpoint.level_at if checkpoint and position else table.known_until),
        "rows": count(table.live),
        "rejects": rejects.get(table.target, 0),
    }


def _model(session: Session, count: Count, project: Project, record: records.Record, rejects: dict[str, int]) -> Entry:
    built, target = record.built, f"{project.star}.{record.name}"
    unabsorbed = session.value(
        f"SELECT epoch_us(min(recorded_at)) FROM _cdc.batches WHERE batch_id > {record.batch_id}"
    )
    return {
        "name": target,
        "kind": project.models[record.name].kind,
        "state": "behind" if record.state == "current" and unabsorbed else record.state,
        "position": record.batch_id,
        "lag_seconds": _age(unabsorbed) if unabsorbed else 0.0,
        "rows": count(record.table) if record.table and built and built.kind != "view" else None,
        "rejects": rejects.get(target, 0),
        "plan": built.plan if built else None,
        "problem": record.cause or None,
    }


def _age(micros: int) -> float | None:
    """None for what has never been level with its source."""
    return max(round(time.time() - micros / 1e6, 3), 0.0) if micros > 0 else None
