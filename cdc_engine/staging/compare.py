"""The one repair mechanism: the changes that turn what is staged into what the source holds."""

from cdc_engine.changes import Op
from cdc_engine.sql import listed, literal, same_key, same_values, timestamp
from cdc_engine.staging.tables import StagedTable


def differences(table: StagedTable, rows: str, valid_from: int, position: str | None) -> str:
    """Changes after which the table holds exactly `rows`."""

    def changes(op: Op, relation: str) -> str:
        return _as_changes(table, op, relation, valid_from, position)

    if not table.schema.key:
        # Equal rows cancel when a keyless table's changes are netted.
        return f"({changes(Op.DELETE, f'{table.live} AS c')} UNION ALL {changes(Op.INSERT, f'{rows} AS c')})"
    new = f"{rows} AS c ANTI JOIN {table.live} AS l ON {same_values(table.columns, 'c', 'l')}"
    gone = f"{table.live} AS c ANTI JOIN {rows} AS r ON {same_key(table.key, 'c', 'r')}"
    return f"({changes(Op.UPDATE, new)} UNION ALL {changes(Op.DELETE, gone)})"


def emptied(table: StagedTable, valid_from: int, position: str) -> str:
    """A delete of every live row, ahead of all other changes."""
    return _as_changes(table, Op.DELETE, f"{table.live} AS c", valid_from, position)


def _as_changes(table: StagedTable, op: Op, relation: str, valid_from: int, position: str | None) -> str:
    return f"""
        SELECT {listed(table.columns, "c")}, CAST(0 AS BIGINT) AS _seq, {op} AS _op,
            {timestamp(valid_from)} AS _valid_from, CAST({literal(position)} AS VARCHAR) AS _position
        FROM {relation}
    """
