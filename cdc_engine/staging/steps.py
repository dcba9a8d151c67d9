"""Puts each key's changes in order, and drops those that leave no version. Both kinds of valid time start here."""

from cdc_engine.changes import Op
from cdc_engine.sql import agree, listed, refs, same_as_previous
from cdc_engine.staging.ledger import Batch
from cdc_engine.staging.tables import OPENING, StagedTable
from cdc_engine.warehouse.adapter import Session

STORED = -1
"""The `_seq` of the version that was live before the batch."""


def states_of(table: StagedTable, changes: str, keys: str, batch: Batch) -> str:
    """The stored versions of these keys, and the changes."""
    columns = listed(table.keyed_columns)
    # The join itself narrows the scan by a key of one column.
    narrowed = f"(FROM {table.live} WHERE {table.may_be_among(keys)})" if table.key[1:] else table.live
    return f"""
        SELECT {columns}, {listed(OPENING)}, CAST({STORED} AS BIGINT) AS _seq, TRUE AS _exists
        FROM {narrowed} AS c SEMI JOIN (FROM {keys}) USING ({listed(table.key)})
        UNION ALL
        SELECT {columns}, _valid_from, {batch.recorded}, NULL, _position, _seq, _op <> {Op.DELETE} FROM {changes} AS c
    """


def steps_of(session: Session, table: StagedTable, states: str) -> str:
    """A table of each key's states in order: the stored one, then each transaction's last, if it differs."""
    key, parts = listed(table.key), refs(table.key)
    window = f"WINDOW w AS (PARTITION BY {key} ORDER BY _seq)"
    if session.keeps_order:
        # One sort then serves all three passes, which stream. A partitioned window costs several times as much.
        states, window = f"(FROM {states} ORDER BY {key}, _seq)", "WINDOW w AS ()"
    has_earlier, has_later = (agree(parts, [f"{step}({part}) OVER w" for part in parts]) for step in ("lag", "lead"))
    existed, ends = (
        f"({has_earlier} AND lag(_exists) OVER w)",
        f"CASE WHEN {has_later} THEN lead(_valid_from) OVER w END",
    )
    is_same = same_as_previous([column for column in table.keyed_columns if column not in table.key], "w")

    final = f"FROM {states} {window} QUALIFY _seq = {STORED} OR {ends} IS DISTINCT FROM _valid_from"
    differing = f"FROM ({final}) {window} QUALIFY _exists <> {existed} OR (_exists AND NOT ({is_same}))"
    op = f"CASE WHEN _seq = {STORED} THEN _op WHEN {existed} THEN 'update' ELSE 'insert' END"
    return session.scratch(f"SELECT * REPLACE ({op} AS _op), {ends} AS _valid_to FROM ({differing}) {window}")[0]
