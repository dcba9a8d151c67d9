"""Compares what a table hides with what it hid when it was staged, which only the warehouse remembers."""

import structlog

from cdc_engine.changes import TableSchema
from cdc_engine.errors import ConfigError
from cdc_engine.staging.tables import StagedTable

log = structlog.get_logger()


def check(staged: StagedTable, schema: TableSchema) -> None:
    """Refuse a shape in which a hidden column shows because it was renamed."""
    before = staged.schema
    shown = {column.id or column.name: column.name for column in schema.columns if column.name not in schema.concealed}
    still_named = {name.lower() for name in schema.concealed}
    new = [name for name in shown.values() if name not in {column.name for column in before.columns}]
    for name, column_id in before.concealed.items():
        if name in staged.renamed:
            suspect = shown.get(staged.renamed[name] or "")
        elif before.id and before.id == schema.id:
            suspect = shown.get(column_id)
        else:
            # In a table that was replaced, any new column may be the one that went.
            suspect = next(iter(new), None) if column_id and not schema.concealed.get(name) else None
        if suspect and name.lower() in still_named:
            remedy = f"Add `{suspect}` to `exclude` or `hash`. To stage its values instead, remove `{name}` from that"
            if staged.tombstones:
                remedy += f", or if `{name}` was forgotten, exclude `{suspect}` for one run only"
            raise ConfigError(
                f"Column {name} of {staged.target} is excluded, hashed or forgotten, "
                f"and seems to have been renamed to {suspect}.",
                f"{remedy}.",
            )
    if exposed := [c.name for c in before.columns if c.name in schema.concealed and c.name not in before.concealed]:
        log.warning(
            "values staged before they were excluded or hashed stay in the history; see `cdc forget`",
            table=staged.target,
            columns=exposed,
        )
