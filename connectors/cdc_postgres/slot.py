"""The replication slot, and whose it is.

A slot can bear no mark, so our publication of the same name carries the owner's id in its comment.
It is made before the slot and dropped after it.

Without that publication, the slot is ours if it has not passed our checkpoint, since one made later
would begin after it. Until the first checkpoint is committed, a claim stands in: an empty physical
slot, which holds no WAL, named after the owner.
"""

from hashlib import sha256
from typing import NamedTuple

import psycopg
from psycopg import sql
from tenacity import retry, retry_if_exception_type, stop_after_delay, wait_fixed

from cdc_engine.connector import Finding, SourceSpec, raise_first
from cdc_postgres.lsn import parse_lsn
from cdc_postgres.server import Connection
from cdc_triggers.names import mark_of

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
    active: bool


class Slot:
    """A `checkpoint` is the offset last committed, if that was in this database."""

    def __init__(self, connection: Connection, spec: SourceSpec) -> None:
        self._connection, self._spec = connection, spec
        self.name = spec.object_name
        self.mark = mark_of(spec)
        self._any_claim = f"cdc_claim_{_digest(self.name)}_"
        self._claim = self._any_claim + _digest(spec.owner)

    def state(self) -> SlotState | None:
        # Through JSON, because only 17 and later give a reason for invalidation.
        query = """
            SELECT coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(pg_current_wal_lsn() - restart_lsn, 0),
                wal_status <> 'lost' AND plugin = 'pgoutput' AND to_jsonb(s) ->> 'invalidation_reason' IS NULL,
                database IS NOT DISTINCT FROM current_database(), active
            FROM pg_replication_slots s WHERE slot_name = %s
        """
        for confirmed, retained, usable, here, active in self._connection.execute(query, [self.name]):
            return SlotState(parse_lsn(confirmed), int(retained), bool(usable), here, active)
        return None

    def is_marked(self) -> bool:
        """Whether our own publication exists."""
        return self._comment() == (self.mark,)

    def conflicts(self, checkpoint: int | None) -> list[Finding]:
        comment, state = self._comment(), self.state()
        if comment:
            ours = comment == (self.mark,)
        else:
            ours = not state or (checkpoint is not None and state.confirmed <= checkpoint) or self.is_claimed()
        if ours and (not state or state.in_this_database):
            return []
        if state and not state.in_this_database:
            problem = (
                f"The server of source {self._spec.name} has a slot {self.name} for another warehouse and database."
            )
            return [Finding(problem, "Slot names are shared by a whole server, so give this project another `name`.")]
        # Not among the finding's statements: a script that is run unread must not end another's capture.
        drops = [f"SELECT pg_drop_replication_slot('{self.name}');"] if state else []
        drops += [f"DROP PUBLICATION {self.name};"] if comment else []
        return [
            Finding(
                f"The slot or publication {self.name} on source {self._spec.name} belongs to another warehouse.",
                "Give this project another `name`, or run `cdc teardown --yes` with the warehouse that made it. "
                f"If that warehouse is gone for good, run on the source: {' '.join(drops)}",
            )
        ]

    def is_claimed(self) -> bool:
        query = "SELECT FROM pg_replication_slots WHERE slot_name = %s"
        return bool(self._connection.execute(query, [self._claim]).fetchall())

    def claim(self) -> None:
        """While the slot does not exist. An earlier claim came to nothing, and must not cover the slot we make."""
        query = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE starts_with(slot_name, %s)"
        self._connection.execute(query, [self._any_claim])
        self._connection.execute("SELECT pg_create_physical_replication_slot(%s)", [self._claim])

    def drop_claim(self) -> None:
        self._drop(self._claim)

    def drop(self) -> bool:
        return self._drop(self.name)

    def drop_publication(self) -> bool:
        if marked := self.is_marked():
            self._connection.execute(sql.SQL("DROP PUBLICATION {}").format(sql.Identifier(self.name)))
        return marked

    def remove(self, checkpoint: int | None) -> list[str]:
        raise_first(self.conflicts(checkpoint))
        removed = [f"replication slot {self.name}"] if self.drop() else []
        self.drop_claim()
        return removed + ([f"publication {self.name}"] if self.drop_publication() else [])

    def _comment(self) -> tuple[str | None, ...] | None:
        if self._spec.publication == self.name:
            return None
        query = "SELECT obj_description(oid, 'pg_publication') FROM pg_publication WHERE pubname = %s"
        return self._connection.execute(query, [self.name]).fetchone()

    @once_released
    def _drop(self, name: str) -> bool:
        query = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s"
        # A refusal must not abort the caller's transaction, in which we try again.
        with self._connection.transaction():
            return bool(self._connection.execute(query, [name]).fetchall())


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]
