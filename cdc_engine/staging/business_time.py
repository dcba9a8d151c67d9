"""Versions of a table whose valid time comes from one of its columns, and so can move back.

A change at valid time T holds from T on. Whatever the key's timeline had from T on is cut off: the
live version by ending it, if it began earlier, and any other version by retracting it. So a version
ends at the earliest time of all the changes that follow it, however they fall into batches.
"""

from cdc_engine.changes import Op
from cdc_engine.sql import BEGINNING, listed, literal, quote, same_as_previous, same_key, timestamp
from cdc_engine.staging.ledger import Batch
from cdc_engine.staging.tables import CLOSING, OPENING, StagedTable
from cdc_engine.warehouse.adapter import Session


def date_first_load(session: Session, table: StagedTable) -> None:
    session.run(f"UPDATE {table.live} SET _valid_from = {_valid_time(table)}")


def apply(session: Session, table: StagedTable, changes: str, batch: Batch) -> int:
    """As `versions.apply`. The `_valid_from` of `changes` is the commit time."""
    steps, count = session.scratch(_steps(table, changes))
    if not count:
        return 0
    key, now = listed(table.key), timestamp(batch.recorded_at)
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
    new = f"{listed(table.keyed_columns)}, _valid_from, {now}, {batch.id}, _op, _position"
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


def _steps(table: StagedTable, changes: str) -> str:
    """Each transaction's net change that alters its key's row, with the time at which later ones cut it off."""
    columns = listed(table.keyed_columns)
    values = [column for column in table.keyed_columns if column not in table.key]
    in_order = f"WINDOW w AS (PARTITION BY {listed(table.key)} ORDER BY _seq)"
    return f"""
        WITH states AS (
            SELECT {columns}, _valid_from, _position, _seq, _op <> {Op.DELETE} AS _exists FROM {changes} AS c
            {in_order} QUALIFY lead(_valid_from) OVER w IS DISTINCT FROM _valid_from
            UNION ALL
            SELECT {columns}, NULL, NULL, -1, TRUE
            FROM {table.live} AS l SEMI JOIN {changes} AS c ON {same_key(table.key, "l", "c")}
        ), differing AS (
            SELECT *, lag(_exists, 1, FALSE) OVER w AS _existed FROM states
            {in_order} QUALIFY _exists <> _existed OR (_exists AND NOT ({same_as_previous(values, "w")}))
        ), dated AS (
            SELECT * REPLACE (CASE WHEN _exists THEN {_valid_time(table)} ELSE _valid_from END AS _valid_from),
                CASE WHEN _existed THEN 'update' ELSE 'insert' END AS _op
            FROM differing WHERE _seq >= 0
        )
        SELECT *, min(_valid_from) OVER (w ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING) AS _cdc_cut
        FROM dated {in_order}
    """


def _valid_time(table: StagedTable) -> str:
    """The row's own time, where it has a usable one; otherwise the `_valid_from` that it came with."""
    if not table.schema.valid_time:
        return "_valid_from"
    own = quote(table.schema.valid_time)
    return f"""CASE WHEN {own} < DATE '1899-01-01' THEN {timestamp(BEGINNING)}
        WHEN {own} < DATE '9999-12-31' THEN greatest(CAST({own} AS TIMESTAMPTZ), {timestamp(BEGINNING)})
        ELSE _valid_from END"""
