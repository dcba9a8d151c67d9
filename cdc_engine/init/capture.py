"""Chooses each table's strategy, by asking the connector what `cdc check` would say of it."""

import re
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import replace

from cdc_engine.changes import Capture, TableSchema
from cdc_engine.connector import MANY_ROWS, Finding, Outline, SourceSpec, TableRequest
from cdc_engine.init.draft import Draft, Table, some
from cdc_engine.init.meanings import MODIFIED
from cdc_engine.init.words import snake
from cdc_engine.runtime.sources import connector_for

_FEW = 3
"""More tables than this with one obstacle get one comment between them."""
_WAY_BACK = "To use the log, remove `capture` from the tables; `cdc check --sql` then prints the script for a DBA."
_TRIGGERS = "With the right to make triggers, `capture: trigger` keeps every change too, and slows each write."


class NameTaken(Exception):
    """Another warehouse has objects of that name on the source."""


def trial(
    spec: SourceSpec, tables: Collection[Table], capture: Capture
) -> tuple[list[Finding], dict[str, TableSchema]]:
    if not tables:
        return [], {}
    requests = tuple(TableRequest(table.options.get("from", table.name), capture, table.name) for table in tables)
    with closing(connector_for(replace(spec, tables=requests))) as connector:
        findings, schemas = connector.check(None)
    return findings, {schema.name: schema for schema in schemas}


def choose(spec: SourceSpec, found: Mapping[Table, Outline], draft: Draft, *, has_log: bool) -> None:
    """Triggers are only mentioned: they slow the application's writes, which is for a person to accept."""
    logged = _logged(spec, found, draft) if has_log else []
    if not has_log:
        draft.comments.append("This kind of database has no log that can be read, so its tables are polled.")
    if polled := [table for table in found if table not in logged]:
        draft.comments.append("A poll comes every minute, unless `every` says otherwise, and sees no state in between.")
        draft.comments += [_WAY_BACK, _TRIGGERS] if has_log else []
    if logged:
        draft.comments.insert(0, "A table without `capture` is followed through the log, transaction by transaction.")
    for table in polled:
        _poll(table, found[table])


def _logged(spec: SourceSpec, tables: Collection[Table], draft: Draft) -> list[Table]:
    """Tries again without the tables that were refused, since one obstacle can hide another."""
    left, refused = list(tables), dict[Table, Finding]()
    while errors := [finding for finding in trial(spec, left, "log")[0] if finding.is_error]:
        general = list(dict.fromkeys(finding for finding in errors if finding.table not in {t.name for t in left}))
        if any(spec.object_name in finding.problem for finding in general):
            raise NameTaken
        if general:
            draft.comments += ["The log cannot be used yet:", *(f"- {_told(finding)}" for finding in general)]
            draft.warnings.append(f"The tables are polled, as the log cannot be used yet. {general[0].problem}")
            return []
        by_name = {finding.table: finding for finding in reversed(errors)}
        refused |= {table: by_name[table.name] for table in left if table.name in by_name}
        left = [table for table in left if table not in refused]
    for remedy in dict.fromkeys(finding.remedy for finding in refused.values()):
        alike = [table for table, finding in refused.items() if finding.remedy == remedy]
        if len(alike) > _FEW:
            draft.comments.append(f"{_told(refused[alike[0]])} Likewise for {some(t.name for t in alike[1:])}.")
        else:
            for table in alike:
                table.comments.append(_told(refused[table]))
    if refused:
        draft.warnings.append(f"Polled, as the log cannot carry them: {some(table.name for table in refused)}.")
    return left


def _told(finding: Finding) -> str:
    """Without the advice to poll, which is what happens."""
    is_complete = all(statement in finding.remedy for statement in finding.statements)
    advice = finding.remedy if is_complete else finding.advice
    advice = re.sub(r"^Use `capture: compare`, or (first )?", "For the log, ", advice)
    return finding.problem if "`capture: compare`" in advice and finding.table else f"{finding.problem} {advice}"


def _poll(table: Table, outline: Outline) -> None:
    """`compare` misses no row, so a cursor is trusted only where a comparison costs too much."""
    stamps = [name for name, type_ in table.types.items() if type_.startswith("TIMESTAMP")]
    stamps = [name for name in stamps if table.key and MODIFIED.search(snake(name))]
    cursor = next((name for name in stamps if name in outline.indexed), None)
    options = {"capture": "compare"}
    if outline.rows >= MANY_ROWS and cursor:
        options = {"capture": "timestamp", "cursor": cursor}
        table.comments.append(f"It is large, so polls go by {cursor}, and miss an update that leaves that as it was.")
    elif outline.rows >= MANY_ROWS:
        options["every"] = "1h"
        better = (
            f"With an index on {stamps[0]}, use `capture: timestamp` and `cursor: {stamps[0]}`."
            if stamps
            else "If only recent rows change, `capture: window` costs less."
        )
        table.comments.append(f"It is large, and each poll scans it, so polls are rare. {better}")
    table.options |= options
