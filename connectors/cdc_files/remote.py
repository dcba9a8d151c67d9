"""A folder behind an fsspec URL: an SFTP server, or an object store."""

import posixpath
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import CancelledError, Future, InvalidStateError
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import IO, Any, TypeVar
from urllib.parse import unquote, urlsplit

import fsspec

from cdc_engine.errors import CdcError, ConfigError, SourceError, TransientError
from cdc_engine.extracts import Extract, FolderSpec, Layout, Listed, StillWritten, Unreadable
from cdc_files.content import unused_name
from cdc_files.extract import opened

T = TypeVar("T")

BLOCK = 1 << 23
_TAGS = ("ETag", "etag")
_TIMES = ("mtime", "LastModified", "last_modified", "updated", "modify", "created")
_SECRET = re.compile("pass|secret|token|key|credential|connection_string")
_WORDLESS = {TimeoutError: "the server did not answer", EOFError: "the server hung up", CancelledError: "stopped"}


class RemoteFolder:
    is_remote = True

    def __init__(self, spec: FolderSpec) -> None:
        self._spec = spec
        self._store: _Store | None = None
        self._awaited: Future[Any] = Future()

    def list(self, depth: int, skip: Collection[str]) -> list[Listed]:
        return self._ask(lambda store: store.list(depth, skip))

    def find(self, name: str) -> Listed | None:
        return self._ask(lambda store: store.find(name))

    def is_being_written(self, file: Listed) -> bool:
        return False

    @contextmanager
    def open(self, file: Listed, layout: Layout) -> Iterator[Extract]:
        with tempfile.TemporaryFile() as copy:
            self._ask(lambda store: store.download(file.name, copy))
            copy.seek(0)
            with opened(self, file, copy, layout) as extract:
                yield extract

    def move(self, file: Listed, place: str, name: str) -> str:
        return self._ask(lambda store: store.move(file.name, place, name))

    def cancel(self) -> None:
        self._awaited.cancel()

    def close(self) -> None:
        store, self._store = self._store, None
        if store:
            store.close()

    def _ask(self, question: Callable[["_Store"], T]) -> T:
        try:
            if not (self._store and self._store.is_connected):
                self.close()
                self._store = self._cancellably(lambda: _Store(self._spec))
            store = self._store
            return self._cancellably(lambda: question(store))
        except (CdcError, StillWritten):
            raise
        except Exception as error:  # Each store's library has errors of its own.
            self.close()
            raise TransientError(
                f"Cannot read the folder of source {self._spec.name}: {_without_secrets(self._spec, error)}.",
                "Check `path`, `connection` and the server.",
            ) from None

    def _cancellably(self, work: Callable[[], T]) -> T:
        """The libraries cannot be interrupted, so they work in a thread that can be left behind."""
        self._awaited = awaited = Future[T]()

        def run() -> None:
            result = None
            try:
                awaited.set_result(result := work())
            except BaseException as error:
                with suppress(InvalidStateError):
                    awaited.set_exception(error)
                if isinstance(result, _Store):
                    result.close()

        threading.Thread(target=run, name="cdc-remote", daemon=True).start()
        return awaited.result()


