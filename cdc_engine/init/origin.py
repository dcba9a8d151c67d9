"""What the user named: a database or a folder, and how the project is to name it."""

import os
import re
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from cdc_engine.errors import ConfigError

_SQLITE = b"SQLite format 3\0"
_FORMS = "Give a URL such as postgresql://user:password@host/database, a SQLite file, or a folder of files."


class Origin(NamedTuple):
    key: str
    """`url` or `path`."""
    value: str
    """A path in it starts at the project's folder."""
    absolute: str
    """The same, for while that folder does not exist."""
    title: str
    """What the source might be called."""
    is_secret: bool = False


def origin_of(given: str, project_folder: Path) -> Origin:
    if not (scheme := re.match(r"\s*([a-z][a-z0-9+_]*)://", given)):
        return _local(given, project_folder)
    url = given.strip()
    if scheme[1] == "file":
        return _local(url.removeprefix("file://"), project_folder)
    if sqlite := re.fullmatch(r"sqlite(?:\+pysqlite|\+aiosqlite)?:///(?:file:)?([^?]+)(\?.*)?", url):
        return _sqlite(Path(unquote(sqlite[1])), project_folder)
    # The name must be sure to come after any password.
    last = re.fullmatch(r"[^/]*//(?:[^@/?#]*@)?[^@/?#]*/(?:[^@?#]*/)?([^@/?#;=]+)/?(?:\?[^@]*)?", url)
    title = unquote(last[1]) if last else ""
    if scheme[1].partition("+")[0] in ("postgresql", "postgres", "mysql", "mariadb") or not _is_store(scheme[1]):
        return Origin("url", url, url, title, is_secret=True)
    return Origin("path", url, url, title, is_secret=bool(re.search(r"://[^@]*:.*@|\?", url)))


def _is_store(scheme: str) -> bool:
    import fsspec  # On demand, since it is slow to load.

    # A few, such as databricks, are the name of a database too.
    return scheme in fsspec.available_protocols() and scheme not in entry_points(group="sqlalchemy.dialects").names


def _local(given: str, project_folder: Path) -> Origin:
    path = Path(os.path.expanduser(given))  # noqa: PTH111
    try:
        if given and path.is_dir():
            return Origin("path", _seen_from(project_folder, path), str(path.resolve()), path.resolve().name)
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(_SQLITE)) == _SQLITE:
                    return _sqlite(path, project_folder)
            raise ConfigError(f"{path} is a file, and no SQLite database.", "Give the folder that it is in.")
    except OSError as error:
        raise ConfigError(f"Cannot read {_shown(given)}: {error.strerror}.", _FORMS) from None
    raise ConfigError(f"{_shown(given)} is neither a URL nor a folder that exists.", _FORMS)


def _shown(given: str) -> str:
    """It may be a mistyped URL, with a password in it."""
    return "The argument" if re.search("[@:=]", given) else f"`{given}`"


def _sqlite(path: Path, project_folder: Path) -> Origin:
    def url(place: str) -> str:
        return "sqlite:///" + re.sub("[%?#]", lambda mark: f"%{ord(mark[0]):02X}", place)

    return Origin("url", url(_seen_from(project_folder, path)), url(str(path.resolve())), path.stem)


def _seen_from(project_folder: Path, path: Path) -> str:
    """Relative if the two are likely to move together."""
    relative = Path(os.path.relpath(path.resolve(), project_folder.resolve()))
    text = str(path.resolve() if relative.parts[:2] == ("..", "..") else relative)
    return f"./{text}" if text.startswith("~") else text
