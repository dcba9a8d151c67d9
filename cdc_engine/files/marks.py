"""Which keys each file spoke for. The timeline cannot tell, since a statement that changes nothing adds no version.

A *complete* file speaks for every key, listed or not, so its marks are the exceptions: the keys of its rejects.
Any other file's marks are the keys that it lists.
"""

from collections.abc import Sequence

from cdc_engine.changes import Column
from cdc_engine.sql import declared, listed, quote, same_key, timestamp
from cdc_engine.staging.tables import StagedTable
from cdc_engine.staging.timeline import UNTIL
from cdc_engine.warehouse.adapter import Session


def prepare(session: Session, table: StagedTable, before: StagedTable | None) -> None:
    """`before` is the table as it was, unless it had another key, or was not there."""
    marks = _table(table)
    session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(table.private_schema('marks'))}")
    if not before:
        session.run(f"DROP TABLE IF EXISTS {marks}")
    session.run(f"CREATE TABLE IF NOT EXISTS {marks} ({declared(table.key)}, _cdc_at TIMESTAMPTZ, _cdc_listed BOOLEAN)")
    session.index(marks, [Column("_cdc_at", "TIMESTAMPTZ")])
    for column in set(table.key) - set((before or table).key):
        name = quote(column.name)
        session.run(f"ALTER TABLE {marks} ALTER {name} TYPE {column.type} USING TRY_CAST({name} AS {column.type})")


def replace(session: Session, table: StagedTable, time: int, keys: str | None, *, is_complete: bool) -> None:
    marks, at = _table(table), timestamp(time)
    session.run(f"DELETE FROM {marks} WHERE _cdc_at = {at}")
    if keys:
        session.run(f"INSERT INTO {marks} SELECT {listed(table.key)}, {at}, {not is_complete} FROM {keys}")


def overlay(session: Session, table: StagedTable, time: int, rows: str, *, was_complete: bool) -> None:
    """A file speaks for `rows`, and leaves every other key to the file that it restates."""
    own = f"SELECT {listed(table.key)} FROM {rows}"
    keys, _ = session.scratch(f"{_at(table, time)} {'EXCEPT' if was_complete else 'UNION'} {own}")
    replace(session, table, time, keys, is_complete=was_complete)


def write(
    session: Session,
    table: StagedTable,
    time: int,
    rows: str,
    spared: str | None,
    *,
    is_complete: bool,
    was_complete: bool,
) -> None:
    """A file speaks for `rows`, or for all keys, but leaves those of its rejects to the file that it restates."""
    keys = None if is_complete else rows
    if spared:
        own, rejected = (f"SELECT {listed(table.key)} FROM {each}" for each in (rows, spared))
        inherited = f"{rejected} {'EXCEPT' if was_complete else 'INTERSECT'} {_at(table, time)}"
        spoken = f"{own} UNION ({inherited})"
        keys, _ = session.scratch(f"{rejected} EXCEPT {own} EXCEPT ({inherited})" if is_complete else spoken)
    replace(session, table, time, keys, is_complete=is_complete)


def remove(session: Session, table: StagedTable, condition: str) -> None:
    session.run(f"DELETE FROM {_table(table)} WHERE {condition}")


def listed_at(table: StagedTable, time: int) -> str:
    return f"(SELECT {listed(table.key)} FROM {_table(table)} WHERE _cdc_at = {timestamp(time)} AND _cdc_listed)"


def with_until(table: StagedTable, changes: str, time: int, complete: Sequence[int]) -> str:
    """`changes`, each with the next date that speaks for its key. `complete` has the later complete files' dates."""
    key = listed(table.key)
    later = f"FROM {_table(table)} WHERE _cdc_at > {timestamp(time)} AND {table.may_be_among(changes)}"
    joins = f"""
        LEFT JOIN (SELECT {key}, min(_cdc_at) AS _cdc_at {later} AND _cdc_listed GROUP BY {key}) AS l
        ON {same_key(table.key, "l", "c")}
    """
    if not complete:
        return f"SELECT c.*, l._cdc_at AS {UNTIL} FROM {changes} AS c {joins}"
    dates = ", ".join(f"({timestamp(date)})" for date in complete)
    return f"""
        SELECT c.*, least(l._cdc_at, CASE WHEN r._cdc_rejected THEN r._cdc_at ELSE {timestamp(min(complete))} END)
            AS {UNTIL}
        FROM {changes} AS c {joins} LEFT JOIN (
            SELECT {listed(table.key, "k")}, TRUE AS _cdc_rejected,
                min(CASE WHEN m._cdc_at IS NULL THEN d._cdc_at END) AS _cdc_at
            FROM (SELECT DISTINCT {key} {later} AND NOT _cdc_listed) AS k CROSS JOIN (VALUES {dates}) AS d(_cdc_at)
            LEFT JOIN ({later} AND NOT _cdc_listed) AS m ON {same_key(table.key, "m", "k")} AND m._cdc_at = d._cdc_at
            GROUP BY {listed(table.key, "k")}
        ) AS r ON {same_key(table.key, "r", "c")}
    """


def _at(table: StagedTable, time: int) -> str:
    return f"SELECT {listed(table.key)} FROM {_table(table)} WHERE _cdc_at = {timestamp(time)}"


def _table(table: StagedTable) -> str:
    return quote(table.private_schema("marks"), table.name)
