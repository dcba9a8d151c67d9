"""The events that begin transactions, and the set of all transactions up to some point."""

import struct
from dataclasses import dataclass
from typing import NamedTuple, Protocol
from uuid import UUID

import numpy as np
from pymysqlreplication.gtid import Gtid

from cdc_engine.buffers import Offsets
from cdc_mysql.binlog.events import ANONYMOUS_GTID, GTID, HEADER, MARIADB_GTID, SERVER, SIZE, TAGGED_GTID, TIME, Events
from cdc_mysql.cursor import Cursor, packed

_UUID, _NUMBER, _COMMITTED = HEADER + 1, HEADER + 17, HEADER + 42
_HAS_ORIGINAL = 1 << 55


class Beginnings(NamedTuple):
    places: Offsets
    times: Offsets
    """When each was committed where it was first made. MariaDB gives whole seconds."""
    lengths: Offsets
    """In the log's bytes, or 0 on MariaDB."""


def beginnings(events: Events) -> Beginnings:
    """`events` are GTID events."""
    places, times = events.places - events.field(SIZE, "<u4"), events.field(TIME, "<u4") * 1_000_000
    lengths = np.zeros(len(events), np.int64)
    plain = events[is_plain := events.are((GTID, ANONYMOUS_GTID))]
    last_time = _COMMITTED + 7 * (plain.field(_COMMITTED, "<u8") & _HAS_ORIGINAL > 0)
    # A replica of a server too old to say gives 0 for the original time.
    original, immediate = (plain.field(at, "<u8") & (_HAS_ORIGINAL - 1) for at in (last_time, _COMMITTED))
    times[is_plain] = np.where(original > 0, original, immediate)
    lengths[is_plain] = packed(plain.data, plain.starts + last_time + 7)[0]
    for index in np.flatnonzero(events.kinds == TAGGED_GTID).tolist():
        *_, times[index], lengths[index] = _tagged(events.body(index))
    return Beginnings(places, times, lengths)


class Gtids(Protocol):
    def plus(self, events: Events) -> "Gtids | None":
        """None once a transaction has no id."""

    def is_within(self, text: str) -> bool:
        """Whether a server that reports `text` has all of them."""


def parse(text: str, *, is_mariadb: bool) -> "MySQLGtids | MariaDBGtids":
    return MariaDBGtids.parse(text) if is_mariadb else MySQLGtids.parse(text)


@dataclass(frozen=True)
class MySQLGtids:
    ranges: dict[tuple[str, str], Gtid]
    """By a server's uuid and a tag, which is mostly empty."""

    @classmethod
    def parse(cls, text: str) -> "MySQLGtids":
        ranges: dict[tuple[str, str], list[tuple[int, int]]] = {}
        for uuid, *parts in (entry.strip().split(":") for entry in text.split(",") if entry.strip()):
            tag = ""
            for part in parts:
                if part[0].isdigit():
                    ranges.setdefault((uuid, tag), []).append(Gtid.parse_interval(part))
                else:
                    tag = part
        return cls({key: _gtid(key, intervals) for key, intervals in ranges.items()})

    def plus(self, events: Events) -> "MySQLGtids | None":
        return None if (events.kinds == ANONYMOUS_GTID).any() else self.union(MySQLGtids(_ranges(events)))

    def union(self, other: "MySQLGtids") -> "MySQLGtids":
        ranges = dict(self.ranges)
        for key, new in other.ranges.items():
            ranges[key] = ranges[key] - new + new if key in ranges else new
        return MySQLGtids(ranges)

    def minus(self, other: "MySQLGtids") -> "MySQLGtids":
        left = {key: gtid - other.ranges.get(key, _gtid(key, [])) for key, gtid in self.ranges.items()}
        return MySQLGtids({key: gtid for key, gtid in left.items() if gtid.intervals})

    def is_within(self, text: str) -> bool:
        return not self.minus(self.parse(text)).ranges

    def encode(self) -> bytes:
        """As a dump request has it. Tags need a format that only servers with tags know."""
        has_tags = any(tag for _, tag in self.ranges)
        encoded = struct.pack("<Q", 1 << 56 | len(self.ranges) << 8 | 1 if has_tags else len(self.ranges))
        for (uuid, tag), gtid in sorted(self.ranges.items()):
            plain = Gtid("", uuid, gtid.intervals).encode()
            encoded += plain[:16] + (bytes([2 * len(tag)]) + tag.encode() if has_tags else b"") + plain[16:]
        return encoded

    def __str__(self) -> str:
        return ",".join(str(self.ranges[key]) for key in sorted(self.ranges))


