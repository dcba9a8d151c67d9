"""A YAML file as plain data that remembers its lines.

Scalars stay text, so that `no`, `007` and `1:30` mean what they say; the typed models convert them.
"""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from cdc_engine.errors import ConfigError

MAX_VALUES = 200_000
MAX_DEPTH = 20
_VARIABLE = re.compile(r"\$\$\{|\$\{(\w+)(?::-([^}]*))?\}")


def read_text(path: Path, remedy: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.", remedy) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from None


class Document:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lines: dict[tuple[str, ...], int] = {(): 1}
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
        self.data = self._convert(root, ()) if root else {}

    def error(self, keys: tuple[str, ...], problem: str, remedy: str) -> ConfigError:
        """An error at `keys`, or at the nearest enclosing key that the file has."""
        line = next(self._lines[keys[:n]] for n in range(len(keys), -1, -1) if keys[:n] in self._lines)
        # With a space missing after its colon, a key takes in its value, which may be a secret.
        shown = [re.sub(r"(?s)([:=]).+", r"\1...", key) for key in keys]
        place = f"{'.'.join(shown)}: " if keys else ""
        return ConfigError(f"{self.path}, line {line}: {place}{problem}.", remedy)

    def _convert(self, node: yaml.Node, keys: tuple[str, ...]) -> Any:
        self._lines.setdefault(keys, node.start_mark.line + 1)
        if len(keys) > MAX_DEPTH or len(self._lines) > MAX_VALUES:
            problem = f"the file is over the limit of {MAX_VALUES:,} values or {MAX_DEPTH} levels"
            raise self.error((), problem, "Look for an alias that refers to itself.")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*keys, str(index))) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, keys)
        # In capitals it is the word that files and SQL use.
        if node.tag.endswith(":null") and node.value != "NULL":
            return None
        return _VARIABLE.sub(lambda match: self._variable(match, keys), node.value)

    def _mapping(self, node: yaml.MappingNode, keys: tuple[str, ...]) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(keys, "a key must be a plain name", "Put quotes around the value.")
            path = (*keys, key.value)
            self._lines[path] = key.start_mark.line + 1
            if key.value in data:
                raise self.error(path, "the key appears twice", "Merge the two, or remove one.")
            data[key.value] = self._convert(value, path)
        merged = data.pop("<<", {})
        for defaults in merged if isinstance(merged, list) else [merged]:
            if not isinstance(defaults, dict):
                raise self.error((*keys, "<<"), "only maps can be merged", "Refer to a map's anchor.")
            data = defaults | data
        return data

    def _variable(self, match: re.Match[str], keys: tuple[str, ...]) -> str:
        name, default = match.groups()
        if name is None:
            return "${"
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            remedy = f"Export it, or give a default as in ${{{name}:-value}}."
            raise self.error(keys, f"the environment variable {name} is not set", remedy)
        return os.environ[name]
