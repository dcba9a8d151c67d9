"""Opens sessions on the source, and says what their failures mean."""

import re
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pymysql
from pymysql.constants import CLIENT, CR, ER

from cdc_engine.errors import CdcError, SourceError, TransientError
from cdc_mysql import url
from cdc_mysql.connection import Connection

LOCK_TIMEOUT = 30
_YEAR = 31_536_000

# Whatever shapes a value's text or a table's definition is pinned, and so is whatever could refuse or end a statement.
_SESSION = f"""
    SET time_zone = '+00:00', sql_mode = '', sql_quote_show_create = 1, sql_big_selects = 1, completion_type = 0,
        sql_select_limit = 18446744073709551615, max_join_size = 18446744073709551615, sql_safe_updates = 0,
        lock_wait_timeout = {{}}, wait_timeout = {_YEAR}, net_write_timeout = {_YEAR}, {{}};
    SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ
"""
_ON_MYSQL = "max_execution_time = 0, information_schema_stats_expiry = 0"
_ON_MARIADB = "max_statement_time = 0, idle_transaction_timeout = 0, idle_readonly_transaction_timeout = 0"

DENIED = (
    ER.DBACCESS_DENIED_ERROR,
    ER.TABLEACCESS_DENIED_ERROR,
    ER.COLUMNACCESS_DENIED_ERROR,
    ER.SPECIFIC_ACCESS_DENIED_ERROR,
)
MISSING = (ER.NO_SUCH_TABLE, ER.BAD_DB_ERROR)
_LOCKED_ACCOUNT, _NEEDS_TLS, _NO_PASSWORD, _CONNECTION_KILLED = (3118, 4151), 3159, 1698, 1927
_EXPIRED_PASSWORD = 1820, 1862
_REFUSALS = {
    (ER.ACCESS_DENIED_ERROR, _NO_PASSWORD): (
        "Correct the user and password in the source's url, or ssl-mode and ssl-cert if the user must have TLS."
    ),
    _EXPIRED_PASSWORD: "Give the user a new password on the server, and put it in the source's url.",
    (ER.BAD_DB_ERROR,): "Correct the database in the source's url.",
    (ER.HOST_NOT_PRIVILEGED, ER.HOST_IS_BLOCKED, *_LOCKED_ACCOUNT): "Allow this host and user on the server.",
    (CR.CR_SSL_CONNECTION_ERROR, _NEEDS_TLS): "Correct ssl-mode in the source's url.",
    (CR.CR_AUTH_PLUGIN_CANNOT_LOAD,): "Give the user a password of the server's default kind.",
}
_REMEDIES = {number: remedy for numbers, remedy in _REFUSALS.items() for number in numbers}
_CROWDED = ER.CON_COUNT_ERROR, ER.TOO_MANY_USER_CONNECTIONS, ER.USER_LIMIT_REACHED
_TRANSIENT = (
    *(0, CR.CR_CONN_HOST_ERROR, CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST, ER.SERVER_SHUTDOWN, _CONNECTION_KILLED),
    *(*_CROWDED, ER.LOCK_DEADLOCK, ER.QUERY_INTERRUPTED),
    # DDL under us, which the next attempt sees in the catalog.
    *(*MISSING, ER.BAD_FIELD_ERROR, ER.TABLE_DEF_CHANGED),
)


def code(error: Exception) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


