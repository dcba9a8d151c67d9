"""A folder on this machine."""

import errno
import fcntl
import os
import re
import shutil
import signal
import stat
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cdc_engine.errors import ConfigError, SourceError, TransientError
from cdc_engine.extracts import Extract, FolderSpec, Layout, Listed, StillWritten, Unreadable
from cdc_files.content import unused_name
from cdc_files.extract import opened


class LocalFolder:
    is_remote = False

    def __init__(self, spec: FolderSpec) -> None:
        self._spec = spec
        self._root = self._place(spec.path)

    def list(self, depth: int, skip: Collection[str]) -> list[Listed]:
        skipped = set(map(self._place, skip))
        if self._root in skipped:
            raise ConfigError(f"An `archive` of source {self._spec.name} is its `path`.", "Name another folder.")
        try:
            return [found for name in _walk(self._root, "", depth, skipped) if (found := self.find(_printable(name)))]
        except OSError as error:
            raise TransientError(
                f"Cannot list {error.filename}, a folder of source {self._spec.name}: {error.strerror}.",
                "Create it, or correct `path` or its permissions.",
            ) from None

    def find(self, name: str) -> Listed | None:
        with suppress(OSError):
            if stat.S_ISREG((found := self._path(name).stat()).st_mode):
                # Unlike the modification time, the change time cannot be set back.
                stamp = f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns}"
                return Listed(name, stamp, max(time.time() - found.st_ctime, 0))
        return None

    def is_being_written(self, file: Listed) -> bool:
        """Linux refuses a lease on a file that is open for writing. It answers only the file's owner, and root."""
        if sys.platform == "linux":
            try:
                with self._path(file.name).open("rb") as probe:
                    # A writer that comes meanwhile is announced by a signal, and the usual one would end us.
                    fcntl.fcntl(probe, fcntl.F_SETSIG, signal.SIGURG)
                    fcntl.fcntl(probe, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except OSError as error:
                return isinstance(error, BlockingIOError) and not self._is_mounted()
        return False

    @contextmanager
    def open(self, file: Listed, layout: Layout) -> Iterator[Extract]:
        try:
            stream = self._path(file.name).open("rb")
        except FileNotFoundError:
            raise StillWritten from None
        except OSError as error:
            raise Unreadable(f"it cannot be opened ({error.strerror})", "Correct its permissions.") from None
        with stream, opened(self, file, stream, layout) as extract:
            yield extract

    def move(self, file: Listed, place: str, name: str) -> str:
        folder = self._place(place)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            target = folder / unused_name(name, lambda tried: (folder / tried).exists())
            _move(self._path(file.name), target)
        except OSError as error:
            raise SourceError(
                f"{file.name} is loaded, but cannot be moved to {folder}: {error.strerror}.",
                "Correct `archive` or the permissions. The file is not loaded again.",
            ) from None
        return _printable(os.path.relpath(target, self._root))

    def cancel(self) -> None:
        """Nothing here waits."""

    def close(self) -> None:
        """Nothing stays open."""

    def _path(self, name: str) -> Path:
        """Undoes `_printable`."""
        path = self._root / name
        if "\\x" not in name or os.path.lexists(path):
            return path
        return self._root / re.sub(r"\\x([89a-f][0-9a-f])", lambda byte: os.fsdecode(bytes.fromhex(byte[1])), name)

    def _place(self, path: str) -> Path:
        return (self._spec.start / os.path.expanduser(path.removeprefix("file://"))).resolve()  # noqa: PTH111

    def _is_mounted(self) -> bool:
        """NFS and SMB refuse a lease in the same way whenever their server has delegated none."""
        device = self._root.stat().st_dev
        mounts = (line.split() for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines())
        own = (fields for fields in mounts if fields[2] == f"{os.major(device)}:{os.minor(device)}")
        return any(fields[fields.index("-") + 1].startswith(("nfs", "cifs", "smb")) for fields in own)


def _printable(name: str) -> str:
    """A name can be any bytes, but the warehouse and the log take only text."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _move(source: Path, target: Path) -> None:
    try:
        source.rename(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        # Under another name first, so that a kill leaves no half file in the archive.
        unfinished = target.with_name(f".{target.name}.part")
        shutil.copy2(source, unfinished)
        with unfinished.open("rb") as copy:
            os.fsync(copy.fileno())
        unfinished.rename(target)
        source.unlink()


def _walk(folder: Path, prefix: str, depth: int, skipped: Collection[Path]) -> Iterator[str]:
    for entry in list(os.scandir(folder)):
        if not entry.is_dir():
            yield prefix + entry.name
        elif depth > 1 and Path(entry.path).resolve() not in skipped:
            yield from _walk(Path(entry.path), f"{prefix}{entry.name}/", depth - 1, skipped)
