"""Versions of a table whose valid time comes from one of its columns, and so can move back.

A change at valid time T holds from T on. Whatever the key's timeline had from T on is cut off: the
live version by ending it, if it began earlier, and any other version by retracting it. So a version
ends at the earliest time of all the changes that follow it, however they fall into batches.
"""

from cdc_engine.sql import BEGINNING, listed, literal, quote, same_key, timestamp
from cdc_engine.staging.ledger import Batch
from cdc_engine.staging.slices import in_slices
from cdc_engine.staging.steps import STORED, states_of, steps_of
from cdc_engine.staging.tables import CLOSING, OPENING, StagedTable
from cdc_engine.warehouse.adapter import Session


def date_first_load(session: Session, table: StagedTable) -> None:
    session.run(f"UPDATE {table.live} SET _valid_from = {_valid_time(table)}")


def apply(session: Session, table: StagedTable, changes: str, batch: Batch) -> int:
    """As `versions.apply`. The `_valid_from` of `changes` is the commit time."""
    key, now = listed(table.key), timestamp(batch.recorded_at)

    def dated(states: str) -> str:
        return session.scratch(_dated(table, steps_of(session, table, states)))[0]

    changed, keys = session.scratch(f"SELECT DISTINCT {key} FROM {changes} AS c")
    steps = in_slices(session, states_of(table, changes, changed, batch), table.key, keys, dated)
    if not (count := int(session.value(f"SELECT count(*) FROM {steps}"))):
        return 0
    cuts, _ = session.scratch(f"SELECT {key}, min(_valid_from) AS _cdc_cut FROM {steps} GROUP BY {key}")
    is_cut = same_key(table.key, "v", "c")
    is_overtaken = f"{is_cut} AND v._recorded_to IS NULL AND v._valid_to > _cdc_cut"
    first_position = literal(table.first_load.position if table.first_load else None)
    session.run(f"""
        INSERT INTO {table.ended} BY NAME SELECT v.* REPLACE (
            _cdc_cut AS _valid_to, {now} AS _recorded_from, {batch.id} AS _batch_id, {batch.id} AS _closed_batch_id,
            CASE WHEN _batch_id = 0 THEN 'snapshot' ELSE _op END AS _op,
            CASE WHEN _batch_id = 0 THEN {first_position} ELSE _position END AS _position
        ) FROM {table.ended} AS v JOIN {cuts} AS c ON {is_overtaken} AND v._valid_from < _cdc_cut
    """)
    session.run(f"UPDATE {table.ended} AS v SET _recorded_to = {now} FROM {cuts} AS c WHERE {is_overtaken}")
    session.run(f"""
        INSERT INTO {table.ended} BY NAME SELECT v.*, {closing("_cdc_cut", batch)}
        FROM {table.live} AS v JOIN {cuts} AS c ON {is_cut}
    """)
    session.run(f"DELETE FROM {table.live} AS v USING {cuts} AS c WHERE {is_cut}")

    stored = listed(table.keyed_columns + OPENING)
    new = f"{listed(table.keyed_columns)}, _valid_from, {batch.recorded}, _op, _position"
    session.run(f"""
        INSERT INTO {table.ended} ({stored}, {listed(CLOSING)})
        SELECT {new}, {closing("_cdc_cut", batch)} FROM {steps} WHERE _exists AND _cdc_cut IS NOT NULL
    """)
    session.run(f"INSERT INTO {table.live} ({stored}) SELECT {new} FROM {steps} WHERE _exists AND _cdc_cut IS NULL")
    return count


def closing(cut: str, batch: Batch) -> str:
    """The closing columns of an open version that holds no longer than `cut`."""
    return f"""
        CASE WHEN _valid_from < {cut} THEN {cut} END AS _valid_to,
        CASE WHEN _valid_from >= {cut} THEN {timestamp(batch.recorded_at)} END AS _recorded_to,
        CASE WHEN _valid_from < {cut} THEN {batch.id} END AS _closed_batch_id
    """


def _dated(table: StagedTable, steps: str) -> str:
    """The changes among `steps` at their own times, each with the time at which later ones cut it off."""
    return f"""
        SELECT *, min(_valid_from) OVER (
            PARTITION BY {listed(table.key)} ORDER BY _seq ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING
        ) AS _cdc_cut
        FROM (
            SELECT {listed(table.keyed_columns)}, _op, _position, _seq, _exists,
                CASE WHEN _exists THEN {_valid_time(table)} ELSE _valid_from END AS _valid_from
            FROM {steps} WHERE _seq <> {STORED}
        )
    """


def _valid_time(table: StagedTable) -> str:
    """The row's own time, where it has a usable one; otherwise the `_valid_from` that it came with."""
    if not table.schema.valid_time:
        return "_valid_from"
    own = quote(table.schema.valid_time)
    return f"""CASE WHEN {own} < DATE '1899-01-01' THEN {timestamp(BEGINNING)}
        WHEN {own} < DATE '9999-12-31' THEN greatest(CAST({own} AS TIMESTAMPTZ), {timestamp(BEGINNING)})
        ELSE _valid_from END"""
