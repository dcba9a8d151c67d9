"""What did not get in: rejected rows, and files that wait for a person."""

from typing import Any

import pyarrow as pa

from cdc_engine.config.project import Project
from cdc_engine.errors import ConfigError, suggest
from cdc_engine.files import records
from cdc_engine.sql import literal
from cdc_engine.staging import tables
from cdc_engine.warehouse.adapter import Session


def doubted_files(session: Session, project: Project) -> list[dict[str, Any]]:
    return [
        {"name": record.name, "table": record.target, "state": record.state, "problem": record.problem}
        | {"remedy": record.remedy}
        for record in records.load(session)
        if record.target in project.file_tables
    ]


def list_rejects(session: Session, project: Project, target: str | None) -> pa.Table:
    """Files come first, without a batch."""
    with session.transaction(read_only=True):
        if target:
            _check_known(session, project, target)
        rows = session.read(f"""
            SELECT batch_id, target, reason, origin, raw FROM {records.current_rejects()}
            WHERE {f"lower(target) = {literal(target.lower())}" if target else "TRUE"}
            ORDER BY batch_id, target, length(origin), origin
        """)
        files = [
            {"target": file["table"], "reason": "{state}: {problem}. {remedy}".format(**file), "origin": file["name"]}
            for file in doubted_files(session, project)
            if not target or file["table"].lower() == target.lower()
        ]
    return pa.concat_tables([pa.Table.from_pylist(files, rows.schema), rows])


def _check_known(session: Session, project: Project, target: str) -> None:
    """An empty list for a misspelt name would read as good news."""
    known = [table.target for table in tables.load(session)] + project.file_tables
    known += [f"{project.star}.{name}" for name in project.models]
    if target.lower() not in map(str.lower, known):
        raise ConfigError(f"There is no table or model `{target}`.", suggest(target, known, "Name it as schema.table."))
