"""What `verify` found."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

from cdc_engine.polling.schedule import Purpose
from cdc_engine.runtime.reading import Order
from cdc_engine.staging.compare import Difference
from cdc_engine.transform.records import Record

Result = Literal["equal", "differs", "repaired", "refreshed", "failed", "held", "waiting", "no file"]
"""A polled table is expected to lag, so it is `refreshed` if a poll would have found all that differs."""


class Compared(TypedDict):
    name: str
    result: Result
    missing: int
    extra: int
    changed: int
    rows: list[dict[str, Any]]
    """The first that differ, each with its `difference` and its `key`."""


class Verification(TypedDict):
    equal: bool
    """Whether nothing is left that differs."""
    tables: list[Compared]
    models: list[Compared]


@dataclass
class Verify:
    """One request to verify, and what has been found so far."""

    repair: bool
    orders: Mapping[str, Order] = field(default_factory=dict)
    files: Mapping[str, Difference | None] = field(default_factory=dict)
    models: Mapping[str, Difference] = field(default_factory=dict)
    records: Mapping[str, Record] = field(default_factory=dict)

    @property
    def purpose(self) -> Purpose:
        return "repair" if self.repair else "verify"

    def result(self, star: str) -> Verification:
        found: Result = "repaired" if self.repair else "differs"
        tables = [
            _compared(table.target, difference, "refreshed" if is_mended and not table.schema.is_followed else found)
            for order in self.orders.values()
            for _, (table, _, difference, is_mended) in sorted(order.outcomes.items())
        ]
        for target, difference in self.files.items():
            entry = _compared(target, difference, found)
            tables.append(entry if difference else entry | {"result": "no file"})
        models = [_compared(f"{star}.{name}", difference, found) for name, difference in self.models.items()]
        for record in self.records.values():
            if record.state != "current":
                models.append(_compared(f"{star}.{record.name}", None, found) | {"result": record.state})
        equal = all(entry["result"] in ("equal", "repaired", "refreshed", "no file") for entry in tables + models)
        return Verification(equal=equal, tables=tables, models=models)


def _compared(name: str, difference: Difference | None, otherwise: Result) -> Compared:
    missing, extra, changed, rows = difference or Difference(0, 0, 0, [])
    return Compared(
        name=name,
        result=otherwise if rows else "equal",
        missing=missing,
        extra=extra,
        changed=changed,
        rows=[{"difference": word, "key": json.loads(key, parse_float=str)} for word, key in rows],
    )
