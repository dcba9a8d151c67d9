"""A folder behind an fsspec URL: an SFTP server, or an object store."""

import posixpath
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from urllib.parse import unquote, urlsplit

import fsspec

from cdc_engine.errors import CdcError, ConfigError, SourceError, TransientError
from cdc_engine.extracts import Extract, FolderSpec, Layout, Listed, StillWritten, Unreadable
from cdc_files.content import unused_name
from cdc_files.extract import opened

_STAMP = ("size", "mtime", "LastModified", "last_modified", "updated", "modify", "ETag", "etag", "generation")
"""What the stores call the things that change with a file's content."""


class RemoteFolder:
    is_remote = True

    def __init__(self, spec: FolderSpec) -> None:
        self._spec = spec
        self._store: Any = None
        self._root = ""

    def list(self, depth: int, skip: Collection[str]) -> list[Listed]:
        with self._reaching() as store:
            skipped = set(map(self._place, skip))
            if self._root in skipped:
                raise SourceError(f"An `archive` of source {self._spec.name} is its `path`.", "Name another folder.")
            store.invalidate_cache()
            try:
                return list(self._walk(self._root, "", depth, skipped))
            except FileNotFoundError:
                # In an object store, a folder exists only while it has a file.
                if (bucket := self._root.partition("/")[0]) and store.exists(bucket):
                    return []
                raise

    def find(self, name: str) -> Listed | None:
        with self._reaching() as store, suppress(FileNotFoundError):
            store.invalidate_cache()
            if (found := store.info(self._path(name)))["type"] == "file":
                return _listed(name, found)
        return None

    def is_being_written(self, file: Listed) -> bool:
        return False

    @contextmanager
    def open(self, file: Listed, layout: Layout) -> Iterator[Extract]:
        with tempfile.TemporaryFile() as copy:
            with self._reaching() as store:
                try:
                    with store.open(self._path(file.name), "rb") as original:
                        # Without this, SFTP waits for each 32 kB in turn.
                        if prefetch := getattr(original, "prefetch", None):
                            prefetch(max_concurrent_requests=64)
                        shutil.copyfileobj(original, copy)
                except FileNotFoundError:
                    raise StillWritten from None
                except PermissionError:
                    raise Unreadable("the server refuses to send it", "Correct its permissions.") from None
            copy.seek(0)
            with opened(self, file, copy, layout) as extract:
                yield extract

    def move(self, file: Listed, place: str, name: str) -> str:
        with self._reaching() as store:
            folder = self._place(place)
            try:
                store.makedirs(folder, exist_ok=True)
                target = f"{folder}/{unused_name(name, lambda tried: store.exists(f'{folder}/{tried}'))}"
                store.mv(self._path(file.name), target)
            except OSError as error:
                raise SourceError(
                    f"{file.name} is loaded, but cannot be moved to {folder}: {self._without_secrets(error)}.",
                    "Correct `archive` or the permissions. The file is not loaded again.",
                ) from None
        return posixpath.relpath(f"/{target}", f"/{self._root}")

    def cancel(self) -> None:
        self.close()

    def close(self) -> None:
        store, self._store = self._store, None
        if client := getattr(store, "client", None):
            with suppress(Exception):
                client.close()

    def _walk(self, folder: str, prefix: str, depth: int, skipped: Collection[str]) -> Iterator[Listed]:
        for entry in self._store.ls(folder or "/", detail=True):
            path = entry["name"].rstrip("/")
            name = prefix + posixpath.basename(path)
            if entry["type"] == "file":
                yield _listed(name, entry)
            elif entry["type"] == "link":
                yield from filter(None, [self.find(name)])
            elif depth > 1 and path != folder and path not in skipped:
                yield from self._walk(path, f"{name}/", depth - 1, skipped)

    def _path(self, name: str) -> str:
        return posixpath.normpath(f"{self._root}/{name}")

    def _place(self, place: str) -> str:
        if "://" not in place:
            return place.rstrip("/") if place.startswith("/") else self._path(place)
        own, given = urlsplit(self._spec.path), urlsplit(place)
        if given.scheme != own.scheme or (self._root.startswith("/") and given.hostname != own.hostname):
            raise ConfigError(f"An `archive` of source {self._spec.name} is on another server.", "Name one on its own.")
        return str(self._store._strip_protocol(place)).rstrip("/")

    @contextmanager
    def _reaching(self) -> Iterator[Any]:
        try:
            if not self._store:
                self._connect()
            yield self._store
        except (CdcError, StillWritten):
            raise
        except Exception as error:  # Each store's library has errors of its own.
            self.close()
            raise TransientError(
                f"Cannot read the folder of source {self._spec.name}: {self._without_secrets(error)}.",
                "Check `path`, `connection` and the server.",
            ) from None

    def _connect(self) -> None:
        scheme = self._spec.path.partition("://")[0]
        if scheme in ("sftp", "ssh"):
            from cdc_files.sftp import connect

            self._store, root = connect(self._spec)
        else:
            options = {key: {"true": True, "false": False}.get(v, v) for key, v in self._spec.connection.items()}
            try:
                fsspec.get_filesystem_class(scheme)
            except (ImportError, ValueError) as error:
                problem = f"The `path` of source {self._spec.name} cannot be opened: {self._without_secrets(error)}."
                raise ConfigError(problem, "Correct the scheme, or install the package that fsspec needs.") from None
            self._store, root = fsspec.url_to_fs(self._spec.path, skip_instance_cache=True, **options)
        self._root = root.rstrip("/")

    def _without_secrets(self, error: Exception) -> str:
        text, given = str(error) or type(error).__name__, re.search(r"://[^:/]*:(.*)@", self._spec.path)
        secrets = [given[1], unquote(given[1])] if given else []
        secrets += [value for key, value in self._spec.connection.items() if re.search("pass|secret|token|key$", key)]
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        return " ".join(text.split()).rstrip(".")


def _listed(name: str, entry: Mapping[str, Any]) -> Listed:
    return Listed(name, " ".join(str(entry[field]) for field in _STAMP if field in entry))
