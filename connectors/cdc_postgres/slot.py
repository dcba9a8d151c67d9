"""The publication and the replication slot, and whose they are.

A slot can bear no mark, so the publication of the same name carries the owner's id in its comment.
The publication is made before the slot and dropped after it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import psycopg
from psycopg import sql
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdc_engine.changes import TableSchema
from cdc_engine.connector import SourceSpec
from cdc_engine.errors import SourceError
from cdc_postgres.catalog import identifier
from cdc_postgres.lsn import parse_lsn
from cdc_postgres.server import Connection

once_released = retry(
    retry=retry_if_exception_type(psycopg.errors.ObjectInUse),
    stop=stop_after_delay(10),
    wait=wait_fixed(0.05),
    reraise=True,
)
"""The server takes a moment to release a slot after its reader has gone."""


class SlotState(NamedTuple):
    confirmed: int
    retained_bytes: int
    usable: bool
    in_this_database: bool


class Slot:
    def __init__(self, connection: Connection, spec: SourceSpec) -> None:
        self._connection, self._source = connection, spec.name
        self.name = spec.object_name
        self._mark = f"cdc-engine warehouse {spec.owner}"

    def state(self) -> SlotState | None:
        query = """
            SELECT coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(pg_current_wal_lsn() - restart_lsn, 0),
                wal_status <> 'lost' AND plugin = 'pgoutput', database IS NOT DISTINCT FROM current_database()
            FROM pg_replication_slots WHERE slot_name = %s
        """
        for confirmed, retained, usable, here in self._connection.execute(query, [self.name]):
            return SlotState(parse_lsn(confirmed), int(retained), bool(usable), here)
        return None

    def is_published(self, *, used_before: bool) -> bool:
        """Whether our publication exists. Raises if it or the slot belongs to someone else."""
        query = "SELECT obj_description(oid, 'pg_publication') FROM pg_publication WHERE pubname = %s"
        comment, state = self._connection.execute(query, [self.name]).fetchone(), self.state()
        ours = comment == (self._mark,) if comment else used_before or not state
        if not ours or (state and not state.in_this_database):
            raise SourceError(
                f"The slot or publication {self.name} on source {self._source} belongs to another warehouse.",
                "Give this project another `name`, or run `cdc teardown --yes` with the warehouse that made it. "
                f"If that warehouse is gone for good, run on the source: "
                f"SELECT pg_drop_replication_slot('{self.name}'); DROP PUBLICATION {self.name};",
            )
        return comment is not None

    def publish(self, tables: Sequence[TableSchema], *, used_before: bool) -> None:
        """Named tables only: a column list or a row filter could make the application's updates fail."""
        connection, name = self._connection, sql.Identifier(self.name)
        with connection.transaction():
            if not self.is_published(used_before=used_before):
                # A slot cannot be read across the time when its publication was missing.
                self.drop()
                connection.execute(sql.SQL("CREATE PUBLICATION {}").format(name))
                connection.execute(sql.SQL("COMMENT ON PUBLICATION {} IS {}").format(name, self._mark))
            self._undo_narrowing()
            query = """
                SELECT prrelid::text, prrelid::regclass::text FROM pg_publication_rel
                WHERE prpubid = (SELECT oid FROM pg_publication WHERE pubname = %s)
            """
            published: dict[str, str] = dict(connection.execute(query, [self.name]).fetchall())
            wanted = {table.id: identifier(table).as_string() for table in tables}
            for verb, these, others in (("DROP", published, wanted), ("ADD", wanted, published)):
                if names := [f"ONLY {table}" for oid, table in these.items() if oid not in others]:
                    connection.execute(f"ALTER PUBLICATION {self.name} {verb} TABLE {', '.join(names)}".encode())

    def _undo_narrowing(self) -> None:
        """Take off limits that were set by hand. That shows in the tables' schemas, so they are read again."""
        # Through JSON, because PostgreSQL 14 has neither row filters nor column lists.
        query = """
            SELECT 'SET (publish = ''insert, update, delete, truncate'')' FROM pg_publication
            WHERE pubname = %(name)s AND NOT (pubinsert AND pubupdate AND pubdelete AND pubtruncate)
            UNION ALL
            SELECT 'DROP TABLE ONLY ' || prrelid::regclass FROM pg_publication_rel r
            JOIN pg_publication p ON p.oid = r.prpubid
            WHERE pubname = %(name)s AND coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
        """
        for (action,) in self._connection.execute(query, {"name": self.name}).fetchall():
            self._connection.execute(f"ALTER PUBLICATION {self.name} {action}".encode())

    @once_released
    def drop(self) -> bool:
        query = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s"
        return bool(self._connection.execute(query, [self.name]).fetchall())

    def remove(self, *, used_before: bool) -> list[str]:
        published = self.is_published(used_before=used_before)
        removed = [f"replication slot {self.name}"] if self.drop() else []
        if published:
            self._connection.execute(sql.SQL("DROP PUBLICATION {}").format(sql.Identifier(self.name)))
            removed.append(f"publication {self.name}")
        return removed
