"""Leaves one row per key among a file's, and gives the rows of a table without a key their identity."""

from cdc_engine.extracts import Extract
from cdc_engine.files import marks
from cdc_engine.files.incoming import LINE, Incoming
from cdc_engine.sql import exact, listed, same_key, same_values, timestamp
from cdc_engine.staging.intake import Spool
from cdc_engine.staging.tables import StagedTable
from cdc_engine.staging.timeline import believed
from cdc_engine.warehouse.adapter import Session


def settle_twins(
    session: Session, table: StagedTable, incoming: Incoming, extract: Extract, *, last_wins: bool
) -> None:
    """In a delta the last row counts. Elsewhere rows that disagree are all rejected, and so is a mere repeat."""
    if incoming.is_ascending:
        return
    key, same = listed(table.key), same_key(table.key, "r", "t")
    twins, count = session.scratch(f"""
        SELECT {key}, max({LINE}) AS _cdc_last, coalesce(min({LINE}) FILTER (WHERE _exists), min({LINE})) AS _cdc_first
        FROM {incoming.rows} AS r
        SEMI JOIN (SELECT {key} FROM {incoming.rows} GROUP BY {key} HAVING count(*) > 1) AS t ON {same} GROUP BY {key}
    """)
    if not count:
        return
    if not last_wins:
        faulty = f"""
            SELECT * FROM (
                SELECT {listed(table.key, "r")}, r.{LINE}, t._cdc_first, t._cdc_last,
                    bool_or(NOT ({same_values(table.columns, "r", "f")})) OVER (PARTITION BY f.{LINE}) AS _cdc_differs
                FROM {incoming.rows} AS r JOIN {twins} AS t ON {same}
                JOIN {incoming.rows} AS f ON f.{LINE} = t._cdc_first WHERE r._exists
            ) WHERE _cdc_differs OR {LINE} <> _cdc_first
        """
        other = f"CASE WHEN {LINE} = _cdc_first THEN _cdc_last ELSE _cdc_first END"
        reason = f"CASE WHEN _cdc_differs THEN 'it is a duplicate: line ' || {other} || ' has the same key'"
        _reject(
            session, table, incoming, extract, faulty, f"{reason} ELSE 'it is a duplicate of line ' || _cdc_first END"
        )
    winner = "t._cdc_last" if last_wins else "t._cdc_first"
    losers = f"SELECT r.{LINE} FROM {incoming.rows} AS r JOIN {twins} AS t ON {same} WHERE r.{LINE} <> {winner}"
    session.run(f"DELETE FROM {incoming.stored} WHERE {LINE} IN ({losers})")


def reject_changes(session: Session, table: StagedTable, incoming: Incoming, extract: Extract, time: int) -> None:
    """An append file only adds. It may change a row only in restating the file that brought it."""
    known = f"(FROM {table.live} WHERE {table.may_be_among(incoming.rows)} AND _valid_from <> {timestamp(time)})"
    faulty = f"""
        SELECT {listed(table.key, "r")}, r.{LINE} FROM {incoming.rows} AS r
        JOIN {known} AS l ON {same_key(table.key, "r", "l")} WHERE NOT ({same_values(table.columns, "r", "l")})
    """
    reason = "'its key is already loaded with other values; use `mode: delta` for changes'"
    _reject(session, table, incoming, extract, faulty, reason)


def identify(session: Session, table: StagedTable, rows: str, time: int | None) -> tuple[str, int]:
    """`rows` with a `_row_id`, and how many of them were known: from the file at `time`, or else from any.

    An id stands for the nth copy of some values, for good.
    """
    columns, alike = listed(table.columns), ", ".join(exact(table.columns))
    versions = believed(table, "TRUE" if time is None else f"_row_id IN (FROM {marks.listed_at(table, time)})")
    highest = max(session.value(f"SELECT coalesce(max(_row_id), 0) FROM {t}") for t in (table.live, table.ended))
    known, count = session.scratch(f"""
        SELECT *, row_number() OVER (PARTITION BY {alike} ORDER BY _row_id) AS _turn
        FROM (SELECT DISTINCT {columns}, _row_id FROM {versions})
    """)
    if not count:
        return f"(SELECT *, {highest} + {LINE} AS _row_id FROM {rows})", 0
    identified, _ = session.scratch(f"""
        SELECT {listed(table.columns, "r")}, r.{LINE}, r._exists, coalesce(k._row_id, {highest} + r.{LINE}) AS _row_id
        FROM (SELECT *, row_number() OVER (PARTITION BY {alike} ORDER BY {LINE}) AS _turn FROM {rows}) AS r
        LEFT JOIN {known} AS k ON {same_values(table.columns, "r", "k")} AND r._turn = k._turn
    """)
    return identified, session.value(f"SELECT count(*) FROM {identified} WHERE _row_id <= {highest}")


def _reject(
    session: Session, table: StagedTable, incoming: Incoming, extract: Extract, query: str, reason: str
) -> None:
    faulty, count = session.scratch(query)
    if not count:
        return
    originals = Spool(session)
    for texts in extract.originals(session.read(f"SELECT {LINE} FROM {faulty}").column(0).to_numpy()):
        originals.add(texts)
    with originals.drain() as name:
        session.run(f"""
            INSERT INTO {incoming.rejects} SELECT {LINE}, {reason}, o.raw
            FROM {faulty} AS f LEFT JOIN {name} AS o ON o.line = f.{LINE}
        """)
    session.run(f"INSERT INTO {incoming.spared} SELECT {listed(table.key)} FROM {faulty}")
    session.run(f"DELETE FROM {incoming.stored} WHERE {LINE} IN (SELECT {LINE} FROM {faulty})")
    incoming.rejected += count
