"""What the warehouse remembers of each model: the transformer's checkpoint, and how the model stands."""

import json
from dataclasses import asdict, dataclass
from typing import Any, Literal

from cdc_engine.changes import Column
from cdc_engine.sql import literal, quote
from cdc_engine.transform.compiler.model import Reference, StoredFact
from cdc_engine.warehouse.adapter import Session


@dataclass(frozen=True)
class Built:
    """The model's table as it exists."""

    schema: str
    kind: str
    digest: str
    fingerprint: str
    plan: str
    fact: StoredFact | None = None
    computed_at: int = 0
    """When a model on a schedule was last computed."""


@dataclass(frozen=True)
class Record:
    name: str
    batch_id: int = 0
    """The last batch that it has absorbed."""
    state: Literal["current", "waiting", "failed", "held"] = "waiting"
    cause: str = ""
    built: Built | None = None
    audit: str = ""
    """The settings that its totals in `_cdc.audits` were taken with."""

    @property
    def table(self) -> str | None:
        return quote(self.built.schema, self.name) if self.built else None


def load(session: Session) -> dict[str, Record]:
    rows = session.rows("SELECT name, batch_id, definition FROM _cdc.models ORDER BY name")
    return {name: _parse(name, batch_id, json.loads(definition)) for name, batch_id, definition in rows}


def save(session: Session, before: dict[str, Record], after: dict[str, Record]) -> None:
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    if changed:
        session.run(f"DELETE FROM _cdc.models WHERE name IN ({', '.join(map(literal, changed))})")
    if rows := [_row(after[name]) for name in changed if name in after]:
        session.run(f"INSERT INTO _cdc.models VALUES {', '.join(rows)}")


def _row(record: Record) -> str:
    definition = {
        "state": record.state,
        "cause": record.cause,
        "audit": record.audit,
        "built": record.built and asdict(record.built),
    }
    return f"({literal(record.name)}, {record.batch_id}, {literal(json.dumps(definition))})"


def _parse(name: str, batch_id: int, definition: dict[str, Any]) -> Record:
    built = definition["built"]
    if built and (fact := built["fact"]):
        references = tuple(
            Reference(Column(**r["role"]), r["dimension"], _columns(r["by"]), r["at"] and Column(**r["at"]))
            for r in fact["references"]
        )
        built["fact"] = StoredFact(name, fact["table"], _columns(fact["columns"]), _columns(fact["key"]), references)
    return Record(
        name, batch_id, definition["state"], definition["cause"], built and Built(**built), definition["audit"]
    )


def _columns(items: list[dict[str, str]]) -> tuple[Column, ...]:
    return tuple(Column(**item) for item in items)
