"""Reads a long reply from the socket in blocks, since an object per packet would cost more than all the rest."""

import select
import socket
import ssl
import struct
import time
from typing import NamedTuple

import numpy as np
from pymysql import OperationalError
from pymysql.constants import CR
from pymysql.err import raise_mysql_exception

from cdc_engine.buffers import Bytes, Offsets

PADDING = bytes(16)
"""Follows every block, so that a fixed number of bytes can be read at any value, however short that is."""
_CONTINUED = 0xFFFFFF
_END, _ERROR = 0xFE, 0xFF
_HEADER = struct.Struct("<I").unpack_from


class Block(NamedTuple):
    data: Bytes
    starts: Offsets
    ends: Offsets


class Packets:
    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._buffer = bytearray()
        self._readable = select.poll()
        self._readable.register(connection, select.POLLIN)
        self._failure: Exception | None = None
        self.heard_at = time.monotonic()

    def read(self, size: int, seconds: float, patience: float | None = None) -> Block:
        """The whole packets that have come once there are `size` new bytes, or after `seconds`.

        With `patience`, also once some have come and then nothing for that long.
        A failure is raised only after all that came before it has been returned.
        """
        if self._failure:
            raise self._failure
        self._receive(size, time.monotonic() + seconds, patience)
        block = frame(self._buffer)
        if len(block.starts):
            self._buffer = self._buffer[block.ends[-1] :]
            block = _joined(block)
            if block.data[block.starts[-1]] == _ERROR:
                self._failure = _error(block.data[block.starts[-1] : block.ends[-1]].tobytes())
                return Block(block.data, block.starts[:-1], block.ends[:-1])
        return block

    def _receive(self, size: int, deadline: float, patience: float | None) -> None:
        connection, wanted, pause_ends = self._socket, len(self._buffer) + size, deadline
        has_pending = connection.pending if isinstance(connection, ssl.SSLSocket) else bool
        while len(self._buffer) < wanted:
            if not (has_pending() or self._readable.poll(max(pause_ends - time.monotonic(), 0) * 1000)):
                return
            try:
                received = connection.recv(1 << 16)
            except OSError:
                received = b""
            if not received:
                self._failure = OperationalError(CR.CR_SERVER_LOST, "the connection was lost")
                return
            self._buffer += received
            self.heard_at = time.monotonic()
            if self.heard_at > deadline:
                return
            pause_ends = deadline if patience is None else self.heard_at + patience


def with_padding(*parts: Bytes) -> Bytes:
    return np.concatenate([*parts, np.frombuffer(PADDING, np.uint8)])


def are_ends(block: Block) -> Offsets:
    """The packets that close a result's column list, or its rows."""
    return np.flatnonzero((block.data[block.starts] == _END) & (block.ends - block.starts < 9))


def frame(buffer: bytearray) -> Block:
    """Up to the last packet that is whole, and is not continued by the next."""
    bounds, at, last = [0], 0, len(buffer) - 4
    while at <= last:
        at += (_HEADER(buffer, at)[0] & _CONTINUED) + 4
        bounds.append(at)
    while bounds[1:] and (bounds[-1] > len(buffer) or bounds[-1] - bounds[-2] == _CONTINUED + 4):
        bounds.pop()
    edges = np.array(bounds)
    return Block(np.frombuffer(buffer + PADDING if bounds[1:] else PADDING, np.uint8), edges[:-1] + 4, edges[1:])


def _joined(block: Block) -> Block:
    """A payload of 16 MB or more comes in several packets."""
    data, starts, ends = block
    is_continued = ends - starts == _CONTINUED
    if not is_continued.any():
        return block
    cuts = ends[is_continued]
    data = np.concatenate([data[a:b] for a, b in zip([0, *(cuts + 4)], [*cuts, len(data)], strict=True)])
    removed = 4 * (np.cumsum(is_continued) - is_continued)
    return Block(data, (starts - removed)[~np.append(False, is_continued[:-1])], (ends - removed)[~is_continued])


def _error(packet: bytes) -> Exception:
    try:
        raise_mysql_exception(packet)
    except Exception as error:
        return error
