"""Erases from the models what has gone from staging. Most of that is a rebuild; this is the rest."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import product

from cdc_engine.changes import Column
from cdc_engine.config.tombstones import Tombstones
from cdc_engine.erasure import kept, staged
from cdc_engine.erasure.readers import with_dependants
from cdc_engine.sql import key_text, listed
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform import records, refresh
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.parse import folded
from cdc_engine.transform.kinds import frozen, members
from cdc_engine.transform.kinds.frozen import Frozen
from cdc_engine.transform.round import Round
from cdc_engine.transform.transformer import Rounds
from cdc_engine.warehouse.adapter import Session

Erased = Sequence[tuple[StagedTable, Tombstones]]


def reached(session: Session, graph: Graph, targets: Collection[str]) -> list[str]:
    """Of a model that was built from other SQL than today's, we cannot tell what it read."""
    known = records.load(session)
    # A dimension may have frozen values from a table that it no longer reads.
    once = {name for name, past in frozen.load(session).items() if any(o.target in targets for o in past.origins)}
    readers = [
        name
        for name, definition in graph.definitions.items()
        if not definition.tables.isdisjoint(map(folded, targets))
        or name in once
        or (name in known and (built := known[name].built) and built.digest != graph.digests[name])
    ]
    return with_dependants(graph, readers)


def erase(session: Session, rounds: Rounds, graph: Graph, erased: Erased) -> list[str]:
    """Returns the models that could not be rebuilt, and were emptied instead."""
    names = reached(session, graph, [table.target for table, _ in erased])
    known, pasts, before = records.load(session), frozen.load(session).values(), {}
    for past, (table, tombstones) in product(pasts, erased):
        kept.erase(session, past, table, tombstones)
        is_fed = tombstones.keys and kept.fed(past, table)
        if is_fed and past.name not in before and past.name in known and known[past.name].built:
            before[past.name] = session.scratch(f"FROM {known[past.name].table}")[0]
    level = rounds(names)
    if [past for past in pasts if _erase_kept(level, past, erased, before.get(past.name))]:
        level = rounds(names)

    emptied = [name for name in names if level.after[name].state != "current" and level.after[name].built]
    for name in emptied:
        _empty(level, level.after[name])
    for name in names:
        if (built := level.after[name].built) and built.kind == "dimension":
            _unname_keys(level, name, erased)
    return emptied


def _erase_kept(level: Round, past: Frozen, erased: Erased, old: str | None) -> bool:
    """What only a rebuild shows to be the rows'. Returns whether the dimension needs another."""
    session, count = level.star.session, 0
    is_current = past.name in level.after and level.after[past.name].state == "current"
    model = level.star.models[past.name] if is_current else None
    # Another kind of model may have taken the name.
    model = model if model and model.spec.kind == "dimension" else None
    for table, tombstones in (each for each in erased if each[1].keys):
        present = [column.name for column in model.columns] if model and old else []
        staged.blank(session, past.table, kept.untraceable(past, table, present))
        count += kept.erase_namesakes(session, past, table, tombstones, model)
        if model and old and (columns := kept.fed(past, table)):
            count += kept.blank_changed(session, past, model, old, columns)
    return bool(count)


def _empty(level: Round, record: records.Record) -> None:
    """Its last good rows would keep what was to go. Without its fingerprint, it is built anew as soon as it can be."""
    session, built = level.star.session, record.built
    assert built is not None
    if built.kind != "view":
        session.run(f"DELETE FROM {record.table}")
    refresh.drop(level.star, record, keep_table=True)
    # An error's text may quote a value.
    cause = "see the next run for the cause" if record.state == "failed" else record.cause
    emptied = replace(record, cause=cause, built=replace(built, fingerprint=""))
    records.save(session, {record.name: record}, {record.name: emptied})


def _unname_keys(level: Round, name: str, erased: Erased) -> None:
    """The surrogate keys of members that are gone stay taken, but no longer say whose they were."""
    if (model := level.star.models.get(name)) and level.after[name].state == "current":
        present = f"SELECT {key_text(model.key)} FROM {model.table} WHERE {listed(model.key[:1])} IS NOT NULL"
        is_gone = f"member NOT IN ({present})"
    else:
        member = [Column("member", "VARCHAR")]
        tests = (staged.among(table.target, member, each) for table, stones in erased for each in stones.keys.values())
        is_gone = " OR ".join(tests) or "FALSE"
    level.star.session.run(f"UPDATE {members.key_map(name)} SET member = NULL WHERE {is_gone}")
