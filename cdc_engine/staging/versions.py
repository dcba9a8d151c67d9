"""Turns a table's changes into versions, where valid time only moves on. For the rest see `business_time`.

`changes` is a relation of the table's keyed columns and `_seq` (source order, from 0), `_op`,
`_valid_from` (one distinct time per transaction) and `_position`.
"""

from functools import partial
from typing import NamedTuple

from cdc_engine.changes import Op
from cdc_engine.sql import BEGINNING, listed, refs, same_key, timestamp
from cdc_engine.staging.business_time import closing
from cdc_engine.staging.ledger import UNPUBLISHED, Batch
from cdc_engine.staging.slices import in_slices
from cdc_engine.staging.steps import STORED, states_of, steps_of
from cdc_engine.staging.tables import CLOSING, OPENING, StagedTable
from cdc_engine.warehouse.adapter import Session


class Known(NamedTuple):
    """What can be told of some changes without reading them."""

    only_inserts: bool = False
    are_few: bool = False
    """So that a further statement would cost more than the sorting that it spares."""


def add_first(session: Session, table: StagedTable, rows: str) -> int:
    """Add rows of a full read to its copy."""
    opening = f"{timestamp(BEGINNING)}, {UNPUBLISHED.recorded}, NULL, NULL"
    return session.run(f"{_into_live(table)} SELECT {listed(table.keyed_columns)}, {opening} FROM {rows}")


def apply(session: Session, table: StagedTable, changes: str, batch: Batch, known: Known) -> int:
    """Returns how many of the changes started or ended a version."""
    columns, key = listed(table.keyed_columns), table.key
    as_inserts = f"SELECT {columns}, _valid_from, {batch.recorded}, 'insert', _position FROM {changes} AS c"
    if known.only_inserts:
        return session.run(f"{_into_live(table)} {as_inserts}")

    revised, count, new_keys = f"(SELECT {listed(key)} FROM {changes} AS c WHERE _op <> {Op.INSERT})", 0, ""
    if not known.are_few:
        # A key that is only inserted needs no ordering and no comparison, and most keys are such.
        revised, count = session.scratch(f"SELECT DISTINCT * FROM {revised}")
        new_keys = f"{as_inserts} ANTI JOIN {revised} AS r ON {same_key(key, 'c', 'r')} UNION ALL"
        changes = f"(FROM {changes} AS c SEMI JOIN (FROM {revised}) USING ({listed(key)}))"
    link = partial(steps_of, session, table, are_few=known.are_few)
    steps = in_slices(session, states_of(table, changes, revised, batch), key, count, link)
    is_stored = f"{same_key(key, 'l', 's')} AND s._seq = {STORED}"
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
    is_live = "_exists AND _valid_to IS NULL"
    opened = session.run(f"""
        {_into_live(table)} {new_keys} SELECT {columns}, {listed(OPENING)} FROM {steps}
        WHERE _seq <> {STORED} AND {is_live}
    """)
    passing = session.value(f"SELECT count(*) FROM {steps} WHERE _seq <> {STORED} AND NOT ({is_live})")
    session.discard(steps)
    return opened + int(passing)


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


def _into_live(table: StagedTable) -> str:
    return f"INSERT INTO {table.live} ({listed(table.keyed_columns + OPENING)})"
