"""Erases keys or columns of a table from all of the warehouse, and leaves tombstones that keep them out."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypedDict

from cdc_engine.changes import Column
from cdc_engine.config.project import Project
from cdc_engine.config.tombstones import Tombstones, named
from cdc_engine.erasure import kept, keys, modelled, staged
from cdc_engine.erasure.readers import need_all_models
from cdc_engine.errors import ConfigError, ModelError, suggest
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
    frozen: list[str]
    """Dimensions' columns whose values from before the last prune go for all members."""
    stays: list[str]
    """Related data that is not erased, in words."""


def plan(session: Session, project: Project, graph: Graph, wish: Wish) -> Forgetting:
    need_all_models(session, project)
    table = _table(session, project, wish.table)
    tombstones, spellings = _tombstones(project, table, wish)
    columns = staged.blanked(table, tombstones)
    _refuse_unpadded(session, table, spellings)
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
        frozen=list(_lost_to_all(session, table, tombstones, known)),
        stays=list(_related(session, table, columns, spellings)),
    )


def carry_out(session: Session, rounds: Rounds, project: Project, graph: Graph, wish: Wish) -> Forgetting:
    settle(session, rounds, project, graph)
    need_all_models(session, project)
    level, table = rounds(()), _table(session, project, wish.table)
    for past in frozen.load(session).values() if wish.keys else ():
        record = level.after.get(past.name)
        if record and record.state != "current" and kept.untraceable(past, table, ()):
            raise ModelError(
                f"Nothing was erased, since model {record.name} is not up to date: {record.cause.rstrip('.')}.",
                "Only a rebuild shows what it kept of the row through a prune. Let it catch up first.",
            )
    forgetting = plan(session, project, graph, wish)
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
        need_all_models(session, project)
        rounds(())
        _erase(session, rounds, project, graph, erased)


def _erase(session: Session, rounds: Rounds, project: Project, graph: Graph, erased: modelled.Erased) -> list[str]:
    """Follows a round, so that the erasure is all that changes the models. Returns those that were emptied."""
    known = forgotten.load(session)
    for table, tombstones in erased:
        staged.erase(session, project, table, tombstones)
        every = known[table.target]
        tables.save(session, replace(table, schema=options.forgetting(table.schema, every), tombstones=len(every)))
    return modelled.erase(session, rounds, graph, erased)


def _table(session: Session, project: Project, name: str) -> StagedTable:
    known = {table.target.lower(): table for table in tables.load(session)}
    if not (table := known.get(name.lower())):
        remedy = suggest(name, known, "Name it as source.table; the models follow. `cdc status` lists the tables.")
        raise ConfigError(f"There is no staged table `{name}`.", remedy)
    if table.state == "loading":
        raise ConfigError(f"The first load of {table.target} is not finished.", "Let `cdc run` finish it first.")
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


def _refuse_unpadded(session: Session, table: StagedTable, spellings: Sequence[keys.Spelling]) -> None:
    """A char(n) is staged with spaces that nobody sees, so the key as it looks would erase nothing."""
    for spelling, part in product(spellings, (part for part in table.key if part.type == "VARCHAR")):
        name, given = quote(part.name), str(spelling.values[part.name][0].as_py())
        query = f"SELECT DISTINCT {name} FROM {table.history} WHERE rtrim({name}) = {literal(given.rstrip(' '))}"
        if (alike := [value for (value,) in session.rows(query)]) and given not in alike:
            raise ConfigError(
                f"{table.target} has no {part.name} `{given}`, but it has `{alike[0]}`.",
                "Give the key in quotes, with the same spaces at its end.",
            )


def _lost_to_all(
    session: Session, table: StagedTable, tombstones: Tombstones, known: Mapping[str, records.Record]
) -> Iterator[str]:
    for name, past in frozen.load(session).items():
        lost = kept.derived(past, table, staged.blanked(table, tombstones))
        if any(column.name in past.key for column in lost):
            lost = [Column(column, type_) for column, type_ in past.types.items()]
        elif tombstones.keys:
            is_built = name in known and known[name].built
            present = session.read(f"SELECT * FROM {known[name].table} LIMIT 0").column_names if is_built else []
            lost = kept.untraceable(past, table, present)
        yield from (f"{name}.{column.name}" for column in lost)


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
    for other in (other for other in tables.load(session) if table.schema.id and other.name != table.name):
        if (other.source, other.schema.id) == (table.source, table.schema.id):
            yield f"what {other.target} has, which is the same table under another name"
    for past in frozen.load(session).values() if spellings else ():
        if kept.fed(past, table) and not kept.is_traced(past, table):
            yield f"whatever {past.name} took from the row before the last prune, in members that no longer use it"
    yield "the files that it came in" if table.schema.capture == "file" else "the source's own data"
    yield "backups and exports that were made before"
