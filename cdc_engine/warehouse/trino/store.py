"""The Iceberg tables behind the state: committing to them, publishing them, compacting them and rolling them back."""

import re
import time
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from typing import Any

import pyarrow as pa

from cdc_engine.errors import CdcError, QueryError, WarehouseError
from cdc_engine.sql import literal, quote
from cdc_engine.warehouse.trino import statements, uploads
from cdc_engine.warehouse.trino.client import Client, Missing
from cdc_engine.warehouse.trino.state import SCHEMA, Entry, Name, State
from cdc_engine.warehouse.trino.turns import Turns

COMPACT_AFTER = 30
"""Commits to a table. Each leaves a small file or two."""
GRACE = 3600
"""Seconds for which a table that was replaced stays, for the queries that are reading it."""
_PUBLIC_OWN = ("batches", "rejects", "gaps", "files", "audits", "forgotten")


def is_public(name: Name) -> bool:
    return not name[0].startswith("_") or (name[0] == "_cdc" and name[1] in _PUBLIC_OWN)


class Store:
    def __init__(self, client: Client, turns: Turns, process: str, timezone: str, retention: str) -> None:
        self._client, self._turns, self._process = client, turns, process
        self._timezone, self._retention = timezone, retention
        self._numbers = count()
        self._sweeper = ThreadPoolExecutor(1, "cdc-drop")

    def new_name(self, name: Name) -> str:
        """A scratch table's starts with `s_`, and says whose it is."""
        hint = re.sub("[^a-z0-9]+", "_", "_".join(name)).strip("_")[:60]
        return f"{f't_{hint}' if name[0] else 's'}_{self._process}_{next(self._numbers)}"

    def upload(self, data: pa.Table) -> str:
        location = f"{self._folder}/{(table := self.new_name(('', '')))}"
        uploads.write_table(location, data)
        try:
            self._run(f"CALL system.register_table('{SCHEMA}', '{table}', {literal(location)})")
        except (QueryError, WarehouseError) as error:
            if "disabled" not in error.problem:
                raise
            remedy = "Set iceberg.register-table-procedure.enabled=true in the catalog's properties."
            raise WarehouseError("Trino does not let us hand it Parquet files.", remedy) from None
        return table

    def drop_later(self, table: str) -> None:
        self._sweeper.submit(self._run, f"DROP TABLE IF EXISTS {quote(SCHEMA, table)}")

    def begin(self) -> State:
        dead = self._turns.take()
        try:
            if dead:
                self._recover(dead)
        except BaseException:
            self._turns.leave()
            raise
        return self._turns.state

    def commit(self, state: State) -> None:
        """Ends the turn. Entries without a snapshot are those that were written."""
        before, entries = self._turns.state, dict(state.entries)
        written = {name: entry for name, entry in entries.items() if entry.table and entry.snapshot is None}
        worn = {name for name, entry in written.items() if entry.commits >= COMPACT_AFTER}
        for name in worn:
            self._change(f"ALTER TABLE {statements.stored(entries[name])} EXECUTE optimize")
        for name, snapshot in self._heads(written).items():
            entries[name] = replace(
                entries[name], snapshot=snapshot, commits=0 if name in worn else entries[name].commits + 1
            )
        replaced = {entry.table for entry in before.entries.values()} - {entry.table for entry in entries.values()}
        unused = {**state.unused, **dict.fromkeys(filter(None, replaced), time.time())}
        expired = [table for table, since in unused.items() if time.time() - since > GRACE]
        state = replace(state, entries=entries, unused={t: since for t, since in unused.items() if t not in expired})
        changed = {name for name in {*entries, *before.entries} if entries.get(name) != before.entries.get(name)}
        if (shown := self._showing(state, changed)) or worn:
            self._turns.commit(state, ends_turn=False)
            self._publish(state, shown)
        for name in worn:
            expiry = f"expire_snapshots(retention_threshold => {literal(self._retention)})"
            self._change(f"ALTER TABLE {statements.stored(entries[name])} EXECUTE {expiry}")
        self._turns.commit(state, ends_turn=True)
        for table in expired:
            self.drop_later(table)

    def roll_back(self, state: State) -> None:
        """Ends the turn. If that fails, the next one does the same."""
        with suppress(CdcError):
            self._recover(self._process, thoroughly=False, touched=state)
            self._turns.commit(self._turns.state, ends_turn=True)

    def tidy(self) -> None:
        """Drop what processes left that have died. Needs the turn."""
        state = self._turns.state
        kept = {*(entry.table for entry in state.entries.values()), *state.unused}
        owners = {table: "_".join(table.split("_")[-4:-1]) for (table,) in self._run(f"SHOW TABLES FROM {SCHEMA}")}
        stray = {table: owner for table, owner in owners.items() if table not in kept and re.match("[st]_", table)}
        dead = {owner for owner in set(stray.values()) if not self._turns.is_alive(owner)}
        for table in (table for table, owner in stray.items() if owner in dead):
            self.drop_later(table)

    def scrub(self) -> None:
        """Compact every table. The files that this replaces go with their snapshots, once past the retention."""
        state = self.begin()
        try:
            tables = {name: entry for name, entry in state.entries.items() if entry.table}
            worn = {name: replace(entry, snapshot=None, commits=COMPACT_AFTER) for name, entry in tables.items()}
            self.commit(replace(state, entries={**state.entries, **worn}))
        finally:
            self._turns.leave()

    def is_foreign(self, name: Name) -> bool:
        with suppress(Missing):
            return (name[1],) in self._run(f"SHOW TABLES FROM {quote(name[0])}")
        return False

    def close(self) -> None:
        self._sweeper.shutdown()

    def _recover(self, process: str, *, thoroughly: bool = True, touched: State | None = None) -> None:
        state = self._turns.state
        running = f"""
            SELECT query_id FROM system.runtime.queries
            WHERE source = '{process}' AND state NOT IN ('FINISHED', 'FAILED')
            AND regexp_like(query, '^(INSERT|DELETE|UPDATE|MERGE|ALTER) \\w+ "{SCHEMA}"\\."t_|^UPDATE "{SCHEMA}"\\."t_')
        """
        # A statement outlives its client by minutes.
        while found := self._run(running):
            for (query,) in found:
                with suppress(QueryError):
                    self._run(f"CALL system.runtime.kill_query('{query}', 'its transaction was rolled back')")
        tables = {name: entry for name, entry in state.entries.items() if entry.table}
        if touched:
            tables = {name: entry for name, entry in tables.items() if touched.entries.get(name) != entry}
        for name, snapshot in self._heads(tables).items():
            if snapshot != (entry := tables[name]).snapshot:
                self._change(f"CALL system.rollback_to_snapshot('{SCHEMA}', '{entry.table}', {entry.snapshot})")
        if thoroughly:
            self._publish(state, self._showing(state, set(state.entries)))

    def _heads(self, entries: Mapping[Name, Entry]) -> dict[Name, int]:
        names, heads = list(entries), dict[Name, int]()
        for start in range(0, len(names), 20):
            parts = (
                f"""SELECT {n}, snapshot_id FROM {quote(SCHEMA, f"{entries[name].table}$refs")} WHERE name = 'main'"""
                for n, name in enumerate(names[start : start + 20], start)
            )
            heads |= {names[n]: snapshot for n, snapshot in self._run(" UNION ALL ".join(parts))}
        return heads

    def _showing(self, state: State, changed: set[Name]) -> list[Name]:
        """The public names that show any of these, or that have gone."""
        public = (name for name in {*state.entries, *changed} if is_public(name))
        return sorted(n for n in public if n in changed or statements.behind({n}, state.entries) & changed)

    def _publish(self, state: State, names: Collection[Name]) -> None:
        translator = statements.Translator(state.entries, self._timezone)
        for name in names:
            if not (entry := state.entries.get(name)):
                self._change(f"DROP VIEW IF EXISTS {quote(*name)}")
                continue
            # A model's view that no longer fits its tables is made anew, or reported, by the transformer.
            with suppress(*[QueryError] * bool(entry.view)):
                view = f"CREATE OR REPLACE VIEW {quote(*name)} AS {translator.relation(entry)}"
                try:
                    self._change(view)
                except Missing:
                    self._run(f"CREATE SCHEMA IF NOT EXISTS {quote(name[0])}")
                    self._change(view)

    @cached_property
    def _folder(self) -> str:
        """Where the catalog puts the schema's tables."""
        probe = self.new_name(("", ""))
        self._run(f"CREATE TABLE {SCHEMA}.{probe} (c INTEGER)")
        ((definition,),) = self._run(f"SHOW CREATE TABLE {SCHEMA}.{probe}")
        self.drop_later(probe)
        return str(re.findall(r"location = '(.*)/[^/]*'", definition)[0])

    def _change(self, sql: str) -> None:
        """Not once another process may have taken over."""
        self._turns.check()
        self._run(sql)

    def _run(self, sql: str) -> list[tuple[Any, ...]]:
        return self._client.rows(sql, may_cancel=False)