@dataclass(frozen=True)
class MariaDBGtids:
    last: dict[int, tuple[int, int]]
    """By replication domain, the server and number of its last transaction."""

    @classmethod
    def parse(cls, text: str) -> "MariaDBGtids":
        return cls({domain: (server, number) for domain, server, number in _triples(text)})

    def plus(self, events: Events) -> "MariaDBGtids":
        events = events[events.kinds == MARIADB_GTID][::-1]
        domains, firsts = np.unique(events.field(HEADER + 8, "<u4"), return_index=True)
        last = zip(
            events.field(SERVER, "<u4")[firsts].tolist(), events.field(HEADER, "<u8")[firsts].tolist(), strict=True
        )
        return MariaDBGtids(self.last | dict(zip(domains.tolist(), last, strict=True)))

    def is_within(self, text: str) -> bool:
        highest = {(domain, server): number for domain, server, number in _triples(text)}
        return all(highest.get((domain, server), -1) >= number for domain, (server, number) in self.last.items())

    def __str__(self) -> str:
        return ",".join(f"{domain}-{server}-{number}" for domain, (server, number) in sorted(self.last.items()))


def _triples(text: str) -> list[list[int]]:
    return [[int(part) for part in entry.split("-")] for entry in text.split(",") if entry.strip()]


def _gtid(key: tuple[str, str], intervals: list[tuple[int, int]]) -> Gtid:
    return Gtid("", ":".join(filter(None, key)), intervals)


def _ranges(events: Events) -> dict[tuple[str, str], Gtid]:
    numbers: dict[tuple[str, str], list[int]] = {}
    plain = events[events.kinds == GTID]
    while len(plain):
        high, low = plain.field(_UUID, "<i8"), plain.field(_UUID + 8, "<i8")
        same = (high == high[0]) & (low == low[0])
        numbers[str(UUID(bytes=plain.body(0)[1:17])), ""] = plain[same].field(_NUMBER, "<i8").tolist()
        plain = plain[~same]
    for index in np.flatnonzero(events.kinds == TAGGED_GTID).tolist():
        uuid, tag, number, *_ = _tagged(events.body(index))
        numbers.setdefault((uuid, tag), []).append(number)
    ranges = {}
    for key, found in numbers.items():
        ordered = np.unique(found)
        runs = np.split(ordered, np.flatnonzero(np.diff(ordered) > 1) + 1)
        ranges[key] = _gtid(key, [(int(run[0]), int(run[-1]) + 1) for run in runs])
    return ranges


def _tagged(body: bytes) -> tuple[str, str, int, int, int]:
    """The uuid, tag, number, commit time and length, from numbered fields of variable-length integers."""
    cursor = Cursor(body)

    def integer() -> int:
        first = cursor.number(1)
        size = (first ^ (first + 1)).bit_length()
        return cursor.number(8) if size > 8 else (first | cursor.number(size - 1) << 8) >> size

    uuid, tag, fields = "", "", dict[int, int]()
    for _ in ("version", "size", "last field that must be known"):
        integer()
    while 8 not in fields:
        if (field := integer()) == 1:
            uuid = str(UUID(bytes=bytes(integer() for _ in range(16))))
        elif field == 3:
            tag = cursor.take(integer()).decode()
        else:
            fields[field] = integer()
    return uuid, tag, fields[2] >> 1, fields.get(7) or fields[6], fields[8]
