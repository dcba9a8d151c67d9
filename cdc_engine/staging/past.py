"""Staged tables as they were: at a valid time, by what the warehouse knew at a batch."""

from cdc_engine.errors import ConfigError
from cdc_engine.sql import BEGINNING, listed, moment, timestamp
from cdc_engine.staging import horizon, ledger
from cdc_engine.staging.ledger import Batch
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


def batch_by_id(session: Session, batch_id: int) -> Batch:
    for row in session.rows(f"SELECT batch_id, epoch_us(recorded_at) FROM _cdc.batches WHERE batch_id = {batch_id}"):
        if batch_id < (earliest := horizon.of(session).batch_id):
            problem = f"What the warehouse knew at batch {batch_id} was pruned."
            raise ConfigError(problem, f"Ask about batch {earliest} or a later one.")
        return Batch(*row)
    raise ConfigError(
        f"There is no batch {batch_id}; the latest is {ledger.latest_batch(session).id}.",
        "Give a batch id from _cdc.batches, or a time such as 2024-05-01T12:00.",
    )


def batch_at(session: Session, time: int) -> Batch:
    """The last batch recorded by `time`."""
    found = session.value(f"SELECT max(batch_id) FROM _cdc.batches WHERE recorded_at <= {timestamp(time)}")
    if found is None:
        raise ConfigError(
            f"The warehouse knew nothing yet at {moment(time)}.",
            "Give a time after the first load. To ask about the source at that time, use --as-of.",
        )
    return batch_by_id(session, found)


def refuse_if_pruned(session: Session, valid_time: int) -> None:
    if valid_time < (cutoff := horizon.of(session).cutoff) != BEGINNING:
        raise ConfigError(f"The history before {moment(cutoff)} was pruned.", "Ask about that time or a later one.")


def retracted_since(table: StagedTable, batch_id: int) -> str:
    """A condition that a version was retracted by a later batch than this one."""
    then = f"SELECT coalesce(max(recorded_at), '-infinity'::TIMESTAMPTZ) FROM _cdc.batches WHERE batch_id <= {batch_id}"
    return f"_recorded_to > ({then})" if table.retracts else "FALSE"


def history_known_at(table: StagedTable, known: Batch | None) -> str:
    """The history table as it stood once batch `known` had committed."""
    if known is None:
        return f"SELECT * FROM {table.history}"
    closed, retracted = f"_closed_batch_id <= {known.id}", f"_recorded_to <= {timestamp(known.recorded_at)}"
    return f"""
        SELECT * REPLACE (
            CASE WHEN {closed} THEN _valid_to END AS _valid_to,
            CASE WHEN {closed} THEN _closed_batch_id END AS _closed_batch_id,
            CASE WHEN {retracted} THEN _recorded_to END AS _recorded_to
        ) FROM {table.history} WHERE _batch_id <= {known.id}
    """


def versions_at(table: StagedTable, as_of: int | None, known: Batch | None = None) -> str:
    """The history's rows that were valid at `as_of`; without it, each key's latest."""
    valid = "_valid_to IS NULL"
    if as_of is not None:
        valid = f"_valid_from <= {timestamp(as_of)} AND ({valid} OR _valid_to > {timestamp(as_of)})"
    return f"SELECT * FROM ({history_known_at(table, known)}) WHERE _recorded_to IS NULL AND {valid}"


def table_at(table: StagedTable, as_of: int | None, known: Batch | None = None) -> str:
    return f"SELECT {listed(table.columns)} FROM ({versions_at(table, as_of, known)})"
