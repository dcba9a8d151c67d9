"""Replaces compressed events by those they hold: MySQL's whole transactions, and MariaDB's single events."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from cdc_mysql.binlog.events import (
    HEADER,
    KIND,
    MARIADB_COMPRESSED,
    NOTHING,
    PAYLOAD,
    QUERY,
    SIZE,
    UPDATES,
    Damaged,
    Events,
)
from cdc_mysql.cursor import Cursor
from cdc_mysql.packets import PADDING

RUN_BYTES = 4 << 20
_ZSTD, _UNCOMPRESSED = 0, 255
_METHOD = 2
_LENGTH_BYTES, _WITHOUT_WRAPPER = 0x7, 0x8
_SIZE = struct.Struct("<I").unpack_from


def inflated(events: Events) -> Iterator[Events]:
    """In runs of bounded size, however much one event holds."""
    if not events.are((PAYLOAD, *MARIADB_COMPRESSED)).any():
        yield events
        return
    data, rows = bytearray(), list[tuple[int, int, int, int]]()
    for event, kind, place in _plain(events):
        rows.append((len(data), len(data) + len(event), kind, place))
        data += event
        if len(data) >= RUN_BYTES:
            yield _run(data, rows)
            data, rows = bytearray(), []
    if rows:
        yield _run(data, rows)


def _run(data: bytearray, rows: list[tuple[int, int, int, int]]) -> Events:
    starts, ends, kinds, places = np.array(rows).T
    return Events(np.frombuffer(data + PADDING, np.uint8), starts, ends, kinds.astype(np.uint8), places)


def _plain(events: Events) -> Iterator[tuple[bytes, int, int]]:
    view = events.data.data
    vectors = (events.starts, events.ends, events.kinds, events.places)
    for start, end, kind, place in zip(*(vector.tolist() for vector in vectors), strict=True):
        event = bytes(view[start:end])
        if kind == PAYLOAD:
            # Only the last may seem to end the transaction.
            yield from ((inner, inner[KIND], place - 1) for inner in _payload(event))
            yield event[:HEADER], NOTHING, place
        elif kind in MARIADB_COMPRESSED:
            yield _mariadb(event, MARIADB_COMPRESSED[kind]), MARIADB_COMPRESSED[kind], place
        else:
            yield event, kind, place


def _payload(event: bytes) -> Iterator[bytes]:
    cursor, fields = Cursor(event), {}
    cursor.take(HEADER)
    while field := cursor.packed():
        fields[field] = Cursor(cursor.counted()).packed()
    if fields.get(_METHOD) not in (_ZSTD, _UNCOMPRESSED):
        raise Damaged("a transaction is compressed by an unknown method")
    stream = pa.input_stream(pa.py_buffer(event)[cursor.at :], "zstd" if fields[_METHOD] == _ZSTD else None)
    try:
        while inner := stream.read(HEADER):
            (size,) = _SIZE(inner.ljust(HEADER), SIZE)
            # A read takes all the memory that it asks for, and the size may be damaged.
            while len(inner) < size and (more := stream.read(min(size - len(inner), len(inner) + RUN_BYTES))):
                inner += more
            if not HEADER <= size == len(inner):
                raise Damaged("a compressed transaction is cut short")
            yield inner
    except OSError:
        raise Damaged("a compressed transaction cannot be unpacked") from None


def _mariadb(event: bytes, kind: int) -> bytes:
    """What precedes the statement's text, or the rows, is not compressed."""
    cursor = Cursor(event)
    cursor.take(HEADER + 8)
    if kind == QUERY:
        database, _, status = cursor.number(1), cursor.number(2), cursor.number(2)
        cursor.take(status + database + 1)
    else:
        cursor.take((cursor.packed() + 7) // 8 * (2 if kind in UPDATES else 1))
    return event[: cursor.at] + decompressed(event[cursor.at :])


def decompressed(value: bytes) -> bytes:
    """An event's or a column's bytes on MariaDB. The first is 0 if the rest is plain, and else says how it is not."""
    if not value or not value[0]:
        return value[1:]
    start = 1 + (value[0] & _LENGTH_BYTES)
    size = int.from_bytes(value[1:start])
    inflater = zlib.decompressobj(-zlib.MAX_WBITS if value[0] & _WITHOUT_WRAPPER else zlib.MAX_WBITS)
    with suppress(zlib.error):
        if len(plain := inflater.decompress(value[start:], size + 1)) == size and inflater.eof:
            return plain
    raise Damaged("a compressed event or value cannot be unpacked")
