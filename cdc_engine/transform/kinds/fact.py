"""A fact's dimension keys: looked up when a row is written, and again when a dimension's history changes."""

from collections.abc import Sequence
from dataclasses import dataclass

from cdc_engine.changes import Column
from cdc_engine.sql import BEGINNING, agree, listed, quote, refs, timestamp
from cdc_engine.transform.compiler.model import UNKNOWN_KEY, Model, Reference
from cdc_engine.transform.incremental.deltas import SIGN
from cdc_engine.transform.kinds import calendar, members
from cdc_engine.transform.kinds.star import Star


@dataclass(frozen=True)
class StoredFact:
    """What a fact's table looks like, which is enough to keep its keys right even while its SELECT fails."""

    name: str
    table: str
    columns: tuple[Column, ...]
    key: tuple[Column, ...]
    references: tuple[Reference, ...]


def with_keys(star: Star, references: Sequence[Reference], rows: str) -> str:
    """The table `rows`, with a key column for each reference. Missing members get placeholders."""
    keys, joins = [], []
    for number, reference in enumerate(references):
        dimension = star.models[reference.dimension]
        if dimension.spec.kind == "calendar":
            key = calendar.date_key(reference.by[0], star.timezone)
        else:
            joins.append(_lookup(star, dimension, reference, rows, f"d{number}"))
            key = f"CASE WHEN {_is_known(reference)} THEN d{number}._cdc_surrogate END"
        keys.append(f"coalesce({key}, {UNKNOWN_KEY}) AS {quote(reference.role.name)}")
    return f"(SELECT {', '.join(['f.*', *keys])} FROM {rows} AS f {' '.join(joins)})"


def rekey(star: Star, fact: StoredFact) -> None:
    """Point the rows whose version was shortened or removed in this round at the right one."""
    stored = (*fact.columns, *(reference.role for reference in fact.references))
    for reference in fact.references:
        dimension = star.models.get(reference.dimension)
        if not dimension or dimension.spec.kind != "dimension" or not (outdated := _outdated(star, fact, reference)):
            continue
        old, count = star.session.scratch(outdated)
        if count:
            without_key = f"(SELECT * EXCLUDE ({quote(reference.role.name)}) FROM {old})"
            star.merge(fact.name, fact.table, stored, fact.key, old, with_keys(star, [reference], without_key))


def _outdated(star: Star, fact: StoredFact, reference: Reference) -> str | None:
    name = reference.dimension
    if name in star.replaced:
        return f"SELECT * FROM {fact.table}"
    if name not in star.deltas:
        return None
    surrogate, delta = quote(star.models[name].surrogate.name), star.delta(name)
    versions, count = star.session.scratch(f"""
        SELECT o.{surrogate} AS _cdc_surrogate,
            CASE WHEN n.{surrogate} IS NULL THEN '-infinity' ELSE n.valid_to END AS _cdc_until
        FROM (FROM {delta} WHERE {SIGN} < 0) AS o LEFT JOIN (FROM {delta} WHERE {SIGN} > 0) AS n USING ({surrogate})
        WHERE n.{surrogate} IS NULL OR n.valid_to < coalesce(o.valid_to, 'infinity')
    """)
    if not count:
        return None
    # Most facts are older than any change, and the second test lets the warehouse skip them unread.
    time = _time(reference.at) if reference.at else "TIMESTAMPTZ 'infinity'"
    earliest = star.session.value(f"SELECT CAST(min(_cdc_until) AS VARCHAR) FROM {versions}")
    return f"""
        SELECT f.* FROM {fact.table} AS f JOIN {versions} ON f.{quote(reference.role.name)} = _cdc_surrogate
        WHERE {time} >= _cdc_until AND {time} >= TIMESTAMPTZ '{earliest}'
    """


def _lookup(star: Star, dimension: Model, reference: Reference, rows: str, alias: str) -> str:
    session, by, natural = star.session, refs(reference.by, "f"), refs(dimension.key, "d")
    typed = ", ".join(
        f"CAST({ref} AS {part.type}) AS {quote(part.name)}" for ref, part in zip(by, dimension.key, strict=True)
    )
    wanted, _ = session.scratch(f"SELECT DISTINCT {typed} FROM {rows} AS f WHERE {_is_known(reference)}")
    is_wanted = agree(natural, refs(dimension.key, "w"), "=")
    missing, count = session.scratch(f"SELECT * FROM {wanted} AS w ANTI JOIN {dimension.table} AS d ON {is_wanted}")
    if count:
        members.add_placeholders(star, dimension, missing)

    timed = reference.at if dimension.tracked else None
    versions, _ = session.scratch(f"""
        SELECT {listed(dimension.key, "d")}, d.{quote(dimension.surrogate.name)} AS _cdc_surrogate,
            CASE WHEN d.valid_from = {timestamp(BEGINNING)} THEN '-infinity' ELSE d.valid_from END AS _cdc_from
        FROM {dimension.table} AS d SEMI JOIN {wanted} AS w ON {is_wanted} WHERE {"TRUE" if timed else "d.is_current"}
    """)
    same_member = agree(by, refs(dimension.key, alias), "=")
    if timed:
        return f"ASOF LEFT JOIN {versions} AS {alias} ON {same_member} AND {_time(timed)} >= {alias}._cdc_from"
    return f"LEFT JOIN {versions} AS {alias} ON {same_member}"


def _is_known(reference: Reference) -> str:
    needed = [*reference.by, *filter(None, [reference.at])]
    return " AND ".join(f"{ref} IS NOT NULL" for ref in refs(needed, "f"))


def _time(column: Column) -> str:
    return f"CAST(f.{quote(column.name)} AS TIMESTAMPTZ)"
