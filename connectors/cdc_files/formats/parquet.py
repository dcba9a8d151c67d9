"""Parquet. Its values go through text like any other file's, so that they are cast by the same rules."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cdc_engine.buffers import Offsets
from cdc_engine.extracts import Ending, Layout, Unreadable, plain
from cdc_files.content import Content
from cdc_files.formats import headers
from cdc_files.formats.blocks import Block, as_json
from cdc_files.values import as_mask

BLOCK_CELLS = 1_000_000
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class ParquetReader:
    header_cells: Sequence[str] = ()
    may_group_by_points = omits_nulls = False
    ending = Ending()

    def __init__(self, content: Content, layout: Layout) -> None:
        with _reading():
            self._file = pa.PythonFile(content.file, "r")
            file = pq.ParquetFile(self._file)
            names, self._end = file.schema_arrow.names, file.metadata.num_rows - layout.footer
        self.names: Sequence[str | None] = headers.named(names, layout)
        self.binary = [
            name for name, type_ in zip(self.names, file.schema_arrow.types, strict=True) if _is_binary(type_)
        ]
        declared = {plain(column.name) for column in layout.columns}
        self._is_declared = [plain(name) in declared for name in names]

    def blocks(self) -> Iterator[Block]:
        first = 1
        with _reading():
            # Two passes may overlap, so each has its own reader.
            file = pq.ParquetFile(self._file, page_checksum_verification=True)
            for batch in file.iter_batches(BLOCK_CELLS // max(len(self.names), 1) + 1):
                batch.validate(full=True)
                yield _block(batch.slice(0, max(self._end + 1 - first, 0)), first, self._is_declared)
                first += batch.num_rows


def _block(batch: pa.RecordBatch, first: int, is_declared: Sequence[bool]) -> Block:
    # By the declaration and not by the bytes, so that a value reads the same in every file.
    cells = [
        _hex(column) if _is_binary(column.type) and not is_declared[n] else _text(column)
        for n, column in enumerate(batch.columns)
    ]

    def originals(rows: Offsets) -> pa.Array:
        return pc.binary_join_element_wise(*(cell.take(rows) for cell in cells), "\t", null_handling="replace")

    numbers = {
        index: np.ones(batch.num_rows, bool)
        for index, type_ in enumerate(batch.schema.types)
        if pa.types.is_floating(type_) or pa.types.is_decimal(type_)
    }
    return Block(cells, first + np.arange(batch.num_rows), originals, numbers=numbers)


def _is_binary(type_: pa.DataType) -> bool:
    type_ = type_.value_type if pa.types.is_dictionary(type_) else type_
    return type_ in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(type_)


def _hex(values: pa.Array) -> pa.Array:
    return pa.array([None if value is None else value.hex() for value in values.to_pylist()], pa.string())


def _text(values: pa.Array) -> pa.Array:
    if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):
        items = values.to_pylist()
        return pa.array(
            [as_json(v) if isinstance(v, list | dict) else v if v is None else str(v) for v in items], "str"
        )
    if pa.types.is_timestamp(values.type) and values.type.tz:
        # Arrow writes a zone's offset in whole minutes, and knows no summer time after 2037.
        return pc.binary_join_element_wise(_text(values.cast(pa.timestamp(values.type.unit))), "Z", "")
    try:
        texts = values.cast(pa.string())
    except pa.ArrowInvalid:
        remedy = "Take it out of `columns`, and it is staged as hexadecimal."
        raise Unreadable("it has a declared column of bytes that are not text", remedy) from None
    if pa.types.is_timestamp(values.type) or pa.types.is_time(values.type):
        whole = pc.ends_with(texts, "." + "0" * _DIGITS[values.type.unit])
        return pc.if_else(whole, pc.utf8_slice_codeunits(texts, 0, -1 - _DIGITS[values.type.unit]), texts)
    if pa.types.is_decimal(values.type) and (is_short := as_mask(pc.match_substring(texts, "E"))).any():
        written_out = [f"{value:f}" for value in values.filter(is_short).to_pylist()]
        return pc.replace_with_mask(texts, is_short, pa.array(written_out))
    return texts


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        # Arrow's own words may quote a value.
        problem = f"it is cut off, or is no Parquet file that can be read ({type(error).__name__})"
        raise Unreadable(problem, "Deliver it again.") from None
