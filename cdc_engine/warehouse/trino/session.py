"""A session on Trino."""

import base64
import json
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from decimal import Decimal
from itertools import count
from typing import Any

import pyarrow as pa
from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.errors import ConfigError, QueryError
from cdc_engine.sql import DIALECT, literal, quote
from cdc_engine.warehouse.adapter import NO_BACKUPS, Turn
from cdc_engine.warehouse.embedded import DuckDBSession
from cdc_engine.warehouse.kept import Kept
from cdc_engine.warehouse.pieces import Take, with_types
from cdc_engine.warehouse.portable.names import folded
from cdc_engine.warehouse.portable.parsing import parse
from cdc_engine.warehouse.portable.stand_in import columns_of, local, standing_in, typed
from cdc_engine.warehouse.trino import statements
from cdc_engine.warehouse.trino.client import Client
from cdc_engine.warehouse.trino.state import Entry, Name, State
from cdc_engine.warehouse.trino.statements import Translator, as_stored, name_in, stored
from cdc_engine.warehouse.trino.store import Store, is_public
from cdc_engine.warehouse.trino.turns import Turns

_KEPT_IN_STATE = {
    ("_cdc", name)
    for name in ("warehouse", "sources", "object_names", "tables", "models", "read_parts", "readers", "pruned")
}
"""Each has a row or so per table, and is written at every batch."""
_UPLOADED_AS = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "UTINYINT", "USMALLINT"), "INTEGER"),
    **dict.fromkeys(("INTERVAL", '"NULL"', "UUID"), "VARCHAR"),
    **dict.fromkeys(("TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"), "TIMESTAMP"),
    "UINTEGER": "BIGINT",
    "UBIGINT": "DECIMAL(20,0)",
}


