"""A text file as blocks of whole lines in UTF-8."""

import codecs
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Offsets
from cdc_engine.extracts import Unreadable
from cdc_files.content import Content
from cdc_files.formats import encodings

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 64 << 20
NOT_UTF8 = "the line is not valid UTF-8, unlike the rest; see `encoding`"
_HEAD_BYTES, _SAMPLE_BYTES = 1 << 20, 4 << 20


@dataclass(frozen=True)
class Lines:
    data: bytes
    """Each ends in a line feed."""
    first: int
    is_last: bool = False
    is_terminated: bool = True
    """False if the last line feed was not in the file."""

    @cached_property
    def offsets(self) -> Offsets:
        return np.concatenate([[0], np.flatnonzero(np.frombuffer(self.data, np.uint8) == 10) + 1])

    @cached_property
    def _count(self) -> int:
        """A block of sound rows is spared its offsets."""
        return int(np.count_nonzero(np.frombuffer(self.data, np.uint8) == 10))

    def __len__(self) -> int:
        return self._count

    @property
    def binary(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def text(self, start: int, end: int | None = None) -> str:
        data = self.data[self.offsets[start] : self.offsets[end or start + 1] - 1]
        return data.decode(errors="backslashreplace").removesuffix("\r")

    def texts(self, indexes: Offsets) -> pa.Array:
        """Of lines that are valid UTF-8."""
        return pc.ascii_rtrim(self.binary.take(indexes).cast(pa.string()), "\r\n")

    def undecodable(self) -> list[int]:
        if encodings.is_utf8(self.data):
            return []
        return [index for index, line in enumerate(self.data.split(b"\n")) if not encodings.is_utf8(line)]

    def since(self, index: int) -> "Lines":
        data = self.data[self.offsets[index] :] if index < len(self) else b""
        return replace(self, data=data, first=self.first + index)

    def is_cut(self, malformed: Iterable[int]) -> bool:
        """Whether the file ends in the middle of one of these lines."""
        return not self.is_terminated and self.first + len(self) - 1 in malformed


class Text:
    def __init__(self, content: Content, encoding: str | None, footer: int = 0, quote: str = '"') -> None:
        start = content.read(0, 1 << 16)
        self._content, self._footer = content, footer
        self.encoding = encodings.by_start(start[:4096], encoding)
        """Until there is a byte outside ASCII, it may be unknown."""
        self._ends_in_returns = _ends_in_returns(start.decode(self.encoding or "latin-1", "replace"), quote)

    def head(self) -> Lines:
        return next(self.blocks(_HEAD_BYTES), Lines(b"", 1, True))

    def blocks(self, size: int | None = None, after: int = 0) -> Iterator[Lines]:
        """Without the first `after` lines."""
        number, pieces = 1, self._whole_lines(size or BLOCK_BYTES)
        for data, is_last in _without_last(self._footer, pieces) if self._footer else pieces:
            if not data.isascii():
                # Files that were joined bring their marks with them.
                data = data.removeprefix(codecs.BOM_UTF8).replace(b"\n" + codecs.BOM_UTF8, b"\n")
            unended = data[data.rfind(b"\n") + 1 :]
            lines = Lines(data + b"\n" if unended else data, number, is_last, not unended.strip())
            skipped, number = after + 1 - number, number + len(lines)
            if skipped < len(lines):
                yield lines.since(skipped) if skipped > 0 else lines

    def _whole_lines(self, size: int) -> Iterator[tuple[bytes, bool]]:
        rest, follows_return = b"", False
        for data, is_last in self._pieces(size):
            if self._ends_in_returns and data:
                data, follows_return = data.removeprefix(b"\n") if follows_return else data, data.endswith(b"\r")
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if is_last:
                # DOS ended a file with a control character.
                yield (rest + data).removesuffix(b"\x1a"), True
            elif end := data.rfind(b"\n") + 1:
                yield b"".join([rest, memoryview(data)[:end]]), False
                rest = data[end:]
            elif len(rest := rest + data) > MAX_LINE_BYTES:
                raise Unreadable(f"it has a line of over {MAX_LINE_BYTES >> 20} MB", "Check `format`.")

    def _pieces(self, size: int) -> Iterator[tuple[bytes, bool]]:
        offset, decoder, is_last = 0, None, False
        while not is_last:
            data = self._content.read(offset, size)
            if not (self.encoding or data.isascii()):
                self.encoding = encodings.by_words(self._sample(offset))
            offset += len(data)
            is_last = not self._content.read(offset, 1)
            if self.encoding and self.encoding != "utf-8":
                decoder = decoder or codecs.getincrementaldecoder(self.encoding)()
                try:
                    data = decoder.decode(data, is_last).encode()
                except UnicodeError:
                    raise Unreadable(
                        f"it is cut off, or is not {self.encoding} text throughout",
                        "Deliver it again, or set `encoding`.",
                    ) from None
            yield data, is_last

    def _sample(self, offset: int) -> bytes:
        """Up to a line end, so that no character is cut."""
        more = self._content.read(offset + _SAMPLE_BYTES, 1 << 16)
        return self._content.read(offset, _SAMPLE_BYTES) + more.partition(b"\n")[0]


def _without_last(count: int, pieces: Iterable[tuple[bytes, bool]]) -> Iterator[tuple[bytes, bool]]:
    """Blank lines do not count."""
    held = b""
    for piece, is_last in pieces:
        data = held + piece
        end = len(data)
        # One more is held back, so that the last block has the last row.
        for _ in range(min(count + (not is_last), end)):
            end = data.rfind(b"\n", 0, len(data[:end].rstrip())) + 1
        kept, held = data[:end], data[end:]
        if is_last:
            # That the file has no last line end may still show that it was cut.
            yield kept if held.endswith(b"\n") else kept.rstrip(b"\r\n"), True
        elif kept:
            yield kept, False


def _ends_in_returns(start: str, quote: str) -> bool:
    """As on old Macs. What is inside quotes says nothing about it."""
    ends = re.findall(r"\r*\n|\r+", re.sub(f"{quote}[^{quote}]*{quote}", "", start) if quote else start)
    return 2 * sum(end.endswith("\r") for end in ends) > len(ends)
