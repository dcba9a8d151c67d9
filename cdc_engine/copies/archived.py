"""The files that were loaded and archived after a backup. No run would find them, so a restore loads them again."""

import os
import posixpath
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast
from urllib.parse import quote, unquote, urlsplit

from pydantic import SecretStr

from cdc_engine.config.project import Project
from cdc_engine.copies.backup import Manifest
from cdc_engine.errors import TransientError
from cdc_engine.extracts import Chunk, Extract, Folder, Layout, Listed, StillWritten
from cdc_engine.files.inbox import Inbox
from cdc_engine.files.tables import FileTable
from cdc_engine.shaping.options import Options
from cdc_engine.warehouse.adapter import Warehouse

OpenFolder = Callable[[Project, str], Folder]

_BATCH = re.compile(r"(?s)(.*)\.batch-(\d+)((?:\.\w+)*)")
_CLOCK_SLACK = 3600
"""Seconds by which the clock of the machine that took the backup may differ."""


class Archived(NamedTuple):
    batch_id: int
    place: str
    """As the project gives it."""
    file: Listed
    name: str
    """As it was delivered, without its folder."""


def since(project: Project, source: str, manifest: Manifest, open_folder: OpenFolder) -> list[Archived]:
    """In the order in which they were loaded. Raises `TransientError` if the source's folder cannot be reached."""
    config, found = project.sources[source], []
    age = time.time() - manifest.taken_at / 1e6 + _CLOCK_SLACK
    for place in {table.archive for table in config.tables.values() if table.archive}:
        with closing(open_folder(project, source)) as folder:
            folder.list(1, ())
            path, prefix = _located(project, source, place, folder.is_remote)
            there = project.model_copy(
                update={"sources": {source: config.model_copy(update={"path": SecretStr(path)})}}
            )
            # It is made only when the first file is moved.
            with suppress(TransientError), closing(open_folder(there, source)) as archive:
                for file in archive.list(1, ()):
                    # One that has lain there since before the backup has its number from an earlier warehouse.
                    if (
                        (parts := _BATCH.fullmatch(file.name))
                        and int(parts[2]) > manifest.batch_id
                        and file.quiet_for < age
                    ):
                        file = file._replace(name=f"{prefix}/{file.name}")
                        found.append(Archived(int(parts[2]), place, file, parts[1] + parts[3]))
    return sorted(found)


def load(project: Project, source: str, files: Sequence[Archived], warehouse: Warehouse, folder: Folder) -> list[str]:
    """Returns the names of those that could not be loaded."""
    left, renamed = [], _Renamed(folder)
    with closing(Options(project, source)) as shaping:
        tables = [FileTable(project, source, name, shaping) for name in project.sources[source].tables]
        inboxes = [Inbox(table, cast(Folder, renamed), warehouse, threading.Lock(), _unwatched) for table in tables]
        for archived in files:
            renamed.actual = archived.file
            readers = [(inbox, name) for inbox in inboxes if (name := _name_for(inbox.table, archived))]
            # Tables in different folders that share an archive cannot tell whose file it is.
            is_clear = len({name for _, name in readers}) == 1
            taken = [_take(inbox, name, archived.file) for inbox, name in readers if is_clear]
            if not (taken and all(taken)):
                left.append(archived.file.name)
    return left


class _Renamed:
    """A folder that opens one archived file, whatever name is asked for."""

    actual: Listed

    def __init__(self, folder: Folder) -> None:
        self._folder = folder

    def open(self, file: Listed, layout: Layout) -> AbstractContextManager[Extract]:
        return self._folder.open(self.actual, layout)


def _take(inbox: Inbox, name: str, archived: Listed) -> bool:
    if any(record.archived_as == archived.name for record in inbox.register):
        return True
    try:
        record = inbox.take(file := archived._replace(name=name))
        # No file with a problem is archived, so a person has accepted this one before.
        record = inbox.take(file, accept=True) if record.problem else record
    except StillWritten:
        return False
    if record.state == "held":
        inbox.register.commit(forgotten=[record])
        return False
    inbox.register.commit([replace(record, archived_as=archived.name)])
    return True


def _name_for(table: FileTable, archived: Archived) -> str | None:
    folder = posixpath.dirname(table.names.pattern)
    tried = [archived.name] + [f"{folder}/{archived.name}"] * (not re.search("[*?]", folder))
    return next(filter(table.names.takes, tried), None) if table.options.archive in (None, archived.place) else None


def _located(project: Project, source: str, place: str, is_remote: bool) -> tuple[str, str]:
    """The archive as a source's `path`, and the way to it from the source's own folder."""
    path = (project.sources[source].path or SecretStr("")).get_secret_value().strip()
    if not is_remote:
        root, archive = (
            (project.folder / Path(p.removeprefix("file://")).expanduser()).resolve() for p in (path, place)
        )
        return str(archive), os.path.relpath(archive, root)
    url = urlsplit(path)
    if url.scheme in ("sftp", "ssh"):
        root_path = unquote(url.path) or "/"
        inner = posixpath.normpath(
            posixpath.join(root_path, unquote(urlsplit(place).path) if "://" in place else place)
        )
        return url._replace(path=quote(inner)).geturl(), posixpath.relpath(inner, root_path)
    # Elsewhere the bucket is the first part of the path.
    root_path = f"/{path.partition('://')[2].lstrip('/')}"
    inner = posixpath.normpath(posixpath.join(root_path, re.sub(r"^\w+:/+", "/", place)))
    return f"{url.scheme}:/{inner}", posixpath.relpath(inner, root_path)


def _unwatched(target: str, chunks: Iterator[Chunk]) -> Generator[Chunk, None, None]:
    yield from chunks
