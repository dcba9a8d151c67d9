"""A PostgreSQL database as the warehouse, and the locks that keep a second writer out."""

import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, suppress
from functools import cached_property
from hashlib import sha256
from weakref import WeakSet

from cdc_engine.changes import Column
from cdc_engine.errors import QueryError
from cdc_engine.sql import literal, quote
from cdc_engine.warehouse.adapter import InUse, Session
from cdc_engine.warehouse.embedded import DuckDBWarehouse
from cdc_engine.warehouse.kept import Dumped, Kept
from cdc_engine.warehouse.postgres import functions, grants
from cdc_engine.warehouse.postgres.catalog import MADE, MARK, OURS
from cdc_engine.warehouse.postgres.connection import Connection, parameters_of
from cdc_engine.warehouse.postgres.objects import Objects
from cdc_engine.warehouse.postgres.session import PostgresSession

_LOCK_CLASS = 0x43444345
_SET_UP = "setting up"


class PostgresWarehouse:
    """`readers` are the roles that may read the schema `star`, and no other."""

    def __init__(self, url: str, timezone: str, star: str = "star", readers: Sequence[str] = ()) -> None:
        self._parameters, self._timezone, self._star, self._readers = parameters_of(url), timezone, star, readers
        self._lock = threading.Lock()
        self._connections: WeakSet[Connection] = WeakSet()
        self._keeper: Connection | None = None
        self._parts: Collection[str] = ()

    def claim(self, parts: Collection[str]) -> None:
        """Become the one writer of these parts, until closed.

        Every session shares the locks, so nobody else can have them while any statement of ours may still run.
        """
        keeper = self._connect()
        for part in parts:
            if not keeper.rows(f"SELECT pg_try_advisory_lock({_key(part)})")[0][0]:
                keeper.raw.close()
                raise InUse(
                    f"Another cdc process is writing {part} in the warehouse{self._holder(part)}.",
                    "Stop it first. Commands that only read work beside it from any machine.",
                )
            keeper.execute(f"SELECT pg_advisory_lock_shared({_key(part)}), pg_advisory_unlock({_key(part)})")
        self._keeper, self._parts = keeper, parts
        # It lasts until `ready`, so that of two first runs only one makes the warehouse.
        keeper.execute(f"SELECT pg_advisory_lock({_key(_SET_UP)})")
        self._install(keeper)

    def ready(self, *, with_grants: bool) -> None:
        """Told once the engine's own tables exist."""
        assert self._keeper
        if with_grants:
            grants.apply(self._keeper, self._star, self._readers)
        self._keeper.execute(f"SELECT pg_advisory_unlock({_key(_SET_UP)})")

    def claim_all(self, parts: Collection[str]) -> None:
        """As `claim`, but refuses beside the writer of any part. Later ones wait until we are closed."""
        self.claim(parts)
        assert self._keeper
        if self._keeper.rows(f"""
            SELECT 1 FROM pg_locks JOIN pg_database AS d ON d.oid = database WHERE datname = current_database()
            AND locktype = 'advisory' AND classid = {_LOCK_CLASS} AND pid <> pg_backend_pid()
        """):
            raise InUse("Another cdc process is writing the warehouse.", "Stop all of its replicators first.")

    def present(self) -> "PostgresWarehouse":
        return self

    def replace(
        self, contents: Sequence[Kept], dumped: Dumped, finish: Callable[[Session], None]
    ) -> "PostgresWarehouse":
        with closing(self.session()) as session, session.transaction():
            session.replace_contents(contents, dumped)
            finish(session)
        return self

    def is_claimed(self, parts: Collection[str]) -> bool:
        return any(map(self._holder, parts))

    def faults(self) -> list[tuple[str, str, str]]:
        """What would stop a run, each with its remedy and the SQL for that."""
        connection = self._connect()
        with closing(connection.raw):
            ((user, database, may_create, may_use_temp, is_standby, owner),) = connection.rows(f"""
                SELECT quote_ident(current_user), quote_ident(current_database()),
                    has_database_privilege(current_database(), 'CREATE'),
                    has_database_privilege(current_database(), 'TEMPORARY'), pg_is_in_recovery(), (
                        SELECT nspowner::regrole::text FROM pg_namespace
                        WHERE nspname = '{functions.SCHEMA}' AND NOT pg_has_role(nspowner, 'USAGE')
                    )
            """)
            unknown = grants.unknown(connection, self._readers)
        found = [("The warehouse is a standby.", "Point `warehouse:` at the primary.", "")] * is_standby
        if not (may_create and may_use_temp):
            grant = f"GRANT CREATE, TEMPORARY ON DATABASE {database} TO {user}"
            found.append((f"Role {user} may not make tables in the warehouse.", "Grant it that.", grant))
        if owner:
            problem = f"The warehouse was made by role {owner}, and {user} is not a member of it."
            found.append((problem, "Connect as that role, or become a member.", f"GRANT {owner} TO {user}"))
        return found + [(error.problem, error.remedy, f"CREATE ROLE {quote(role)}") for role, error in unknown.items()]

    def session(self) -> PostgresSession:
        connection = self._connect()
        try:
            if self._keeper:
                for part in self._parts:
                    connection.execute(f"SELECT pg_try_advisory_lock_shared({_key(part)})")
                # Had it been lost, another writer could have come since.
                self._keeper.execute("SELECT 1")
        except BaseException:
            connection.raw.close()
            raise
        return PostgresSession(
            connection, Objects(connection, self._star, self._readers), self._timezone, self._describe
        )

    def lift_memory_limit(self) -> None:
        """The server sees to its own memory."""

    def interrupt(self) -> None:
        with self._lock:
            connections = [connection for connection in self._connections if connection is not self._keeper]
        for connection in connections:
            connection.cancel()

    def scrub(self) -> None:
        """VACUUM FULL would leave less behind, but it locks readers out and makes their snapshots read as empty."""
        connection = self._connect()
        with closing(connection.raw):
            for (table,) in connection.rows(
                f"SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND oid IN ({OURS})"
            ):
                # The copy of a read may have gone since. ANALYZE replaces the sample values among the statistics.
                with suppress(QueryError):
                    connection.execute(f"VACUUM (ANALYZE, INDEX_CLEANUP ON, TRUNCATE OFF) {table}")

    def close(self) -> None:
        for connection in list(self._connections):
            connection.raw.close()
        if "_types" in vars(self):
            self._types.close()

    @cached_property
    def _types(self) -> DuckDBWarehouse:
        """The working dialect's types are DuckDB's, so that is who is asked for them."""
        return DuckDBWarehouse(None, self._timezone)

    def _describe(self, query: str) -> tuple[Column, ...]:
        with closing(self._types.session()) as session:
            return session.describe(query)

    def _connect(self) -> Connection:
        connection = Connection(self._parameters, self._timezone)
        with self._lock:
            self._connections.add(connection)
        return connection

    def _holder(self, part: str) -> str:
        connection = self._connect()
        with closing(connection.raw):
            for pid, address in connection.rows(f"""
                SELECT pid, host(client_addr) FROM pg_locks JOIN pg_stat_activity USING (pid)
                WHERE locktype = 'advisory' AND (classid, objid) = ({_key(part)}) AND datname = current_database()
                ORDER BY backend_start
            """):
                return f" (server process {pid}{f', from {address}' if address else ''})"
        return ""

    def _install(self, connection: Connection) -> None:
        script = "; ".join(
            [*functions.definitions(), f"CREATE TABLE IF NOT EXISTS {MADE} (relation regclass PRIMARY KEY)"]
        )
        stamp, schema = f"{MARK} {sha256(script.encode()).hexdigest()[:16]}", functions.SCHEMA
        if connection.rows(f"SELECT obj_description(to_regnamespace('{schema}'), 'pg_namespace')") != [(stamp,)]:
            connection.execute(f"""
                CREATE SCHEMA IF NOT EXISTS {schema}; GRANT USAGE ON SCHEMA {schema} TO PUBLIC; {script};
                COMMENT ON SCHEMA {schema} IS {literal(stamp)}
            """)


def _key(part: str) -> str:
    return f"{_LOCK_CLASS}, {int(sha256(part.encode()).hexdigest()[:7], 16)}"
