"""The columns of a model that its audit goes by."""

from cdc_engine.changes import Column, is_number
from cdc_engine.config.audit import Audit
from cdc_engine.errors import QueryError, suggest
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.compiler.parse import folded


def audited_columns(model: Model, audit: Audit) -> tuple[Column, list[str]]:
    """The time that puts a row into its period, and the names of those that are summed."""
    times = {folded(c.name): c for c in model.columns if c.type.startswith(("DATE", "TIMESTAMP"))}
    numbers = {folded(c.name): c for c in model.columns if is_number(c.type)}
    summed = [_named(name, numbers, "sum", "a number").name for name in audit.sum]
    if audit.by:
        return _named(audit.by, times, "by", "a date or a time"), summed
    days = {column for reference in model.references for column in reference.by if column in times.values()}
    instants = {reference.at for reference in model.references if reference.at}
    keys = {column for column in model.key if column in times.values()}
    for candidates in (days, instants, keys, set(times.values())):
        if len(candidates) == 1:
            return candidates.pop(), summed
    remedy = f"Name one of {', '.join(times)} in `by`." if times else "Add a date or a time to the SELECT."
    raise QueryError("its audit cannot tell which column puts a row into a period", remedy)


def _named(name: str, known: dict[str, Column], option: str, kind: str) -> Column:
    if folded(name) not in known:
        remedy = suggest(name, known, f"These are: {', '.join(known) or 'none'}.")
        raise QueryError(f"`audit.{option}` names {name}, which is not {kind} in its SELECT", remedy)
    return known[folded(name)]
