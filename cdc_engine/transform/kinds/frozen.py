"""A dimension's states from before a prune. They can no longer be computed, so every build starts from them."""

import json
from dataclasses import asdict, dataclass
from typing import NamedTuple

from cdc_engine.errors import QueryError
from cdc_engine.sql import BEGINNING, declared, listed, literal, quote, refs, same_key, same_values
from cdc_engine.staging import horizon
from cdc_engine.transform.compiler.expressions import AT
from cdc_engine.transform.compiler.graph import digest
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.compiler.parse import folded
from cdc_engine.transform.kinds.states import INSTANT, STATE, State
from cdc_engine.warehouse.adapter import Session


class Origin(NamedTuple):
    """That a dimension's column may have been made from a staged one."""

    column: str
    target: str
    source_column: str
    is_copy: bool
    renamings: int = 0
    """How many the table had been through when the staged column had that name."""


@dataclass(frozen=True)
class Frozen:
    name: str
    cutoff: int
    select: str
    """A digest of the SELECT that gave the states."""
    key: list[str]
    types: dict[str, str]
    origins: list[Origin]
    """So that `cdc forget` can find a value."""

    @property
    def table(self) -> str:
        return quote("_cdc_frozen", self.name)


def load(session: Session) -> dict[str, Frozen]:
    found = (json.loads(text) for (text,) in session.rows("SELECT definition FROM _cdc.frozen"))
    return {
        each["name"]: Frozen(**each | {"origins": [Origin(*origin) for origin in each["origins"]]}) for each in found
    }


def first_start(session: Session, model: Model) -> int:
    """Where a build starts. Each member has a state just before, as those of a first load do at the beginning."""
    if (everywhere := horizon.of(session).cutoff) == BEGINNING:
        return everywhere + 1
    targets = [input_.staged.target for input_ in model.select.inputs if input_.staged]
    frozen = load(session).get(model.name)
    return max(horizon.of(session, "", *targets).cutoff, frozen.cutoff if frozen else BEGINNING) + 1


def freeze(session: Session, model: Model, states: str, cutoff: int, origins: list[Origin]) -> None:
    """`states` is a query for all that the dimension has."""
    if earlier := load(session).get(model.name):
        cutoff, names = max(cutoff, earlier.cutoff), [column.name for column in model.columns]
        origins = sorted({*origins, *(origin for origin in earlier.origins if origin.column in names)})
    key, types = [part.name for part in model.key], {column.name: column.type for column in model.columns}
    frozen = Frozen(model.name, cutoff, digest(model.select.sql), key, types, origins)
    session.run("CREATE SCHEMA IF NOT EXISTS _cdc_frozen")
    session.run(f"CREATE OR REPLACE TABLE {frozen.table} ({declared((*model.columns, INSTANT, STATE))})")
    is_member = " AND ".join(f"{part} IS NOT NULL" for part in refs(model.key))
    session.run(f"INSERT INTO {frozen.table} SELECT * FROM ({states}) WHERE {AT} <= {2 * cutoff} AND {is_member}")
    session.run(f"DELETE FROM _cdc.frozen WHERE name = {literal(model.name)}")
    session.run(f"INSERT INTO _cdc.frozen VALUES ({literal(model.name)}, {literal(json.dumps(asdict(frozen)))})")


def before(session: Session, model: Model, found: str, start: int) -> str:
    """`found`, the states from just before `start` on, with the frozen ones ahead of them."""
    if start == BEGINNING + 1 or not (frozen := load(session).get(model.name)):
        return found
    if sorted(map(folded, frozen.key)) != sorted(folded(part.name) for part in model.key):
        raise QueryError(
            f"its history from before the prune is kept by ({', '.join(frozen.key)}), which is no longer its key",
            "Put the key back, or give the model another name.",
        )
    key, columns, opening = model.key, (*model.columns, STATE), 2 * start - 1
    first = f"(FROM {found} WHERE {AT} = {opening})"
    old, _ = session.scratch(_refitted(model, frozen, first))
    last = f"(FROM {old} QUALIFY {AT} = max({AT}) OVER (PARTITION BY {listed(key)}))"
    history, _ = session.scratch(f"""
        FROM {old} UNION ALL FROM {found} WHERE {AT} > {opening}
        UNION ALL FROM {first} AS n ANTI JOIN {last} AS l
            ON {same_key(key, "n", "l")} AND {same_values(columns, "n", "l")}
    """)
    session.run(f"""
        INSERT INTO {history} ({listed((*key, INSTANT, STATE))}) SELECT {listed(key)}, {opening}, {State.ABSENT}
        FROM {last} AS l ANTI JOIN {first} AS n ON {same_key(key, "l", "n")} WHERE {STATE.name} <> {State.ABSENT}
    """)
    return history


def _refitted(model: Model, frozen: Frozen, first: str) -> str:
    """In today's columns. An edit reaches back from the cutoff for as long as the old value was the same."""
    names = {folded(name): name for name in frozen.types}
    is_edited, kept, values = frozen.select != digest(model.select.sql), [], []
    for column in model.columns:
        name, cast = quote(column.name), "CAST" if column in model.key else "TRY_CAST"
        if folded(column.name) not in names:
            values.append(f"n.{name}")
            continue
        kept.append(f"{cast}({quote(names[folded(column.name)])} AS {column.type}) AS {name}")
        is_same = f"n.{AT} IS NOT NULL AND f.{name} IS NOT DISTINCT FROM l.{name}"
        values.append(f"CASE WHEN {is_same} THEN n.{name} ELSE f.{name} END AS {name}" if is_edited else f"f.{name}")
    key, is_present = model.key, f"{STATE.name} = {State.PRESENT}"
    stored = f"(SELECT {', '.join(kept)}, {AT}, {STATE.name} FROM {frozen.table})"
    last = f"(FROM {stored} WHERE {is_present} QUALIFY {AT} = max({AT}) OVER (PARTITION BY {listed(key)}))"
    return f"""
        SELECT {", ".join(values)}, f.{AT}, f.{STATE.name} FROM {stored} AS f
        LEFT JOIN {last} AS l ON {same_key(key, "f", "l")}
        LEFT JOIN (FROM {first} WHERE {is_present}) AS n ON {same_key(key, "f", "n")}
    """
