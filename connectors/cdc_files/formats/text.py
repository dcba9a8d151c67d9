"""A text file as blocks of whole lines in UTF-8."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from cdc_engine.buffers import Offsets
from cdc_engine.extracts import Unreadable
from cdc_files.content import Content

BLOCK_BYTES = 4 << 20
MAX_LINE_BYTES = 64 << 20
NOT_UTF8 = "the line is not valid UTF-8, unlike the rest; see `encoding`"

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CODE_PAGES = [f"cp{number}" for number in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 1257, 874, 932, 949)]
_SURE = 0.09
"""Below this, chardet takes a quarter of short Western European texts for something else."""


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

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def binary(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(self), buffers)

    def text(self, start: int, end: int | None = None) -> str:
        data = self.data[self.offsets[start] : self.offsets[end or start + 1] - 1]
        return data.decode(errors="backslashreplace").removesuffix("\r")

    def undecodable(self) -> list[int]:
        if _is_utf8(self.data):
            return []
        return [index for index, line in enumerate(self.data.split(b"\n")) if not _is_utf8(line)]

    def since(self, index: int) -> "Lines":
        return Lines(self.data[self.offsets[index] :], self.first + index, self.is_last, self.is_terminated)


class Text:
    def __init__(self, content: Content, encoding: str | None) -> None:
        start = content.read(0, 4096)
        marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
        self._content, self._is_given = content, bool(encoding)
        self.encoding = marked or encoding or _unmarked_utf16(start)
        """Until there is a byte outside ASCII, it may be unknown."""

    def blocks(self, size: int | None = None, after: int = 0) -> Iterator[Lines]:
        """Without the first `after` lines."""
        number = 1
        for lines in self._blocks(size or BLOCK_BYTES):
            lines = Lines(lines.data, number, lines.is_last, lines.is_terminated)
            skipped, number = after + 1 - number, number + len(lines)
            if skipped < len(lines):
                yield lines.since(skipped) if skipped > 0 else lines

    def _blocks(self, size: int) -> Iterator[Lines]:
        rest, ends_in_returns = b"", None
        for data, is_last in self._pieces(size):
            if ends_in_returns is None:
                data = data.removeprefix(codecs.BOM_UTF8)
                ends_in_returns = data.count(b"\r", 0, 1 << 16) > 2 * data.count(b"\n", 0, 1 << 16) + (not is_last)
            if ends_in_returns:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if is_last:
                # DOS ended a file with a control character.
                data = (rest + data).removesuffix(b"\x1a")
                is_terminated = not data[data.rfind(b"\n") + 1 :].strip()
                yield Lines(data if data.endswith(b"\n") or not data else data + b"\n", 0, True, is_terminated)
            elif end := data.rfind(b"\n") + 1:
                yield Lines(b"".join([rest, memoryview(data)[:end]]), 0)
                rest = data[end:]
            elif len(rest := rest + data) > MAX_LINE_BYTES:
                raise Unreadable(f"it has a line of over {MAX_LINE_BYTES >> 20} MB", "Check `format`.")

    def _pieces(self, size: int) -> Iterator[tuple[bytes, bool]]:
        offset, decoder = 0, None
        while True:
            data = self._content.read(offset, size)
            offset += len(data)
            is_last = not self._content.read(offset, 1)
            if not (self.encoding or data.isascii()):
                self.encoding = _code_page(data + self._content.read(offset, 1 << 16).partition(b"\n")[0])
            if self.encoding not in (None, "utf-8", "utf-8-sig"):
                decoder = decoder or codecs.getincrementaldecoder(self.encoding or "")()
                try:
                    data = decoder.decode(data, is_last).encode()
                except UnicodeError:
                    raise Unreadable(
                        f"it is cut off, or is not {self.encoding} text throughout",
                        "Deliver it again, or set `encoding`.",
                    ) from None
            yield data, is_last
            if is_last:
                return


def _is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False


def _unmarked_utf16(start: bytes) -> str | None:
    even, odd = start[::2].count(0), start[1::2].count(0)
    return None if abs(even - odd) * 8 <= len(start) else "utf-16-be" if even > odd else "utf-16-le"


def _code_page(data: bytes) -> str:
    if _is_utf8(data):
        return "utf-8"
    words = [word for word in re.findall(rb"[@-\xff]+", data) if not word.isascii()][:10_000]
    # Text in a code page is hardly ever valid UTF-8, so a few broken lines do not outvote the rest.
    if 2 * sum(map(_is_utf8, words)) >= len(words):
        return "utf-8"
    import chardet

    sample = b" ".join(dict.fromkeys(words))
    guess = chardet.detect(sample + b"\n", include_encodings=[*_CODE_PAGES, "gb18030", "big5"])
    if guess["encoding"] and guess["confidence"] >= _SURE:
        return codecs.lookup(guess["encoding"]).name
    if re.search(rb"[\x80-\xff]{4}", sample):
        raise Unreadable("it is not UTF-8, and has too little text to tell its code page", "Set `encoding`.")
    return "cp1252"
