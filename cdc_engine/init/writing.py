"""Puts a project's files in place: all of them or none, and over nothing that is there."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from io import StringIO
from pathlib import Path

from dotenv import dotenv_values

from cdc_engine.config.document import SECRETS, read_text
from cdc_engine.errors import ConfigError
from cdc_engine.init.words import Namespace

IGNORES = ".gitignore"
_PRIVATE = 0o600


def refuse_existing(paths: Iterable[Path]) -> None:
    for path in filter(os.path.lexists, paths):
        raise ConfigError(f"{path} exists already.", "Name another place with --config, or remove it first.")


def variable_for(folder: Path, wish: str, value: str) -> str:
    """A name that means nothing else. The environment would outrank the file."""
    known = _stored(folder) | dict(os.environ)
    return Namespace(name for name, other in known.items() if other != value).take(wish)


def write(folder: Path, files: Mapping[Path, str], secrets: Mapping[str, str], ignored: Iterable[str]) -> list[Path]:
    """An existing .env or .gitignore gets more lines. Returns the files that were made or added to."""
    refuse_existing(files)
    stored, ignores = _stored(folder), folder / IGNORES
    known = ignores.read_bytes().decode(errors="replace").split() if os.access(ignores, os.R_OK) else []
    additions = {
        # First, so that at no moment could the secrets be committed.
        ignores: [line for line in ignored if line not in known],
        folder / SECRETS: [_assignment(name, value) for name, value in secrets.items() if stored.get(name) != value],
    }
    additions = {path: lines for path, lines in additions.items() if lines}
    try:
        with ExitStack() as undo:
            for path, lines in additions.items():
                _add(path, "".join(f"{line}\n" for line in lines), undo, is_private=path.name == SECRETS)
            for path, text in files.items():
                _create(path, text, undo)
            undo.pop_all()
    except OSError as error:
        problem = f"Cannot write {error.filename or folder}: {error.strerror}."
        raise ConfigError(problem, "Correct that, or name another place with --config.") from None
    return [*files, *reversed(additions)]


def _stored(folder: Path) -> dict[str, str | None]:
    path = folder / SECRETS
    text = read_text(path, "Correct its permissions.") if os.path.isfile(path) else ""  # noqa: PTH113
    return dotenv_values(stream=StringIO(text), interpolate=False)


def _assignment(name: str, value: str) -> str:
    escaped = value.replace("\\", "\\\\").replace("'", "\\'")
    return f"{name}='{escaped}'"


def _add(path: Path, text: str, undo: ExitStack, *, is_private: bool) -> None:
    if not os.path.lexists(path):
        _create(path, text, undo, _PRIVATE if is_private else 0o666)
        return
    before, mode = path.read_bytes(), path.stat().st_mode
    if is_private:
        path.chmod(_PRIVATE)
        undo.callback(path.chmod, mode)
    with path.open("ab") as file:
        undo.callback(os.truncate, path, len(before))
        file.write((b"\n" if before and not before.endswith(b"\n") else b"") + text.encode())


def _create(path: Path, text: str, undo: ExitStack, mode: int = 0o666) -> None:
    for folder in reversed(path.parents):
        with suppress(FileExistsError):
            if not folder.is_dir():
                folder.mkdir()
                undo.callback(folder.rmdir)
    with open(path, "x", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        undo.callback(path.unlink)
        file.write(text)
