"""A connection to the server. This is the one place that reaches under PyMySQL's public interface."""

import socket
import ssl
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import pymysql

from cdc_mysql.packets import Packets

CONNECT_TIMEOUT, READ_TIMEOUT = 10, 120
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Connection(pymysql.Connection):
    _sock: socket.socket | None
    server_version: str

    def __init__(self, tls: ssl.SSLContext | None, **arguments: Any) -> None:
        self._tls, self._turn, self.is_cut = tls, threading.Lock(), False
        # Other kinds of server wait in silence for the client to speak first.
        super().__init__(connect_timeout=CONNECT_TIMEOUT, read_timeout=CONNECT_TIMEOUT, **arguments)
        self._read_timeout = READ_TIMEOUT
        for option, value in _KEEPALIVE.items():
            if self._sock and not arguments["unix_socket"] and hasattr(socket, option):
                self._sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)

    def results(self, *statements: str) -> list[Sequence[tuple[Any, ...]]]:
        """Each statement's rows, from one round trip. Safe from any thread."""
        with self._turn, self.cursor() as cursor:
            cursor.execute("; ".join(statements))
            found: list[Sequence[tuple[Any, ...]]] = [cursor.fetchall()]
            while cursor.nextset():
                found.append(cursor.fetchall())
            return found

    def rows(self, statement: str) -> Sequence[tuple[Any, ...]]:
        return self.results(statement)[0]

    def value(self, query: str) -> Any:
        return self.rows(query)[0][0]

    def about(self, schema: str, table: str) -> str:
        """The condition for a table's rows in information_schema."""
        return f"table_schema = {self.escape(schema)} AND table_name = {self.escape(table)}"

    def send(self, command: int, payload: bytes) -> Packets:
        """Until its reply has been read to the end, the connection is good for nothing else."""
        self._execute_command(command, payload)  # type: ignore[attr-defined]
        assert self._sock
        return Packets(self._sock)

    def cut(self) -> None:
        """Wake whichever thread is waiting on it."""
        self.is_cut = True
        with suppress(OSError):
            if connection := self._sock:
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def close(self) -> None:
        with suppress(pymysql.Error):
            super().close()

    def _create_ssl_ctx(self, _: object) -> ssl.SSLContext | None:
        # PyMySQL's own would load the system's certificates for each connection, even to verify nothing.
        return self._tls
