"""Erases keys or columns of a table from all of the warehouse, and leaves tombstones that keep them out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypedDict

from cdc_engine.changes import Column
from cdc_engine.config.project import Project
from cdc_engine.config.tombstones import Tombstones, named
from cdc_engine.erasure import keys, modelled, staged
from cdc_engine.erasure.readers import need_all_models
from cdc_engine.errors import ConfigError, suggest
from cdc_engine.shaping import options
from cdc_engine.sql import literal, quote
from cdc_engine.staging import forgotten, reads, tables
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform import records
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.kinds import frozen
from cdc_engine.transform.transformer import Rounds
from cdc_engine.warehouse.adapter import Session


class Wish(NamedTuple):
    table: str
    keys: Sequence[str]
    columns: Sequence[str]


class Forgetting(TypedDict):
    table: str
    columns: list[str]
    """Those that become NULL. If there are none, whole rows go."""
    current_rows: int
    old_versions: int
    rejects: int
    models: list[str]
    emptied: list[str]
    """The models among those that cannot be rebuilt for now."""
    stays: list[str]
    """Related data that is not erased, in words."""


def plan(session: Session, project: Project, graph: Graph, wish: Wish) -> Forgetting:
    need_all_models(session, project)
    table = _table(session, project, wish.table)
    tombstones, spellings = _tombstones(project, table, wish)
    columns = staged.blanked(table, tombstones)
    is_hit = staged.has_values(columns) if columns else staged.is_forgotten(table, tombstones)
    rejects = staged.telling_rejects(session, project, table, tombstones)
    models, known = modelled.reached(session, graph, [table.target]), records.load(session)
    return Forgetting(
        table=table.target,
        columns=[column.name for column in columns],
        current_rows=int(session.value(f"SELECT count(*) FROM {table.live} WHERE {is_hit}")),
        old_versions=int(session.value(f"SELECT count(*) FROM {table.ended} WHERE {is_hit}")),
        rejects=int(session.value(f"SELECT count(*) FROM _cdc.rejects WHERE {rejects}")),
        models=models,
        emptied=[name for name in models if name in known and known[name].built and known[name].state != "current"],
        stays=list(_related(session, table, columns, spellings)),
    )


def carry_out(session: Session, rounds: Rounds, project: Project, graph: Graph, wish: Wish) -> Forgetting:
    settle(session, rounds, project, graph)
    forgetting, table = plan(session, project, graph, wish), _table(session, project, wish.table)
    forgotten.add(session, table.target, new := _tombstones(project, table, wish)[0])
    return forgetting | {"emptied": _erase(session, rounds, project, graph, [(table, new)])}


def unsettled(session: Session, project: Project) -> list[tuple[StagedTable, Tombstones]]:
    """The tables in which a restore may have brought back what there are tombstones for."""
    known = forgotten.load(session)
    return [
        (table, known[table.target])
        for table in (tables.load(session) if known else ())
        if table.target in known and table.tombstones != len(known[table.target])
        if table.source in project.sources or not project.server
    ]


def settle(session: Session, rounds: Rounds, project: Project, graph: Graph) -> None:
    found = unsettled(session, project)
    for table in (table for table, _ in found if table.state == "loading"):
        reads.end(session, table)
    loaded = [(table, tombstones) for table, tombstones in found if table.state != "loading"]
    # Apart, since the members that a key has fed are told by what its loss changes.
    by_key = [(table, Tombstones(keys=both.keys)) for table, both in loaded if both.keys]
    by_column = [(table, Tombstones(columns=both.columns)) for table, both in loaded if both.columns]
    for erased in filter(None, [by_key, by_column]):
        _erase(session, rounds, project, graph, erased)


def _erase(session: Session, rounds: Rounds, project: Project, graph: Graph, erased: modelled.Erased) -> list[str]:
    """Returns the models that were emptied."""
    need_all_models(session, project)
    rounds(())
    known = forgotten.load(session)
    for table, tombstones in erased:
        staged.erase(session, project, table, tombstones)
        every = known[table.target]
        tables.save(session, replace(table, schema=options.forgetting(table.schema, every), tombstones=len(every)))
    return modelled.erase(session, rounds, graph, erased)


def _table(session: Session, project: Project, name: str) -> StagedTable:
    known = {table.target.lower(): table for table in tables.load(session) if table.state != "loading"}
    if not (table := known.get(name.lower())):
        remedy = suggest(name, known, "Name it as source.table; the models follow. `cdc status` lists the tables.")
        raise ConfigError(f"There is no staged table `{name}`.", remedy)
    if project.server and table.source not in project.sources:
        raise ConfigError(f"Source {table.source} is not in this project.", "Use a project file that has it.")
    return table


def _tombstones(project: Project, table: StagedTable, wish: Wish) -> tuple[Tombstones, list[keys.Spelling]]:
    if bool(wish.keys) == bool(wish.columns):
        raise ConfigError("Say what to forget.", "Give either --key or --column.")
    if wish.columns:
        columns = [_column(table, name) for name in wish.columns]
        # One that only the history has may share its id with the one that took its place.
        found = (named(table.schema, column) if column in table.columns else (column.name, "") for column in columns)
        return Tombstones(columns=frozenset(found)), []
    if not table.schema.key:
        raise ConfigError(f"{table.target} has no key.", "Give it a `key` and run once, or forget a --column.")
    spellings = keys.spellings(project, table, [keys.parts_of(text, table) for text in wish.keys])
    digests = frozenset(each for spelling in spellings for each in keys.digests(project, table.target, spelling))
    return Tombstones({tuple(named(table.schema, part) for part in table.key): digests}), spellings


def _column(table: StagedTable, name: str) -> Column:
    known = {column.name.lower(): column for column in (*table.dropped, *table.columns)}
    if not (column := known.get(name.lower())):
        raise ConfigError(
            f"{table.target} has no column `{name}`.", suggest(name, known, f"It has {', '.join(known)}.")
        )
    if column.name in (*table.schema.key, table.schema.cursor, table.schema.valid_time):
        raise ConfigError(
            f"{table.target} is captured by its column {column.name}, as its key, `cursor` or `valid_time`.",
            "Forget whole rows with --key, or `hash` the column and then forget its earlier values, in "
            f"{column.name}_old1.",
        )
    return column


def _related(
    session: Session, table: StagedTable, columns: Sequence[Column], spellings: Sequence[keys.Spelling]
) -> Iterator[str]:
    """Staging knows no foreign keys, so this goes by the names of columns."""
    names = [re.escape(column.name) for column in columns]
    if len(table.key) == 1 and spellings:
        part, stem = re.escape(table.key[0].name), re.escape(re.sub("(?i)(ies|es|s|y)$", "", table.name))
        names = [rf"(.*_)?{stem}\w{{0,3}}_?{part}", *([rf"(.*_)?{part}"] if part.lower() != "id" else [])]
    values = ", ".join(literal(str(spelling.values[0][0].as_py())) for spelling in spellings)
    for other in (other for other in tables.load(session) if other.state != "loading" and names):
        for column in other.columns:
            is_itself = other.target == table.target and column in (*columns, *table.key)
            if re.fullmatch("|".join(names), column.name, re.IGNORECASE) and not is_itself:
                test = f"IN ({values})" if values else "IS NOT NULL"
                query = f"SELECT count(*) FROM {other.history} WHERE CAST({quote(column.name)} AS VARCHAR) {test}"
                if count := session.value(query):
                    what = "this key" if values else "a value"
                    yield f"{count:,} version{'s' * (count > 1)} of {other.target} with {what} in {column.name}"
    for past in frozen.load(session).values() if spellings else ():
        if modelled.derived(past, table) and not modelled.is_traced(past, table):
            yield f"whatever {past.name} took from the row before the last prune, in members that no longer use it"
    yield "the files that it came in" if table.schema.capture == "file" else "the source's own data"
    yield "backups and exports that were made before"
