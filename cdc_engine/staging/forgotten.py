"""The table `_cdc.forgotten`. Of a key it has only a digest, since the key may itself be what was to go."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cdc_engine.changes import Column
from cdc_engine.config.tombstones import Named, Tombstones, named
from cdc_engine.sql import key_text, literal
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


def digest(target: str, key: Sequence[Column], alias: str = "") -> str:
    """SQL for a row's."""
    return f"sha256({literal(f'{target} ')} || {key_text(key, alias)})"


def load(session: Session) -> dict[str, Tombstones]:
    keys: dict[str, dict[tuple[Named, ...], set[str]]] = defaultdict(lambda: defaultdict(set))
    columns: dict[str, set[Named]] = defaultdict(set)
    for target, kind, text in session.rows("SELECT target, kind, value FROM _cdc.forgotten"):
        value = json.loads(text)
        if kind == "key":
            keys[target][tuple(map(tuple, value["columns"]))].add(value["digest"])
        else:
            columns[target].add(tuple(value))
    return {
        target: Tombstones({key: frozenset(found) for key, found in keys[target].items()}, frozenset(columns[target]))
        for target in sorted({*keys, *columns})
    }


def follow_names(session: Session, table: StagedTable) -> int:
    """Note what forgotten columns are called by now, as their ids end with the table. Returns how many are new."""
    if not (table.tombstones and (known := load(session).get(table.target))):
        return 0
    new = frozenset(named(table.schema, column) for column in known.blanked(table.schema)) - known.columns
    add(session, table.target, Tombstones(columns=new))
    return len(new)


def add(session: Session, target: str, new: Tombstones) -> None:
    values: Iterable[tuple[str, object]] = [
        *(("key", {"columns": key, "digest": each}) for key, digests in new.keys.items() for each in sorted(digests)),
        *(("column", column) for column in sorted(new.columns)),
    ]
    known = set(session.rows(f"SELECT kind, value FROM _cdc.forgotten WHERE target = {literal(target)}"))
    rows = [(target, kind, text) for kind, value in values if (kind, text := json.dumps(value)) not in known]
    if rows:
        listed = ", ".join(f"({', '.join(map(literal, row))})" for row in rows)
        session.run(f"INSERT INTO _cdc.forgotten VALUES {listed}")
