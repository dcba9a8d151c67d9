"""Fills in the values that a source did not send because they had not changed."""

from collections.abc import Collection

from cdc_engine.changes import Op
from cdc_engine.sql import listed, quote, same_key
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


class UnknownRow(Exception):
    """A change builds on a row that staging does not have, as after DDL that rewrote the keys."""


def without_amends(session: Session, table: StagedTable, changes: str) -> str:
    """`changes`, with each AMEND as an UPDATE where its row is there, and elsewhere as a DELETE, which does nothing."""
    result, _ = session.scratch(f"""
        SELECT * EXCLUDE (_cdc_era, _cdc_staged) REPLACE (CASE
            WHEN _op <> {Op.AMEND} THEN _op
            WHEN coalesce(
                max(_seq * {len(Op)} + nullif(_op, {Op.AMEND})) OVER w % {len(Op)} <> {Op.DELETE},
                _cdc_staged AND _cdc_era IS NULL
            ) THEN {Op.UPDATE} ELSE {Op.DELETE} END AS _op
        ) FROM (
            SELECT *, max(CASE WHEN _op = {Op.TRUNCATE} THEN _seq END) OVER (ORDER BY _seq) AS _cdc_era,
                EXISTS (FROM {table.live} AS l WHERE {same_key(table.key, "l", "c")}) AS _cdc_staged
            FROM {changes} AS c
        ) WINDOW w AS (PARTITION BY {listed(table.key)}, _cdc_era ORDER BY _seq)
    """)
    return result


def filled(session: Session, table: StagedTable, changes: str, absences: str, ordinals: Collection[int]) -> str:
    """`changes`, with each absent value taken from the same row's last state that had one.

    `absences` has a `_seq` and an `_ordinal` (the column's) per absent value. A row stays the same
    row through changes of its key.
    """
    key, holed = listed(table.key), {ordinal: table.columns[ordinal] for ordinal in ordinals}
    carried = listed(dict.fromkeys((*table.key, *holed.values())))
    states, _ = session.scratch(f"""
        SELECT {carried}, _seq, _op FROM {changes} AS c WHERE _op <> {Op.TRUNCATE}
        UNION ALL
        SELECT {carried}, -row_number() OVER (), {Op.INSERT} FROM {table.live} AS l
        SEMI JOIN (SELECT * FROM {changes} AS c WHERE _op <> {Op.INSERT}) AS c ON {same_key(table.key, "l", "c")}
    """)
    absent = ", ".join(f"bool_or(_ordinal = {n}) AS _absent_{n}" for n in holed)
    donor = ", ".join(
        f"max(CASE WHEN _op <> {Op.DELETE} AND _absent_{n} IS NOT TRUE THEN _seq END) OVER w AS _donor_{n}"
        for n in holed
    )
    # A run is one key's states from an insert or a move on. A move continues the run that it left.
    # What follows a delete starts a run too: a row that `where` left out may have changed unseen.
    runs, _ = session.scratch(f"""
        SELECT _seq, _op, max(_cdc_start) OVER (PARTITION BY {key} ORDER BY _seq) AS _run FROM (
            SELECT *, CASE WHEN _op IN ({Op.INSERT}, {Op.MOVE})
                OR lag(_op, 1, {Op.DELETE}) OVER (PARTITION BY {key} ORDER BY _seq) = {Op.DELETE}
            THEN _seq END AS _cdc_start FROM {states}
        )
    """)
    donors, _ = session.scratch(f"""
        SELECT _seq, _op, {donor} FROM {runs} LEFT JOIN {_origins(session, runs)} USING (_run)
        LEFT JOIN (SELECT _seq, {absent} FROM {absences} GROUP BY _seq) USING (_seq)
        WINDOW w AS (PARTITION BY coalesce(_origin, _run) ORDER BY _seq)
    """)
    is_found = f"_op = {Op.DELETE} OR ({' AND '.join(f'_donor_{n} IS NOT NULL' for n in holed)})"
    if session.rows(f"SELECT 1 FROM {absences} ANTI JOIN (FROM {donors} WHERE {is_found}) USING (_seq) LIMIT 1"):
        raise UnknownRow
    replaced = ", ".join(
        f"CASE WHEN d._donor_{n} <> c._seq AND c._op <> {Op.DELETE} THEN s{n}.{name} ELSE c.{name} END AS {name}"
        for n, name in ((n, quote(column.name)) for n, column in holed.items())
    )
    joins = " ".join(f"LEFT JOIN {states} AS s{n} ON s{n}._seq = d._donor_{n}" for n in holed)
    result, _ = session.scratch(f"""
        SELECT c.* REPLACE ({replaced}) FROM {changes} AS c LEFT JOIN {donors} AS d ON d._seq = c._seq {joins}
    """)
    return result


def _origins(session: Session, runs: str) -> str:
    """For each run that starts with a move, the run in which its row began. Each pass doubles the reach."""
    origins, farther = session.scratch(f"""
        SELECT m._seq AS _run, d._run AS _origin FROM {runs} AS m JOIN {runs} AS d ON d._seq = m._seq - 1
        WHERE m._op = {Op.MOVE}
    """)
    while farther and session.rows(f"SELECT 1 FROM {origins} AS a JOIN {origins} AS b ON b._run = a._origin LIMIT 1"):
        origins, _ = session.scratch(f"""
            SELECT a._run, coalesce(b._origin, a._origin) AS _origin
            FROM {origins} AS a LEFT JOIN {origins} AS b ON b._run = a._origin
        """)
    return origins
