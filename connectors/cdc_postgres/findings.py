"""Problems are found as values, so that `check` can list them all where any other call raises the first."""

from collections.abc import Iterable

from cdc_engine.connector import Finding
from cdc_engine.errors import CdcError, SourceError


def raise_first(findings: Iterable[Finding], kind: type[CdcError] = SourceError) -> None:
    for problem, remedy, statements, is_error in findings:
        if is_error:
            script = "".join(f" {statement};" for statement in statements)
            raise kind(problem, f"{remedy} The SQL for that:{script}" if script else remedy)
