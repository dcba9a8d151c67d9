"""Sorts a block's rows into those that are sound, with their values cast, and rejects."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.buffers import Mask, Offsets
from cdc_engine.changes import Column
from cdc_engine.extracts import REJECTS, Chunk, Layout, Unreadable, plain
from cdc_files.formats.blocks import Block, Reader, block_of
from cdc_files.furniture import Furniture
from cdc_files.values import as_mask, cells
from cdc_files.values.conventions import Conventions

_QUOTED_CHARACTERS = 60


class _Faults:
    """The first thing that is wrong with each of a block's rows."""

    def __init__(self, size: int) -> None:
        self.is_sound = np.ones(size, bool)
        self.rows: list[Offsets] = [np.zeros(0, np.int64)]
        self.reasons: list[pa.Array] = [pa.array([], pa.string())]

    def add(self, mask: Mask, reason: str, texts: pa.Array | None = None, rest: str = "") -> None:
        if len(rows := np.flatnonzero(mask & self.is_sound)):
            self.is_sound[rows] = False
            self.rows.append(rows)
            if texts is None:
                self.reasons.append(pa.repeat(f"{reason}{rest}", len(rows)))
            else:
                shown = pc.utf8_slice_codeunits(texts.take(rows), 0, _QUOTED_CHARACTERS).fill_null("")
                self.reasons.append(pc.binary_join_element_wise(f"{reason} (`", shown, f"`){rest}", ""))


class RowCaster:
    def __init__(self, reader: Reader, layout: Layout) -> None:
        self._reader, self._layout = reader, layout
        places = {name: index for index, name in enumerate(reader.names) if name}

        exactly = {name.lower(): index for name, index in places.items()}
        loosely = {plain(name): index for name, index in reversed(places.items())}

        def place(name: str) -> int | None:
            return exactly.get(name.lower(), loosely.get(plain(name)))

        for name in (*layout.key, *filter(None, [layout.op_column])) if places else ():
            if place(name) is None:
                raise Unreadable(f"it has no column `{name}`", "Deliver it with that column, or correct the project.")
        self._op = place(layout.op_column or "") if layout.op_column else None
        types = {place(column.name): column.type for column in layout.columns}
        self._columns = {n: Column(name, types.get(n, "VARCHAR")) for name, n in places.items() if n != self._op}
        self._key = [index for index in map(place, layout.key) if index is not None]
        self.conventions = Conventions(reader, layout, self._columns)
        self.furniture = Furniture(reader, self._columns)
        self.columns = tuple(self._columns.values())

    def cast(self, block: Block) -> Chunk:
        faults, size = _Faults(len(block.lines)), len(block.lines)
        texts = [self._texts(block, index) for index in range(len(block.cells))]
        if all(column.null_count for column in texts):
            faults.is_sound &= np.logical_or.reduce([as_mask(column.is_valid()) for column in texts], initial=False)
        no_rows = set[int]()
        for mask, reason in self.furniture.among_rows(block, texts, faults.is_sound.copy()):
            faults.add(mask, reason)
            no_rows.update(block.lines[mask].tolist())
        if reasons := self.furniture.among_malformed(block):
            told = [row._replace(reason=reasons.get(row.line, row.reason)) for row in block.malformed]
            block, no_rows = replace(block, malformed=told), no_rows | reasons.keys()
        deletes = np.zeros(size, bool) if self._op is None else self._deletes(texts[self._op], faults)
        values = {index: self._cast(block, index, texts[index]) for index in self._columns}
        for index, column in self._columns.items():
            if index in self._key and texts[index].null_count:
                faults.add(as_mask(texts[index].is_null()), f"its key {column.name} is empty")
            if values[index].null_count > texts[index].null_count:
                is_lost = as_mask(pc.and_(values[index].is_null(), texts[index].is_valid()))
                reason = f"column {column.name} holds a value that is not exactly of type {column.type}"
                faults.add(
                    is_lost & (~deletes | (index in self._key)), reason, self._shown(texts[index]), cells.hint(column)
                )
        for index in (index for index, name in enumerate(self._reader.names) if not name):
            faults.add(as_mask(texts[index].is_valid()), f"it has a value in column {index + 1}, which has no name")

        table = pa.table(list(values.values()), [column.name for column in self.columns])
        rows = np.concatenate(faults.rows)
        rejects = pa.table(
            [block.lines[rows], pa.concat_arrays(faults.reasons), self.originals(block, rows)], REJECTS.names
        )
        keys, without_key = self._keys(table.take(rows), block.lines[rows], block, no_rows)
        malformed = [(row.line, row.reason, None if self._layout.is_secret else row.raw) for row in block.malformed]
        others = pa.Table.from_pylist([dict(zip(REJECTS.names, row, strict=True)) for row in malformed], REJECTS)
        sound = faults.is_sound
        return Chunk(
            table if sound.all() else table.filter(sound),
            block.lines[sound],
            deletes[sound],
            pa.concat_tables([rejects.cast(REJECTS), others]),
            keys,
            without_key,
        )

    def originals(self, block: Block, rows: Offsets) -> pa.Array:
        return pa.nulls(len(rows), pa.string()) if self._layout.is_secret or not len(rows) else block.originals(rows)

    def _texts(self, block: Block, index: int) -> pa.Array:
        is_text = index in self._columns and self._columns[index].type == "VARCHAR"
        return cells.texts_of(block, index, is_text, self._layout)

    def _cast(self, block: Block, index: int, texts: pa.Array, *, is_guess: bool = False) -> pa.Array:
        native = None if is_guess else block.numbers.get(index)
        return cells.cast(texts, self._columns[index], native, block, self._layout, self.conventions)

    def _shown(self, texts: pa.Array) -> pa.Array | None:
        return None if self._layout.is_secret else texts

    def _deletes(self, texts: pa.Array, faults: _Faults) -> Mask:
        ops = self._layout.ops
        index = pc.index_in(pc.utf8_lower(texts).fill_null(""), pa.array(ops.keys(), pa.string()))
        faults.add(as_mask(index.is_null()), "its flag is not known", self._shown(texts), "; see `ops`")
        return as_mask(pa.array(ops.values(), pa.bool_()).take(index))

    def _keys(self, rejected: pa.Table, lines: Offsets, block: Block, no_rows: set[int]) -> tuple[pa.Table, int | None]:
        """The keys that rejected rows may have, and the first such line that shows none."""
        names = [self._columns[index].name for index in self._key]
        keys = rejected.select(names)
        all_lines = {*lines.tolist(), *(row.line for row in block.malformed)} - no_rows
        if not (names and (len(lines) or block.malformed)):
            return keys, min(all_lines, default=None)
        if guesses := [(row.line, guess) for row in block.malformed for guess in row.guesses]:
            guessed = block_of([row for _, row in guesses], len(block.cells), [line for line, _ in guesses], str)
            cast = [self._cast(block, n, self._texts(guessed, n), is_guess=True) for n in self._key]
            keys, lines = pa.concat_tables([keys, pa.table(cast, names)]), np.concatenate([lines, guessed.lines])
        is_whole = np.logical_and.reduce([as_mask(column.is_valid()) for column in keys.columns])
        return keys.filter(is_whole), min(all_lines - set(lines[is_whole].tolist()), default=None)
