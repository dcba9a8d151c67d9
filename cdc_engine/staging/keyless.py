"""Gives the rows of a table without a key an identity, so that it is versioned like any other."""

from cdc_engine.changes import Op
from cdc_engine.sql import exact, listed, same_values
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


def numbered(session: Session, table: StagedTable, rows: str, order: str = "") -> str:
    """`rows`, each with a `_row_id` above that of every live row."""
    highest = session.value(f"SELECT coalesce(max(_row_id), 0) FROM {table.live}")
    return f"(SELECT *, {highest} + row_number() OVER ({order}) AS _row_id FROM {rows} AS n)"


def identified(session: Session, table: StagedTable, changes: str) -> str:
    """The net changes with a `_row_id` each. Among equal rows, a delete takes the oldest."""
    columns, alike = listed(table.columns), ", ".join(exact(table.columns))
    net, _ = session.scratch(f"""
        SELECT *, unnest(range(abs(_copies))) AS _copy FROM (
            SELECT {columns}, _valid_from, min(_position) AS _position,
                CAST(sum(CASE WHEN _op = {Op.DELETE} THEN -1 ELSE 1 END) AS BIGINT) AS _copies
            FROM {changes} AS c GROUP BY {alike}, _valid_from
        )
    """)
    added = numbered(session, table, f"(SELECT * FROM {net} WHERE _copies > 0)", "ORDER BY _valid_from")
    result, _ = session.scratch(f"""
        WITH added AS MATERIALIZED {added},
        removed AS (
            SELECT *, row_number() OVER (PARTITION BY {alike} ORDER BY _valid_from) AS _turn
            FROM {net} WHERE _copies < 0
        ), candidates AS (
            SELECT *, row_number() OVER (PARTITION BY {alike} ORDER BY _row_id) AS _turn
            FROM (SELECT {columns}, _row_id FROM {table.live} UNION ALL SELECT {columns}, _row_id FROM added) AS c
            SEMI JOIN removed AS r ON {same_values(table.columns, "c", "r")}
        )
        SELECT {columns}, _row_id, 0 AS _seq, {Op.INSERT} AS _op, _valid_from, _position FROM added
        UNION ALL
        SELECT {listed(table.columns, "c")}, c._row_id, 1, {Op.DELETE}, r._valid_from, r._position
        FROM removed AS r JOIN candidates AS c ON {same_values(table.columns, "c", "r")} AND c._turn = r._turn
    """)
    return result
