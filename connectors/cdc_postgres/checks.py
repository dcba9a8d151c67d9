"""What the server and the role must allow, and what is worth knowing before capture is left alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from cdc_engine.connector import Finding
from cdc_engine.errors import SourceError
from cdc_postgres.catalog import Survey
from cdc_postgres.quoting import quoted
from cdc_postgres.server import LOCK_TIMEOUT, Connection, Server
from cdc_postgres.slot import SlotState

_RIGHTS = """
    SELECT has_schema_privilege(relnamespace, 'USAGE'), has_table_privilege(c.oid, 'SELECT'),
        row_security_active(c.oid), pg_has_role(relowner, 'USAGE'), rolname, rolsuper
    FROM pg_class c JOIN pg_roles r ON r.oid = relowner WHERE c.oid = %s
"""
# Amazon's servers give the right through a role. Other managed servers allow the attribute.
_REPLICATION = """
    SELECT rolsuper OR rolreplication,
        (SELECT pg_has_role(oid, 'USAGE') FROM pg_roles WHERE rolname = 'rds_replication')
    FROM pg_roles WHERE rolname = current_user
"""
_OPEN = """
    SELECT format('Process %%s of user %%s', pid, usename), xact_start::timestamptz(0)::text FROM pg_stat_activity
    WHERE backend_xid IS NOT NULL AND xact_start < clock_timestamp() - %(age)s::interval
    UNION ALL
    SELECT format('The prepared transaction %%L', gid), prepared::timestamptz(0)::text FROM pg_prepared_xacts
    WHERE prepared < clock_timestamp() - %(age)s::interval
"""


class Checks:
    def __init__(self, server: Server, connection: Connection) -> None:
        self._server, self._connection, self._source = server, connection, server.source

    def is_standby(self) -> bool:
        return bool(self._row("SELECT pg_is_in_recovery()")[0])

    def decoding(self) -> Iterator[Finding]:
        if (level := self._row("SHOW wal_level")[0]) != "logical":
            yield Finding(
                f"Source {self._source} has wal_level = {level}, and log capture needs logical.",
                "Change it as a superuser, or in a managed server's parameters, and restart the server.",
                ("ALTER SYSTEM SET wal_level = logical",),
            )
        if self.is_standby():
            yield standby(self._source)

    def replication(self, slot: SlotState | None, *, needs_claim: bool) -> Iterator[Finding]:
        """Capture takes one slot and one sender, and a second of each while a table is read again."""
        least = 2 if needs_claim and not slot else 1
        senders = list(self._room("max_wal_senders", "pg_stat_replication", bool(slot and slot.active), 1))
        yield from self._room("max_replication_slots", "pg_replication_slots", bool(slot), least)
        yield from senders
        try:
            self._server.connect(replication=True).close()
        except SourceError as error:
            has_attribute, in_managed_role = self._row(_REPLICATION)
            if not (has_attribute or in_managed_role):
                grant = "ALTER ROLE {} REPLICATION" if in_managed_role is None else "GRANT rds_replication TO {}"
                yield self._lack("may not replicate", "Give it that right.", grant.format(self._role))
            elif not any(finding.is_error for finding in senders):
                yield Finding(error.problem, error.remedy)

    def rights(self, survey: Survey) -> Iterator[Finding]:
        role, publication = self._role, survey.publication
        instead = "Or have a publication made, and name it in `publication`."
        database, may_create = self._row(
            "SELECT current_database(), has_database_privilege(current_database(), 'CREATE')"
        )
        if survey.logged and not (publication.is_given or publication.oid or may_create):
            grant = f"GRANT CREATE ON DATABASE {quoted(database)} TO {role}"
            yield self._lack("may not create a publication", f"Grant it CREATE on the database. {instead}", grant)
        for table, request in survey.chosen.items():
            lack = partial(self._lack, table=request.name or table.name)
            name = f"{table.schema}.{table.name}"
            may_use, may_select, is_filtered, owns, owner, owner_is_superuser = self._row(_RIGHTS, table.oid)
            if not may_use:
                grant = f"GRANT USAGE ON SCHEMA {quoted(table.schema)} TO {role}"
                yield lack(f"may not use the schema {table.schema}", "Grant it USAGE.", grant)
            if not may_select:
                yield lack(f"may not read {name}", "Grant it SELECT.", f"GRANT SELECT ON {table.quoted} TO {role}")
            if is_filtered:
                remedy = "Exempt it, since hidden rows would look like deletes."
                yield lack(f"is under row-level security on {name}", remedy, f"ALTER ROLE {role} BYPASSRLS")
            if table in survey.logged and not (owns or publication.is_given or publication.covers(table)):
                how, statement = way_to_own(table.quoted, role, owner, owner_is_superuser)
                yield lack(f"does not own {name}, so it cannot publish it", f"{how} {instead}", statement)

    def retention(self, slot: SlotState | None) -> Iterator[Finding]:
        limit, held = self._row(
            "SELECT current_setting('max_slot_wal_keep_size'), pg_size_pretty(%s::bigint)",
            slot.retained_bytes if slot else 0,
        )
        subject = f"The slot on source {self._source} " + (f"holds {held} of WAL, and " if slot else "")
        if limit == "-1":
            problem = f"{subject}can hold WAL without limit while the replicator is stopped."
            remedy = "Set max_slot_wal_keep_size to what the server's disk can spare."
        else:
            problem = f"{subject}can hold up to {limit} of WAL while the replicator is stopped."
            remedy = "Beyond max_slot_wal_keep_size the server gives it up, and the next run reads every table again."
        yield Finding(problem, remedy, is_error=False)

    def open_transactions(self) -> Iterator[Finding]:
        for who, since in self._connection.execute(_OPEN, {"age": LOCK_TIMEOUT}).fetchall():
            yield Finding(
                f"{who} on source {self._source} has been open since {since}.",
                "Let it finish, or end it: a full read waits for it, and the slot holds WAL from its start.",
                is_error=False,
            )

    def _room(self, setting: str, view: str, has_one: bool, least: int) -> Iterator[Finding]:
        limit, used = self._row(f"SELECT current_setting('{setting}')::int, count(*) FROM {view}")
        others = used - has_one
        if limit < others + 2:
            yield Finding(
                f"Source {self._source} has {setting} = {limit}, of which others use {others}. "
                "Capture needs one, and a second to read a table.",
                "Free one that is no longer used, or raise the setting and restart the server.",
                (f"ALTER SYSTEM SET {setting} = {others + 2}",),
                is_error=limit < others + least,
            )

    def _lack(self, problem: str, remedy: str, statement: str, table: str | None = None) -> Finding:
        return Finding(f"The role {self._role} of source {self._source} {problem}.", remedy, (statement,), table=table)

    @property
    def _role(self) -> str:
        return quoted(self._row("SELECT current_user")[0])

    def _row(self, query: str, *parameters: object) -> tuple[Any, ...]:
        return self._connection.execute(query.encode(), parameters or None).fetchall()[0]


def standby(source: str) -> Finding:
    return Finding(f"Source {source} is a standby.", "Point the source's url at the primary.")


def way_to_own(table: str, role: str, owner: str, owner_is_superuser: bool) -> tuple[str, str]:
    """The remedy and its SQL. Taking the table would lock an ordinary owner out, and joining a superuser is unsafe."""
    if owner_is_superuser:
        return "Make it the owner.", f"ALTER TABLE {table} OWNER TO {role}"
    return f"Make it a member of {owner}.", f"GRANT {quoted(owner)} TO {role}"
