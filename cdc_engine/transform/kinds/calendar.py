"""A dimension of days, keyed YYYYMMDD, that covers the years its facts fall in."""

from collections.abc import Iterable
from itertools import pairwise

from cdc_engine.changes import Column
from cdc_engine.sql import quote, union_all
from cdc_engine.transform.compiler.inputs import no_rows
from cdc_engine.transform.compiler.model import CALENDAR, UNKNOWN_KEY, Model, StoredFact
from cdc_engine.transform.incremental.deltas import SIGN
from cdc_engine.transform.kinds.star import Star

MAX_GAP = 50
"""Years between facts are filled in, but not the millennia before a date such as 9999-12-31."""


def date_key(time: Column, timezone: str) -> str:
    """The key for a column of `f`; NULL outside the years 1 to 9999."""
    ref = f"f.{quote(time.name)}"
    if time.type.endswith("TIME ZONE") and timezone == "UTC":
        ref = f"make_timestamp(epoch_us({ref}))"  # Ten times as fast as the time zone library.
    return f"CASE WHEN year(CAST({ref} AS DATE)) BETWEEN 1 AND 9999 THEN {_key(f'CAST({ref} AS DATE)')} END"


def build(star: Star, model: Model) -> None:
    unknown = f"SELECT {UNKNOWN_KEY} AS {quote(model.surrogate.name)}"
    star.create(model, f"{no_rows(model.stored)} UNION ALL BY NAME {unknown}")


def cover(star: Star, model: Model, uses: Iterable[tuple[str, Column]]) -> None:
    """`uses` has the table and the key column of every fact that refers to the calendar."""
    keys = [f"SELECT DISTINCT {quote(role.name)} FROM {table}" for table, role in uses] or [f"SELECT {UNKNOWN_KEY}"]
    used = f"SELECT DISTINCT key // 10000 FROM ({union_all(keys)}) AS t(key) WHERE key > 0 ORDER BY 1"
    years = [year for (year,) in star.session.rows(used)]
    wanted = {*years, *(year for a, b in pairwise(years) if b - a <= MAX_GAP for year in range(a, b))}
    held = {year for (year,) in star.session.rows(f"SELECT DISTINCT year FROM {model.table} WHERE year > 0")}
    if wanted == held:
        return
    columns = ", ".join(f"CAST({value} AS {column.type}) AS {quote(column.name)}" for column, value in CALENDAR.items())
    days = f"""(
        SELECT {_key("day")} AS {quote(model.surrogate.name)}, {columns} FROM (
            SELECT CAST(unnest(generate_series(make_date(y, 1, 1), make_date(y, 12, 31), INTERVAL 1 DAY)) AS DATE)
                AS day
            FROM unnest(CAST({sorted(wanted)} AS INTEGER[])) AS t(y)
        )
    )"""
    star.merge(model.name, model.table, model.stored, [model.surrogate], f"{model.table} WHERE year > 0", days)


def may_have_moved(star: Star, model: Model, fact: StoredFact, role: Column) -> bool:
    """Whether a fact's changes in this round could add a year to the calendar, or leave one unused."""
    if fact.name in star.replaced or fact.name not in star.deltas:
        return fact.name in star.replaced
    ((gained, lost),) = star.session.rows(f"""
        SELECT bool_or(net > 0 AND year NOT IN (SELECT year FROM {model.table} WHERE year > 0)),
            list(year) FILTER (net < 0)
        FROM (SELECT {quote(role.name)} // 10000 AS year, sum({SIGN}) AS net FROM {star.delta(fact.name)} GROUP BY 1)
        WHERE year > 0
    """)
    keyed = f"SELECT 1 FROM {fact.table} WHERE {quote(role.name)}"
    still_used = (star.session.rows(f"{keyed} BETWEEN {year}0101 AND {year}1231 LIMIT 1") for year in lost or ())
    return bool(gained) or not all(still_used)


def _key(day: str) -> str:
    return f"CAST(year({day}) * 10000 + month({day}) * 100 + day({day}) AS INTEGER)"
