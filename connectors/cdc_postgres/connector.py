"""The connector protocol, for PostgreSQL."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any
from uuid import uuid4

from psycopg import errors, sql

from cdc_engine.changes import NUMBER, Position, TableSchema
from cdc_engine.connector import Anchor, Finding, Outline, SourceSpec, raise_first
from cdc_engine.selection import unindexed
from cdc_postgres import catalog
from cdc_postgres.checks import Checks
from cdc_postgres.lsn import format_lsn, parse_lsn
from cdc_postgres.origin import Origin, divergence
from cdc_postgres.outlines import outlines
from cdc_postgres.pgoutput import Decoder
from cdc_postgres.publication import Publication
from cdc_postgres.quoting import own_rows, quoted
from cdc_postgres.server import Connection, Server
from cdc_postgres.slot import Slot
from cdc_postgres.snapshot import PostgresSnapshot
from cdc_postgres.stream import PostgresStream

_NOW = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"

# Any role may see these locks, though not when another role's transaction began.
_OPEN = """
    SELECT pid || '/' || virtualxid FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' AND datname = current_database()
        AND usesysid IS NOT NULL AND application_name <> 'cdc-engine' AND pid <> pg_backend_pid()
    UNION ALL SELECT transaction::text FROM pg_prepared_xacts WHERE database = current_database()
"""
_INDEXED = """
    SELECT 1 FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
    WHERE indrelid = %s::oid AND attname = %s AND indisvalid AND indpred IS NULL
