"""Brings a staged table's columns in line with its source's, without losing any history."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import count

import structlog

from cdc_engine.changes import NUMBER, Column, TableSchema
from cdc_engine.errors import SourceError
from cdc_engine.sql import quote
from cdc_engine.staging import forgotten, numbers, tables
from cdc_engine.staging.tables import HISTORY, ROW_ID, StagedTable
from cdc_engine.warehouse.adapter import Session

log = structlog.get_logger()

_RESERVED = re.compile(r"_(seq|exists|existed|copy|copies|turn|cdc_.*)")


def check_names(source: str, schemas: Sequence[TableSchema]) -> None:
    """Refuse names that the warehouse could not keep apart."""
    remedy = "Leave the table out of `tables`."
    if twins := _twins([schema.name for schema in schemas]):
        raise SourceError(f"Two tables of source {source} would both be staged as {source}.{twins}.", remedy)
    for schema in schemas:
        names = [column.name for column in schema.columns]
        if twins := _twins(names):
            raise SourceError(f"{source}.{schema.name} has two columns named {twins}, but for case.", remedy)
        for name in names:
            if name.lower() in {own.name for own in (*HISTORY, ROW_ID)} or _RESERVED.fullmatch(name.lower()):
                raise SourceError(f"{source}.{schema.name} has a column {name}, a name the engine uses.", remedy)


def new_table(source: str, schema: TableSchema) -> StagedTable:
    return StagedTable(source, schema, tuple(map(numbers.stored, schema.columns)))


def evolve(session: Session, table: StagedTable, copy: StagedTable, now: int) -> StagedTable:
    """A renamed or retyped column keeps its past. One that goes, or that a cast would alter, stays in the history."""
    schema = copy.schema
    if schema == table.schema and copy.columns == table.columns and not table.renamed:
        return table

    def alter(action: str) -> None:
        for stored_table in (table.live, table.ended):
            session.run(f"ALTER TABLE {stored_table} {action}")

    def retype(name: str, type_: str, origin: str) -> None:
        # Even where every value fits, PostgreSQL may have no plain cast between the two types.
        alter(f"ALTER {quote(name)} TYPE {type_} USING TRY_CAST({quote(origin)} AS {type_})")

    def identity(column: Column, name: str | None) -> str | None:
        if schema.id and schema.id == table.schema.id and column.id:
            return column.id
        # After the mark comes the fingerprint of the key that a column is hashed with.
        return name and f"{name}#{column.id.partition('#')[2]}"

    pairs = zip(table.schema.columns, table.columns, strict=True)
    before = {identity(old, table.renamed.get(old.name, old.name)): stored for old, stored in pairs}
    columns, kept, added, recast = [], {}, [], {}
    for column, as_read in zip(schema.columns, copy.columns, strict=True):
        stored = before.get(identity(column, column.name))
        type_ = as_read.type
        if stored and column.type == NUMBER and stored.type.startswith("DECIMAL"):
            stores = (table.live, stored), (table.ended, stored), (copy.live, as_read)
            type_ = numbers.common(session, *stores) or type_
        if stored and _casts_exactly(session, table, stored, type_):
            kept[stored.name] = replace(column, type=type_)
            columns.append(kept[stored.name])
            if type_ != stored.type:
                retype(stored.name, type_, stored.name)
        else:
            columns.append(as_read)
            added.append(as_read)
            if stored:
                recast[as_read] = stored.name

    taken = {column.name.lower() for column in columns}
    dropped = {}
    for column in (*table.dropped, *table.columns):
        if column.name not in kept:
            names = (column.name if n == 0 else f"{column.name}_old{n}" for n in count())
            dropped[column.name] = replace(column, name=next(n for n in names if n.lower() not in taken))
            taken.add(dropped[column.name].name.lower())
    renames = {old: new.name for old, new in (kept | dropped).items() if old != new.name}
    _rename(alter, renames)
    for column in added:
        alter(f"ADD COLUMN {quote(column.name)} {column.type}")
    for column, name in recast.items():
        old_name = dropped[name].name
        retype(column.name, column.type, old_name)
        log.warning(
            "past values do not all fit the column's new type, and are rounded or NULL in it",
            table=table.target,
            column=column.name,
            originals_in=old_name,
        )

    evolved = replace(table, schema=schema, columns=tuple(columns), dropped=tuple(dropped.values()))
    renamings = [*table.renamings, renames] if renames else table.renamings
    evolved = replace(evolved, had_valid_time=table.retracts, renamed={}, renamings=renamings)
    if renames:
        evolved = replace(evolved, tombstones=table.tombstones + forgotten.follow_names(session, evolved))
    if {kept[name].name if name in kept else None for name in table.schema.key} != set(schema.key):
        evolved = replace(evolved, key_since=now)
        if not schema.key:
            alter(f"ADD COLUMN IF NOT EXISTS {ROW_ID.name} {ROW_ID.type}")
    tables.publish(session, evolved)
    tables.index(session, evolved)
    return evolved


def _rename(alter: Callable[[str], None], renames: dict[str, str]) -> None:
    # In two steps, because columns may swap names.
    for index, old in enumerate(renames):
        alter(f"RENAME COLUMN {quote(old)} TO _cdc_renamed_{index}")
    for index, new in enumerate(renames.values()):
        alter(f"RENAME COLUMN _cdc_renamed_{index} TO {quote(new)}")


def _casts_exactly(session: Session, table: StagedTable, column: Column, type_: str) -> bool:
    """Whether every stored value comes back from the other type as it was."""
    name = quote(column.name)
    altered = f"TRY_CAST(TRY_CAST({name} AS {type_}) AS {column.type}) IS DISTINCT FROM {name}"
    return type_ == column.type or not any(
        session.rows(f"SELECT 1 FROM {stored} WHERE {altered} LIMIT 1") for stored in (table.live, table.ended)
    )


def _twins(names: Sequence[str]) -> str | None:
    seen = set()
    for name in names:
        if name.lower() in seen:
            return name
        seen.add(name.lower())
    return None
