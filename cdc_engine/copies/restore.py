"""What a restore replaces, and what it hands on from that to the restored warehouse."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

import pyarrow as pa
import structlog

from cdc_engine.changes import Position
from cdc_engine.config.project import Project
from cdc_engine.copies.backup import Backup, Manifest, engine_of, polls_under_way
from cdc_engine.errors import CdcError, QueryError, WarehouseError
from cdc_engine.sql import literal, moment
from cdc_engine.staging import ledger, reads, tables
from cdc_engine.staging.ledger import Batch, Tally
from cdc_engine.warehouse.adapter import Session, Site, WarehouseAway
from cdc_engine.warehouse.format import OtherFormat, read_id, refuse_other_format

log = structlog.get_logger()

TARGET = "(restore)"
"""Of the row that a restore leaves in `_cdc.batches`."""


@dataclass
class Replaced:
    """As much as can be read of it."""

    id: str | None = None
    is_used: bool = False
    latest: Batch = ledger.UNPUBLISHED
    tables: list[str] = field(default_factory=list)
    """Those that the backup lacks, other than the engine's private ones."""
    positions: dict[str, Position | None] = field(default_factory=dict)
    object_names: dict[str, str] = field(default_factory=dict)
    """Of the slots and triggers that it follows, by source."""
    forgotten: pa.Table | None = None
    fault: str | None = None


def survey(site: Site, project: Project, manifest: Manifest) -> Replaced:
    found = Replaced()
    try:
        if warehouse := site.present():
            with closing(warehouse.session()) as session:
                refuse_other_format(session)
            with closing(warehouse.session()) as session, session.transaction(read_only=True):
                there = {(kept.schema, kept.name) for kept in session.contents()}
                going = there - {(kept.schema, kept.name) for kept in manifest.contents}
                found.tables = sorted(".".join(name) for name in going if not name[0].startswith("_"))
                if ("_cdc", "forgotten") in there:
                    found.forgotten = session.read("SELECT target, kind, value FROM _cdc.forgotten")
                if warehouse_id := read_id(session):
                    found.id, found.latest = warehouse_id, ledger.latest_batch(session)
                    found.positions = {n: ledger.read_checkpoint(session, n).position for n in project.databases}
                    if any(found.positions.values()):
                        found.object_names = _object_names(session)
                    found.is_used = bool(found.latest.id or any(found.positions.values()))
    except (WarehouseAway, OtherFormat):
        raise
    except (WarehouseError, QueryError) as error:
        found.fault = error.problem
    return found


def refuse_other_engine(project: Project, backup: Backup) -> None:
    if (engine := backup.manifest.engine) != engine_of(project):
        raise CdcError(
            f"{backup.path} is a backup of a {engine} warehouse, and this project's is on {engine_of(project)}.",
            f"Point `warehouse:` at {engine}. Nothing was changed.",
        )


def refuse_foreign(project: Project, backup: Backup, replaced: Replaced) -> None:
    manifest = backup.manifest
    # Projects with different names may share one warehouse on a server.
    if replaced.id == manifest.warehouse_id:
        return
    if manifest.project != project.name:
        raise CdcError(
            f"{backup.path} is a backup of project {manifest.project}, and this is {project.name}.",
            "Check the file and --config. Nothing was changed.",
        )
    if replaced.is_used:
        raise CdcError(
            f"{backup.path} is a backup of another warehouse than this one, which has a history of its own.",
            "To give this one up, run `cdc teardown --yes`, then point `warehouse:` at a new file or an empty "
            "database, and restore there. Nothing was changed.",
        )


def described(manifest: Manifest, replaced: Replaced, notes: Sequence[str]) -> str:
    """What will go, for the person who is asked."""
    taken = f"{moment(manifest.taken_at):%Y-%m-%d %H:%M:%S} UTC"
    lines = [f"The backup was taken at {taken}, after batch {manifest.batch_id}."]
    if replaced.fault:
        lines.append(f"The present warehouse goes, whatever it holds. It cannot be read: {replaced.fault}")
        if replaced.forgotten is None:
            lines.append("Whatever was forgotten since the backup comes back: run those `cdc forget` again.")
    elif replaced.latest.id > manifest.batch_id:
        last = f"{moment(replaced.latest.recorded_at):%Y-%m-%d %H:%M:%S} UTC"
        lines.append(
            f"The warehouse is replaced. All that it recorded since goes, up to batch {replaced.latest.id} at {last}."
        )
    else:
        lines.append(
            "The warehouse is replaced. It has no later batch." if replaced.id else "There is no warehouse to replace."
        )
    if replaced.tables:
        lines.append(f"These go, as the backup lacks them: {', '.join(replaced.tables)}.")
    return "\n".join([*lines, *notes])


def hand_on(session: Session, manifest: Manifest, replaced: Replaced, last_batch_id: int) -> None:
    """Part of the restore's own transaction. `last_batch_id` is the highest that is known to have been given out."""
    # A batch id that named one state must never come to name another.
    batch = Batch(max(manifest.batch_id, last_batch_id) + 1, ledger.next_batch(session).recorded_at)
    ledger.record(session, batch, None, {TARGET: Tally(0, 0)})
    for copy in polls_under_way(session):
        reads.end(session, copy)
    # A log either reaches back to the backup, or its tables get their gaps when they are read again.
    for table in (table for table in tables.load(session) if table.state == "live" and not table.schema.is_followed):
        since = manifest.taken_at if table.schema.capture == "file" else min(table.known_until, manifest.taken_at)
        ledger.record_gap(session, batch, table.target, since, time.time_ns() // 1000, "the warehouse was restored")
    if replaced.forgotten:
        with session.expose(replaced.forgotten) as rows:
            session.run(f"""
                INSERT INTO _cdc.forgotten (target, kind, value)
                SELECT target, kind, value FROM {rows} EXCEPT SELECT target, kind, value FROM _cdc.forgotten
            """)


def rename_objects(session: Session, project: Project, replaced: Replaced) -> None:
    """A copy in another environment gets its own slot and triggers. In a warehouse's place, it keeps that one's."""
    for source, theirs in _object_names(session).items():
        if source not in project.databases:
            continue
        if (name := replaced.object_names.get(source, project.object_name(source))) != theirs:
            session.run(f"UPDATE _cdc.object_names SET name = {literal(name)} WHERE source = {literal(source)}")
            log.warning(
                "the backup is of another environment, whose slot and triggers stay until its own teardown",
                source=source,
                theirs=theirs,
                ours=name,
            )


def _object_names(session: Session) -> dict[str, str]:
    return dict[str, str](session.rows("SELECT source, name FROM _cdc.object_names"))
