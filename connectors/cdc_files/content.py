"""A file's bytes: decompressed, and known by their digest."""

import bz2
import gzip
import hashlib
import lzma
import os
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import IO, Any, NamedTuple

import pyarrow as pa

from cdc_engine.extracts import Unreadable

MAX_RATIO, ALWAYS_ALLOWED = 1000, 1 << 28
"""How far a compressed file may expand: by this ratio, or to this many bytes."""
DAMAGE = (EOFError, OSError, ValueError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}


class Content(NamedTuple):
    file: IO[bytes]
    name: str
    digest: str
    fault: Unreadable | None = None

    def read(self, offset: int, size: int) -> bytes:
        """Leaves the file's position alone, so that two passes can overlap."""
        return os.pread(self.file.fileno(), size, offset)


@contextmanager
def content_of(file: IO[bytes], name: str) -> Iterator[Content]:
    """A damaged file has the digest of its own bytes, and a `fault`."""
    with tempfile.TemporaryFile() as plain:
        try:
            if packed := _unpacking(file):
                limit = max(MAX_RATIO * os.fstat(file.fileno()).st_size, ALWAYS_ALLOWED)
                while data := packed.read(1 << 22):
                    if plain.tell() > limit:
                        problem = f"it expands to over {MAX_RATIO:,} times its size"
                        raise Unreadable(problem, "Deliver it uncompressed.")
                    plain.write(data)
            content = _digested(plain if packed else file, name)
        except DAMAGE as error:
            fault = Unreadable(f"it is cut off or damaged, and cannot be unpacked ({error})", "Deliver it again.")
            content = _digested(file, name)._replace(fault=fault)
        except Unreadable as fault:
            content = _digested(file, name)._replace(fault=fault)
        yield content


def unused_name(name: str, exists: Callable[[str], bool]) -> str:
    stem, dot, extensions = name.partition(".")
    names = (f"{stem}-{number}{dot}{extensions}" if number > 1 else name for number in count(1))
    return next(tried for tried in names if not exists(tried))


def _digested(file: Any, name: str) -> Content:
    file.seek(0)
    return Content(file, name, hashlib.file_digest(file, "sha256").hexdigest())


def _unpacking(file: IO[bytes]) -> Any:
    start = os.pread(file.fileno(), 10, 0)
    if start.startswith(b"\x1f\x8b"):
        return gzip.open(file)
    if start.startswith(b"BZh") and start[4:] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.open(file)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.open(file)
    if start.startswith(b"\x28\xb5\x2f\xfd"):
        # Arrow closes the file that it is given.
        return pa.CompressedInputStream(os.fdopen(os.dup(file.fileno()), "rb"), "zstd")
    if not start.startswith(b"PK\x03\x04"):
        return None
    archive = zipfile.ZipFile(file)
    if _WORKBOOK_PARTS & set(archive.namelist()):
        return None
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise Unreadable(f"it is a zip archive of {len(names)} files", "Deliver each file by itself.")
    return archive.open(names[0])
