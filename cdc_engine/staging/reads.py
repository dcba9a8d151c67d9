"""A full read under way. It lands in a private copy of the table, a part at a time, and survives a kill.

Meanwhile the log's changes to the table are set aside, in the transactions that move the checkpoint.
Replayed over the copy, they bring it to the checkpoint exactly: a row that did not change was read
once, whenever its part was, and for a row that did change the log has the last word.

Where deleted rows are kept, the copy's ended table collects the keys that went for another reason
than a delete: a `where` that they miss, or a change of key.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.changes import Op, Position, Rows, Stray, TableChanges, TableSchema
from cdc_engine.connector import Division
from cdc_engine.sql import BEGINNING, listed, literal, quote
from cdc_engine.staging import evolve, tables, versions
from cdc_engine.staging.absent import UnknownRow
from cdc_engine.staging.intake import Intake
from cdc_engine.staging.ledger import UNPUBLISHED
from cdc_engine.staging.pending import PendingChanges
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
        session.run(f"DELETE FROM _cdc.{table} WHERE {_own(copy)}")
    if not keep_rows:
        session.run(f"DELETE FROM _cdc.rejects WHERE {_own(copy)} AND batch_id = {UNPUBLISHED.id}")
        tables.drop(session, copy)


def remainder(session: Session, copy: StagedTable, division: Division) -> Remainder:
    """What is left to read from a new snapshot. Starts the copy over if its parts cannot be built on."""
    done = session.rows(f'SELECT part, parts, layout, "rows" FROM _cdc.read_parts WHERE {_own(copy)}')
    numbers, rows = {part for part, *_ in done}, sum(count for *_, count in done)
    if done and copy.schema.capture == "log":
        if numbers >= set(range(min(parts for _, parts, *_ in done))):
            return Remainder([], rows)
        # Without a key, the log cannot tell which of the rows read at different instants it has overtaken.
        is_keyed = copy.schema.key and not copy.schema.key_is_declared
        if is_keyed and all(layout == division.layout for _, _, layout, _ in done):
            return Remainder(sorted(set(range(division.parts)) - numbers), rows)
    if done:
        with session.transaction():
            session.run(f"DELETE FROM _cdc.read_parts WHERE {_own(copy)}")
            session.run(f"DELETE FROM {copy.live}; DELETE FROM {copy.ended}")
    return Remainder(list(range(division.parts)), 0)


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
            first_id = (part << _PART_BITS) + intake.count
            intake.add(chunk)
            with intake.typed(UNPUBLISHED) as rows:
                keyed = (
                    rows if copy.schema.key else f"(SELECT *, {first_id} + row_number() OVER () AS _row_id FROM {rows})"
                )
                versions.add_first(session, intake.table, keyed)
            if chunk.misses and copy.spare:
                _add_misses(session, intake.table, chunk.misses)
        offset = position.offset if position else None
        row = (copy.target, part, division.parts, division.layout, offset, intake.count)
        session.run(f"INSERT INTO _cdc.read_parts VALUES ({', '.join(map(literal, row))})")
    return intake.table


def packed(copy: StagedTable, changes: TableChanges | None, positions: pa.Array) -> pa.Table:
    """A row for `_cdc.read_log`, less its number. No changes at all mark the log as broken off."""
    blob = None
    if changes:
        own = {"_op": changes.ops, "_position": positions.take(changes.transactions)}
        own |= {f"_cdc_absent {name}": mask for name, mask in changes.absent.items()}
        values = changes.rows.values
        metadata = {"strays": json.dumps(list(changes.rows.strays))}
        table = pa.table([*values.columns, *own.values()], [*values.column_names, *own], metadata=metadata)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(table)
        blob = sink.getvalue().to_pybytes()
    return pa.table({"target": [copy.target], "changes": pa.array([blob], pa.large_binary())})


def set_aside(session: Session, entries: str) -> None:
    """`entries` has the rows from `packed`, with a `number` that orders them."""
    highest = session.value("SELECT coalesce(max(number), 0) FROM _cdc.read_log")
    session.run(f"INSERT INTO _cdc.read_log SELECT target, {highest} + number, changes FROM {entries}")


def broken(session: Session) -> set[str]:
    return {target for (target,) in session.rows("SELECT target FROM _cdc.read_log WHERE changes IS NULL")}


def replay(session: Session, copy: StagedTable) -> StagedTable:
    """Bring a finished copy up to the checkpoint. Raises `UnknownRow` if it has to be read afresh."""
    query = f'SELECT min("position"), max("position") FROM _cdc.read_parts WHERE {_own(copy)}'
    ((first, last),) = session.rows(query)
    pending, is_mixed = PendingChanges(session, copy), first != last
    for changes in _set_aside_since(session, copy, first):
        # A part read later may hold another row under the key that a moved row's value would be sought by.
        if is_mixed and any((mask & (changes.ops == Op.MOVE)).any() for mask in changes.absent.values()):
            raise UnknownRow
        pending.add(changes, np.array([BEGINNING]), pa.nulls(1, pa.string()))
    pending.widen()
    if keeps_misses := copy.schema.keeps_deleted and copy.schema.key and copy.spare:
        for changes in _set_aside_since(session, copy, ""):
            _add_misses(session, pending.table, changes.rows.values.filter(changes.ops == Op.DELETE))
    if not pending:
        return copy
    # A row that moved between two parts' instants is there twice, and so is one that the log then inserts.
    if is_mixed:
        versions.end_superseded(session, pending.table, UNPUBLISHED)
    pending.apply(UNPUBLISHED)
    if is_mixed:
        versions.end_superseded(session, pending.table, UNPUBLISHED)
    if not keeps_misses:
        session.run(f"DELETE FROM {copy.ended}")
    return pending.table


def _add_misses(session: Session, copy: StagedTable, keys: pa.Table) -> None:
    # The key's type need not hold a key that was never staged, and rounding it would name another row.
    given = [f"TRY_CAST({quote(column.name)} AS {column.type})" for column in copy.key]
    unrounded = [
        f"TRY_CAST({quote(column.name)} AS DOUBLE) = CAST({cast} AS DOUBLE)"
        for column, cast in zip(copy.key, given, strict=True)
        if column.type.startswith("DECIMAL")
    ]
    with session.expose(keys) as name:
        session.run(f"""
            INSERT INTO {copy.ended} ({listed(copy.key)})
            SELECT {", ".join(given)} FROM {name} WHERE {" AND ".join(unrounded) or "TRUE"}
        """)


def _set_aside_since(session: Session, copy: StagedTable, offset: str) -> Iterator[TableChanges]:
    """The changes that the earliest part does not have, as if they were one transaction."""
    for (number,) in session.rows(f"SELECT number FROM _cdc.read_log WHERE {_own(copy)} ORDER BY number"):
        blob = session.value(f"SELECT changes FROM _cdc.read_log WHERE {_own(copy)} AND number = {number}")
        table = pa.ipc.open_stream(blob).read_all()
        skipped = pc.sum(pc.less(table["_position"], offset), min_count=0).as_py()
        strays = json.loads(table.schema.metadata[b"strays"])
        if not (table := table.slice(skipped)).num_rows:
            continue
        values = table.select(range(len(copy.columns)))
        rows = Rows(values, [Stray(row - skipped, column, text) for row, column, text in strays if row >= skipped])
        masks = {name.partition(" ")[2]: table[name].to_numpy() for name in table.column_names[len(copy.columns) + 2 :]}
        absent = {name: mask for name, mask in masks.items() if mask.any()}
        yield TableChanges(rows, table["_op"].to_numpy(), np.zeros(table.num_rows, np.int64), absent)


def _own(copy: StagedTable) -> str:
    return f"target = {literal(copy.target)}"
