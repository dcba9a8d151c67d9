"""Tries the start of each table's newest file, for `cdc check`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from cdc_engine.changes import TableSchema
from cdc_engine.connector import Finding
from cdc_engine.extracts import Ambiguous, Extract, Folder, Listed, StillWritten, Unreadable
from cdc_engine.files.names import in_name_order
from cdc_engine.files.tables import FileTable
from cdc_engine.shaping.shape import Shape
from cdc_engine.staging.tables import StagedTable


def check(
    table: FileTable, staged: StagedTable | None, folder: Folder, listing: Sequence[Listed]
) -> tuple[list[Finding], TableSchema | None]:
    """Also returns the table as it would be with that file, if that can be told."""
    dated, findings = [], []
    for file in (file for file in listing if table.names.takes(file.name)):
        try:
            dated.append((table.names.date_of(file.name) or 0, in_name_order(file.name), file))
        except Unreadable as error:
            findings = [_held(table, file, error)]
    if not dated:
        problem = f"No file of {table.target} is waiting: none is called {table.names.pattern}."
        findings = findings or [Finding(problem, "If one should be, correct `files` or `path`.", is_error=False)]
        return findings, staged.schema if staged else None
    *_, file = max(dated)
    try:
        with suppress(StillWritten), folder.open(file, table.layout(staged)) as extract:
            if extract.columns:
                shape = table.shape(staged, extract.columns)
                findings += _of_content(table, file, extract, shape)
                return findings, shape.schema
    except Unreadable as error:
        if staged and isinstance(error, Ambiguous):
            problem = f"File {file.name} of {table.target} would be held, unless earlier files tell: {error.problem}."
            findings.append(Finding(problem, error.remedy, is_error=False))
        else:
            findings.append(_held(table, file, error))
    return findings, None


def _of_content(table: FileTable, file: Listed, extract: Extract, shape: Shape) -> Iterator[Finding]:
    for name in table.undelivered(shape.raw.columns):
        remedy = f"Correct `columns`. It has: {', '.join(column.name for column in extract.columns)}."
        yield Finding(f"File {file.name} of {table.target} has no column `{name}`.", remedy)
    for chunk in islice(extract.chunks(), 1):
        for reject in chunk.rejects.sort_by("line").slice(0, 1).to_pylist():
            problem = f"Line {reject['line']} of {file.name} would be rejected: {reject['reason']}."
            yield Finding(problem, "", is_error=False)


def _held(table: FileTable, file: Listed, error: Unreadable) -> Finding:
    return Finding(f"File {file.name} of {table.target} would be held: {error.problem}.", error.remedy)
