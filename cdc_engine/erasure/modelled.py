"""Erases from the models what has gone from staging. Most of that is a rebuild; this is the rest."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from cdc_engine.changes import Column
from cdc_engine.config.tombstones import Tombstones, found
from cdc_engine.erasure import staged
from cdc_engine.erasure.readers import with_dependants
from cdc_engine.sql import key_text, listed, same_values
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
    readers = [
        name
        for name, definition in graph.definitions.items()
        if not definition.tables.isdisjoint(map(folded, targets))
        or (name in known and (built := known[name].built) and built.digest != graph.digests[name])
    ]
    return with_dependants(graph, readers)


def erase(session: Session, rounds: Rounds, graph: Graph, erased: Erased) -> list[str]:
    """Returns the models that could not be rebuilt, and were emptied instead."""
    names = reached(session, graph, [table.target for table, _ in erased])
    known, kept = records.load(session), frozen.load(session)
    mixed = {}
    for past in kept.values():
        if columns := [column for each in erased for column in _erase_frozen(session, past, *each)]:
            mixed[past.name] = columns
    before = {
        name: session.scratch(f"FROM {known[name].table}")[0] for name in mixed if name in known and known[name].built
    }
    level = rounds(names)
    if [name for name, old in before.items() if _blank_changed(level, kept[name], old, mixed[name])]:
        level = rounds(names)

    emptied = [name for name in names if level.after[name].state != "current" and level.after[name].built]
    for name in emptied:
        _empty(level, level.after[name])
    for name in names:
        if (built := level.after[name].built) and built.kind == "dimension":
            _unname_keys(level, name, erased)
    return emptied


def is_traced(past: Frozen, table: StagedTable) -> bool:
    """Whether the dimension's key is the table's own, so that a forgotten key names a member."""
    return _as_member(past, table.target, table.key) is not None


def derived(past: Frozen, table: StagedTable, names: Collection[str] | None = None) -> list[Column]:
    """The frozen columns that come from these of the table's, or from any. One that was renamed may be any."""
    present = {folded(column.name) for column in table.history_columns}
    made = {
        origin.column
        for origin in past.origins
        if origin.target == table.target
        if names is None or folded(origin.source_column) in names or folded(origin.source_column) not in present
    }
    return [Column(name, type_) for name, type_ in past.types.items() if name in made]


def _erase_frozen(session: Session, past: Frozen, table: StagedTable, tombstones: Tombstones) -> list[Column]:
    """Returns the columns in which other members may have a forgotten row's values."""
    if names := {folded(column.name) for column in staged.blanked(table, tombstones)}:
        columns = derived(past, table, names)
        if any(column.name in past.key for column in columns):
            session.run(f"DELETE FROM {past.table}")
        staged.blank(session, past.table, columns)
    for key, digests in tombstones.keys.items():
        if member := _as_member(past, table.target, found(table.schema, key)):
            session.run(f"DELETE FROM {past.table} WHERE {staged.among(table.target, member, digests)}")
    return [column for column in derived(past, table) if column.name not in past.key] if tombstones.keys else []


def _as_member(past: Frozen, target: str, key: Collection[Column]) -> list[Column] | None:
    """The parts of the dimension's key that are copies of all of the table's."""
    own = (
        origin for origin in past.origins if origin.is_copy and origin.target == target and origin.column in past.key
    )
    copies = {folded(origin.source_column): origin.column for origin in own}
    names = [copies[folded(part.name)] for part in key if folded(part.name) in copies]
    return [Column(name, past.types[name]) for name in names] if names and len(names) == len(key) else None


def _blank_changed(level: Round, past: Frozen, old: str, columns: list[Column]) -> bool:
    """A member that the erasure has changed was made from the row, and so may its frozen states be."""
    session, model = level.star.session, level.star.models.get(past.name)
    if not model or level.after[past.name].state != "current":
        return False
    changed, count = session.scratch(f"""
        SELECT DISTINCT {listed(model.key)} FROM {old} AS o
        ANTI JOIN {model.table} AS n ON {same_values(model.stored, "o", "n")}
    """)
    if count:
        key = [Column(part.name, past.types[part.name]) for part in model.key]
        staged.blank(session, past.table, columns, f"{key_text(key)} IN (SELECT {key_text(model.key)} FROM {changed})")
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