"""


class PostgresConnector:
    has_log = True

    def __init__(self, spec: SourceSpec) -> None:
        self._spec = spec
        self._server = Server(spec.name, spec.url)
        self._connection = self._server.connect()
        self._slot = Slot(self._connection, spec)
        self._checks = Checks(self._server, self._connection)
        self._described: list[TableSchema] = []

    def describe(self, *, all_must_exist: bool = False) -> list[TableSchema]:
        with self._server.errors(), self._one_instant():
            self._described = catalog.describe(self._connection, self._spec, all_must_exist=all_must_exist)
            if any(table.capture == "log" for table in self._described):
                raise_first(self._checks.decoding())
            return self._described

    def check(self, position: Position | None) -> tuple[list[Finding], list[TableSchema]]:
        with self._server.errors():
            with self._one_instant():
                survey = catalog.Survey(self._connection, self._spec)
                findings = [*survey.missing, *survey.misnamed, *survey.findings, *self._checks.rights(survey)]
                findings += unindexed(self._spec.name, survey.chosen, survey.tables, self._leads_an_index)
            for notice in (notice for table in survey.tables for notice in table.notices):
                fact, _, advice = notice.partition("; for the log, ")
                remedy = f"For the log, {advice}." if advice else "Compute it in a model, if it is needed."
                findings.append(Finding(f"{fact}.", remedy, is_error=False))
            if survey.logged:
                findings += self._checks.decoding()
                if not self._checks.is_standby():
                    findings += self._check_log(position)
            return list(dict.fromkeys(findings)), survey.tables

    def outline(self) -> list[Outline]:
        with self._server.errors(), self._one_instant():
            return outlines(self._connection, self._spec)

    def resume(self, position: Position) -> Position | None:
        with self._server.errors():
            if self._checks.is_standby():
                raise_first(self._checks.decoding())
            raise_first(divergence(self._server, self._connection, self._spec, position))
            raise_first(self._slot.conflicts(self._checkpoint(position)))
            return position if self._is_whole(position) else None

    def prepare(self, tables: Sequence[TableSchema], position: Position | None) -> None:
        logged, slot = [table for table in tables if table.capture == "log"], self._slot
        with self._server.errors(), self._connection.transaction():
            checkpoint = self._checkpoint(position)
            if not logged:
                # On a standby, where tables can still be compared, we have made nothing.
                if not self._checks.is_standby():
                    slot.remove(checkpoint)
                return
            raise_first(slot.conflicts(checkpoint))
            publication = Publication(self._connection, self._spec)
            if publication.is_given:
                if position:
                    # Now, while the checkpoint still shows that it is ours.
                    if not self._is_whole(position):
                        slot.drop()
                    slot.drop_claim()
                slot.drop_publication()
                return
            if not publication.oid:
                # A slot cannot be read across the time when its publication was missing.
                slot.remove(checkpoint)
                publication.create(slot.mark)
            publication.align(logged)

    @contextmanager
    def snapshot(self, tables: Sequence[TableSchema], anchor: Anchor) -> Iterator[PostgresSnapshot]:
        with self._server.errors(), ExitStack() as stack:
            if anchor is Anchor.START:
                raise_first(self._slot.conflicts(None))
                self._slot.drop()
            # Taken first, so that no transaction after the snapshot seems to come before it.
            source_time, position = self._value(_NOW), None
            reader = stack.enter_context(closing(self._server.connect()))
            reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
            if anchor is not Anchor.NONE:
                with closing(self._server.connect(replication=True)) as walsender:
                    lsn, exported = self._make_slot(walsender, anchor)
                    reader.execute(sql.SQL("SET TRANSACTION SNAPSHOT {}").format(exported))
                position = self._position(lsn)
            yield PostgresSnapshot(self._server, reader, self._spec, tables, position, source_time)
            if anchor is Anchor.START:
                # The position was committed before the first part was.
                self._slot.drop_claim()

    def highest(self, table: TableSchema, column: str, ceiling: Any) -> Any:
        name = quoted(column)
        within = "TRUE" if ceiling is None else f"{name} <= {sql.Literal(str(ceiling)).as_string()}"
        # Python holds no date before the year 1, nor any number that is not finite.
        bounds = {"DATE": "> '1900-01-01'", "TIMESTAMP": "> '1900-01-01'", "DECIMAL": "< 1e38", NUMBER: "< 1e38"}
        type_ = next(each.type for each in table.columns if each.name == column)
        within += "".join(f" AND {name} {bound}" for prefix, bound in bounds.items() if type_.startswith(prefix))
        with self._server.errors(), self._connection.transaction():
            self._connection.execute("SET LOCAL search_path TO DEFAULT")
            return self._value(f"SELECT max({name}) FROM {own_rows(table)} WHERE {within}")

    def open_transactions(self) -> frozenset[str] | None:
        with self._server.errors():
            # A standby knows nothing of those on its primary.
            if self._checks.is_standby():
                return None
            return frozenset(name for (name,) in self._connection.execute(_OPEN))

    def mark(self) -> Position:
        # Committing a record of our own also flushes the log, and only flushed log is sent.
        with self._server.errors():
            return self._position(self._value("SELECT pg_logical_emit_message(true, 'cdc-engine', '')"))

    @contextmanager
    def stream(
        self, tables: Sequence[TableSchema], start: Position, until: Position | None
    ) -> Iterator[PostgresStream]:
        decoder = Decoder(self._spec.name, tables, self._described)
        with (
            self._server.errors(),
            closing(PostgresStream(self._server, self._spec, decoder, self._resumed(start), until)) as stream,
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
            return self._slot.remove(self._checkpoint(position))

    def cancel(self) -> None:
        self._server.cancel()

    def close(self) -> None:
        self._server.close()

    def _check_log(self, position: Position | None) -> Iterator[Finding]:
        state = self._slot.state()
        refusals = list(self._checks.replication(state, needs_claim=self._spec.publication is not None))
        yield from refusals
        conflicts = self._slot.conflicts(self._checkpoint(position))
        yield from conflicts
        # Following a timeline's history takes a replication connection.
        if position and not any(finding.is_error for finding in refusals):
            diverged = divergence(self._server, self._connection, self._spec, position)
            yield from diverged
            if not (diverged or conflicts or self._is_whole(position)):
                yield Finding(
                    f"The log of source {self._spec.name} no longer reaches back to the checkpoint.",
                    "The next run reads every table again, and records the period in _cdc.gaps.",
                    is_error=False,
                )
        yield from self._checks.retention(None if conflicts else state)
        yield from self._checks.open_transactions()

    def _leads_an_index(self, table: TableSchema, column: str) -> bool:
        return bool(self._connection.execute(_INDEXED, [table.id, column]).fetchall())

    def _is_whole(self, position: Position) -> bool:
        slot = self._slot.state()
        return (
            Origin.of(position).publication == self._origin().publication
            and (self._spec.publication is not None or self._slot.is_marked())
            and slot is not None
            and slot.usable
            and slot.confirmed <= parse_lsn(position.offset)
        )

    def _make_slot(self, walsender: Connection, anchor: Anchor) -> tuple[str, str]:
        """Where the slot begins, and the name of the snapshot at that position."""
        slot, options = f"cdc_{uuid4().hex} TEMPORARY", "EXPORT_SNAPSHOT"
        if anchor is Anchor.START:
            slot = self._slot.name
            if walsender.info.server_version >= 170000:
                options = "(SNAPSHOT 'export', FAILOVER)"
            if self._spec.publication:
                self._slot.claim()
        try:
            command = f"CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput {options}"
            ((_, lsn, exported, _),) = walsender.execute(command.encode()).fetchall()
        except errors.DuplicateObject:
            # Another warehouse got there first.
            self._slot.drop_claim()
            raise
        return lsn, exported

    @contextmanager
    def _one_instant(self) -> Iterator[None]:
        with self._connection.transaction():
            self._connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
            yield

    def _checkpoint(self, position: Position | None) -> int | None:
        is_here = position and not self._checks.is_standby() and self._origin().is_same_database(Origin.of(position))
        return parse_lsn(position.offset) if position and is_here else None

    def _origin(self) -> Origin:
        return Origin.current(self._connection, self._spec)

    def _resumed(self, start: Position) -> Position:
        return Position(start.offset, str(self._origin()._replace(last_commit=Origin.of(start).last_commit)))

    def _position(self, lsn: str) -> Position:
        return Position(format_lsn(parse_lsn(lsn)), str(self._origin()))

    def _value(self, query: str) -> Any:
        return self._connection.execute(query.encode()).fetchall()[0][0]
