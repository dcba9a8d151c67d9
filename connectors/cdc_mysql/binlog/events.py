"""A run of events in one block of bytes, and the kinds that there are."""

import struct
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pymysqlreplication.constants import BINLOG

from cdc_engine.buffers import Bytes, Mask, Offsets, integers

HEADER = 19
TIME, KIND, SERVER, SIZE, END, FLAGS = 0, 4, 5, 9, 13, 17
"""Where the header's fields are."""
USES_TEMPORARY_TABLE, ARTIFICIAL, IGNORABLE = 0x4, 0x20, 0x80

QUERY, LOAD_QUERY, XID = BINLOG.QUERY_EVENT, BINLOG.EXECUTE_LOAD_QUERY_EVENT, BINLOG.XID_EVENT
ROTATE, FORMAT, HEARTBEAT = BINLOG.ROTATE_EVENT, BINLOG.FORMAT_DESCRIPTION_EVENT, BINLOG.HEARTBEAT_LOG_EVENT
TABLE_MAP, XA_PREPARE, INCIDENT = BINLOG.TABLE_MAP_EVENT, BINLOG.XA_PREPARE_EVENT, BINLOG.INCIDENT_EVENT
GTID, ANONYMOUS_GTID, MARIADB_GTID = BINLOG.GTID_LOG_EVENT, BINLOG.ANONYMOUS_GTID_LOG_EVENT, BINLOG.MARIADB_GTID_EVENT
PARTIAL_UPDATE, NOTHING = BINLOG.PARTIAL_UPDATE_ROWS_EVENT, BINLOG.IGNORABLE_LOG_EVENT
PAYLOAD, TAGGED_GTID = 40, 42
GTIDS = (GTID, ANONYMOUS_GTID, TAGGED_GTID, MARIADB_GTID)

WRITES = (BINLOG.WRITE_ROWS_EVENT_V1, BINLOG.WRITE_ROWS_EVENT_V2)
UPDATES = (BINLOG.UPDATE_ROWS_EVENT_V1, BINLOG.UPDATE_ROWS_EVENT_V2)
DELETES = (BINLOG.DELETE_ROWS_EVENT_V1, BINLOG.DELETE_ROWS_EVENT_V2)
ROWS = (*WRITES, *UPDATES, *DELETES, PARTIAL_UPDATE)
WITH_EXTRA_DATA = (WRITES[1], UPDATES[1], DELETES[1])
MARIADB_COMPRESSED = {165: QUERY, 166: WRITES[0], 167: UPDATES[0], 168: DELETES[0]}

_TRANSACTION_CONTEXT, _VIEW_CHANGE, _HEARTBEAT_V2 = 36, 37, 41
WITHOUT_CHANGES = (
    *(ROTATE, FORMAT, BINLOG.STOP_EVENT, HEARTBEAT, _HEARTBEAT_V2, NOTHING, XID, _TRANSACTION_CONTEXT, _VIEW_CHANGE),
    *(BINLOG.PREVIOUS_GTIDS_LOG_EVENT, BINLOG.MARIADB_GTID_GTID_LIST_EVENT, BINLOG.MARIADB_BINLOG_CHECKPOINT_EVENT),
    *(BINLOG.MARIADB_START_ENCRYPTION_EVENT, BINLOG.ROWS_QUERY_LOG_EVENT, BINLOG.MARIADB_ANNOTATE_ROWS_EVENT),
    # These only prepare a statement, which follows.
    *(BINLOG.INTVAR_EVENT, BINLOG.RAND_EVENT, BINLOG.USER_VAR_EVENT),
    *(BINLOG.BEGIN_LOAD_QUERY_EVENT, BINLOG.APPEND_BLOCK_EVENT, BINLOG.DELETE_FILE_EVENT),
)
KNOWN = (*WITHOUT_CHANGES, *GTIDS, *ROWS, TABLE_MAP, QUERY, LOAD_QUERY, XA_PREPARE, INCIDENT)


class Damaged(Exception):
    """The log cannot be understood. The message says why, and quotes none of it."""


MALFORMED = (LookupError, ValueError, OverflowError, struct.error, RecursionError)
"""What else the parsers raise on damage, so that they need not check each field."""


class Place(NamedTuple):
    """A point in the log. As one number, and as text, it sorts in log order."""

    file: int
    byte: int

    @classmethod
    def of(cls, offset: int | str) -> "Place":
        return cls(*map(int, offset.split(":"))) if isinstance(offset, str) else cls(*divmod(offset, 1 << FILE_SHIFT))

    def __int__(self) -> int:
        return (self.file << FILE_SHIFT) + self.byte

    def __str__(self) -> str:
        return f"{self.file:0{FILE_DIGITS}}:{self.byte:0{BYTE_DIGITS}}"


FILE_SHIFT, FILE_DIGITS, BYTE_DIGITS = 39, 8, 12


@dataclass(frozen=True)
class Events:
    """All from one file."""

    data: Bytes
    starts: Offsets
    ends: Offsets
    """Without the checksum."""
    kinds: Bytes
    places: Offsets
    """Where in the log each event ends."""

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, part: slice | Offsets | Mask) -> "Events":
        return Events(self.data, self.starts[part], self.ends[part], self.kinds[part], self.places[part])

    def are(self, kinds: Collection[int]) -> Mask:
        wanted = np.zeros(256, bool)
        wanted[list(kinds)] = True
        return wanted[self.kinds]

    def field(self, offset: int | Offsets, dtype: str) -> Offsets:
        return integers(self.data, self.starts + offset, dtype)

    def body(self, index: int) -> bytes:
        return self.data[self.starts[index] + HEADER : self.ends[index]].tobytes()
