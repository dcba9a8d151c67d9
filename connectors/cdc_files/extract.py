"""One file, from its bytes to chunks of typed rows and rejects."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdc_engine.changes import Column
from cdc_engine.extracts import Chunk, Ending, Extract, Folder, Habits, Layout, Listed, StillWritten
from cdc_files.content import Content, content_of
from cdc_files.formats import reader_for
from cdc_files.formats.blocks import Reader
from cdc_files.rows import RowCaster


@contextmanager
def opened(folder: Folder, file: Listed, stream: IO[bytes], layout: Layout) -> Iterator[Extract]:
    with content_of(stream, file.name) as content:
        yield _Extract(folder, file, content, layout)


class _Extract:
    def __init__(self, folder: Folder, file: Listed, content: Content, layout: Layout) -> None:
        self._folder, self._file, self._content, self._layout = folder, file, content, layout
        self.digest = content.digest

    @property
    def columns(self) -> tuple[Column, ...]:
        return self._caster.columns

    def chunks(self) -> Iterator[Chunk]:
        caster, blocks = self._caster, self._reader.blocks()
        # Each block is cut while the one before is cast.
        with ThreadPoolExecutor(1, "cdc-file") as pool:
            ahead = pool.submit(next, blocks, None)
            while block := ahead.result():
                ahead = pool.submit(next, blocks, None)
                yield caster.cast(block)

    @property
    def ending(self) -> Ending:
        if self._caster.furniture.ends_the_file:
            return Ending()
        # With a footer, the last row was not the last line.
        return self._reader.ending._replace(is_cut=False) if self._layout.footer else self._reader.ending

    @property
    def habits(self) -> Habits:
        return self._caster.conventions.habits

    @property
    def omits_nulls(self) -> bool:
        return self._reader.omits_nulls

    @property
    def binary(self) -> Collection[str]:
        # Only Parquet has any.
        return getattr(self._reader, "binary", ())

    def originals(self, lines: NDArray[np.int64]) -> Iterator[pa.Table]:
        for block in self._reader.blocks():
            rows = np.flatnonzero(np.isin(block.lines, lines))
            yield pa.table({"line": block.lines[rows], "raw": self._caster.originals(block, rows)})

    def confirm(self) -> None:
        now = self._folder.find(self._file.name)
        if not now or now.stamp != self._file.stamp:
            raise StillWritten

    @cached_property
    def _reader(self) -> Reader:
        if self._content.fault:
            raise self._content.fault
        return reader_for(self._content, self._layout)

    @cached_property
    def _caster(self) -> RowCaster:
        return RowCaster(self._reader, self._layout)
