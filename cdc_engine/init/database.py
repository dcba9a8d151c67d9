"""Surveys a database: which tables can be read, under what names, and how they refer to each other."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase

from cdc_engine.changes import Column, TableSchema
from cdc_engine.connector import Outline, Outlining, SourceSpec, raise_first
from cdc_engine.errors import ConfigError, SourceError
from cdc_engine.init import capture, meanings
from cdc_engine.init.concealment import conceal
from cdc_engine.init.draft import Draft, Link, Table
from cdc_engine.init.meanings import fits
from cdc_engine.init.namesakes import namesakes
from cdc_engine.init.words import Namespace, identifier, snake
from cdc_engine.runtime.sources import connector_for
from cdc_engine.staging import evolve, numbers


def survey(spec: SourceSpec) -> Draft:
    with closing(connector_for(spec)) as connector:
        if not isinstance(connector, Outlining):
            raise ConfigError(f"The connector of source {spec.name} cannot list tables.", "Write cdc.yaml by hand.")
        outlines, has_log = connector.outline(), connector.has_log
    draft = Draft()
    found = _named(outlines, draft)
    findings, schemas = capture.trial(spec, found, "compare")
    raise_first(finding for finding in findings if not finding.table)
    faults = {finding.table: finding for finding in reversed(findings) if finding.is_error}
    for table, outline in found.items():
        if fault := faults.get(table.name):
            draft.left_out.append(f"{fault.problem} {fault.advice}")
        elif table.name in schemas and _describe(table, schemas[table.name], outline, draft):
            draft.tables.append(table)
    found = {table: found[table] for table in draft.tables}
    if any(outline.references for outline in outlines):
        _link(found)
    else:
        _guess_links(draft)
    for table in () if has_log else draft.tables:
        texts = (name for name, type_ in table.types.items() if type_ == "VARCHAR")
        table.textual_times = {name for name in texts if meanings.TIME.search(snake(name))}
    conceal(draft.tables)
    capture.choose(spec, found, draft, has_log=has_log)
    return draft


def _named(outlines: Sequence[Outline], draft: Draft) -> dict[Table, Outline]:
    """A table keeps its name if that is easy to write, and no other has it."""
    names, tables = Namespace(), {}
    for outline in sorted(outlines, key=lambda each: (not each.visible, not _is_easy(each.name))):
        qualified = f"{outline.schema}.{outline.name}"
        # `tables` has no way to escape a wildcard, and `?` matches the least.
        origin = (outline.name if outline.visible else qualified).replace("*", "?")
        if outline.fault or (not _is_easy(outline.name) and _count(origin, outlines) > 1):
            draft.left_out.append(f"{qualified}: {outline.fault or 'Its name, as a pattern, matches another table.'}")
            continue
        own = outline.name if _is_easy(outline.name) else identifier(outline.name, "table")
        name = names.take(own, "" if outline.visible else identifier(qualified, "table"))
        tables[Table(name, {} if name == origin else {"from": origin})] = outline
    return tables


def _is_easy(name: str) -> bool:
    return bool(re.fullmatch(r"[^\W\d]\w*", name))


def _count(origin: str, outlines: Iterable[Outline]) -> int:
    pattern = origin.replace("[", "[[]")
    return sum(
        (each.visible and fnmatchcase(each.name, pattern)) or fnmatchcase(f"{each.schema}.{each.name}", pattern)
        for each in outlines
    )


def _describe(table: Table, schema: TableSchema, outline: Outline, draft: Draft) -> bool:
    """False if it cannot be staged."""
    refused = _refused(schema)
    table.types = {column.name: numbers.stored(column).type for column in schema.columns if column.name not in refused}
    if not table.types or not table.types.keys() >= set(schema.key):
        draft.left_out.append(f"{table.name}: The warehouse cannot have columns called {', '.join(refused)}.")
        return False
    if refused:
        table.options["exclude"] = list({name.lower(): name for name in refused}.values())
        table.comments.append(f"The engine uses these names, or cannot tell them apart: {', '.join(refused)}.")
    table.required = {*outline.required, *schema.key} & table.types.keys()
    table.key = schema.key or next((names for names in outline.unique if table.required.issuperset(names)), ())
    if table.key != schema.key:
        table.options["key"] = list(table.key)
    return True


def _refused(schema: TableSchema) -> list[str]:
    def is_refused(columns: Sequence[Column]) -> bool:
        try:
            evolve.check_names("", [replace(schema, columns=tuple(columns))])
        except SourceError:
            return True
        return False

    names = [column.name for column in schema.columns] if is_refused(schema.columns) else []
    return [name for name in names if is_refused([c for c in schema.columns if c.name.lower() == name.lower()])]


def _link(found: Mapping[Table, Outline]) -> None:
    """MySQL and SQLite let a foreign key refer to columns that are not unique, where a join would multiply rows."""
    by_place = {(outline.schema, outline.name): table for table, outline in found.items()}
    for table, outline in found.items():
        for reference in outline.references:
            if not (parent := by_place.get((reference.schema, reference.table))):
                continue
            columns, theirs = _spelt(table, reference.columns), _spelt(parent, reference.parent_columns)
            is_unique = any(key and set(key) <= set(theirs) for key in (parent.key, *found[parent].unique))
            is_new = all((link.columns, link.parent) != (columns, parent) for link in table.links)
            if is_unique and is_new and len(columns) == len(theirs) == len(reference.columns):
                table.links.append(Link(columns, parent, theirs, reference.is_enforced))
        order = list(table.types)
        table.links.sort(key=lambda link: sorted(map(order.index, link.columns)))


def _guess_links(draft: Draft) -> None:
    """Each leads to a key, so a wrong one still multiplies no rows."""
    for table in draft.tables:
        table.links = [
            link
            for link in namesakes(table, draft.tables)
            if all(fits(table.types[own], link.parent.types[other]) for own, other in link.pairs)
        ]
    if any(table.links for table in draft.tables):
        draft.warnings.append("The source declares no foreign keys, so the models join tables by their columns' names.")


def _spelt(table: Table, names: Iterable[str]) -> tuple[str, ...]:
    """Those that the table will have, in its own case."""
    own = {name.lower(): name for name in table.types}
    return tuple(own[name.lower()] for name in names if name.lower() in own)
