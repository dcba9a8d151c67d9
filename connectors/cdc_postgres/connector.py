"""The connector protocol, for PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import Any
from uuid import uuid4

from psycopg import sql

from cdc_engine.changes import Position, TableSchema
from cdc_engine.connector import Anchor, Finding, SourceSpec
from cdc_engine.errors import SourceError
from cdc_postgres import catalog
from cdc_postgres.lsn import format_lsn, parse_lsn
from cdc_postgres.server import Server
from cdc_postgres.slot import Slot
from cdc_postgres.snapshot import PostgresSnapshot
from cdc_postgres.stream import PostgresStream

_NOW = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"


class PostgresConnector:
    def __init__(self, spec: SourceSpec) -> None:
        self._spec = spec
        self._server = Server(spec.name, spec.url)
        self._connection = self._server.connect()
        self._slot = Slot(self._connection, spec)

    def describe(self) -> list[TableSchema]:
        with self._server.errors(), self._connection.transaction():
            self._connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            tables = catalog.describe(self._connection, self._spec)
            if any(table.capture == "log" for table in tables):
                self._require_logical_decoding()
            return tables

    def check(self, position: Position | None) -> tuple[list[Finding], list[TableSchema]]:
        return [], self.describe()

    def can_resume(self, position: Position) -> bool:
        with self._server.errors():
            offset = parse_lsn(position.offset)
            if position.server != self._identity or offset > parse_lsn(
                self._value("SELECT pg_current_wal_insert_lsn()")
            ):
                raise SourceError(
                    f"Source {self._spec.name} is not the database that this warehouse has followed: "
                    "it is another one, or was restored from an older backup.",
                    "Correct the source's url. To accept the database as it is, run `cdc teardown --yes` and then "
                    "`cdc run`, which records the differences.",
                )
            published, slot = self._slot.is_published(used_before=True), self._slot.state()
            return published and slot is not None and slot.usable and slot.confirmed <= offset

    def prepare(self, tables: Sequence[TableSchema], position: Position | None) -> None:
        with self._server.errors():
            if logged := [table for table in tables if table.capture == "log"]:
                self._slot.publish(logged, used_before=position is not None)
            else:
                self._slot.remove(used_before=position is not None)

    @contextmanager
    def snapshot(self, tables: Sequence[TableSchema], anchor: Anchor) -> Iterator[PostgresSnapshot]:
        with self._server.errors(), ExitStack() as stack:
            if anchor is Anchor.START:
                self._slot.drop()
            # Taken first, so that no transaction after the snapshot seems to come before it.
            source_time, position = self._value(_NOW), None
            reader = stack.enter_context(closing(self._server.connect()))
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            if anchor is not Anchor.NONE:
                slot = self._slot.name if anchor is Anchor.START else f"cdc_{uuid4().hex} TEMPORARY"
                with closing(self._server.connect(replication=True)) as walsender:
                    command = f"CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT"
                    ((_, lsn, exported, _),) = walsender.execute(command.encode()).fetchall()
                    reader.execute(sql.SQL("SET TRANSACTION SNAPSHOT {}").format(exported))
                position = self._position(lsn)
            yield PostgresSnapshot(self._server, reader, self._spec, tables, position, source_time)

    def mark(self) -> Position:
        # Committing a record of our own also flushes the log, and only flushed log is sent.
        with self._server.errors():
            return self._position(self._value("SELECT pg_logical_emit_message(true, 'cdc-engine', '')"))

    @contextmanager
    def stream(
        self, tables: Sequence[TableSchema], start: Position, until: Position | None
    ) -> Iterator[PostgresStream]:
        with (
            self._server.errors(),
            closing(PostgresStream(self._server, self._spec, tables, start, until)) as stream,
        ):
            stream.start()
            yield stream

    def backlog(self, position: Position) -> tuple[int, int | None]:
        with self._server.errors():
            behind = parse_lsn(self._value("SELECT pg_current_wal_lsn()")) - parse_lsn(position.offset)
            slot = self._slot.state()
            return max(behind, 0), slot.retained_bytes if slot else None

    def teardown(self, position: Position | None) -> list[str]:
        with self._server.errors():
            return self._slot.remove(used_before=position is not None and position.server == self._identity)

    def cancel(self) -> None:
        self._server.cancel()

    def close(self) -> None:
        self._server.close()

    @cached_property
    def _identity(self) -> str:
        query = """
            SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database
            WHERE datname = current_database()
        """
        return str(self._value(query))

    def _position(self, lsn: str) -> Position:
        return Position(format_lsn(parse_lsn(lsn)), self._identity)

    def _value(self, query: str) -> Any:
        return self._connection.execute(query.encode()).fetchall()[0][0]

    def _require_logical_decoding(self) -> None:
        if (level := self._value("SHOW wal_level")) != "logical":
            raise SourceError(
                f"Source {self._spec.name} has wal_level = {level}, and log capture needs logical.",
                "Run `ALTER SYSTEM SET wal_level = logical;` as a superuser, and restart the server.",
            )
        if self._value("SELECT pg_is_in_recovery()"):
            raise SourceError(f"Source {self._spec.name} is a standby.", "Point the source's url at the primary.")
