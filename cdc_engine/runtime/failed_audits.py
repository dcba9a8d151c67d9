"""The audits that a person should look at now."""

from typing import Any

from cdc_engine.audits import verdicts
from cdc_engine.config.project import Project
from cdc_engine.sql import literal
from cdc_engine.warehouse.adapter import Session


def failed_audits(session: Session, project: Project) -> list[dict[str, Any]]:
    """All that hold something up, and the warnings of the latest periods and files."""
    audits = {f"{project.star}.{name}": model.audit for name, model in project.models.items()}
    audits |= {f"{s}.{name}": t.audit for s, source in project.sources.items() for name, t in source.tables.items()}
    found = []
    for target, audit in audits.items():
        if not audit:
            continue
        own = f"target = {literal(target)}"
        standing = f"SELECT DISTINCT number FROM _cdc.audits WHERE {own}"
        if target in project.file_tables:
            standing = f"SELECT number FROM _cdc.files WHERE {own} AND state IN ('loaded', 'held')"
        latest = f"SELECT number FROM ({standing}) AS s ORDER BY number DESC LIMIT {audit.against}"
        is_due = f"(result = 'held' AND number IN ({standing})) OR (result = 'warned' AND number IN ({latest}))"
        found += [
            {"target": target, "period": v.period, "measure": v.measure, "change": v.change, "limit": v.allowed}
            | {"result": v.result, "problem": str(v)}
            for v in verdicts.load(session, target, f"({is_due})")
        ]
    return found
