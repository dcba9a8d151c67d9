"""A SQLite file, opened read-only and anew for each call, so that one which was replaced is seen."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from operator import methodcaller
from pathlib import Path
from typing import Any, cast
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa

from cdc_engine.connector import Finding, Outline
from cdc_engine.errors import CdcError, ConfigError, SourceError, TransientError
from cdc_engine.subsets import Among, Since, Subset
from cdc_sqlalchemy.database import Condition, Database
from cdc_sqlalchemy.relations import Name, Relation
from cdc_sqlalchemy.sqlite import columns, constraints, copying, cursors

LOCK_WAIT = 2.0
"""Seconds. The wait cannot be interrupted, so the rest is left to the engine's retries."""
_MAX_PARAMETERS = 32_000
_FORM = "Write sqlite:///shop.db for a path from cdc.yaml's folder, or sqlite:////data/shop.db for an absolute one."
_PASSING = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_INTERRUPT", "SQLITE_PROTOCOL", "SQLITE_SCHEMA")
_UNRECOVERED = ("SQLITE_READONLY_ROLLBACK", "SQLITE_READONLY_RECOVERY")


class SQLiteDatabase(Database):
    open_transactions = frozenset()
    """There is one writer at a time, so nothing commits behind a later row."""
    rows_per_fetch = 256
    """So few are freed before they set off the garbage collector, which would take a third of the time."""

    def __init__(self, source: str, url: sa.URL, folder: Path) -> None:
        self._path = (folder / _file(source, url)).absolute()
        super().__init__(source, _engine(self._open))

    @contextmanager
    def instant(self) -> Iterator[sa.Connection]:
        # Without a name, it is a temporary file that is gone with its connection, even after a kill.
        with closing(_connect("")) as private:
            with self.connect() as connection:
                # Left to itself, the driver begins no transaction for a SELECT.
                connection.exec_driver_sql("BEGIN")
                if _is_wal(connection):
                    yield connection
                    return
                original = cast(sqlite3.Connection, connection.connection.dbapi_connection)
                copying.copy(self.source, original, private, self.cancelled)
            with self._using(_engine(lambda: private)) as connection:
                yield connection

    def notes(self) -> Iterator[Finding]:
        with self.connect() as connection:
            is_wal = _is_wal(connection)
        if not is_wal:
            problem = f"Source {self.source} is not in WAL mode, so each poll copies the file while writers wait."
            yield Finding(problem, copying.USE_WAL, is_error=False)

    def reflect(self, inspector: sa.Inspector, name: Name) -> Relation:
        return columns.reflect(cast(sa.Connection, inspector.bind), name)

    def outline(self, inspector: sa.Inspector, name: Name) -> Outline:
        return constraints.outline(cast(sa.Connection, inspector.bind), name)

    def is_indexed(self, inspector: sa.Inspector, relation: Relation, column: str) -> bool:
        return columns.is_indexed(cast(sa.Connection, inspector.bind), relation, column)

    def conditions(self, table: sa.TableClause, relation: Relation, subset: Subset, capture: str) -> list[Condition]:
        if isinstance(subset, Since):
            # A window deletes what it does not find, and has no sweep for what it missed.
            field = relation.fields[subset.column]
            return cursors.since(table.c[field.name], field, subset, every_stray=capture == "window")
        conditions, room = [], _MAX_PARAMETERS
        for name, values in subset.values.items() if isinstance(subset, Among) else ():
            stored = [each for value in values for each in _stored_as(value)]
            if (room := room - len(stored)) >= 0:
                conditions.append(table.c[name].in_([sa.literal(each) for each in stored]))
        return [sa.and_(sa.true(), *conditions)]

    def highest(self, connection: sa.Connection, relation: Relation, name: str, ceiling: Any) -> Any:
        return cursors.highest(connection, relation.clause().c[name], relation.fields[name], ceiling)

    def _open(self) -> sqlite3.Connection:
        if not self._path.is_file():
            raise SourceError(f"Source {self.source} has no SQLite file at {self._path}.", _FORM)
        return _connect(f"{self._path.as_uri()}?mode=ro")

    def _explain(self, error: BaseException, connecting: bool) -> CdcError:
        cause = getattr(error, "orig", None) or error
        code = getattr(cause, "sqlite_errorname", "")
        problem = f"Source {self.source} cannot be read from {self._path}: {cause}."
        if code.startswith(_PASSING):
            return TransientError(problem, "Try again once its writer has committed. In WAL mode, no reader waits.")
        if code in _UNRECOVERED:
            problem = f"Source {self.source} has a write in {self._path} that a crash left unfinished."
            return TransientError(problem, "Open the file with its application, which undoes that write.")
        if code == "SQLITE_FULL":
            return SourceError(problem, f"Set SQLITE_TMPDIR to a folder with room for a copy. Or: {copying.USE_WAL}")
        if code == "SQLITE_ERROR":
            return SourceError(problem, "Leave out of `tables` what needs the application's functions or extensions.")
        return SourceError(
            problem,
            "Check that it is a sound SQLite database, without encryption, and that this user may read it. "
            "In WAL mode, SQLite must also be able to make its -wal and -shm files in that folder.",
        )


def _file(source: str, url: sa.URL) -> str:
    name = url.database or ""
    if name.startswith("file:"):
        name = unquote(urlsplit(name).path)
    if url.drivername not in ("sqlite", "sqlite+pysqlite", "sqlite+aiosqlite"):
        raise ConfigError(f"Source {source} names a SQLite driver other than Python's own.", _FORM)
    if url.host or url.username or url.password or name in ("", ":memory:") or url.query.get("mode") == "memory":
        raise ConfigError(f"The url of source {source} names no SQLite file.", _FORM)
    return name


def _connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, LOCK_WAIT, uri=True, isolation_level=None, check_same_thread=False)
    # Otherwise one text that is not UTF-8 would fail the whole read.
    connection.text_factory = methodcaller("decode", "utf-8", "surrogateescape")
    connection.create_function("cdc_is_stray", 2, cursors.is_stray, deterministic=True)
    return connection


def _engine(creator: Callable[[], sqlite3.Connection]) -> sa.Engine:
    return sa.create_engine("sqlite://", creator=creator, poolclass=sa.NullPool)


def _is_wal(connection: sa.Connection) -> bool:
    """Reads from the file, which in a transaction also fixes the instant."""
    connection.exec_driver_sql("SELECT count(*) FROM sqlite_master").all()
    return bool(connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal")


def _stored_as(value: Any) -> Iterator[Any]:
    """In a column without a type, the text that was staged may stand for a number."""
    yield value
    for kind in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            if str(number := kind(value)) == value and (kind is float or -(2**63) <= number < 2**63):
                yield number
