"""Files that appear whole, or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from cdc_engine.errors import CdcError, ConfigError
from cdc_engine.warehouse.afresh import sync


class Drafts:
    """Each is written under a hidden name in its own folder, until `publish`."""

    def __init__(self, *, overwrite: bool, mode: int = 0o666) -> None:
        self._overwrite, self._mode = overwrite, mode
        self._drafts: dict[Path, Path] = {}
        self._made_folders: list[Path] = []

    def check(self, path: Path) -> None:
        with failing_cleanly(path):
            if path.exists() and not path.is_file():
                raise ConfigError(f"{path} is not a file.", "Name another place.")
            if os.path.lexists(path) and not self._overwrite:
                raise ConfigError(f"{path} exists already.", "Name another place, or add --overwrite.")

    def open(self, path: Path) -> BinaryIO:
        self.check(path)
        with failing_cleanly(path):
            self._made_folders[:0] = [folder for folder in path.parents if not folder.exists()]
            path.parent.mkdir(parents=True, exist_ok=True)
            self._drafts[path] = draft = path.with_name(f".cdc-{secrets.token_hex(8)}.part")
            # A file that was private stays so.
            mode = self._mode & (path.stat().st_mode if path.exists() else 0o777)
            return os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")

    def publish(self) -> None:
        """Once they are closed."""
        for path, draft in self._drafts.items():
            self.check(path)
            with failing_cleanly(path):
                sync(draft)
        for path, draft in self._drafts.items():
            with failing_cleanly(path):
                self._move(draft, path)
        self._made_folders = []
        for folder in {path.parent for path in self._drafts}:
            # Some file systems cannot sync a folder.
            with suppress(OSError):
                sync(folder)

    def discard(self) -> None:
        """Whatever was not published."""
        for draft in self._drafts.values():
            with suppress(OSError):
                draft.unlink()
        for folder in self._made_folders:
            with suppress(OSError):
                folder.rmdir()
        self._drafts, self._made_folders = {}, []

    def _move(self, draft: Path, path: Path) -> None:
        if not self._overwrite:
            # Unlike a rename, a link fails if the name has just been taken. Not every file system has links.
            try:
                os.link(draft, path)
                return
            except OSError:
                self.check(path)
        draft.replace(path)


@contextmanager
def failing_cleanly(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CdcError(
            f"Cannot write {path}: {error.strerror or error}.", "Check the path, its permissions and the free space."
        ) from None
