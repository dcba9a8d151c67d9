"""From the files of a project to a `Project`, or to one error that names the file and the line."""

import re
from glob import escape
from pathlib import Path

from pydantic import ValidationError

from cdc_engine.config.document import Document, read_text
from cdc_engine.config.project import Model, Project
from cdc_engine.config.section import BadKey
from cdc_engine.errors import ConfigError, suggest

_EXPECTED = {
    "missing": "the key is required",
    "model_type": "expected a map of keys and values",
    "dict_type": "expected a map of keys and values",
    "tuple_type": "expected a name or a list of names",
    "too_short": "at least one entry is required",
}


def load_project(path: Path, env: str | None = None) -> Project:
    """The result has an absolute warehouse path, and every model's SQL."""
    path = path / "cdc.yaml" if path.is_dir() else path
    document = Document(path, _overlay(path, env))
    try:
        project = Project.model_validate(document.data, context={"env": env})
    except ValidationError as error:
        raise _explain(error, document) from None
    models = {name: _with_sql(name, model, path.parent) for name, model in project.models.items()}
    warehouse = (path.parent / project.warehouse).resolve()
    return project.model_copy(update={"warehouse": warehouse, "models": models}).in_folder(path.parent.resolve())


def _overlay(path: Path, env: str | None) -> Path | None:
    if env is None:
        return None
    if not re.fullmatch(r"[a-z][a-z0-9_]*", env):
        problem = f"`{env}` cannot be the name of an environment."
        raise ConfigError(problem, "Use a lower-case letter, then lower-case letters, digits or underscores.")
    overlay = path.with_stem(f"{path.stem}.{env}")
    if path.exists() and not overlay.exists():
        known = [other.stem.rpartition(".")[2] for other in path.parent.glob(f"{escape(path.stem)}.*{path.suffix}")]
        raise ConfigError(f"There is no {overlay}.", suggest(env, known, "Put the keys that differ in that file."))
    return overlay


def _with_sql(name: str, model: Model, folder: Path) -> Model:
    if model.sql or model.kind == "calendar":
        return model
    remedy = f"Put the SELECT of model {name} in that file, or under `sql:` in the project file."
    return model.model_copy(update={"sql": read_text(folder / "models" / f"{name}.sql", remedy)})


def _explain(error: ValidationError, document: Document) -> ConfigError:
    first = error.errors(include_input=False)[0]
    keys = tuple(str(key) for key in first["loc"] if key != "[key]")
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, BadKey):
        return document.error(keys + cause.path, cause.problem, cause.remedy)
    problem = str(cause or _EXPECTED.get(first["type"]) or first["msg"].replace("Input should be", "expected"))
    return document.error(keys, problem.rstrip("."), "Add it." if first["type"] == "missing" else "Correct it.")
