"""The stream on recorded log files, without a server: whole, cut short and mutated.

The .sql files in recorded/ say how they were made. CDC_MUTATIONS sets the length of the campaign.
"""

import os
import random
import socket
import struct
import tracemalloc
import zlib
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pymysql
import pytest
from pymysqlreplication.constants.BINLOG import ROWS_QUERY_LOG_EVENT as ROWS_QUERY

from cdc_engine.changes import Column, ForeignKey, Op, TableSchema
from cdc_engine.connector import SourceSpec
from cdc_engine.errors import SourceError
from cdc_mysql.binlog.events import (
    ARTIFICIAL,
    END,
    FLAGS,
    HEADER,
    HEARTBEAT,
    IGNORABLE,
    KIND,
    MALFORMED,
    PAYLOAD,
    ROTATE,
    SIZE,
    TABLE_MAP,
    WRITES,
    XID,
    Place,
)
from cdc_mysql.binlog.files import Files
from cdc_mysql.links import Link
from cdc_mysql.log import Dump
from cdc_mysql.names import Name
from cdc_mysql.origin import Origin
from cdc_mysql.packets import Packets, frame
from cdc_mysql.stream import MySQLStream
from cdc_mysql.values.charsets import Charsets
from cdc_mysql.values.documents import printed
from cdc_mysql.values.types import engine_type

COLUMNS = {
    "id": ("int", 1),
    "n": ("mediumint unsigned", 16777215),
    "price": ("decimal(20,2)", Decimal("-1.25")),
    "at": ("datetime(3)", datetime(2024, 2, 29, 10, 0, 0, 500_000)),
    "span": ("time(1)", timedelta(seconds=-1.5)),
    "mood": ("enum('sad','glad')", "glad"),
    "tags": ("set('a','b')", "a,b"),
    "code": ("binary(2)", b"x\0"),
    "body": ("text", "é"),
    "document": ("json", '{"a": [1, 0.5, "b"]}'),
}
FULL, EMPTY = {name: value for name, (_, value) in COLUMNS.items()}, dict.fromkeys(COLUMNS) | {"id": 2}
CHANGES = [(Op.INSERT, FULL), (Op.INSERT, EMPTY), (Op.UPDATE, EMPTY | {"n": 7}), (Op.DELETE, FULL)]
VARIED = {
    "id": "int",
    "f": "float",
    "d": "double",
    "bits": "bit(11)",
    "y": "year",
    "day": "date",
    "stamp": "timestamp(6)",
    "cents": "decimal(9,2)",
    "wide": "decimal(50,20)",
    "name": "varchar(300)",
    "fixed": "char(3)",
    "wider": "varchar(9)",
    "place": "point",
    "document": "json",
}
TO_PARENT = Link(Name("shop", "t"), ("id",), Name("shop", "parent"), ("id",), "cascade", "cascade")
MUTATIONS = int(os.environ.get("CDC_MUTATIONS", "60"))
COLLATIONS = {45: "utf8mb4", 46: "utf8mb4", 54: "utf16", 63: "binary", 255: "utf8mb4"}


def sealed(event):
    """With its own length, and a checksum."""
    event = event[:SIZE] + struct.pack("<I", len(event) + 4) + event[SIZE + 4 :]
    return event + struct.pack("<I", zlib.crc32(event))


def made(kind, body=b"", flags=0, end=0):
    return sealed(struct.pack("<IBIIIH", 0, kind, 1, 0, end, flags) + body)


def dumped(events, byte=4):
    """As a server sends them."""
    events = [made(ROTATE, struct.pack("<Q", byte) + b"log.000002", ARTIFICIAL), *events]
    return b"".join(struct.pack("<IB", len(event) + 1, 0) + event for event in events)