class Server:
    def __init__(self, source: str, address: str) -> None:
        self.source = source
        self._arguments, self._tls = url.parse(source, address)
        self.database: str | None = self._arguments["database"]
        self._open: weakref.WeakSet[Connection] = weakref.WeakSet()
        self.is_mariadb = self.is_database_denied = False
        self.version: tuple[int, ...] = ()

    def connect(self) -> Connection:
        options = {"program_name": "cdc-engine", "client_flag": CLIENT.MULTI_STATEMENTS, "autocommit": True}
        try:
            connection = Connection(self._tls, **self._arguments, **options)
        except (pymysql.Error, ValueError, TypeError, IndexError, struct.error) as error:
            if self.is_database_denied or code(error) != ER.DBACCESS_DENIED_ERROR:
                raise self._refusal(error) from None
            # From outside the database, all else that is wrong can still be found.
            self.is_database_denied, self._arguments["database"] = True, None
            return self.connect()
        self._open.add(connection)
        self.is_mariadb = "mariadb" in connection.server_version.lower()
        numbers = re.findall(r"\d+", connection.server_version.removeprefix("5.5.5-"))
        self.version = tuple(map(int, numbers[:3]))
        # Older versions of 8.0 give YEAR no sign in a table map, which shifts those of the later columns.
        if self.version < ((10, 11) if self.is_mariadb else (8, 0, 22)):
            connection.close()
            raise SourceError(
                f"Source {self.source} is older than MySQL 8.0.22 or MariaDB 10.11.", "Upgrade the server."
            )
        with self.errors():
            connection.results(_SESSION.format(LOCK_TIMEOUT, _ON_MARIADB if self.is_mariadb else _ON_MYSQL))
        return connection

    def cancel(self) -> None:
        for connection in list(self._open):
            connection.cut()

    def close(self) -> None:
        for connection in list(self._open):
            connection.close()

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Turns PyMySQL's errors into the engine's."""
        try:
            yield
        except pymysql.Error as error:
            problem = f"Source {self.source}: {_message(error)}."
            if code(error) == ER.LOCK_WAIT_TIMEOUT:
                problem = f"Source {self.source} waited {LOCK_TIMEOUT}s for a lock on a table{self.oldest()}."
                raise TransientError(problem, "Let it finish, or end it, and try again.") from None
            if code(error) in _TRANSIENT:
                raise TransientError(problem, "Check that the server is up, and try again.") from None
            if code(error) in (*DENIED, ER.ACCESS_DENIED_ERROR):
                remedy = "Run `cdc check`, which lists every right that the user lacks, with the SQL that grants it."
                raise SourceError(problem, remedy) from None
            raise SourceError(problem, _REMEDIES.get(code(error), "See the server's log for the cause.")) from None

    def oldest(self) -> str:
        """Words on the oldest transaction but ours, if the user may see it. Even one that only read holds up DDL."""
        ours = ", ".join(str(each.thread_id()) for each in list(self._open))  # type: ignore[no-untyped-call]
        with suppress(CdcError, pymysql.Error), self.connect() as connection:
            for thread, since in connection.rows(f"""
                SELECT trx_mysql_thread_id, trx_started FROM information_schema.innodb_trx
                WHERE trx_mysql_thread_id NOT IN ({ours}) ORDER BY trx_started, trx_mysql_thread_id LIMIT 1
            """):
                return f"; the oldest open transaction is that of connection {thread}, since {since}"
        return ""

    def _refusal(self, error: Exception) -> CdcError:
        host, port, path = (self._arguments[name] for name in ("host", "port", "unix_socket"))
        where = f"Cannot connect to source {self.source} at {path or f'{host}:{port}'}"
        elsewhere = "Check the host and port in the source's url, and that the server is up."
        if not code(error):
            return SourceError(f"{where}: no MySQL server answers there.", elsewhere)
        problem = f"{where}: {_message(error)}."
        if code(error) in _REMEDIES:
            return SourceError(problem, _REMEDIES[code(error)])
        if re.search("certificate|alert", problem, re.IGNORECASE):
            return SourceError(problem, "Correct ssl-mode, ssl-ca or ssl-cert in the source's url.")
        if code(error) in _CROWDED:
            return TransientError(problem, "Allow more connections. A full read takes about ten.")
        if code(error) == CR.CR_SERVER_LOST:
            problem = f"{where}: no MySQL server answers there, or it closed the connection."
        hint = " It also hangs up on an ssl-cert that it does not trust." if self._arguments["ssl"] else ""
        return TransientError(problem, elsewhere + hint)


def _message(error: Exception) -> str:
    return " ".join(str(error.args[-1] or "the connection is closed").split()).rstrip(".")
