"""A full read under way. It lands in a private copy of the table, a part at a time, and survives a kill.

Where a row does not go just because the read lacks it, the copy's ended table collects the keys that do go:
those that miss a `where`, have changed, or were found to be deleted.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from cdc_engine.changes import Position, Rows, TableSchema
from cdc_engine.connector import Division
from cdc_engine.sql import listed, literal, quote
from cdc_engine.staging import evolve, tables, unheld, versions
from cdc_engine.staging.intake import Intake
from cdc_engine.staging.ledger import UNPUBLISHED
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session

_PART_BITS = 36
"""Each part of a keyless table numbers its rows from its own index, shifted by this much."""


class Remainder(NamedTuple):
    parts: list[int]
    rows_so_far: int


def begin(session: Session, source: str, schema: TableSchema, *, is_first: bool) -> StagedTable:
    """A first read's copy is the table itself, unpublished, so that its rows are written only once."""
    copy = replace(evolve.new_table(source, schema), state="loading", spare=not is_first)
    tables.create(session, copy)
    tables.save(session, copy)
    return copy


def end(session: Session, copy: StagedTable, *, keep_rows: bool = False) -> None:
    for table in ("read_parts", "read_log"):
        session.run(f"DELETE FROM _cdc.{table} WHERE {own(copy)}")
    if not keep_rows:
        session.run(f"DELETE FROM _cdc.rejects WHERE {own(copy)} AND batch_id = {UNPUBLISHED.id}")
        tables.drop(session, copy)


def earlier_layout(session: Session, copy: StagedTable) -> str | None:
    layout: str | None = session.value(f"SELECT any_value(layout) FROM _cdc.read_parts WHERE {own(copy)}")
    return layout


def remainder(session: Session, copy: StagedTable, division: Division) -> Remainder:
    """What is left to read from a new snapshot. Starts the copy over if its parts cannot be built on."""
    done = session.rows(f'SELECT part, parts, layout, "rows" FROM _cdc.read_parts WHERE {own(copy)}')
    numbers, rows = {part for part, *_ in done}, sum(count for *_, count in done)
    if done and copy.schema.is_followed:
        if numbers >= set(range(min(parts for _, parts, *_ in done))):
            return Remainder([], rows)
        # Without a key, the log cannot tell which of the rows read at different instants it has overtaken.
        is_keyed = copy.schema.key and not copy.schema.key_is_declared
        if is_keyed and all(layout == division.layout for _, _, layout, _ in done):
            return Remainder(sorted(set(range(division.parts)) - numbers), rows)
    if done:
        start_over(session, copy)
    return Remainder(list(range(division.parts)), 0)


def start_over(session: Session, copy: StagedTable) -> None:
    with session.transaction():
        session.run(f"DELETE FROM _cdc.read_parts WHERE {own(copy)}")
        session.run(f"DELETE FROM {copy.live}; DELETE FROM {copy.ended}")


def store_part(
    session: Session,
    copy: StagedTable,
    division: Division,
    part: int,
    position: Position | None,
    chunks: Iterable[Rows],
) -> StagedTable:
    """Returns the copy, which the rows may have widened. Parts that cannot widen it may be stored at once."""
    intake = Intake(session, copy)
    with session.transaction():
        for chunk in chunks:
            add_chunk(session, intake, chunk, part=part)
        _record(session, copy, part, division, position, intake.count)
    return intake.table


def add_chunk(session: Session, intake: Intake, chunk: Rows, *, part: int = 0, keep: str = "TRUE") -> None:
    first_id = (part << _PART_BITS) + intake.count
    intake.add(chunk)
    with intake.typed(UNPUBLISHED) as rows:
        number = "" if intake.table.schema.key else f", {first_id} + row_number() OVER () AS _row_id"
        versions.add_first(session, intake.table, f"(SELECT *{number} FROM {rows} WHERE {keep})")
    if chunk.misses and intake.table.spare:
        add_misses(session, intake.table, chunk.misses)


def record_subset(session: Session, copy: StagedTable, position: Position | None) -> None:
    """The copy has only some of the rows. It counts as the first of two parts, so no later read builds on it."""
    _record(session, copy, 0, Division(2, "a subset", None), position, 0)


def _record(
    session: Session, copy: StagedTable, part: int, division: Division, position: Position | None, rows: int
) -> None:
    row = (copy.target, part, division.parts, division.layout, position.offset if position else None, rows)
    session.run(f"INSERT INTO _cdc.read_parts VALUES ({', '.join(map(literal, row))})")


def add_misses(session: Session, copy: StagedTable, keys: pa.Table) -> None:
    # The key's type need not hold a key that was never staged, and rounding it would name another row.
    given = [f"TRY_CAST({quote(column.name)} AS {column.type})" for column in copy.key]
    unrounded = [
        f"TRY_CAST({quote(column.name)} AS DOUBLE) = CAST({cast} AS DOUBLE)"
        for column, cast in zip(copy.key, given, strict=True)
        if column.type.startswith("DECIMAL")
    ]
    with session.expose(unheld.with_stand_ins(session, keys)) as name:
        session.run(f"""
            INSERT INTO {copy.ended} ({listed(copy.key)})
            SELECT {", ".join(given)} FROM {name} WHERE {" AND ".join(unrounded) or "TRUE"}
        """)


def own(copy: StagedTable) -> str:
    return f"target = {literal(copy.target)}"