class Recording:
    def __init__(self, name):
        data, self.events = (Path(__file__).parent / "recorded" / f"{name}.binlog").read_bytes()[4:], []
        while data:
            (size,) = struct.unpack_from("<I", data, SIZE)
            self.events.append(data[:size])
            data = data[size:]
        self.events.pop()
        self.end = 4 + sum(map(len, self.events))
        kind, _, is_varied = name.partition("-")
        self._server = SimpleNamespace(is_mariadb=kind == "mariadb", errors=nullcontext)
        declared = dict(VARIED) if is_varied else {column: type_ for column, (type_, _) in COLUMNS.items()}
        declared["document"] = "longtext" if kind == "mariadb" else "json"
        types = [[type_, "binary" if column in ("code", "place") else "utf8mb4"] for column, type_ in declared.items()]
        columns = tuple(Column(column, engine_type(*type_)) for column, type_ in zip(declared, types, strict=True))
        details = {"folded": ["shop", "t"], "types": types, "links": [TO_PARENT] if is_varied else []}
        keys = (ForeignKey(("id",), ("id",), "cascade", "cascade"),) if is_varied else ()
        self._table = TableSchema("t", columns, ("id",), details=details, foreign_keys=keys)

    def changes(self, sent):
        """Those of whole transactions. The connection is lost after the last byte."""
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                theirs.sendall(sent)
            connection = SimpleNamespace(send=lambda *_: Packets(ours))
            log = SimpleNamespace(server=self._server, now=lambda: 1 << 60, fold=str, has_gtids=lambda: False)
            log.charsets, log.dump = Charsets(None, lambda: COLLATIONS), lambda _: Dump(connection, 0, b"")
            spec = SourceSpec("shop", "", (), "", "", max_rows=1000, max_wait=60)
            start, until = (Origin("").at(Place(2, byte)) for byte in (4, self.end))
            stream, found = MySQLStream(log, spec, [self._table], [], start, until), []
            while not stream.finished:
                if (batch := stream.read()) and (changes := batch.tables.get("t")):
                    changes.rows.values.validate(full=True)
                    found.append(changes)
            return found

    def rows(self, sent):
        return [row for each in self.changes(sent) for row in zip(each.ops, each.rows.values.to_pylist(), strict=True)]

    def with_event(self, index, event):
        return dumped([*self.events[:index], event, *self.events[index + 1 :]])


@pytest.fixture(params=["mysql", "mariadb"])
def log(request):
    return Recording(request.param)


def mutated(event, at, chance):
    byte = chance.choice([each for each in (0, 255, event[at] ^ 1, chance.randrange(256)) if each != event[at]])
    return event[:at] + bytes([byte]) + event[at + 1 :]


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 20 << 20


def test_the_recording_is_decoded(log):
    assert log.rows(dumped(log.events)) == CHANGES


def test_a_dump_that_is_cut_short_is_a_lost_connection(log):
    sent = dumped(log.events)
    for size in range(0, len(sent), 23):
        with pytest.raises(pymysql.OperationalError, match="lost"):
            log.changes(sent[:size])


def test_checksums_catch_a_change_to_any_byte(log):
    chance = random.Random(1)
    for index, event in enumerate(log.events[1:], 1):
        for at in range(len(event)):
            with pytest.raises(SourceError, match="cannot be read"):
                log.changes(log.with_event(index, mutated(event, at, chance)))


def damaged(events, chance):
    """One event is dropped, repeated, cut short, or changed in a few bytes, yet has a right length and checksum."""
    (index,) = chance.choices(range(len(events)), map(len, events))
    event, way = events[index][:-4], chance.random()
    if way < 0.1:
        instead = [events[index]] * chance.choice([0, 2])
    elif way < 0.2:
        instead = [sealed(event[: chance.randrange(HEADER, len(event))])]
    else:
        for _ in range(chance.choice([1, 1, 2, 5])):
            event = mutated(event, chance.randrange(len(event)), chance)
        instead = [sealed(event)]
    return [*events[:index], *instead, *events[index + 1 :]]


@pytest.mark.parametrize("name", ["mysql", "mariadb", "mysql-varied", "mariadb-varied"])
def test_damage_that_no_checksum_catches_is_at_worst_an_error_with_a_remedy(name):
    """A stream that would wait for ever fails here too, since it reads on until the connection is lost."""
    log, errors = Recording(name), 0
    assert len(log.rows(dumped(log.events))) >= len(CHANGES)
    for seed in range(MUTATIONS):
        sent = dumped([*damaged(log.events, random.Random(seed)), made(HEARTBEAT, end=log.end)])
        try:
            with little_memory() if seed % 10 == 0 else nullcontext():
                log.changes(sent)
        except SourceError:
            errors += 1
        except Exception as error:
            pytest.fail(f"Seed {seed}: {error!r}")
    assert 0 < errors < MUTATIONS


