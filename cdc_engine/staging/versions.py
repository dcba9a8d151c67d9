"""Turns a table's changes into versions, where valid time only moves on. For the rest see `business_time`.

`changes` is a relation of the table's keyed columns and `_seq` (source order, from 0), `_op`,
`_valid_from` (one distinct time per transaction) and `_position`.
"""

from functools import partial

from cdc_engine.changes import Op
from cdc_engine.sql import BEGINNING, listed, refs, same_as_previous, same_key, timestamp
from cdc_engine.staging.business_time import closing
from cdc_engine.staging.ledger import UNPUBLISHED, Batch
from cdc_engine.staging.slices import in_slices
from cdc_engine.staging.tables import CLOSING, OPENING, StagedTable
from cdc_engine.warehouse.adapter import Session

_STORED = -1
"""The `_seq` of the version that was live before the batch."""


def add_first(session: Session, table: StagedTable, rows: str) -> int:
    """Add rows of a full read to its copy."""
    opening = f"{timestamp(BEGINNING)}, {_recorded(UNPUBLISHED)}, NULL, NULL"
    return session.run(f"{_into_live(table)} SELECT {listed(table.keyed_columns)}, {opening} FROM {rows}")


def apply(session: Session, table: StagedTable, changes: str, batch: Batch, *, only_inserts: bool = False) -> int:
    """Returns how many of the changes started or ended a version."""
    columns, key = listed(table.keyed_columns), table.key
    add_new_keys = f"""
        {_into_live(table)} SELECT {columns}, _valid_from, {_recorded(batch)}, 'insert', _position FROM {changes} AS c
    """
    if only_inserts:
        return session.run(add_new_keys)

    # A key that is only inserted needs no ordering and no comparison, and most keys are such.
    revised, count = session.scratch(f"SELECT DISTINCT {listed(key)} FROM {changes} AS c WHERE _op <> {Op.INSERT}")
    steps = in_slices(session, _states(table, changes, revised, batch), key, count, partial(_steps, session, table))
    is_stored = f"{same_key(key, 'l', 's')} AND s._seq = {_STORED}"
    # The columns that only the history still has are not among the steps, and must move with their version.
    ending = f"{steps} AS s"
    if table.dropped:
        ending += f" LEFT JOIN {table.live} AS l ON {is_stored} AND l._valid_from = s._valid_from"
    values = refs(table.keyed_columns + OPENING, "s") + refs(table.dropped, "l")
    session.run(f"""
        INSERT INTO {table.ended} ({listed(table.keyed_columns + OPENING + table.dropped + CLOSING)})
        SELECT {", ".join(values)}, _valid_to, NULL, {batch.id} FROM {ending} WHERE _exists AND _valid_to IS NOT NULL
    """)
    session.run(f"DELETE FROM {table.live} AS l USING {steps} AS s WHERE {is_stored} AND s._valid_to IS NOT NULL")
    version = f"{columns}, {listed(OPENING)}"
    applied = session.run(f"{add_new_keys} ANTI JOIN {revised} AS r ON {same_key(key, 'c', 'r')}")
    session.run(f"""
        {_into_live(table)} SELECT {version} FROM {steps} WHERE _exists AND _valid_to IS NULL AND _seq <> {_STORED}
    """)
    return applied + int(session.value(f"SELECT count(*) FROM {steps} WHERE _seq <> {_STORED}"))


def end_all(session: Session, table: StagedTable, valid_to: int, batch: Batch) -> int:
    """End every live version without looking at the key, for when the key itself has changed."""
    session.run(f"INSERT INTO {table.ended} BY NAME SELECT *, {closing(timestamp(valid_to), batch)} FROM {table.live}")
    return session.run(f"DELETE FROM {table.live}")


