"""An Iceberg catalog of a Trino cluster as the warehouse."""

from collections.abc import Collection
from dataclasses import replace

from cdc_engine.errors import CdcError
from cdc_engine.sql import literal
from cdc_engine.warehouse.adapter import InUse
from cdc_engine.warehouse.trino.client import Client, address_of
from cdc_engine.warehouse.trino.session import TrinoSession
from cdc_engine.warehouse.trino.state import SCHEMA
from cdc_engine.warehouse.trino.store import Store
from cdc_engine.warehouse.trino.turns import Turns, new_process_name


class TrinoWarehouse:
    def __init__(self, url: str, timezone: str) -> None:
        address, self._timezone, self._process = address_of(url), timezone, new_process_name()
        self._client = Client(address, timezone, self._process)
        self._turns = Turns(self._client, self._process)
        self._store = Store(self._client, self._turns, self._process, timezone, address.retention)
        self._is_writer = False

    def claim(self, parts: Collection[str]) -> None:
        """Become the one writer of these parts, until closed."""
        if not self._is_writer:
            self._client.rows(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
            self._turns.enrol()
            self._is_writer = True
        self._turns.refresh()
        self._refuse_if_claimed(parts)
        state = self._store.begin()
        try:
            self._refuse_if_claimed(parts)
            self._store.tidy()
            for earlier in {state.claims[part] for part in parts if part in state.claims} - {self._process}:
                self._turns.forget(earlier)
            state = replace(state, claims={**state.claims, **dict.fromkeys(parts, self._process)})
        finally:
            try:
                self._store.commit(state)
            finally:
                self._turns.leave()

    def ready(self, *, with_grants: bool) -> None:
        """Who may read what is for the cluster's own access control."""

    def is_claimed(self, parts: Collection[str]) -> bool:
        holders = {self._turns.state.claims.get(part) for part in parts} - {self._process}
        return any(map(self._turns.is_alive, filter(None, holders)))

    def faults(self) -> list[tuple[str, str, str]]:
        """What would stop a run, each with its remedy and the SQL for that."""
        catalog = self._client.catalog
        found = self._client.rows(
            f"SELECT connector_name FROM system.metadata.catalogs WHERE catalog_name = {literal(catalog)}"
        )
        if found != [("iceberg",)]:
            return [(f"Trino has no Iceberg catalog called {catalog}.", "Correct `warehouse:`.", "")]
        try:
            self._client.rows("CALL system.register_table('_cdc_none', 'none', 'none')")
        except CdcError as error:
            if "disabled" in error.problem:
                remedy = "Set iceberg.register-table-procedure.enabled=true in the catalog's properties."
                return [("Trino does not let us hand it Parquet files.", remedy, "")]
        return []

    def session(self) -> TrinoSession:
        # A writer knows its own commits, and learns those of others whenever it takes a turn.
        if not self._is_writer:
            self._turns.refresh()
        return TrinoSession(self._client, self._turns, self._store, self._timezone)

    def lift_memory_limit(self) -> None:
        """The cluster sees to its own memory."""

    def interrupt(self) -> None:
        self._turns.is_interrupted = True
        self._client.cancel()

    def scrub(self) -> None:
        self._store.scrub()

    def close(self) -> None:
        self._store.close()
        self._turns.close()

    def _refuse_if_claimed(self, parts: Collection[str]) -> None:
        for part in (part for part in parts if self.is_claimed([part])):
            raise InUse(
                f"Another cdc process is writing {part} in the warehouse.",
                "Stop it first. If it was killed on another machine, try again in two minutes.",
            )
