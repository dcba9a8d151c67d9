"""A fact's dimension keys: looked up when a row is written, and again when a dimension's history changes."""

from collections.abc import Sequence

from cdc_engine.changes import Column
from cdc_engine.sql import BEGINNING, agree, listed, quote, refs, timestamp
from cdc_engine.transform.compiler.model import UNKNOWN_KEY, Model, Reference, StoredFact
from cdc_engine.transform.incremental.deltas import SIGN
from cdc_engine.transform.incremental.history import has_many_versions
from cdc_engine.transform.kinds import calendar, members
from cdc_engine.transform.kinds.star import Star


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
            CASE WHEN n.{surrogate} IS NULL THEN '-infinity'::TIMESTAMPTZ ELSE n.valid_to END AS _cdc_until
        FROM (FROM {delta} WHERE {SIGN} < 0) AS o LEFT JOIN (FROM {delta} WHERE {SIGN} > 0) AS n USING ({surrogate})
        WHERE n.{surrogate} IS NULL OR n.valid_to < coalesce(o.valid_to, 'infinity'::TIMESTAMPTZ)
    """)
    if not count:
        return None
    role = quote(reference.role.name)
    found = f"SELECT f.* FROM {fact.table} AS f JOIN {versions} ON f.{role} = _cdc_surrogate"
    if not (at := reference.at):
        return found
    # Most facts are older than any change, and a plain test of the column lets the warehouse skip them unread.
    earliest = star.session.value(
        f"SELECT CAST(CAST(min(_cdc_until) - INTERVAL 2 DAY AS DATE) AS VARCHAR) FROM {versions}"
    )
    recent = f"f.{quote(at.name)} >= CAST('{earliest}' AS {at.type})"
    return f"{found} WHERE {_time(at, star.timezone)} >= _cdc_until AND {recent}"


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
            CASE WHEN d.valid_from = {timestamp(BEGINNING)} THEN '-infinity'::TIMESTAMPTZ ELSE d.valid_from END
            AS _cdc_from, d.valid_to AS _cdc_to
        FROM {dimension.table} AS d SEMI JOIN {wanted} AS w ON {is_wanted} WHERE {"TRUE" if timed else "d.is_current"}
    """)
    join = f"LEFT JOIN {versions} AS {alias} ON {agree(by, refs(dimension.key, alias), '=')}"
    if not timed:
        return join
    time = _time(timed, star.timezone)
    if has_many_versions(session, versions, dimension.key):
        return f"ASOF {join} AND {time} >= {alias}._cdc_from"
    return f"{join} AND {time} >= {alias}._cdc_from AND ({alias}._cdc_to IS NULL OR {time} < {alias}._cdc_to)"


def _is_known(reference: Reference) -> str:
    needed = [*reference.by, *filter(None, [reference.at])]
    return " AND ".join(f"{ref} IS NOT NULL" for ref in refs(needed, "f"))


def _time(column: Column, timezone: str) -> str:
    ref = f"f.{quote(column.name)}"
    if timezone == "UTC" and not column.type.endswith("TIME ZONE"):
        # The time zone library is slow, and needed only for infinity, which has no microseconds.
        return f"coalesce(make_timestamptz(epoch_us({ref})), CAST({ref} AS TIMESTAMPTZ))"
    return f"CAST({ref} AS TIMESTAMPTZ)"