def end_superseded(session: Session, table: StagedTable, batch: Batch) -> int:
    """Leave one live version per key. A log that missed a change, as of DDL, can insert a key a second time."""
    key, version = listed(table.key), listed(table.keyed_columns + table.dropped + OPENING)
    twins, count = session.scratch(f"""
        SELECT {version}, lead(_valid_from) OVER (PARTITION BY {key} ORDER BY _valid_from) AS _valid_to
        FROM {table.live} AS l
        SEMI JOIN (SELECT {key} FROM {table.live} GROUP BY {key} HAVING count(*) > 1) AS t
        ON {same_key(table.key, "l", "t")}
    """)
    if not count:
        return 0
    session.run(f"DELETE FROM {table.live} AS l USING {twins} AS t WHERE {same_key(table.key, 'l', 't')}")
    session.run(f"""
        INSERT INTO {table.ended} ({version}, {listed(CLOSING)})
        SELECT {version}, _valid_to, NULL, {batch.id} FROM {twins} WHERE _valid_to > _valid_from
    """)
    latest = f"SELECT {version} FROM {twins} WHERE _valid_to IS NULL"
    return count - session.run(f"INSERT INTO {table.live} ({version}) {latest}")


def _states(table: StagedTable, changes: str, revised: str, batch: Batch) -> str:
    """Each revised key's stored version, and its changes."""
    columns, is_revised = listed(table.keyed_columns), f"JOIN (FROM {revised}) USING ({listed(table.key)})"
    # DuckDB tests a one-column key before it reads the other columns, but not a longer one.
    first = listed(table.key[:1])
    narrowed = f"(FROM {table.live} WHERE {first} IN (SELECT {first} FROM {revised}))" if table.key[1:] else table.live
    return f"""
        SELECT {columns}, {listed(OPENING)}, CAST({_STORED} AS BIGINT) AS _seq, TRUE AS _exists
        FROM {narrowed} AS c SEMI {is_revised}
        UNION ALL
        SELECT {columns}, _valid_from, {_recorded(batch)}, NULL, _position, _seq, _op <> {Op.DELETE}
        FROM {changes} AS c SEMI {is_revised}
    """


def _steps(session: Session, table: StagedTable, states: str) -> str:
    """A table of each key's states in order: the stored one, then each transaction's last, if it differs."""
    steps, _ = session.scratch(_linked(table, states))
    # Few keys have states to drop, so only they pay for being linked again.
    for redundant in ("_cdc_overwritten", "_cdc_unchanged"):
        keys, count = session.scratch(f"SELECT DISTINCT {listed(table.key)} FROM {steps} WHERE {redundant}")
        if count:
            theirs = same_key(table.key, "s", "k")
            kept = f"""(
                SELECT {listed(table.keyed_columns + OPENING)}, _seq, _exists
                FROM {steps} AS s SEMI JOIN {keys} AS k ON {theirs} WHERE NOT {redundant}
            )"""
            again, _ = session.scratch(_linked(table, kept))
            session.run(f"DELETE FROM {steps} AS s USING {keys} AS k WHERE {theirs}")
            session.run(f"INSERT INTO {steps} FROM {again}")
    return steps


def _linked(table: StagedTable, states: str) -> str:
    values = [column for column in table.keyed_columns if column not in table.key]
    existed = "lag(_exists, 1, FALSE) OVER w"
    return f"""
        SELECT * REPLACE (
                CASE WHEN _seq = {_STORED} THEN _op WHEN {existed} THEN 'update' ELSE 'insert' END AS _op
            ),
            lead(_valid_from) OVER w AS _valid_to,
            _seq <> {_STORED} AND lead(_valid_from) OVER w IS NOT DISTINCT FROM _valid_from AS _cdc_overwritten,
            _exists = {existed} AND (NOT _exists OR ({same_as_previous(values, "w")})) AS _cdc_unchanged
        FROM {states} WINDOW w AS (PARTITION BY {listed(table.key)} ORDER BY _seq)
    """


def _into_live(table: StagedTable) -> str:
    return f"INSERT INTO {table.live} ({listed(table.keyed_columns + OPENING)})"


def _recorded(batch: Batch) -> str:
    return f"{timestamp(batch.recorded_at)}, {batch.id}"
