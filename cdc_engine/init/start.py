"""Surveys a source, and writes the project for it."""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import Any, NamedTuple

from cdc_engine.config.document import SECRETS
from cdc_engine.config.project import Batch
from cdc_engine.config.schema import json_schema
from cdc_engine.connector import SourceSpec, TableRequest
from cdc_engine.errors import ConfigError, SourceError
from cdc_engine.extracts import FolderSpec
from cdc_engine.init import database, render, star, writing
from cdc_engine.init.capture import NameTaken
from cdc_engine.init.draft import Draft, Entry, some
from cdc_engine.init.folder import survey as folder
from cdc_engine.init.origin import Origin, origin_of
from cdc_engine.init.words import Namespace, identifier

_LONGEST = 24
"""Of a project's and a source's name. Objects on the source have both, and an environment's, in 63 characters."""
_SCHEMAS = ("main", "temp", "system", "memory", "information_schema", "pg_catalog", "star", "warehouse")


class Started(NamedTuple):
    config: Path
    """For `Pipeline.from_file`."""
    files: list[Path]
    """All that were made or added to."""
    tables: dict[str, str]
    """How each is captured, by its name in queries."""
    models: dict[str, str]
    """Each one's kind."""
    hidden: list[str]
    """The columns that are excluded or hashed, as source.table.column."""
    notes: list[str]


def init_project(
    url_or_folder: str | os.PathLike[str],
    config: str | os.PathLike[str] = "cdc.yaml",
    *,
    name: str | None = None,
    source: str | None = None,
    tables: str | Iterable[str] = (),
) -> Started:
    """Write a project for a database or a folder of files. It overwrites nothing, and changes nothing on the source.

    `config` is the project's file, or its folder. `tables` are names or patterns, as in cdc.yaml.
    """
    path = Path(config)
    path = path / "cdc.yaml" if os.path.isdir(path) or not path.suffix else path  # noqa: PTH112
    writing.refuse_existing([path])
    origin = origin_of(os.fspath(url_or_folder), path.parent)
    source = _checked(source, "source", _SCHEMAS) or Namespace(_SCHEMAS).take(_short(origin.title, "app"), "app")
    patterns = [tables] if isinstance(tables, str) else list(tables)
    name, draft = _survey(origin, _checked(name, "project"), path.parent, source, patterns)
    if not draft.tables:
        check = "Check that it is the right one, and that this user may see its tables."
        if origin.key == "url" and not origin.title:
            check = "If the URL names no database, end it with /database. Check too that this user may see its tables."
        remedy = " ".join(draft.left_out[:3]) or check
        raise SourceError(f"Source {source} has no table that can be read.", render.printable(remedy))
    models, unused = star.propose(source, draft.tables)
    notes = [*draft.warnings, *(f"Left out: {reason}" for reason in draft.left_out)]
    if origin.value.startswith("postgres") and any("capture" not in table.options for table in draft.tables):
        notes.append("From the first run on, the server keeps its log for this project, until `cdc teardown --yes`.")
    if unused:
        notes.append(f"Staged, but in no model: {some(table.name for table in unused)}.")

    top, entry, secrets = _settings(name, Entry(source), origin, draft, path.parent)
    files = {path: render.project_file(top, entry, draft, models)}
    files |= {path.parent / "models" / f"{model.name}.sql": model.sql for model in models if model.sql}
    if not os.path.lexists(schema := path.with_name(render.SCHEMA)):
        files[schema] = json.dumps(json_schema(), indent=2) + "\n"
    had_secrets = os.path.lexists(path.with_name(SECRETS))
    written = writing.write(path.parent, files, secrets, [SECRETS, f"{top['warehouse']}*", "backups/", "export/"])
    if had_secrets and path.with_name(SECRETS) in written:
        notes.append(f"{SECRETS} was there already. It has gained {some(secrets)}, and only its owner may read it.")
    return Started(
        path,
        written,
        {
            f"{source}.{t.name}": t.options.get("capture", "log" if origin.key == "url" else "file")
            for t in draft.tables
        },
        {model.name: model.options["kind"] for model in models},
        [
            f"{source}.{table.name}.{column}"
            for table in draft.tables
            for column in (*table.options.get("exclude", ()), *table.options.get("hash", ()))
        ],
        list(map(render.printable, notes)),
    )


def _survey(origin: Origin, name: str | None, place: Path, source: str, patterns: list[str]) -> tuple[str, Draft]:
    """Also returns the project's name: its folder's, with a number if the source knows another by that."""
    wish, batch = name or _short(place.resolve().name, "project"), Batch()
    if origin.key == "path":
        return wish, folder.survey(FolderSpec(source, origin.absolute, {}), patterns)
    requests, numbers = tuple(map(TableRequest, patterns)), count(2)
    tried = wish
    while True:
        with suppress(NameTaken):
            made = f"cdc_{tried}_{source}"
            return tried, database.survey(
                SourceSpec(source, origin.absolute, requests, made, "", batch.max_rows, batch.max_wait)
            )
        if name:
            raise ConfigError(f"Another warehouse follows source {source} under the name {name}.", "Choose another.")
        tried = f"{wish}_{next(numbers)}"


def _settings(
    name: str, source: Entry, origin: Origin, draft: Draft, place: Path
) -> tuple[dict[str, Any], Entry, dict[str, str]]:
    """The keys at the top and those of the source, and the variables that they name."""
    # Another project's warehouse must not be taken for ours.
    stem = Namespace(each.stem for each in place.glob("*.duckdb")).take("warehouse")
    top: dict[str, Any] = {"name": name, "warehouse": f"{stem}.duckdb"}
    secrets: dict[str, str] = {}

    def hide(wish: str, value: str) -> render.Variable:
        secrets[variable := writing.variable_for(place, wish, value)] = value
        return render.Variable(variable)

    source.options[origin.key] = origin.value
    if origin.is_secret:
        source.options[origin.key] = hide(f"{source.name}_{origin.key}".upper(), origin.value)
        source.comments.append(f"From the environment, or else from {SECRETS} beside this file.")
    if any("hash" in table.options for table in draft.tables):
        top["hash_key"] = hide("CDC_HASH_KEY", token_hex(32))
    return top, source, secrets


def _short(title: str, otherwise: str) -> str:
    return identifier(title, otherwise)[:_LONGEST].rstrip("_")


def _checked(name: str | None, what: str, taken: Iterable[str] = ()) -> str | None:
    if name is not None and (name in taken or not re.fullmatch(rf"[a-z][a-z0-9_]{{0,{_LONGEST}}}", name)):
        remedy = f"Use up to {_LONGEST + 1} lower-case letters, digits or underscores, with a letter first."
        raise ConfigError(f"`{name}` cannot be the name of a {what}.", "Choose another." if name in taken else remedy)
    return name
