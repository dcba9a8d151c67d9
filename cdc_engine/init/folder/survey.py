"""From a folder's listing to its tables."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import NamedTuple

from cdc_engine.changes import Column, TableSchema
from cdc_engine.errors import SourceError
from cdc_engine.extracts import Folder, FolderSpec, Layout, SeveralSheets, StillWritten, Unreadable, plain
from cdc_engine.init import meanings
from cdc_engine.init.concealment import conceal
from cdc_engine.init.draft import Draft, Table, some
from cdc_engine.init.folder import groups, keys, naming, types
from cdc_engine.init.folder.groups import Group
from cdc_engine.init.folder.profile import Profile, header_of, profile_of
from cdc_engine.runtime.sources import folder_for
from cdc_engine.staging.evolve import check_names
from cdc_engine.warehouse.adapter import Session
from cdc_engine.warehouse.embedded import DuckDBWarehouse

DEPTH = 5
_VALUE = re.compile(r"(?!(19|20)\d\d(-\d\d)?$)-?\d[-\d.,/: t]*")
"""A number or a date, but no year or month, which may well head a column."""


class _Plan(NamedTuple):
    group: Group
    layout: Layout


def survey(spec: FolderSpec, patterns: Sequence[str]) -> Draft:
    draft = Draft()
    with closing(folder_for(spec)) as folder, closing(DuckDBWarehouse(None, "UTC")) as scratch:
        listing, session = folder.list(DEPTH, ()), scratch.session()
        data = [file for file in listing if groups.is_data(file.name)]
        if not data:
            remedy = "Put at least one CSV, JSON Lines, Parquet or Excel file there."
            raise SourceError(f"The folder of source {spec.name} has no file of data.", remedy)
        try:
            plans = [plan for group in groups.groups(data, listing) for plan in _plans(folder, group, draft)]
            tables = dict(zip(map(Table, groups.titles([plan.group for plan in plans])), plans, strict=True))
            profiles = {}
            for table, plan in tables.items():
                if not patterns or any(fnmatchcase(table.name, pattern.lower()) for pattern in patterns):
                    others = {meanings.entity(other.name) for other in tables if other is not table}
                    try:
                        profiles[table] = _fill(session, folder, table, plan, others, draft)
                    except Unreadable as error:
                        draft.left_out.append(_refusal(plan.group, error))
        except StillWritten:
            raise SourceError(f"A file of source {spec.name} went while it was being read.", "Try again.") from None
        if patterns and not (profiles or draft.left_out):
            draft.left_out.append(f"Its files make the tables {some(table.name for table in tables)}.")
        for table in profiles:
            table.links = list(keys.links_of(session, table, profiles))
    draft.tables = list(profiles)
    naming.tidy(draft.tables)
    conceal(draft.tables)
    draft.comments.append(
        "Every row of the present files fits these types and keys. A later value that does not is a reject; see "
        "`cdc rejects`. A `full` file is the whole table, so what it lacks is deleted."
    )
    return draft


def _plans(folder: Folder, group: Group, draft: Draft, layout: Layout | None = None) -> Iterator[_Plan]:
    """A group is split where its files have other columns, and a workbook by its sheets."""
    layout = layout or Layout()
    headers, faults = {}, []
    for file in group.files:
        try:
            headers[file] = header_of(folder, file, layout)
        except SeveralSheets as doubt:
            for sheet in doubt.sheets:
                own = group._replace(title=f"{group.title}/{sheet}", options=group.options | {"sheet": sheet})
                yield from _plans(folder, own, draft, replace(layout, sheet=sheet))
            return
        except Unreadable as error:
            faults.append((file, error))
    headers = {file: names for file, names in headers.items() if names}
    if not headers:
        fault = faults[0][1] if faults else Unreadable("it is empty", "Add its table once it has columns.")
        draft.left_out.append(_refusal(group, fault))
        return
    first = next(iter(headers.values()))
    if not first[1:] and re.search(r" .* |\d{3}", first[0]):
        draft.left_out.append(_refusal(group, Unreadable("it has no delimiter", "For fixed width, give `widths`.")))
        return
    if any(_VALUE.fullmatch(name) for name in first):
        layout = replace(layout, header=tuple(f"column_{n + 1}" for n in range(len(first))))
    elif any(not _are_alike(*pair) for pair in pairwise(headers.values())):
        for file in headers:
            yield _Plan(groups.alone(file)._replace(options=groups.alone(file).options | _sheet(layout)), layout)
        return
    draft.warnings += [f"{file.name} will be held: {error.problem}. {error.remedy}" for file, error in faults]
    yield _Plan(group._replace(files=list(headers)), layout)


def _sheet(layout: Layout) -> dict[str, str]:
    return {"sheet": layout.sheet} if layout.sheet else {}


def _are_alike(one: Sequence[str], other: Sequence[str]) -> bool:
    return 2 * len(set(map(plain, one)) & set(map(plain, other))) > min(len(one), len(other))


def _refusal(group: Group, error: Unreadable) -> str:
    return f"{some((file.name for file in group.files), 2)}: {error.problem.rstrip('.')}. {error.remedy}"


def _fill(session: Session, folder: Folder, table: Table, plan: _Plan, others: set[str], draft: Draft) -> Profile:
    group, layout = plan
    profile = profile_of(session, folder, group.files, layout)
    flag = keys.flag_of(session, profile)
    table.options |= group.options
    table.comments += filter(None, [group.comment])
    if isinstance(layout.header, tuple):
        table.options["header"] = list(layout.header)
        table.comments.append("The first line looks like a row, so the columns are numbered. Name them in `header`.")
    chosen = types.choose(table, folder, group.files, layout, profile)
    table.types = dict.fromkeys(profile.common, "VARCHAR") | types.declared(chosen)
    nulls = set(table.options.get("null_values", ()))
    table.required = {name for name, own in profile.spellings.items() if not (own.empty or own.nulls & nulls)}
    table.key = keys.key_of(session, table, profile, others, flag)
    if flag and table.key:
        table.options |= {"mode": "delta", "op_column": flag}
        del table.types[flag]
    else:
        keys.set_mode(session, table, profile)
    if not table.key:
        table.comments.append("No column is sure to be a `key`, so a changed row is a delete and an insert.")
    # A later file may leave any column empty but the key.
    table.required = set(table.key)
    table.options["columns"] = {name: chosen.get(name, "text") for name in table.types if name not in profile.binary}
    # Not in every file, so no model reads them, but a secret among them must still stay out.
    if hidden := [name for name in profile.spellings if name not in profile.common and meanings.is_secret(name)]:
        table.options["exclude"] = hidden
    try:
        check_names("", [TableSchema(table.name, tuple(Column(name, "VARCHAR") for name in table.types), ())])
    except SourceError as error:
        raise Unreadable(error.problem.removeprefix("."), "Give the columns other names in `header`.") from None
    for file, (before, header) in zip(group.files[1:], pairwise(profile.headers), strict=True):
        if lacking := [name for name in before if name not in header]:
            draft.warnings.append(f"{file.name} lacks {some(lacking)}, so it may be held until `cdc accept`.")
    if rejects := sum(profile.rejects):
        draft.warnings.append(f"{table.name}: malformed lines, {rejects:,} in all, will be rejected.")
    return profile
