"""The project file, with its overlay and its variables, as plain data that remembers its lines.

Scalars stay text, so that `no`, `007` and `1:30` mean what they say; the typed models convert them.
"""

import os
import re
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from dotenv import dotenv_values

from cdc_engine.errors import ConfigError

SECRETS = ".env"
MAX_VALUES = 200_000
MAX_DEPTH = 20
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")

Keys = tuple[str, ...]


def read_text(path: Path, remedy: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.", remedy) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None


class _Text(NamedTuple):
    """A scalar whose variables are not filled in yet, since an overlay may replace it."""

    value: str


class Document:
    """In an overlay maps merge, lists replace, and `null` removes."""

    def __init__(self, path: Path, overlay: Path | None = None) -> None:
        self._places: dict[Keys, tuple[Path, int]] = {}
        self._secrets = path.with_name(SECRETS)
        data = self._read(path)
        if overlay:
            data = _laid_over(data, self._read(overlay))
        self.data = self._filled(data, ())

    def error(self, keys: Keys, problem: str, remedy: str) -> ConfigError:
        """An error at `keys`, or at the nearest enclosing key that the file has."""
        path, line = next(self._places[keys[:n]] for n in range(len(keys), -1, -1) if keys[:n] in self._places)
        # With a space missing after its colon, a key takes in its value, which may be a secret.
        shown = [re.sub(r"(?s)([:=]).+", r"\1...", key) for key in keys]
        place = f"{'.'.join(shown)}: " if keys else ""
        return ConfigError(f"{path}, line {line}: {place}{problem}.", remedy)

    def _read(self, path: Path) -> Any:
        self._path = path
        self._places.setdefault((), (path, 1))
        text = read_text(path, "Run the command in the project's folder, or name the file with --config.")
        try:
            root = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            # The library's own message quotes the line, which may hold a password.
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            remedy = "Check the indentation, and put quotes around values with * or : in them."
            raise ConfigError(f"{path}, line {line}: not valid YAML: {error.problem}.", remedy) from None
        except (yaml.YAMLError, RecursionError):
            raise ConfigError(f"{path} is not valid YAML.", "Save it as plain UTF-8 text.") from None
        if root and not isinstance(root, yaml.MappingNode) and not root.tag.endswith(":null"):
            raise ConfigError(f"{path}, line 1: expected a map of keys and values.", "Correct it.")
        return (root and self._convert(root, ())) or {}

    def _note(self, keys: Keys, node: yaml.Node) -> None:
        self._places[keys] = self._path, node.start_mark.line + 1

    def _convert(self, node: yaml.Node, keys: Keys) -> Any:
        if len(keys) > MAX_DEPTH or len(self._places) > MAX_VALUES:
            problem = f"the file is over the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise self.error((), problem, "Look for an alias that refers to itself.")
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._note((*keys, str(index)), item)
            return [self._convert(item, (*keys, str(index))) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys)
        # In capitals it is the word that files and SQL use.
        if node.tag.endswith(":null") and node.value != "NULL":
            return None
        return _Text(node.value)

    def _mapping(self, node: yaml.MappingNode, keys: Keys) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(keys, "a key must be a plain name", "Put quotes around the value.")
            path = (*keys, key.value)
            self._note(path, key)
            if key.value in data:
                raise self.error(path, "the key appears twice", "Merge the two, or remove one.")
            data[key.value] = self._convert(value, path)
        merged = data.pop("<<", {})
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self.error((*keys, "<<"), "only maps can be merged", "Refer to a map's anchor.")
            data = defaults | data
        return data

    def _filled(self, data: Any, keys: Keys) -> Any:
        if isinstance(data, dict):
            return {key: self._filled(value, (*keys, key)) for key, value in data.items()}
        if isinstance(data, list):
            return [self._filled(item, (*keys, str(index))) for index, item in enumerate(data)]
        return data and _VARIABLE.sub(lambda match: self._variable(match, keys), data.value)

    @cached_property
    def _environment(self) -> dict[str, str]:
        """The process's own variables come before those in the file."""
        if not self._secrets.is_file():
            return dict(os.environ)
        text = read_text(self._secrets, "Correct its permissions.")
        stored = dotenv_values(stream=StringIO(text), interpolate=False)
        return {name: value for name, value in stored.items() if value is not None} | dict(os.environ)

    def _variable(self, match: re.Match[str], keys: Keys) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if default is not None:
            return self._environment.get(name) or default
        if name not in self._environment:
            remedy = f"Export it, put it in {SECRETS} beside the project, or give a default as in ${{{name}:-value}}."
            raise self.error(keys, f"the environment variable {name} is not set", remedy)
        return self._environment[name]


def _laid_over(base: Any, overlay: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(overlay, dict)):
        return overlay
    # A table without options is written as a null too, and one that the base lacks cannot be a removal.
    removed = {key for key, value in overlay.items() if value is None and key in base}
    merged = base | {key: _laid_over(base.get(key), value) for key, value in overlay.items()}
    return {key: value for key, value in merged.items() if key not in removed}
