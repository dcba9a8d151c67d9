"""Erases a table's tombstones from staging: its versions, its rejects and all that is kept beside them."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import product

import pyarrow as pa

from cdc_engine.changes import Column
from cdc_engine.config.audit import sum_of
from cdc_engine.config.project import Project
from cdc_engine.config.tombstones import Tombstones, found
from cdc_engine.erasure import keys
from cdc_engine.extracts import plain
from cdc_engine.files import marks
from cdc_engine.files.incoming import QUOTED_VALUE
from cdc_engine.sql import literal, quote
from cdc_engine.staging import reads, tables
from cdc_engine.staging.forgotten import digest
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


def blanked(table: StagedTable, tombstones: Tombstones) -> list[Column]:
    """With the columns that hold their values from before a hash, a change of type or a drop."""
    names = {column.name for column in tombstones.blanked(table.schema)} | {name for name, _ in tombstones.columns}
    return list(dict.fromkeys(column for name in sorted(names) for column in holders(table, name)))


def holders(table: StagedTable, name: str) -> list[Column]:
    """The column, and those in which the history has its earlier values."""
    present = [column for column in table.columns if column.name.lower() == name.lower()]
    former = [rf"{re.escape(each)}(_old\d+)+" for column in present for each in table.former_names(column.name)]
    own = re.compile("|".join([rf"{re.escape(name)}(_old\d+)*", *former]), re.IGNORECASE)
    return present + [column for column in table.dropped if own.fullmatch(column.name)]


def is_forgotten(table: StagedTable, tombstones: Tombstones) -> str:
    """A condition on the table's versions."""
    tests = [
        among(table.target, columns, digests)
        for key, digests in tombstones.keys.items()
        for columns in product(*(holders(table, part.name) for part in _then(table, key)))
        if columns
    ]
    return f"({' OR '.join(tests) or 'FALSE'})"


def among(target: str, key: Sequence[Column], digests: Collection[str]) -> str:
    return f"{digest(target, key)} IN ({', '.join(map(literal, sorted(digests)))})"


def has_values(columns: Sequence[Column]) -> str:
    return f"({' OR '.join(f'{quote(column.name)} IS NOT NULL' for column in columns) or 'FALSE'})"


def blank(session: Session, relation: str, columns: Sequence[Column], rows: str = "TRUE") -> None:
    if columns:
        nulls = ", ".join(f"{quote(column.name)} = NULL" for column in columns)
        session.run(f"UPDATE {relation} SET {nulls} WHERE {has_values(columns)} AND {rows}")


def telling_rejects(session: Session, project: Project, table: StagedTable, tombstones: Tombstones) -> str:
    """A condition on `_cdc.rejects`. A file's malformed line may be anyone's, and have any value."""
    own = f"target = {literal(table.target)}"
    if table.schema.capture == "file":
        return f"{own} AND raw IS NOT NULL"
    starts = [literal(f"column {column.name} holds ") for column in blanked(table, tombstones)]
    tests = [f"starts_with(reason, {start})" for start in starts]
    if origins := list(_origins(session, project, table, tombstones)):
        tests.append(f"origin IN ({', '.join(map(literal, origins))})")
    return f"{own} AND ({' OR '.join(tests) or 'FALSE'})"


def erase(session: Session, project: Project, table: StagedTable, tombstones: Tombstones) -> None:
    own, rejects = f"target = {literal(table.target)}", telling_rejects(session, project, table, tombstones)
    for copy in tables.load(session, spares=True):
        if copy.spare and copy.target == table.target:
            reads.end(session, copy)
    for stored in (table.live, table.ended):
        if tombstones.keys:
            session.run(f"DELETE FROM {stored} WHERE {is_forgotten(table, tombstones)}")
        blank(session, stored, blanked(table, tombstones))
    if table.schema.capture == "file":
        quoted = literal(QUOTED_VALUE)
        session.run(f"UPDATE _cdc.rejects SET raw = NULL, reason = regexp_replace(reason, {quoted}, '') WHERE {own}")
        session.run(f"UPDATE _cdc.files SET problem = regexp_replace(problem, {quoted}, '') WHERE {own}")
        if sums := [literal(sum_of(name)) for name in _summed(project, table, blanked(table, tombstones))]:
            session.run(f"DELETE FROM _cdc.audits WHERE {own} AND measure IN ({', '.join(sums)})")
        for digests in tombstones.keys.values():
            marks.remove(session, table, among(table.target, table.key, digests))
    else:
        session.run(f"DELETE FROM _cdc.rejects WHERE {rejects}")
    if tombstones.columns:
        session.run(f"DELETE FROM _cdc.digests WHERE {own}")


def _summed(project: Project, table: StagedTable, columns: Sequence[Column]) -> list[str]:
    """These columns, and as the table's audit spells them."""
    source = project.sources.get(table.source)
    options = source.tables.get(table.name) if source else None
    names = [*(column.name for column in columns), *(options.audit.sum if options and options.audit else ())]
    return [name for name in names if plain(name) in {plain(column.name) for column in columns}]


def _then(table: StagedTable, key: Sequence[tuple[str, str]]) -> list[Column]:
    return found(replace(table.schema, columns=(*table.dropped, *table.columns)), key)


def _origins(session: Session, project: Project, table: StagedTable, tombstones: Tombstones) -> Iterator[str]:
    """A reject from a database has its row's key as JSON."""
    if not (tombstones.keys and table.schema.key):
        return
    rows = session.rows(f"SELECT DISTINCT origin FROM _cdc.rejects WHERE target = {literal(table.target)}")
    parsed = {origin: parts for (origin,) in rows if len(parts := json.loads(origin)) == len(table.key)}
    if not parsed:
        return
    order = [table.schema.key.index(part.name) for part in table.key]
    texts = [[list(parts.values())[index] for parts in parsed.values()] for index in order]
    spelling = keys.Spelling(table.key, pa.table(texts, names=[part.name for part in table.key]))
    wanted = frozenset().union(*tombstones.keys.values())
    pairs = zip(parsed, keys.digests(project, table.target, spelling), strict=True)
    yield from (origin for origin, each in pairs if each in wanted)
