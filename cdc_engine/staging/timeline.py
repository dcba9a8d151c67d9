"""Writes what was true at some past or present date into a table's timeline, whatever is known of later dates."""

from cdc_engine.sql import listed, refs, same_key, same_values, timestamp
from cdc_engine.staging.ledger import Batch
from cdc_engine.staging.tables import CLOSING, OPENING, StagedTable
from cdc_engine.warehouse.adapter import Session

UNTIL = "_cdc_until"


def believed(table: StagedTable, condition: str = "TRUE") -> str:
    """The versions under today's key that are not retracted, with `_valid_to`."""
    columns = listed(table.keyed_columns + table.dropped + OPENING)
    condition += "" if table.key_since is None else f" AND _valid_from >= {timestamp(table.key_since)}"
    return f"""(
        SELECT {columns}, CAST(NULL AS TIMESTAMPTZ) AS _valid_to FROM {table.live} WHERE {condition}
        UNION ALL SELECT {columns}, _valid_to FROM {table.ended} WHERE _recorded_to IS NULL AND {condition}
    )"""


def state_at(table: StagedTable, time: int, condition: str = "TRUE") -> str:
    at = timestamp(time)
    return f"(FROM {believed(table, condition)} WHERE _valid_from <= {at} AND (_valid_to IS NULL OR _valid_to > {at}))"


def splice(session: Session, table: StagedTable, changes: str, time: int, batch: Batch) -> None:
    """Each key of `changes` is, from `time` until its `UNTIL`, as its row says; and otherwise as it was.

    `changes` has the keyed columns, `_exists`, `_position` and `UNTIL`, which is NULL for no end.
    Equal neighbours are joined, so the result does not depend on the order in which dates are written.
    """
    at, key, now = timestamp(time), table.key, timestamp(batch.recorded_at)
    is_theirs, values = same_key(key, "v", "c"), table.keyed_columns + table.dropped
    old, count = session.scratch(f"""
        SELECT v.*, c.{UNTIL}, c._exists AS _cdc_follows,
            v._valid_from < {at} AS _cdc_before,
            coalesce(v._valid_to IS NULL OR v._valid_to > c.{UNTIL}, FALSE) AND c.{UNTIL} IS NOT NULL AS _cdc_after,
            c._exists AND {same_values(table.columns, "v", "c")} AS _cdc_joins
        FROM {believed(table, table.may_be_among(changes))} AS v JOIN {changes} AS c ON {is_theirs}
        WHERE (v._valid_to IS NULL OR v._valid_to >= {at}) AND (c.{UNTIL} IS NULL OR v._valid_from <= c.{UNTIL})
    """)
    # A neighbour that only touches the new state stays as it is, unless the two are joined.
    is_hit = f"(_cdc_joins OR (_valid_to IS DISTINCT FROM {at} AND _valid_from IS DISTINCT FROM {UNTIL}))"
    # Where nothing later is known, a change ends the live version as any log's would. All else is a correction.
    is_ended = f"(_valid_to IS NULL AND _cdc_before AND {UNTIL} IS NULL AND NOT _cdc_joins)"

    def kept(column: str, own: str) -> str:
        return f"CASE WHEN b._cdc_joins THEN b.{column} ELSE {own} END AS {column}"

    op = "CASE WHEN b._cdc_before THEN 'update' ELSE 'insert' END"
    carried = [kept(name, "NULL") for name in refs(table.dropped)]
    new, _ = session.scratch(f"""
        SELECT {", ".join(refs(table.keyed_columns, "c") + carried)}, {kept("_valid_from", at)}, {kept("_op", op)},
            {kept("_position", "c._position")}, CASE WHEN a._cdc_joins THEN a._valid_to ELSE c.{UNTIL} END AS _valid_to
        FROM {changes} AS c
        LEFT JOIN (FROM {old} WHERE _cdc_before) AS b ON {same_key(key, "b", "c")}
        LEFT JOIN (FROM {old} WHERE _cdc_after) AS a ON {same_key(key, "a", "c")}
        WHERE c._exists
        UNION ALL SELECT {listed(values)}, _valid_from, _op, _position, {at}
        FROM {old} WHERE _cdc_before AND {is_hit} AND NOT _cdc_joins AND NOT {is_ended}
        UNION ALL SELECT {listed(values)}, {UNTIL}, CASE WHEN _cdc_follows THEN 'update' ELSE 'insert' END,
            _position, _valid_to
        FROM {old} WHERE _cdc_after AND {is_hit} AND NOT _cdc_joins
    """)

    stored = listed(values + OPENING)
    if count:
        was_ended, hits = session.scratch(
            f"SELECT {listed(key)}, _valid_from FROM {old} WHERE {is_hit} AND _valid_to IS NOT NULL"
        )
        if hits:
            session.run(f"""
                UPDATE {table.ended} AS v SET _recorded_to = {now} FROM {was_ended} AS c
                WHERE {is_theirs} AND v._valid_from = c._valid_from AND v._recorded_to IS NULL
            """)
        was_live = f"FROM {old} WHERE {is_hit} AND _valid_to IS NULL"
        session.run(f"""
            INSERT INTO {table.ended} ({stored}, {listed(CLOSING)})
            SELECT {stored}, CASE WHEN {is_ended} THEN {at} END, CASE WHEN NOT {is_ended} THEN {now} END,
                CASE WHEN {is_ended} THEN {batch.id} END {was_live}
        """)
        session.run(f"DELETE FROM {table.live} AS v USING (SELECT {listed(key)} {was_live}) AS c WHERE {is_theirs}")
    opened = f"{listed(values)}, _valid_from, {batch.recorded}, coalesce(_op, 'snapshot'), _position"
    session.run(f"INSERT INTO {table.live} ({stored}) SELECT {opened} FROM {new} WHERE _valid_to IS NULL")
    session.run(f"""
        INSERT INTO {table.ended} ({stored}, {listed(CLOSING)})
        SELECT {opened}, _valid_to, NULL, {batch.id} FROM {new} WHERE _valid_to IS NOT NULL
    """)
