"""Statements to the cluster, and what their failures mean."""

import threading
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from cdc_engine.errors import CdcError, ConfigError, Interrupted, QueryError, WarehouseError
from cdc_engine.warehouse.adapter import WarehouseAway

try:
    import requests
    import trino
except ImportError:
    raise ConfigError(
        "A Trino warehouse needs an extra package.", 'Install it with `pip install ".[trino]"`.'
    ) from None

_OPTIONS = ("http_scheme", "verify", "retention")
_AWAY = ("NO_NODES", "SERVER_S", "REMOTE_", "PAGE_TRANSPORT", "TOO_MANY_REQUESTS", "ADMINISTRATIVELY", "ABANDONED")
_REFUSED = ("PERMISSION_DENIED", "CATALOG_NOT_FOUND", "EXCEEDED_")


class Taken(QueryError):
    """The name exists already."""


class Missing(QueryError):
    """A table or schema does not exist."""


class Address(NamedTuple):
    settings: dict[str, Any]
    retention: str
    """How long snapshots are kept that are no longer current."""


def address_of(url: str) -> Address:
    form = "Write it as trino://user:password@host:8080/catalog, with @ / ? % in a password as %40 %2F %3F %25."
    try:
        parts = urlsplit(url)
        catalog, port, options = unquote(parts.path.strip("/")), parts.port, dict(parse_qsl(parts.query))
    except ValueError:
        catalog = ""
    if not (catalog and parts.hostname) or set("/@") & set(catalog) or "@" in parts.query + parts.fragment:
        raise ConfigError("`warehouse` is not a valid Trino URL.", form)
    if options.keys() - set(_OPTIONS):
        raise ConfigError("`warehouse` has an unknown option.", f"Use {', '.join(_OPTIONS)}.")
    user, scheme = unquote(parts.username or "cdc-engine"), "https" if parts.password or port == 443 else "http"
    settings: dict[str, Any] = {"host": parts.hostname, "port": port, "user": user, "catalog": catalog}
    settings |= {"http_scheme": options.get("http_scheme", scheme), "verify": options.get("verify", True)}
    if parts.password:
        # It is sent as Latin-1, so this keeps its bytes.
        settings["auth"] = trino.auth.BasicAuthentication(user, unquote_to_bytes(parts.password).decode("latin-1"))
    return Address(settings, options.get("retention", "7d"))


class Client:
    """Safe from any thread. `source` marks its queries on the cluster."""

    def __init__(self, address: Address, timezone: str, source: str) -> None:
        self.catalog: str = address.settings["catalog"]
        self._settings: dict[str, Any] = dict(address.settings, timezone=timezone, source=source, max_attempts=1)
        self._running: set[Any] = set()
        self._lock = threading.Lock()
        self._is_cancelled = False

    def rows(self, sql: str, *, as_sent: bool = False, may_cancel: bool = True) -> list[tuple[Any, ...]]:
        """`as_sent` leaves times and decimals as text."""
        try:
            with trino.dbapi.Connection(**self._settings, legacy_primitive_types=as_sent) as connection:
                cursor = connection.cursor()
                with self._lock:
                    self._running |= {cursor} if may_cancel else set()
                try:
                    cursor.execute(sql)
                    return list(map(tuple, cursor.fetchall()))
                finally:
                    with self._lock:
                        self._running.discard(cursor)
        except (trino.exceptions.Error, trino.exceptions.HttpError, requests.RequestException) as error:
            raise self._meaning(error) from None

    def cancel(self) -> None:
        with self._lock:
            self._is_cancelled, running = True, list(self._running)
        for cursor in running:
            with suppress(Exception):
                cursor.cancel()

    def _meaning(self, error: Exception) -> CdcError:
        name, text = getattr(error, "error_name", None) or "", str(getattr(error, "message", error))
        problem = " ".join(text.partition(": ")[2].split() if text.startswith("line ") else text.split())[:500]
        if self._is_cancelled and (name == "USER_CANCELED" or "cancel" in text):
            return Interrupted()
        if "error 401" in text or "error 403" in text or "SSL" in text or name.startswith(_REFUSED):
            return WarehouseError(f"The warehouse refused: {problem}.", "Check `warehouse:`, and the user's rights.")
        if not name or name.startswith(_AWAY):
            return WarehouseAway(f"Cannot reach the warehouse: {problem}.", "Check `warehouse:`, and that it is up.")
        if "already exists" in text:
            return Taken(problem, "Rename one of the two.")
        if name in ("TABLE_NOT_FOUND", "SCHEMA_NOT_FOUND", "NOT_FOUND"):
            return Missing(problem, "Correct the SQL.")
        if isinstance(error, trino.exceptions.TrinoUserError):
            return QueryError(problem, "Correct the SQL.")
        return WarehouseError(f"The warehouse failed: {problem}.", "See its log. What was committed is safe.")
