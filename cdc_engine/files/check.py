"""Tries the start of each table's newest file, for `cdc check`."""

from collections.abc import Sequence
from contextlib import suppress

from cdc_engine.changes import TableSchema
from cdc_engine.connector import Finding
from cdc_engine.extracts import Folder, Listed, StillWritten, Unreadable
from cdc_engine.files.names import in_name_order
from cdc_engine.files.tables import FileTable


def check(table: FileTable, folder: Folder, listing: Sequence[Listed]) -> tuple[list[Finding], TableSchema | None]:
    dated, findings = [], []
    for file in (file for file in listing if table.names.takes(file.name)):
        try:
            dated.append((table.names.date_of(file.name) or 0, in_name_order(file.name), file))
        except Unreadable as error:
            findings = [_held(table, file, error)]
    if not dated:
        problem = f"No file of {table.target} is waiting: none is called {table.names.pattern}."
        return findings or [Finding(problem, "If one should be, correct `files` or `path`.", is_error=False)], None
    *_, file = max(dated)
    with suppress(StillWritten):
        try:
            with folder.open(file, table.layout(None)) as extract:
                if not extract.columns:
                    return findings, None
                schema = table.shape(None, extract.columns).schema
                for name in table.undelivered(extract.columns):
                    remedy = f"Correct `columns`. It has: {', '.join(column.name for column in extract.columns)}."
                    findings.append(Finding(f"File {file.name} of {table.target} has no column `{name}`.", remedy))
                chunk = next(extract.chunks(), None)
        except Unreadable as error:
            return [*findings, _held(table, file, error)], None
        for reject in chunk.rejects.sort_by("line").slice(0, 1).to_pylist() if chunk else ():
            problem = f"Line {reject['line']} of {file.name} would be rejected: {reject['reason']}."
            findings.append(Finding(problem, "", is_error=False))
        return findings, schema
    return findings, None


def _held(table: FileTable, file: Listed, error: Unreadable) -> Finding:
    return Finding(f"File {file.name} of {table.target} would be held: {error.problem}.", error.remedy)