class _Store:
    """One connection."""

    def __init__(self, spec: FolderSpec) -> None:
        self._spec, self._is_sftp = spec, spec.path.startswith(("sftp://", "ssh://"))
        if self._is_sftp:
            from cdc_files.sftp import connect
        files, root = connect(spec) if self._is_sftp else _through_fsspec(spec)
        self._files: Any = files
        self._root: str = posixpath.normpath(root or "/").rstrip("/")
        # There, a folder exists only while it has a file.
        self._has_buckets = bool(self._root) and not self._root.startswith("/")

    @property
    def is_connected(self) -> bool:
        return not self._is_sftp or self._files.is_connected

    def list(self, depth: int, skip: Collection[str]) -> list[Listed]:
        skipped = set(map(self._place, skip))
        if self._root in skipped:
            raise ConfigError(f"An `archive` of source {self._spec.name} is its `path`.", "Name another folder.")
        self._files.invalidate_cache()
        try:
            return list(self._walk(self._root, "", depth, skipped))
        except FileNotFoundError:
            missing = self._root.partition("/")[0] if self._has_buckets else self._root
            if self._has_buckets and self._files.exists(missing):
                return []
            raise TransientError(
                f"Cannot list the folder of source {self._spec.name}: {missing} does not exist.",
                "Create it, or correct `path`.",
            ) from None

    def find(self, name: str) -> Listed | None:
        self._files.invalidate_cache()
        found = self._info(self._path(name))
        return _listed(name, found) if found.get("type") == "file" else None

    def download(self, name: str, copy: IO[bytes]) -> None:
        before = self.find(name)
        try:
            if self._is_sftp:
                self._files.download(self._path(name), copy)
            else:
                with self._files.open(self._path(name), "rb", cache_type="none") as original:
                    shutil.copyfileobj(original, copy, BLOCK)
        except FileNotFoundError:
            raise StillWritten from None
        except PermissionError:
            raise Unreadable("the server refuses to send it", "Correct its permissions.") from None
        # Half of one upload must not be held as if it were a damaged file.
        if self.find(name) != before:
            raise StillWritten

    def move(self, old: str, place: str, name: str) -> str:
        folder, origin = self._place(place), self._path(old)
        try:
            # On an object store this would make a mistyped bucket.
            if not self._has_buckets:
                self._files.makedirs(folder, exist_ok=True)
            tag = _tag(self._info(origin))

            def is_taken(tried: str) -> bool:
                """Not by the copy from a move that stopped halfway, or each try would add another."""
                there = self._info(f"{folder}/{tried}")
                return bool(there) and not (tag and tag == _tag(there))

            target = f"{folder}/{unused_name(name, is_taken)}"
            if self._has_buckets or type(self._files).mv is fsspec.AbstractFileSystem.mv:
                # `mv` would take brackets in a name for a pattern.
                self._files.cp_file(origin, target)
                self._files.rm_file(origin)
            else:
                self._files.mv(origin, target)
        except OSError as error:
            if isinstance(error, TimeoutError | ConnectionError) or not self.is_connected:
                raise
            raise SourceError(
                f"{old} is loaded, but cannot be moved to {folder}: {_without_secrets(self._spec, error)}.",
                "Correct `archive` or the permissions. The file is not loaded again.",
            ) from None
        return posixpath.relpath(f"/{target}", f"/{self._root}")

    def close(self) -> None:
        if self._is_sftp:
            self._files.disconnect()

    def _walk(self, folder: str, prefix: str, depth: int, skipped: Collection[str]) -> Iterator[Listed]:
        for entry in self._files.ls(folder or "/", detail=True):
            path = entry["name"].rstrip("/")
            # A console marks a folder by an empty object of its name.
            if path == folder or (entry["type"] == "file" and path != entry["name"]):
                continue
            name = prefix + posixpath.basename(path)
            with suppress(FileNotFoundError):
                found = self._files.info(path) if entry["type"] == "link" else entry
                if found["type"] == "file":
                    yield _listed(name, found)
                elif found["type"] == "directory" and depth > 1 and path not in skipped:
                    yield from self._walk(path, f"{name}/", depth - 1, skipped)

    def _info(self, path: str) -> Mapping[str, Any]:
        """Empty if there is nothing. `exists` would say so after any failure."""
        try:
            return dict(self._files.info(path))
        except FileNotFoundError:
            return {}

    def _path(self, name: str) -> str:
        return posixpath.normpath(f"{self._root}/{name}")

    def _place(self, place: str) -> str:
        if "://" not in place:
            if not place.startswith("/"):
                return self._path(place).rstrip("/")
            return posixpath.normpath(place.lstrip("/") if self._has_buckets else place).rstrip("/")
        own, given = urlsplit(self._spec.path), urlsplit(place)
        is_elsewhere = given.netloc.rpartition("@")[2] != own.netloc.rpartition("@")[2] and own.scheme != "memory"
        if given.scheme != own.scheme or (is_elsewhere and not self._has_buckets):
            raise ConfigError(f"An `archive` of source {self._spec.name} is on another server.", "Name one on its own.")
        return str(self._files._strip_protocol(place)).rstrip("/")


def _through_fsspec(spec: FolderSpec) -> tuple[Any, str]:
    scheme = spec.path.partition("://")[0]
    try:
        # In a chain of URLs, fsspec would itself connect to an SFTP server, and trust any.
        if not re.fullmatch(r"[a-z0-9]+", scheme):
            raise ValueError("it must start with one scheme in lower case, such as sftp:// or s3://")
        fsspec.get_filesystem_class(scheme)
    except (ImportError, ValueError) as error:
        package = '"cdc-engine[s3]"' if scheme == "s3" else "the package that fsspec needs"
        problem = f"The `path` of source {spec.name} cannot be opened: {_without_secrets(spec, error)}."
        raise ConfigError(problem, f"Correct the scheme, or install {package}.") from None
    options: dict[str, Any] = {"skip_instance_cache": True}
    for key, text in spec.connection.items():
        *groups, name = key.split(".")
        group = options
        for part in groups:
            group = group.setdefault(part, {})
        group[name] = text if _SECRET.search(name) or "name" in name else _typed(text)
    files, root = fsspec.url_to_fs(spec.path, **options)
    return files, root


def _typed(text: str) -> str | int | bool:
    return int(text) if text.isdecimal() else {"true": True, "false": False}.get(text.lower(), text)


def _without_secrets(spec: FolderSpec, error: Exception) -> str:
    text = str(error) or _WORDLESS.get(type(error), type(error).__name__)
    given = re.search(r"://[^:/]*:(.*)@", spec.path)
    secrets = [given[1], unquote(given[1])] if given else []
    secrets += [value for key, value in spec.connection.items() if _SECRET.search(key)]
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return " ".join(re.sub(r"^\[Errno \w+\]", "", text).split()).rstrip(".")


def _tag(entry: Mapping[str, Any]) -> str | None:
    return next((str(entry[field]).strip('"') for field in _TAGS if entry.get(field)), None)


def _listed(name: str, entry: Mapping[str, Any]) -> Listed:
    # A tag comes first, since a listing and a single look may give a time to different precisions.
    version = _tag(entry) or next((entry[field] for field in _TIMES if entry.get(field)), "")
    version = version.timestamp() if isinstance(version, datetime) else version
    # With the mode, a file that was held for its permissions is tried again once they are corrected.
    return Listed(name, f"{entry.get('size')} {version} {entry.get('mode', '')}".rstrip())
