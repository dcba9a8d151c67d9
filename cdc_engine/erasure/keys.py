"""From the keys that a person names to their digests."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from cdc_engine.changes import NUMBER, Column, Rows
from cdc_engine.config.project import Project
from cdc_engine.errors import ConfigError
from cdc_engine.explain.keys import exactly, key_values
from cdc_engine.shaping.hashing import Hasher
from cdc_engine.shaping.options import unshaped
from cdc_engine.shaping.workbench import Workbench
from cdc_engine.sql import quote
from cdc_engine.staging.forgotten import digest
from cdc_engine.staging.tables import StagedTable

_HASH = re.compile("[0-9a-f]{64}")


class Spelling(NamedTuple):
    columns: Sequence[Column]
    values: pa.Table


def parts_of(text: str, table: StagedTable) -> list[str]:
    values = key_values(table.target, table.columns, table.key, [text])
    if others := [column.name for column in values if column not in table.key]:
        raise ConfigError(
            f"{others[0]} is not part of the key of {table.target}, which is ({', '.join(table.schema.key)}).",
            "Look the row's key up with `cdc query`, and give only that.",
        )
    if missing := [part.name for part in table.key if part not in values]:
        raise ConfigError(f"The key of {table.target} also has {', '.join(missing)}.", "Give all of it in one --key.")
    return [values[part] for part in table.key]


def spellings(project: Project, table: StagedTable, keys: Sequence[Sequence[str]]) -> list[Spelling]:
    """The keys as the source has them, and as they are staged if that is hashed. Either may be given."""
    raw = {column.name: column for column in unshaped(table.schema).columns}
    plain, hashed = [raw[part.name] for part in table.key], table.schema.concealed.keys() & table.schema.key
    staged = [replace(column, type="VARCHAR") if column.name in hashed else column for column in plain]
    found = []
    for key in keys:
        texts = pa.table([[text] for text in key], names=[column.name for column in plain])
        if hashed and all(_HASH.fullmatch(texts[name][0].as_py()) for name in hashed):
            found.append(Spelling(staged, texts))
            if any(raw[name].type != "VARCHAR" for name in hashed):
                continue
        found.append(Spelling(plain, values := _typed(project, table, plain, texts)))
        if hashed:
            with closing(Hasher(project.hash_key.get_secret_value() if project.hash_key else "")) as hasher:
                if any(not part.id.endswith(hasher.fingerprint) for part in table.key if part.name in hashed):
                    problem = f"The key of {table.target} was hashed with another `hash_key`."
                    raise ConfigError(problem, "Run `cdc run --once` first.")
                parts = [hasher.hashed(Rows(values), c) if c.name in hashed else values[c.name] for c in plain]
            found.append(Spelling(staged, pa.table(parts, names=values.column_names)))
    return found


def digests(project: Project, target: str, spelling: Spelling) -> list[str]:
    as_read = [replace(column, type="VARCHAR") if column.type == NUMBER else column for column in spelling.columns]
    with closing(Workbench(project.timezone)) as workbench:
        return list(workbench.select(digest(target, spelling.columns), as_read, spelling.values).column(0).to_pylist())


def _typed(project: Project, table: StagedTable, key: Sequence[Column], texts: pa.Table) -> pa.Table:
    values = []
    with closing(Workbench(project.timezone)) as workbench:
        for column in key:
            cast = exactly(quote(column.name), column.type)
            value = workbench.select(cast, [replace(column, type="VARCHAR")], texts).column(0)
            if value.null_count:
                problem = f"`{texts[column.name][0]}` cannot be a value of {table.target}.{column.name}"
                raise ConfigError(f"{problem}, which is {column.type}.", "Give the key as `cdc query` shows it.")
            values.append(value)
    return pa.table(values, names=texts.column_names)
