"""The rows of a long result, in chunks of the size that staging stores fastest."""

from collections.abc import Iterator, Sequence

import numpy as np
from pymysql.constants import COMMAND

from cdc_engine.connector import CHUNK_ROWS
from cdc_mysql.connection import Connection
from cdc_mysql.log import BLOCK_BYTES
from cdc_mysql.packets import Block, Packets, are_ends, with_padding

CHUNK_BYTES = 32 << 20


def chunks(connection: Connection, query: str) -> Iterator[Block]:
    return _chunks(_rows(connection.send(COMMAND.COM_QUERY, query.encode())))


def _rows(packets: Packets) -> Iterator[Block]:
    """A result has two end marks, and its rows are between them."""
    seen = 0
    while seen < 2:
        block = packets.read(BLOCK_BYTES, 0.1, patience=0.001)
        ends = [*[-1] * seen, *are_ends(block).tolist()]
        if seen := len(ends):
            rows = slice(ends[0] + 1, ends[1] if seen == 2 else None)
            yield Block(block.data, block.starts[rows], block.ends[rows])


def _chunks(blocks: Iterator[Block]) -> Iterator[Block]:
    held, rows, size = list[Block](), 0, 0
    for data, starts, ends in blocks:
        while len(starts):
            count = min(CHUNK_ROWS - rows, len(starts))
            first, last = starts[0], ends[count - 1]
            held.append(Block(data[first:last], starts[:count] - first + size, ends[:count] - first + size))
            rows, size, starts, ends = rows + count, size + last - first, starts[count:], ends[count:]
            if rows == CHUNK_ROWS or size >= CHUNK_BYTES:
                yield _joined(held)
                held, rows, size = [], 0, 0
    if held:
        yield _joined(held)


def _joined(blocks: Sequence[Block]) -> Block:
    data, starts, ends = zip(*blocks, strict=True)
    return Block(with_padding(*data), np.concatenate(starts), np.concatenate(ends))
