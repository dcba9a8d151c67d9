"""The server's binary log: where it ends, which files it has, and its events from some point on."""

import secrets
import struct
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from pymysql import OperationalError
from pymysql.constants import COMMAND, CR, ER

from cdc_mysql.binlog.events import Events, Place
from cdc_mysql.binlog.files import Files, file_number
from cdc_mysql.binlog.gtids import Gtids, MySQLGtids
from cdc_mysql.connection import Connection
from cdc_mysql.packets import are_ends
from cdc_mysql.server import Server
from cdc_mysql.values.charsets import Charsets

HEARTBEAT, SILENCE = 1.0, 60.0
"""Seconds after which an idle server says so, and after which a silent one counts as gone."""
CANNOT_READ = ER.MASTER_FATAL_ERROR_READING_BINLOG
BLOCK_BYTES = 4 << 20
_FIRST_EVENT, _WITH_ANNOTATIONS, _THROUGH_GTIDS = 4, 2, 4
_CHARACTERS_AT_ONCE = 1000

# Any checksum setting tells the server that we can take checksums. MariaDB's GTID events need capability 4.
_SESSION = f"""
    SET @master_binlog_checksum = @@global.binlog_checksum, @source_binlog_checksum = @@global.binlog_checksum,
        @master_heartbeat_period = {int(HEARTBEAT * 1e9)}, @source_heartbeat_period = {int(HEARTBEAT * 1e9)},
        @mariadb_slave_capability = 4
"""


class Log:
    def __init__(self, server: Server, connection: Connection) -> None:
        self.server, self.connection = server, connection
        self.charsets = Charsets(self._translate, self._collations)
        self._identity = "SELECT @@server_id" if server.is_mariadb else "SELECT @@server_uuid"
        is_new = not server.is_mariadb and server.version >= (8, 2)
        self.show_end = "SHOW BINARY LOG STATUS" if is_new else "SHOW MASTER STATUS"

    @cached_property
    def identity(self) -> str:
        return str(self.connection.value(self._identity))

    @cached_property
    def has_files(self) -> bool:
        """Not if the log is off, or is kept in InnoDB, as it can be from MariaDB 12.3."""
        values = self.variables("log_bin", "binlog_storage_engine")
        return values["log_bin"] == "ON" and not values.get("binlog_storage_engine")

    @cached_property
    def _ignores_case(self) -> bool:
        return bool(self.connection.value("SELECT @@lower_case_table_names"))

    def fold(self, name: str) -> str:
        """A database's or table's name, in the case that the server compares."""
        return name.lower() if self._ignores_case else name

    def variables(self, *names: str, kind: str = "VARIABLES") -> dict[str, str]:
        """The global values of those that this server has."""
        listed = ", ".join(f"'{name}'" for name in names)
        return dict(self.connection.rows(f"SHOW GLOBAL {kind} WHERE Variable_name IN ({listed})"))

    def now(self) -> int:
        return int(self.connection.value("SELECT unix_timestamp(now(6)) * 1000000"))

    def end(self) -> Place:
        return place_in(self.connection.rows(self.show_end))

    def files(self) -> dict[int, tuple[str, int]]:
        """By number, each one's name and size. One that was deleted by hand is still listed, as empty."""
        listed = self.connection.rows("SHOW BINARY LOGS")
        return {file_number(name): (name, size) for name, size, *_ in listed if size}

    def has_gtids(self) -> bool:
        return self.server.is_mariadb or self.connection.value("SELECT @@gtid_mode") == "ON"

    def gtids_before(self, file: int) -> MySQLGtids:
        name = self.connection.escape(self.files()[file][0])
        return MySQLGtids.parse(self.connection.rows(f"SHOW BINLOG EVENTS IN {name} LIMIT 1, 1")[0][-1])

    def connect(self) -> Connection:
        """To the same server, even if the address has since moved on to another."""
        connection = self.server.connect()
        if str(connection.value(self._identity)) != self.identity:
            connection.close()
            raise OperationalError(CR.CR_SERVER_LOST, "another server now answers at its address")
        return connection

    def dump(self, start: Place | Gtids) -> "Dump":
        """Raises the error `CANNOT_READ` if the server no longer has that part."""
        # The server ends any other dump with the same id.
        reader = secrets.randbits(31) | 1 << 31
        command, session = COMMAND.COM_BINLOG_DUMP, _SESSION
        # Without the annotations, the sizes of MariaDB's events would not add up to their places.
        flags = _WITH_ANNOTATIONS * self.server.is_mariadb
        if isinstance(start, Place):
            if start.file not in (files := self.files()):
                raise OperationalError(CANNOT_READ, f"its log no longer has file {start.file}")
            byte = start.byte if start.byte < 1 << 32 else _FIRST_EVENT
            request = struct.pack("<IHI", byte, flags, reader) + files[start.file][0].encode()
        elif isinstance(start, MySQLGtids):
            command, gtids = COMMAND.COM_BINLOG_DUMP_GTID, start.encode()
            request = struct.pack("<HIIQI", _THROUGH_GTIDS, reader, 0, _FIRST_EVENT, len(gtids)) + gtids
        else:
            session += f", @slave_connect_state = '{start}'"
            request = struct.pack("<IHI", _FIRST_EVENT, flags, reader)
        connection = self.connect()
        try:
            connection.rows(session)
            return Dump(connection, command, request)
        except BaseException:
            connection.close()
            raise

    def _collations(self) -> dict[int, str]:
        table = "collation_character_set_applicability" if self.server.is_mariadb else "collations"
        return dict(self.connection.rows(f"SELECT id, character_set_name FROM information_schema.{table}"))

    def _translate(self, charset: str, characters: Sequence[bytes]) -> list[bytes]:
        each = [f"CAST(CONVERT(CONVERT(x'{c.hex()}' USING {charset}) USING utf8mb4) AS BINARY)" for c in characters]
        groups = (each[at : at + _CHARACTERS_AT_ONCE] for at in range(0, len(each), _CHARACTERS_AT_ONCE))
        with self.server.errors():
            return [text or b"?" for group in groups for text in self.connection.rows(f"SELECT {', '.join(group)}")[0]]


class Dump:
    """Made only once the server has begun to send, so `birth` is known from the start."""

    def __init__(self, connection: Connection, command: int, request: bytes) -> None:
        self._connection, self._files = connection, Files()
        self._packets = connection.send(command, request)
        self._runs: Iterator[Events] = iter(())
        while not (first := self._next(1, HEARTBEAT)):
            pass
        self._first: Events | None = first

    @property
    def birth(self) -> str:
        """Of the file that the latest events are from."""
        return self._files.birth

    def read(self, seconds: float) -> Events | None:
        """A block of events, or whatever has come after `seconds`."""
        first, self._first = self._first, None
        return first or self._next(BLOCK_BYTES, seconds)

    def close(self) -> None:
        self._connection.close()

    def _next(self, size: int, seconds: float) -> Events | None:
        if run := next(self._runs, None):
            return run
        block = self._packets.read(size, seconds)
        if len(ends := are_ends(block)) or time.monotonic() - self._packets.heard_at > SILENCE:
            raise OperationalError(
                CR.CR_SERVER_LOST, f"the server {'ended' if len(ends) else 'stopped sending'} its log"
            )
        self._runs = self._files.events(block.data, block.starts + 1, block.ends)
        return next(self._runs, None)


def place_in(status: Sequence[tuple[Any, ...]]) -> Place:
    """From the result of `show_end`."""
    return Place(file_number(status[0][0]), int(status[0][1]))
