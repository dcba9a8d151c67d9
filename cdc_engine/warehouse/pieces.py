"""A result of any size, as Arrow tables of a bounded one."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import pyarrow as pa

PIECE_BYTES = 16 << 20

Take = Callable[[pa.Table], None]
"""Is given each piece in order, and an empty one if there are no rows."""

_TYPE = b"sql_type"


class Sink(Protocol):
    """Receives numbered results one after another, in this process or from another."""

    def begin(self, about: Any) -> None:
        """Comes first, and again if the read starts over. `about` is JSON."""

    def add(self, number: int, piece: pa.Table) -> None: ...


class Gathered:
    """A sink that keeps one result in memory."""

    def begin(self, about: Any) -> None:
        self.pieces: list[pa.Table] = []

    def add(self, number: int, piece: pa.Table) -> None:
        self.pieces.append(piece)


def pieces_of(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    batches, size, is_first = [], 0, True
    for batch in reader:
        batches.append(batch)
        if (size := size + batch.nbytes) >= PIECE_BYTES:
            yield pa.Table.from_batches(batches)
            batches, size, is_first = [], 0, False
    if batches or is_first:
        yield pa.Table.from_batches(batches, reader.schema)


def with_types(piece: pa.Table, types: Sequence[str]) -> pa.Table:
    """Arrow alone does not tell a UUID or JSON from text."""
    fields = [field.with_metadata({_TYPE: type_}) for field, type_ in zip(piece.schema, types, strict=True)]
    return pa.Table.from_arrays(piece.columns, schema=pa.schema(fields))


def type_of(field: pa.Field) -> str:
    return str(field.metadata[_TYPE].decode())


def joined(pieces: Sequence[pa.Table]) -> pa.Table:
    whole = pa.concat_tables(pieces)
    return pa.Table.from_arrays(whole.columns, names=whole.column_names)
