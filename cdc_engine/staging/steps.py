"""Puts each key's changes in order, and drops those that leave no version. Both kinds of valid time start here."""

from cdc_engine.changes import Op
from cdc_engine.sql import agree, listed, refs, same_as_previous, same_key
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


def steps_of(session: Session, table: StagedTable, states: str, *, are_few: bool = False) -> str:
    """A table of each key's states in order: the stored one, then each transaction's last, if it differs."""
    values, key = [column for column in table.keyed_columns if column not in table.key], listed(table.key)
    order = _Order(table, is_streamed=session.keeps_order and are_few)
    is_overwritten = f"(_seq <> {STORED} AND {order.valid_to} IS NOT DISTINCT FROM _valid_from)"
    # A window pays for each value that it looks back at. One hash tells most states from the one before.
    digest = f"hash({listed(values)})" if values else "0"
    may_be_unchanged = order.is_unchanged(f"{digest} = lag({digest}) OVER w")
    steps, _ = session.scratch(order.linked(order.sorted(states), f"{is_overwritten} OR ({may_be_unchanged})"))

    # Few keys may have states to drop, so only they are compared in full, and linked again.
    if not session.rows(f"SELECT 1 FROM {steps} WHERE _cdc_doubtful LIMIT 1"):
        return steps
    keys, _ = session.scratch(f"SELECT DISTINCT {key} FROM {steps} WHERE _cdc_doubtful")
    theirs, kept = same_key(table.key, "s", "k"), f"SELECT {listed(table.keyed_columns + OPENING)}, _seq, _exists"
    doubtful = order.sorted(f"({kept} FROM {steps} AS s SEMI JOIN {keys} AS k ON {theirs})")
    final = order.only(doubtful, f"NOT {is_overwritten}")
    differing = order.only(final, f"NOT ({order.is_unchanged(same_as_previous(values, 'w'))})")
    again, _ = session.scratch(order.linked(differing, "FALSE"))
    session.run(f"DELETE FROM {steps} AS s USING {keys} AS k WHERE {theirs}")
    session.run(f"INSERT INTO {steps} FROM {again}")
    return steps


class _Order:
    """Passes over each key's states. For few, one sort and a stream cost half of what a partitioned window does.

    For many there is no gain, and the sort needs far more memory if they are large.
    """

    def __init__(self, table: StagedTable, *, is_streamed: bool) -> None:
        self._key, self._is_streamed, parts = listed(table.key), is_streamed, refs(table.key)
        self._window = f"WINDOW w AS ({'' if is_streamed else f'PARTITION BY {self._key} ORDER BY _seq'})"
        earlier, later = (agree(parts, [f"{step}({part}) OVER w" for part in parts]) for step in ("lag", "lead"))
        self._existed = f"({earlier} AND lag(_exists) OVER w)"
        self.valid_to = f"CASE WHEN {later} THEN lead(_valid_from) OVER w END"

    def sorted(self, states: str) -> str:
        return f"(FROM {states} ORDER BY {self._key}, _seq)" if self._is_streamed else states

    def only(self, states: str, condition: str) -> str:
        return f"(FROM {states} {self._window} QUALIFY {condition})"

    def is_unchanged(self, has_same_values: str) -> str:
        return f"_exists = {self._existed} AND (NOT _exists OR ({has_same_values}))"

    def linked(self, states: str, is_doubtful: str) -> str:
        op = f"CASE WHEN _seq = {STORED} THEN _op WHEN {self._existed} THEN 'update' ELSE 'insert' END"
        return f"""
            SELECT * REPLACE ({op} AS _op), {self.valid_to} AS _valid_to, {is_doubtful} AS _cdc_doubtful
            FROM {states} {self._window}
        """
