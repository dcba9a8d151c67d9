"""The keys whose state at a file's date is not what the file says.

The result has the keyed columns, `LINE` (NULL for a key that the file does not list), `_exists` and `_existed`.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

from cdc_engine.files.incoming import LINE
from cdc_engine.sql import listed, literal, quote, refs, same_key, same_values, timestamp
from cdc_engine.staging import timeline
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session

RANGE_CELLS = 6_000_000
"""A join of more would spill to disk, and take three times as long."""
FEW_RANGES = 8
"""Past this many, sorting the rows once is cheaper than scanning them for each range."""

State = Callable[[str], str]
"""Given a condition on the key, the table's rows at the date."""


def sorted_if_large(session: Session, table: StagedTable, rows: str, count: int) -> str:
    if _range_count(table, count) <= FEW_RANGES:
        return rows
    return session.scratch(f"FROM {rows} ORDER BY {listed(table.key[:1])}")[0]


def of_listed(session: Session, table: StagedTable, rows: str, count: int, state: State, *, and_absent: bool) -> str:
    """Values are compared in full, never by a hash: DuckDB's collides on texts that differ in two characters."""
    values = ", ".join(
        f"coalesce(r.{name}, s.{name}) AS {name}" if column in table.key else f"r.{name}"
        for column, name in zip(table.keyed_columns, refs(table.keyed_columns), strict=True)
    )
    same = same_values([column for column in table.columns if column not in table.key], "r", "s")
    found = None
    for within in _ranges(session, table, rows, count):
        own = f"(FROM {rows} WHERE {within})"
        theirs = state(within if and_absent else f"{within} AND {table.may_be_among(own)}")
        query = f"""
            SELECT {values}, r.{LINE}, r._exists IS TRUE AS _exists, s._existed IS TRUE AS _existed
            FROM {own} AS r {"FULL" if and_absent else "LEFT"} JOIN (SELECT *, TRUE AS _existed FROM {theirs}) AS s
            ON {same_key(table.key, "r", "s")}
            WHERE CASE WHEN r._exists THEN s._existed IS NULL OR NOT ({same}) ELSE s._existed END
        """
        if found:
            session.run(f"INSERT INTO {found} {query}")
        else:
            found, _ = session.scratch(query)
    return found or ""


def add_withdrawn(session: Session, table: StagedTable, changes: str, rows: str, time: int) -> None:
    """What a restated file did to a key that its successor says nothing of is undone."""
    at, key = timestamp(time), listed(table.key)
    touched, count = session.scratch(f"""
        SELECT {key}, bool_or(_valid_from = {at}) AS _existed FROM {timeline.believed(table)} AS v
        ANTI JOIN {rows} AS r ON {same_key(table.key, "v", "r")}
        WHERE _valid_from = {at} OR _valid_to = {at} GROUP BY {key}
    """)
    if count:
        values = ", ".join(f"{'t' if c in table.key else 'b'}.{quote(c.name)}" for c in table.keyed_columns)
        before = timeline.state_at(table, time - 1, table.may_be_among(touched))
        session.run(f"""
            INSERT INTO {changes} SELECT {values}, NULL, b._valid_from IS NOT NULL, t._existed
            FROM {touched} AS t LEFT JOIN {before} AS b ON {same_key(table.key, "t", "b")}
        """)


def _range_count(table: StagedTable, count: int) -> int:
    return -(-count * (len(table.columns) + 2) // RANGE_CELLS)


def _ranges(session: Session, table: StagedTable, rows: str, count: int) -> Iterator[str]:
    """Conditions that cut the keys into parts of about equal size."""
    first, bounds = table.key[0], list[str]()
    name = quote(first.name)
    if (ranges := _range_count(table, count)) > 1:
        sample = f"SELECT DISTINCT {name} FROM {rows} WHERE {LINE} % {count // (64 * ranges) | 1} = 0"
        texts = session.rows(f"SELECT CAST(s.{name} AS VARCHAR) FROM ({sample}) AS s ORDER BY s.{name}")
        step = len(texts) // ranges + 1
        bounds = [f"CAST({literal(text)} AS {first.type})" for (text,) in texts[step::step]]
    for low, high in pairwise([None, *bounds, None]):
        yield " AND ".join([f"{name} >= {low}" if low else "TRUE", f"{name} < {high}" if high else "TRUE"])
