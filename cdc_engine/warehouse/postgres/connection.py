"""One connection to the warehouse, and what its failures mean."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

import psycopg
from psycopg.adapt import Loader
from psycopg.conninfo import conninfo_to_dict

from cdc_engine.errors import CdcError, ConfigError, Interrupted, QueryError, WarehouseError
from cdc_engine.sql import literal
from cdc_engine.warehouse.adapter import WarehouseAway
from cdc_engine.warehouse.postgres import functions

_DEFAULTS = {
    "fallback_application_name": "cdc-engine warehouse",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "tcp_user_timeout": "60000",
}
_SETTINGS = {
    "search_path": f"{functions.SCHEMA}, pg_catalog",
    "standard_conforming_strings": "on",
    "quote_all_identifiers": "off",
    "DateStyle": "ISO, YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "client_min_messages": "error",
    **dict.fromkeys(("statement_timeout", "lock_timeout", "transaction_timeout"), "0"),
    **dict.fromkeys(("idle_session_timeout", "idle_in_transaction_session_timeout"), "0"),
    # The server must notice soon that we have died, since our locks keep the next run out.
    "client_connection_check_interval": "500",
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_keepalives_count": "3",
    # Compiling takes longer than any of our statements gains by it.
    "jit": "off",
    "work_mem": "128MB",
    "temp_buffers": "256MB",
    "maintenance_work_mem": "256MB",
    # The rows that a batch touches are mostly recent, and in memory.
    "random_page_cost": "1.1",
}
_URL_FORM = "Write it as postgresql://user:password@host:5432/database, with @ / ? % in a password as %40 %2F %3F %25."
_REFUSED = (
    r"authentication failed|no password|does not exist|pg_hba|permission denied|not permitted|invalid|certificate"
)
_AWAY = ("08", "57P0", "53300", "40")
_REMEDIES = {
    "42501": "The role needs CREATE and TEMPORARY on the database, and must own what the engine has made there.",
    "25006": "Point `warehouse:` at the primary.",
    "53200": "Give the server more memory, or raise max_locks_per_transaction. What was committed is safe.",
    **dict.fromkeys(("53", "58", "XX"), "Check the server's disk and its log. What was committed is safe."),
}


class _NumberLoader(Loader):
    """A sum of integers is `numeric` here."""

    def load(self, data: Any) -> int | Decimal:
        text = bytes(data).decode()
        return int(text) if text.lstrip("-").isdecimal() else Decimal(text)


def parameters_of(url: str) -> dict[str, Any]:
    # libpq would take part of a password with a bare @ or / for a host or database, and quote it in errors.
    if found := re.fullmatch(r"[\w+]+(://([^@/?]*@)?[^@]*)", url):
        with suppress(psycopg.Error, UnicodeError):
            parameters = conninfo_to_dict(f"postgresql{found[1]}")
            if re.fullmatch(r"[\d,]*", str(parameters.get("port", ""))):
                return _DEFAULTS | dict(parameters) | {"client_encoding": "UTF8"}
    raise ConfigError("`warehouse` is not a valid PostgreSQL URL.", _URL_FORM)


class Connection:
    def __init__(self, parameters: Mapping[str, Any], timezone: str) -> None:
        try:
            self.raw = psycopg.connect(autocommit=True, prepare_threshold=None, **parameters)
        except psycopg.Error as error:
            kind = WarehouseError if re.search(_REFUSED, str(error)) else WarehouseAway
            raise kind(
                f"Cannot connect to the warehouse: {_first_line(error)}.",
                "Check `warehouse:`, and that the server is up.",
            ) from None
        if self.raw.info.server_version < 140000 or self.raw.info.parameter_status("server_encoding") != "UTF8":
            self.raw.close()
            raise WarehouseError("The warehouse must be PostgreSQL 14 or later, in UTF-8.", "Create such a database.")
        self.raw.adapters.register_loader("numeric", _NumberLoader)
        self._is_cancelled = False
        settings = ", ".join(f"({literal(n)}, {literal(v)})" for n, v in (_SETTINGS | {"TimeZone": timezone}).items())
        self.execute(f"""
            SELECT set_config(name, value, false) FROM (VALUES {settings}) AS s(name, value)
            WHERE current_setting(name, true) IS NOT NULL;
            -- A source forgets what we acknowledge, so a commit has to be on disk by then.
            SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
        """)

    def execute(self, sql: str) -> psycopg.Cursor[tuple[Any, ...]]:
        """Of several statements, the cursor is at the last."""
        with self.errors():
            cursor = self.raw.execute(sql.encode())
            while cursor.nextset():
                pass
            return cursor

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        with self.errors():
            return self.execute(sql).fetchall()

    def attempt(self, sql: str) -> psycopg.Error | None:
        """Inside a transaction, which goes on if the statements are refused. Returns the refusal."""
        try:
            self.raw.execute(f"SAVEPOINT attempt; {sql}; RELEASE attempt".encode())
        except psycopg.Error as error:
            if not isinstance(meaning := self.meaning(error), QueryError):
                raise meaning from None
            self.execute("ROLLBACK TO attempt; RELEASE attempt")
            return error
        return None

    def cancel(self) -> None:
        self._is_cancelled = True
        with suppress(psycopg.Error):
            self.raw.cancel_safe(timeout=2)

    def stop_if_cancelled(self) -> None:
        """A cancel comes to nothing once the server has sent its last row."""
        if self._is_cancelled:
            raise Interrupted

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            raise self.meaning(error) from None

    def meaning(self, error: psycopg.Error) -> CdcError:
        state, problem = error.sqlstate or ("08" if self.raw.closed else "22"), _first_line(error)
        if state == "57014" and self._is_cancelled:
            return Interrupted()
        if state.startswith((*_AWAY, "57014")):
            return WarehouseAway(
                f"The warehouse went away: {problem}.", "Check that its server is up. Nothing is lost."
            )
        if remedy := _REMEDIES.get(state, _REMEDIES.get(state[:2])):
            return WarehouseError(f"The warehouse failed: {problem}.", remedy)
        return QueryError(problem, "Correct the SQL.")


def _first_line(error: psycopg.Error) -> str:
    line = (error.diag.message_primary or str(error)).strip().partition("\n")[0]
    return " ".join(line.removeprefix("connection failed: ").split()).rstrip(".")
