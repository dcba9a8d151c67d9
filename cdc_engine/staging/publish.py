"""Ends a full read whose copy is level with the checkpoint: shows a new table, or corrects a staged one."""

from dataclasses import replace
from typing import NamedTuple

from cdc_engine.sql import literal, typed
from cdc_engine.staging import business_time, compare, cursor_time, evolve, ledger, reads, tables, versions
from cdc_engine.staging.compare import Coverage, Difference
from cdc_engine.staging.ledger import UNPUBLISHED, Batch, Tally
from cdc_engine.staging.pending import apply_changes
from cdc_engine.staging.tables import FirstLoad, StagedTable
from cdc_engine.warehouse.adapter import Session


class Occasion(NamedTuple):
    batch: Batch
    now: int
    """The valid time of the corrections."""
    offset: str | None
    coverage: Coverage


class Outcome(NamedTuple):
    table: StagedTable
    tally: Tally
    difference: Difference | None = None
    is_mended: bool = True


def first_load(session: Session, copy: StagedTable, occasion: Occasion) -> Outcome:
    table = replace(
        copy, first_load=FirstLoad(*occasion.batch, occasion.offset), state="live", known_until=occasion.now
    )
    table = replace(table, watermark=occasion.coverage.watermark or {})
    if table.schema.keeps_deleted:
        session.run(f"DELETE FROM {copy.ended}")
    if table.retracts:
        business_time.date_first_load(session, table)
    tables.publish(session, table, replace=False)
    tables.index(session, table)
    _claim_strays(session, table, occasion.batch)
    reads.end(session, copy, keep_rows=True)
    count = _count(session, table.live)
    return Outcome(table, Tally(count, count))


def correct(session: Session, before: StagedTable, copy: StagedTable, occasion: Occasion, *, apply: bool) -> Outcome:
    """Compare the copy with what is staged and, if `apply` is set, record the differences."""
    batch, now, offset, coverage = occasion
    table = evolve.evolve(session, before, copy, now)
    count, ended = _count(session, copy.live), 0
    session.make_room(count)
    if apply and table.key_since == now:
        ended = versions.end_all(session, table, now, batch)
    elif apply and table.schema.key and not coverage.is_partial:
        ended = versions.end_superseded(session, table, batch)
    # The log has also brought rows from outside the scope into the copy, and only some of their changes.
    read = coverage.scope if copy.schema.is_followed else "TRUE"
    rows = f"(SELECT {typed(table.columns)} FROM {copy.live} WHERE {read})"
    changes, _ = session.scratch(compare.differences(table, rows, now, offset, copy.ended, coverage))
    difference, is_mended = compare.summarise(session, table, changes), apply
    if coverage.unwatched != "FALSE":
        unwatched = compare.summarise(session, table, f"(FROM {changes} AS c WHERE {coverage.unwatched})")
        difference, is_mended = (unwatched, False) if unwatched.rows else (difference, apply)
        session.run(f"DELETE FROM {changes} AS c WHERE {coverage.unwatched}")
    applied = 0
    if apply:
        # Versions under the old key cannot be matched and cut short, so those under the new one start now.
        dated = table if table.key_since != now else replace(table, schema=replace(table.schema, valid_time=None))
        if difference.rows and before.schema == table.schema and cursor_time.applies(table):
            changes, _ = session.scratch(cursor_time.dated(table, changes))
        applied = ended + (apply_changes(session, dated, changes, batch) if difference.rows else 0)
        _claim_strays(session, table, batch)
        if before.state != "live":
            ledger.record_gap(session, batch, table.target, before.known_until, now, "the log did not cover the table")
        table = replace(table, state="live", known_until=now, watermark=coverage.watermark or table.watermark)
    reads.end(session, copy)
    # The rows that the source no longer has count as read too, as a delete in the log would.
    started = _count(session, f"{table.live} WHERE _batch_id = {batch.id}")
    return Outcome(table, Tally(count + applied - started, applied), difference, is_mended)


def _claim_strays(session: Session, table: StagedTable, batch: Batch) -> None:
    unpublished = f"target = {literal(table.target)} AND batch_id = {UNPUBLISHED.id}"
    session.run(f"UPDATE _cdc.rejects SET batch_id = {batch.id} WHERE {unpublished}")


def _count(session: Session, relation: str) -> int:
    return int(session.value(f"SELECT count(*) FROM {relation}"))