class TrinoSession:
    slices_windows = False
    keeps_order = False
    holds_nul = True
    holds_any_time = False

    def __init__(self, client: Client, turns: Turns, store: Store, timezone: str) -> None:
        self._client, self._turns, self._store, self._timezone = client, turns, store, timezone
        self._scratch: dict[Name, Entry] = {}
        self._numbers = count()
        self._tables: dict[Name, Entry] | None = None
        """As the open transaction sees them."""
        self._turn: State | None = None

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        self._tables = dict(self._turns.state.entries)
        try:
            try:
                yield
            except BaseException:
                if self._turn:
                    self._store.roll_back(replace(self._turn, entries=self._tables))
                    self._drop_uncommitted()
                raise
            self.commit()
        finally:
            if self._turn:
                self._turns.leave()
            self._tables = self._turn = None
            self.discard(*(name for _, name in self._scratch))

    def commit(self) -> None:
        if self._turn:
            self._store.commit(replace(self._turn, entries=self._tables or {}))

    def take_turn(self, turn: Turn) -> None:
        """All writers share one."""
        if not self._turn:
            self._turn = self._store.begin()
            self._tables = dict(self._turn.entries)

    def has_schema(self, name: str) -> bool:
        return any(schema == name for schema, _ in self._entries)

    def run(self, statement: str) -> int:
        written = 0
        for tree in parse(statement):
            if isinstance(tree, exp.Create) and tree.kind == "SCHEMA":
                continue
            table = tree.find(exp.Table) if isinstance(tree, exp.Drop) else tree.this.find(exp.Table)
            assert table
            name = name_in(table)
            with self.transaction() if name[0] and self._tables is None else nullcontext():
                if name[0]:
                    self.take_turn("batches")
                    self._turns.check()
                if isinstance(tree, exp.Insert | exp.Update | exp.Delete):
                    written = self._write(tree, name)
                else:
                    self._define(tree, name)
        return written

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        (tree,) = parse(query)
        if not self._needs_cluster(tree):
            with self._stand_in(tree) as stand_in:
                return stand_in.rows(query)
        rows = self._client.rows(self._translator.query(tree))
        # A sum of integers is a decimal here.
        return [
            tuple(int(v) if isinstance(v, Decimal) and not v.as_tuple().exponent else v for v in row) for row in rows
        ]

    def value(self, query: str) -> Any:
        ((value, *_),) = self.rows(query)
        return value

    def read(self, query: str) -> pa.Table:
        """DuckDB checks it and names its types, so that it reads the same on every warehouse."""
        try:
            trees = parse(query)
        except QueryError:
            trees = []
        with self._stand_in(*trees) as stand_in:
            columns = columns_of(stand_in, query)
            if not self._needs_cluster(tree := parse(query)[0]):
                return stand_in.read(query)
            rows = self._client.rows(self._translator.query(tree), as_sent=True)
            texts = {f"c{n}": pa.array([_text(row[n], c.type) for row in rows], "str") for n, c in enumerate(columns)}
            return typed(stand_in, pa.table(texts), columns)

    def stream(self, query: str, take: Take) -> None:
        """In one piece, since the client holds a whole result."""
        result = self.read(query)
        with self._stand_in(*parse(query)) as stand_in:
            take(with_types(result, [column.type for column in stand_in.describe(query)]))

    def contents(self) -> list[Kept]:
        raise ConfigError(*NO_BACKUPS)

    def dump(self, table: Kept, take: Take) -> None:
        raise ConfigError(*NO_BACKUPS)

    def bind(self, query: str) -> None:
        with self._stand_in(*parse(query)) as stand_in:
            stand_in.bind(query)

    def describe(self, query: str) -> tuple[Column, ...]:
        with self._stand_in() as stand_in:
            return stand_in.describe(query)

    def estimate(self, table: str) -> int:
        return int(self.value(f"SELECT count(*) FROM {table}"))

    def index(self, table: str, columns: Sequence[Column], *, is_key: bool = False) -> None:
        """Iceberg has none. It skips files by their least and greatest values."""

    def scratch(self, query: str) -> tuple[str, int]:
        (tree,) = parse(query)
        with self._stand_in(tree) as stand_in:
            columns = stand_in.describe(f"SELECT * FROM ({query})")
            is_empty = not self._needs_cluster(tree) and not stand_in.rows(f"SELECT 1 FROM ({query}) LIMIT 1")
        self._scratch[name := ("", f"_cdc_scratch_{next(self._numbers)}")] = Entry(columns)
        return name[1], 0 if is_empty else self._add(name, as_stored(self._translator.query(tree), columns))

    def make_room(self, rows: int) -> None:
        """The cluster sees to its own memory."""

    def discard(self, *scratch: str) -> None:
        for name in scratch:
            if (entry := self._scratch.pop(("", name), None)) and entry.table:
                self._store.drop_later(entry.table)

    @contextmanager
    def expose(self, data: pa.Table) -> Iterator[str]:
        with self._stand_in() as stand_in, stand_in.expose(data) as given:
            columns = tuple(
                Column(c.name, _UPLOADED_AS.get(c.type, c.type)) for c in stand_in.describe(f"FROM {given}")
            )
            casts = (f"CAST({quote(c.name)} AS {c.type}) AS {quote(folded(c.name))}" for c in columns)
            data = stand_in.read(f"SELECT {', '.join(casts)} FROM {given}")
        name = f"_cdc_scratch_{next(self._numbers)}"
        self._scratch["", name] = Entry(columns, self._store.upload(data) if data.num_rows else None)
        yield name
        self.discard(name)

    def close(self) -> None:
        self.discard(*(name for _, name in self._scratch))

    @property
    def _entries(self) -> ChainMap[Name, Entry]:
        return ChainMap(self._scratch, dict(self._turns.state.entries) if self._tables is None else self._tables)

    @property
    def _translator(self) -> Translator:
        return Translator(self._entries, self._timezone)

    @contextmanager
    def _stand_in(self, *trees: exp.Expr) -> Iterator[DuckDBSession]:
        """It also has the rows that are kept in the state, and so can run what needs no cluster."""
        known = self._entries
        entries = {name: known[name] for tree in trees for name in statements.named(tree, known)}
        with standing_in({name: entry.columns for name, entry in entries.items()}, self._timezone) as stand_in:
            for name, entry in entries.items():
                if rows := ", ".join(f"({', '.join(map(literal, row))})" for row in entry.rows):
                    stand_in.run(f"INSERT INTO {local(name)} VALUES {rows}")
            yield stand_in

    def _needs_cluster(self, tree: exp.Expr) -> bool:
        entries = self._entries
        return any(entries[name].table for name in statements.behind(statements.named(tree, entries), entries))

    def _set(self, name: Name, entry: Entry | None) -> None:
        own = self._tables if name[0] and self._tables is not None else self._scratch
        committed = self._turn.entries.get(name) if self._turn else None
        if (
            (old := own.pop(name, None))
            and old.table
            and old.table not in (entry and entry.table, committed and committed.table)
        ):
            self._store.drop_later(old.table)
        own |= {name: entry} if entry else {}

    def _drop_uncommitted(self) -> None:
        for name in list(self._tables or ()):
            self._set(name, None)

    def _write(self, tree: exp.Expr, name: Name) -> int:
        if name in _KEPT_IN_STATE or name not in self._entries:
            with self._stand_in(tree) as stand_in:
                written = stand_in.run(tree.sql(DIALECT))
                rows = stand_in.rows(f"SELECT CAST(COLUMNS(*) AS VARCHAR) FROM {local(name)}")
            self._set(name, replace(self._entries[name], rows=tuple(rows)))
            return written
        entry = self._entries[name]
        if isinstance(tree, exp.Insert):
            return self._add(name, self._translator.inserted(tree, entry.columns))
        others = tree.args.get("using") or ([tree.args["from_"]] if tree.args.get("from_") else [])
        if not entry.table or not all(map(self._needs_cluster, others)):
            return 0
        change = self._translator.change(tree, entry)
        self._set(name, replace(entry, snapshot=None))
        return int(self._client.rows(change)[0][0] or 0)

    def _add(self, name: Name, rows: str) -> int:
        entry = self._entries[name]
        self._set(name, target := replace(entry, table=entry.table or self._store.new_name(name), snapshot=None))
        start = f"INSERT INTO {stored(target)}" if entry.table else f"CREATE TABLE {stored(target)} AS"
        ((added,),) = self._client.rows(f"{start} {rows}")
        if not (added or entry.table):
            self._set(name, entry)
        return int(added)

    def _define(self, tree: exp.Expr, name: Name) -> None:
        old = self._entries.get(name)
        if isinstance(tree, exp.Drop):
            self._set(name, None)
            return
        if isinstance(tree, exp.Create) and old and tree.args.get("exists"):
            return
        if not old and is_public(name) and name[0] != "_cdc" and self._store.is_foreign(name):
            raise QueryError(f"{'.'.join(name)} exists, and the engine did not make it", "Rename one of the two.")
        is_view = isinstance(tree, exp.Create) and tree.kind == "VIEW"
        with self._stand_in(tree.expression if is_view else tree) as stand_in:
            stand_in.run(f"CREATE SCHEMA IF NOT EXISTS {quote(name[0])}")
            stand_in.run(tree.sql(DIALECT))
            columns = stand_in.describe(f"FROM {local(name)}")
        if not (isinstance(tree, exp.Alter) and old and old.table) or columns == old.columns:
            is_same = isinstance(tree, exp.Alter) and old and old.table
            self._set(name, old if is_same else Entry(columns, view=tree.expression.sql(DIALECT) if is_view else None))
            return
        # Iceberg can alter few types, and no snapshot would undo it, so the table is written anew.
        (action,) = tree.args["actions"]
        using = {folded(action.this.name): action.args["using"].sql(DIALECT)} if action.args.get("using") else {}
        values = [using.get(folded(column.name), quote(column.name)) for column in old.columns]
        values += ["NULL"] * (len(columns) - len(values))
        rows = self._translator.query(parse(f"SELECT {', '.join(values)} FROM {quote(*name)}")[0])
        copy = Entry(columns, self._store.new_name(name))
        self._client.rows(f"CREATE TABLE {stored(copy)} AS {as_stored(rows, columns)}")
        self._set(name, copy)


def _text(value: Any, type_: str) -> str | None:
    if value is None or type_ == "BLOB":
        return value and base64.b64decode(value).hex()
    return json.dumps(value) if isinstance(value, list | bool) else str(value)
