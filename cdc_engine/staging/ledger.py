"""The record of batches, gaps and each source's checkpoint."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cdc_engine.changes import Position
from cdc_engine.sql import BEGINNING, literal, timestamp
from cdc_engine.warehouse.adapter import Session


class Batch(NamedTuple):
    id: int
    recorded_at: int

    @property
    def recorded(self) -> str:
        """SQL for a version's `_recorded_from` and `_batch_id`."""
        return f"{timestamp(self.recorded_at)}, {self.id}"


UNPUBLISHED = Batch(0, 0)
"""Stands for the batch that will publish a full read, whose id and time are not known while it is written."""


class Tally(NamedTuple):
    read: int
    applied: int
    rejected: int = 0


@dataclass(frozen=True)
class Checkpoint:
    position: Position | None = None
    clock: int = BEGINNING
    """The latest valid time given out, so that the next is later whatever the source's clock does."""
    level_at: int = BEGINNING
    """The source's time at `position`."""


def latest_batch(session: Session) -> Batch:
    query = "SELECT coalesce(max(batch_id), 0), coalesce(epoch_us(max(recorded_at)), 0) FROM _cdc.batches"
    return Batch(*session.rows(query)[0])


def next_batch(session: Session) -> Batch:
    """Must come first in its transaction."""
    session.take_turn("batches")
    latest = latest_batch(session)
    return Batch(latest.id + 1, max(time.time_ns() // 1000, latest.recorded_at + 1))


def record(session: Session, batch: Batch, position: Position | None, tallies: Mapping[str, Tally]) -> None:
    when, offset = timestamp(batch.recorded_at), literal(position.offset if position else None)
    rows = ", ".join(
        f"({batch.id}, {literal(target)}, {when}, {offset}, {read}, {applied}, {read - applied - rejected}, {rejected})"
        for target, (read, applied, rejected) in tallies.items()
    )
    if rows:
        session.run(f"INSERT INTO _cdc.batches VALUES {rows}")


def record_gap(session: Session, batch: Batch, target: str, start: int, end: int, reason: str) -> None:
    values = f"{batch.id}, {literal(target)}, {timestamp(start)}, {timestamp(end)}, {literal(reason)}"
    session.run(f"INSERT INTO _cdc.gaps VALUES ({values})")


def changed_since(session: Session, batch_id: int) -> set[str]:
    query = f"SELECT DISTINCT target FROM _cdc.batches WHERE batch_id > {batch_id} AND rows_applied > 0"
    return {target for (target,) in session.rows(query)}


def read_checkpoint(session: Session, source: str) -> Checkpoint:
    for offset, server, clock, level_at in session.rows(f"""
        SELECT "position", server, epoch_us(clock), epoch_us(level_at)
        FROM _cdc.sources WHERE source = {literal(source)}
    """):
        return Checkpoint(Position(offset, server) if offset else None, clock, level_at)
    return Checkpoint()


def has_checkpoint(session: Session, source: str) -> bool:
    """Even one without a position."""
    return bool(session.rows(f"SELECT 1 FROM _cdc.sources WHERE source = {literal(source)}"))


def drop_checkpoint(session: Session, source: str) -> None:
    session.run(f"DELETE FROM _cdc.sources WHERE source = {literal(source)}")


def write_checkpoint(session: Session, source: str, checkpoint: Checkpoint) -> None:
    offset, server = map(literal, checkpoint.position or (None, None))
    clock, level_at = timestamp(checkpoint.clock), timestamp(checkpoint.level_at)
    if not session.run(f"""
        UPDATE _cdc.sources SET "position" = {offset}, server = {server}, clock = {clock}, level_at = {level_at}
        WHERE source = {literal(source)}
    """):
        session.run(f"INSERT INTO _cdc.sources VALUES ({literal(source)}, {offset}, {server}, {clock}, {level_at})")