def test_a_last_transaction_that_does_not_end_is_not_waited_for(log):
    with pytest.raises(SourceError, match="does not end"):
        log.changes(dumped([*log.events[:-1], made(ROWS_QUERY, end=log.end + 100)]))


def test_a_damaged_json_document_is_printed_or_refused():
    chance = random.Random(1)
    event = next(event for event in Recording("mysql-varied").events if event[KIND] in WRITES)
    document = event[event.index(b"\0\5\0", event.index(struct.pack("<dd", 1, 2)) + 16) : -4]
    assert printed(document).startswith(b'{"a": [1, 70000')
    with little_memory():
        for _ in range(20 * MUTATIONS):
            changed = document
            for _ in range(chance.choice([1, 2, 5])):
                changed = mutated(changed, chance.randrange(len(changed)), chance)
            with suppress(*MALFORMED):
                printed(changed)


def test_a_json_document_whose_parts_are_shared_is_refused():
    """Each array holds the next one twice."""
    document = b"\2" + struct.pack("<HHBHBH", 2, 0, 2, 10, 2, 10) * 16 + bytes(4)
    with pytest.raises(ValueError, match="overlap"):
        printed(document)


def test_a_compressed_transaction_takes_no_more_memory_than_it_holds():
    """Its own header and that of its first event both claim a gigabyte."""
    log, size = Recording("mysql"), struct.pack("<I", 1 << 30)
    inner = bytes(SIZE) + size + bytes(HEADER)
    payload = made(PAYLOAD, b"\2\1\0\3\x09\xfe" + size + bytes(5) + pa.compress(inner, "zstd", asbytes=True))
    with little_memory(), pytest.raises(SourceError, match="cut short"):
        log.changes(log.with_event(-2, payload))


def test_a_compressed_event_takes_no_more_memory_than_it_says():
    log = Recording("mariadb")
    event = made(166, bytes(8) + b"\1\1\x81\x10" + zlib.compress(bytes(30 << 20)))
    log.end += len(event)
    with little_memory(), pytest.raises(SourceError, match="cannot be unpacked"):
        log.changes(log.with_event(-2, event))


def test_a_table_map_with_an_impossible_size_is_an_error(log):
    """MySQL's JSON and MariaDB's LONGTEXT have a length of 4 bytes, and come after a TEXT with one of 2."""
    index = [event[KIND] for event in log.events].index(TABLE_MAP)
    with pytest.raises(SourceError, match="table map is malformed"):
        log.changes(log.with_event(index, sealed(log.events[index][:-4].replace(b"\2\2\4", b"\2\2\xff"))))


def test_an_unknown_event_is_an_error_unless_it_says_that_it_can_be_ignored(log):
    def with_unknown(flags):
        return dumped([*log.events[:-1], made(99, flags=flags | ARTIFICIAL), log.events[-1]])

    assert log.rows(with_unknown(IGNORABLE)) == CHANGES
    with pytest.raises(SourceError, match="event of type 99"):
        log.changes(with_unknown(0))


@pytest.mark.parametrize("first", [4, 2**31 - 700, 2**32 - 700])
@pytest.mark.parametrize("tells_every_end", [True, False])
def test_places_are_right_past_4_gb_and_where_headers_leave_them_out(log, first, tells_every_end):
    """MariaDB 11.4 has 0 for the position of most events in a transaction."""

    def ending_at(event, end):
        return sealed(event[:END] + struct.pack("<I", end % 2**32) + event[FLAGS:-4])

    format_, *events = log.events
    ends = (first + np.cumsum([len(event) for event in events])).tolist()
    events = [ending_at(e, end * (tells_every_end or e[KIND] == XID)) for e, end in zip(events, ends, strict=True)]
    data, starts, stops = frame(bytearray(dumped([ending_at(format_, 0), *events], first)))
    places = [Place.of(place) for run in Files().events(data, starts + 1, stops) for place in run.places.tolist()]
    assert places == [Place(2, end) for end in (first, *ends)]
