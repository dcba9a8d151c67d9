"""Erases from what a dimension has kept through a prune. No rebuild can, since the rows behind it are gone."""

from collections.abc import Collection, Iterator, Sequence

from cdc_engine.changes import Column
from cdc_engine.config.tombstones import Tombstones, found
from cdc_engine.erasure import staged
from cdc_engine.sql import key_text, listed, same_values
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.compiler.parse import folded
from cdc_engine.transform.kinds.frozen import Frozen, Origin
from cdc_engine.warehouse.adapter import Session


def is_traced(past: Frozen, table: StagedTable) -> bool:
    """Whether the dimension's key is the table's own, so that a forgotten key names a member."""
    return _as_member(past, table, table.key) is not None


def derived(past: Frozen, table: StagedTable, columns: Sequence[Column] | None = None) -> list[Column]:
    """The frozen columns that come from these of the table's, or from any."""
    made = {origin.column for origin in _origins(past, table, columns)}
    return [Column(name, type_) for name, type_ in past.types.items() if name in made]


def fed(past: Frozen, table: StagedTable) -> list[Column]:
    """The columns in which any member may have a row's values."""
    return [column for column in derived(past, table) if column.name not in past.key]


def untraceable(past: Frozen, table: StagedTable, present: Collection[str]) -> list[Column]:
    """Those of which a rebuild cannot show whom a row fed, if the dimension has only the `present` columns."""
    names = set(map(folded, present))
    return [] if is_traced(past, table) else [c for c in fed(past, table) if folded(c.name) not in names]


def erase(session: Session, past: Frozen, table: StagedTable, tombstones: Tombstones) -> None:
    """What is surely the forgotten columns' or rows'."""
    columns = derived(past, table, staged.blanked(table, tombstones))
    if any(column.name in past.key for column in columns):
        session.run(f"DELETE FROM {past.table}")
    staged.blank(session, past.table, columns)
    for member, is_named in _members(past, table, tombstones):
        if not _is_shared(past, table, member):
            session.run(f"DELETE FROM {past.table} WHERE {is_named}")


def erase_namesakes(session: Session, past: Frozen, table: StagedTable, stones: Tombstones, model: Model | None) -> int:
    """In a union, another table may give a member the same key. One that the rebuilt `model` still has is such."""
    is_gone, count = "TRUE", 0
    if model:
        alive = f"SELECT {key_text(model.key)} FROM {model.table} WHERE is_current AND NOT (is_deleted OR is_inferred)"
        is_gone = f"{_key_text(past, model)} NOT IN ({alive} AND {listed(model.key[:1])} IS NOT NULL)"
    for member, is_named in _members(past, table, stones):
        if _is_shared(past, table, member):
            count += session.run(f"DELETE FROM {past.table} WHERE {is_named} AND {is_gone}")
    return count


def blank_changed(session: Session, past: Frozen, model: Model, old: str, columns: Sequence[Column]) -> int:
    """A member that the erasure has changed from `old` was made from the row, and so may its frozen states be."""
    changed, count = session.scratch(f"""
        SELECT DISTINCT {listed(model.key)} FROM {old} AS o
        ANTI JOIN {model.table} AS n ON {same_values(model.stored, "o", "n")}
    """)
    if count:
        is_changed = f"{_key_text(past, model)} IN (SELECT {key_text(model.key)} FROM {changed})"
        staged.blank(session, past.table, columns, is_changed)
    return count


def _key_text(past: Frozen, model: Model) -> str:
    columns = {folded(name): Column(name, type_) for name, type_ in past.types.items()}
    return key_text([columns[folded(part.name)] for part in model.key])


def _origins(past: Frozen, table: StagedTable, columns: Sequence[Column] | None) -> Iterator[Origin]:
    names = {folded(column.name) for column in columns or ()}
    for origin in (origin for origin in past.origins if origin.target == table.target):
        if columns is None or folded(table.name_now(origin.source_column, origin.renamings)) in names:
            yield origin


def _members(past: Frozen, table: StagedTable, tombstones: Tombstones) -> Iterator[tuple[list[Column], str]]:
    """The frozen columns that hold a forgotten key, with a condition that they do."""
    for key, digests in tombstones.keys.items():
        if member := _as_member(past, table, found(table.schema, key)):
            yield member, staged.among(table.target, member, digests)


def _as_member(past: Frozen, table: StagedTable, key: Sequence[Column]) -> list[Column] | None:
    """The parts of the dimension's key that are copies of all of the table's."""
    member = []
    for part in key:
        origins = _origins(past, table, staged.holders(table, part.name))
        if not (copies := [origin.column for origin in origins if origin.is_copy and origin.column in past.key]):
            return None
        member.append(Column(copies[0], past.types[copies[0]]))
    return member or None


def _is_shared(past: Frozen, table: StagedTable, member: Sequence[Column]) -> bool:
    names = {part.name for part in member}
    return any(origin.column in names and origin.target != table.target for origin in past.origins)
