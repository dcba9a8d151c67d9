"""Keeps rows that fail a check, or share a key, out of a model and in `_cdc.rejects`."""

from collections.abc import Sequence

import structlog

from cdc_engine.changes import Column
from cdc_engine.sql import agree, as_json, listed, literal, refs
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.kinds.star import Star

log = structlog.get_logger()

REASON = "_cdc_reason"


def screen(star: Star, model: Model, fresh: str, key: Sequence[Column]) -> str | None:
    """Take the offending rows out of the table `fresh`. Returns a table of them, with reasons, if there are any."""
    session = star.session
    faults = {f"check {c.name} failed: {c.condition}": f"NOT ({c.condition})" for c in model.checks if c.rejects}
    faults[f"more than one row has this key ({', '.join(part.name for part in model.key)})"] = "_cdc_shared"
    if model.spec.kind == "dimension":
        faults["the key is NULL"] = " OR ".join(f"{part} IS NULL" for part in refs(model.key))
    reason = ", ".join(f"CASE WHEN {fault} THEN {literal(text)} END" for text, fault in faults.items())
    same = agree(refs(key, "f"), refs(key, "o"))
    offenders, count = session.scratch(f"""
        SELECT * EXCLUDE (_cdc_shared), concat_ws('; ', {reason}) AS {REASON} FROM (
            SELECT f.*, o._cdc_shared FROM {fresh} AS f LEFT JOIN (
                SELECT {listed(key)}, TRUE AS _cdc_shared FROM {fresh} GROUP BY {listed(key)} HAVING count(*) > 1
            ) AS o ON {same}
        ) WHERE {" OR ".join(faults.values())}
    """)
    if count:
        session.run(f"DELETE FROM {fresh} AS f USING {offenders} AS o WHERE {same}")
    for check in model.checks if star.reports else ():
        if not check.rejects and (
            failing := session.value(f"SELECT count(*) FROM {fresh} WHERE NOT ({check.condition})")
        ):
            log.warning("rows fail a check", model=model.name, check=check.name, rows=failing)
    return offenders if count else None


def replace_rejects(star: Star, model: Model, keys: str | None, offenders: str | None) -> None:
    """The rejects of these keys, or of all, are now exactly `offenders`."""
    if not star.reports:
        return
    session, own = star.session, f"target = {literal(model.target)}"
    if session.rows(f"SELECT 1 FROM _cdc.rejects WHERE {own} LIMIT 1"):
        recomputed = f"origin IN (SELECT {as_json(model.key)} FROM {keys})" if keys else "TRUE"
        session.run(f"DELETE FROM _cdc.rejects WHERE {own} AND {recomputed}")
    if offenders:
        row = f"{star.batch_id}, {literal(model.target)}, {REASON}, {as_json(model.key)}, {as_json(model.columns)}"
        if count := session.run(f"INSERT INTO _cdc.rejects SELECT {row} FROM {offenders}"):
            log.warning("rows rejected; see _cdc.rejects", model=model.name, rows=count)
