"""Surrogate keys and placeholders: the parts of a dimension that its facts depend on."""

from collections.abc import Iterable

from cdc_engine.changes import Column
from cdc_engine.sql import BEGINNING, key_text, listed, quote, timestamp, union_all
from cdc_engine.transform.compiler.inputs import no_rows
from cdc_engine.transform.compiler.model import UNKNOWN_KEY, Model
from cdc_engine.transform.kinds.star import Star


def create_key_map(star: Star, dimension: Model) -> None:
    """Every surrogate key ever given out. Nothing drops this table, so a key outlives any rebuild or edit."""
    star.session.run("CREATE SCHEMA IF NOT EXISTS _cdc_keys")
    columns = "member VARCHAR, valid_from TIMESTAMPTZ, surrogate BIGINT"
    star.session.run(f"CREATE TABLE IF NOT EXISTS {key_map(dimension.name)} ({columns})")


def with_surrogates(star: Star, dimension: Model, versions: str, held: str | None = None) -> str:
    """The rows of the query `versions`, each with the key that belongs to its member and `valid_from`.

    `held` has rows of the dimension, whose keys need not be looked up.
    """
    session, known_keys, surrogate = star.session, key_map(dimension.name), quote(dimension.surrogate.name)
    member, same = key_text(dimension.key), "k.member = v._cdc_member AND k.valid_from = v.valid_from"
    at_hand = f"SELECT {member} AS member, valid_from, {surrogate} FROM {held or f'({no_rows(dimension.stored)})'}"
    rows, _ = session.scratch(f"""
        SELECT k.{surrogate}, v.* FROM (SELECT *, {member} AS _cdc_member FROM ({versions})) AS v
        LEFT JOIN ({at_hand}) AS k ON {same}
    """)
    wanted = f"(FROM {rows} WHERE {surrogate} IS NULL)"
    # New versions are mostly later than any in the map, which the join then skips unread.
    known, _ = session.scratch(f"FROM {known_keys} AS k SEMI JOIN {wanted} AS v ON {same}")
    highest = session.value(f"SELECT coalesce(max(surrogate), 0) FROM {known_keys}")
    new, _ = session.scratch(f"""
        SELECT _cdc_member AS member, valid_from,
            {highest} + row_number() OVER (ORDER BY valid_from, {listed(dimension.key)}) AS surrogate
        FROM {wanted} AS v ANTI JOIN {known} AS k ON {same}
    """)
    session.run(f"INSERT INTO {known_keys} SELECT * FROM {new}")
    return f"""(
        SELECT coalesce(v.{surrogate}, k.surrogate) AS {surrogate}, v.* EXCLUDE ({surrogate}, _cdc_member)
        FROM {rows} AS v LEFT JOIN (FROM {known} UNION ALL FROM {new}) AS k ON {same}
    )"""


def unknown_member(dimension: Model) -> str:
    return _stand_ins(dimension, f"SELECT {UNKNOWN_KEY} AS {quote(dimension.surrogate.name)}", inferred=False)


def add_placeholders(star: Star, dimension: Model, members: str) -> None:
    """`members` is a table of natural keys that the dimension does not have."""
    first = with_surrogates(star, dimension, f"SELECT *, {timestamp(BEGINNING)} AS valid_from FROM {members}")
    rows = _stand_ins(dimension, f"SELECT * EXCLUDE (valid_from) FROM {first}", inferred=True)
    _merge(star, dimension, f"({no_rows(dimension.stored)})", f"({rows})")


def drop_unused_placeholders(star: Star, dimension: Model, uses: Iterable[tuple[str, Column]]) -> None:
    """`uses` has the table and the key column of every fact that refers to the dimension."""
    surrogate = quote(dimension.surrogate.name)
    placeholders, count = star.session.scratch(f"SELECT * FROM {dimension.table} WHERE is_inferred")
    if not count:
        return
    used = [
        f"SELECT DISTINCT {role} FROM {table} WHERE {role} IN (SELECT {surrogate} FROM {placeholders})"
        for table, role in ((table, quote(column.name)) for table, column in uses)
    ]
    kept = f"{surrogate} IN ({union_all(used)})" if used else "FALSE"
    _merge(star, dimension, placeholders, f"{placeholders} WHERE {kept}")


def _merge(star: Star, dimension: Model, old: str, new: str) -> None:
    star.merge(dimension.name, dimension.table, dimension.stored, [dimension.surrogate], old, new)


def _stand_ins(dimension: Model, query: str, *, inferred: bool) -> str:
    """Rows that are NULL wherever `query` gives no value."""
    versioning = f"{timestamp(BEGINNING)} AS valid_from, TRUE AS is_current, FALSE AS is_deleted"
    given = f"SELECT *, {versioning}, {inferred} AS is_inferred FROM ({query})"
    return f"{no_rows(dimension.stored)} UNION ALL BY NAME {given}"


def key_map(dimension: str) -> str:
    return quote("_cdc_keys", dimension)
