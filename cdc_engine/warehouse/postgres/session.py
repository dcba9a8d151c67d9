"""A session on PostgreSQL."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from hashlib import sha256
from typing import Any, NamedTuple

import pyarrow as pa

from cdc_engine.changes import Column
from cdc_engine.errors import CdcError, QueryError
from cdc_engine.sql import literal, quote
from cdc_engine.warehouse.adapter import Turn
from cdc_engine.warehouse.embedded import DuckDBSession
from cdc_engine.warehouse.kept import Dumped, Kept
from cdc_engine.warehouse.pieces import Take, joined
from cdc_engine.warehouse.portable.names import Stored, folded, shortened
from cdc_engine.warehouse.portable.stand_in import standing_in
from cdc_engine.warehouse.postgres import catalog, copying, dialect, dumps, results, statements
from cdc_engine.warehouse.postgres.connection import Connection
from cdc_engine.warehouse.postgres.objects import Objects
from cdc_engine.warehouse.postgres.scratch import FEW_ROWS, ScratchTables
from cdc_engine.warehouse.postgres.statements import Shape, Statement, TableName, relation

LARGE_SHARE = 0.1
"""With scratch rows of over this share of every table in a statement, no join goes row by row."""


class _Table(NamedTuple):
    shape: Shape
    types: Sequence[str]
    rows: int
    """As last estimated."""


class PostgresSession:
    slices_windows = False
    keeps_order = False
    holds_nul = False
    holds_any_time = True

    def __init__(
        self, connection: Connection, objects: Objects, timezone: str, describe: Callable[[str], tuple[Column, ...]]
    ) -> None:
        self._connection, self._objects, self._timezone, self._describe = connection, objects, timezone, describe
        self._scratch = ScratchTables(connection)
        self._tables: dict[TableName, _Table | None] = {}
        """Kept until the transaction ends, since other processes change tables too."""
        self._written: Counter[Stored] = Counter()
        self._is_inside = False

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        try:
            self._connection.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ{' READ ONLY' * read_only}")
            self._is_inside = True
            self._tables.clear()
            yield
            self._objects.settle()
            self._scratch.release()
            self.commit()
        except BaseException:
            with suppress(CdcError):
                self._connection.execute("ROLLBACK")
                self._scratch.forget()
            raise
        finally:
            self._is_inside = False
            self._objects.forget()

    def commit(self) -> None:
        # COMMIT would roll a failed transaction back in silence, where any other statement raises.
        self._connection.execute("SELECT 1; COMMIT")

    def take_turn(self, turn: Turn) -> None:
        self._connection.execute(f"LOCK _cdc.{'models' if turn == 'models' else 'warehouse'} IN EXCLUSIVE MODE")

    def has_schema(self, name: str) -> bool:
        return bool(self._connection.rows(f"SELECT 1 FROM pg_namespace WHERE nspname = {literal(name)}"))

    def run(self, statement: str) -> int:
        count = 0
        for each in self._translate(statement):
            if each.kind in ("query", "write"):
                count = max(self._execute(each, each.sql).rowcount, 0)
                self._note_written(each.target, count)
                continue
            exists = bool(each.target and each.target.columns)
            with nullcontext() if self._is_inside else self.transaction():
                self._objects.run(each, exists)
            self._tables.clear()
        return count

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        (statement,) = self._translate(query)
        with self._connection.errors():
            return list(self._execute(statement, statement.sql).fetchall())

    def value(self, query: str) -> Any:
        ((value, *_),) = self.rows(query)
        return value

    def read(self, query: str) -> pa.Table:
        pieces: list[pa.Table] = []
        self.stream(query, pieces.append)
        return joined(pieces)

    def stream(self, query: str, take: Take) -> None:
        with self._stand_in(query) as stand_in, catalog.unchanged(self._connection):
            results.stream(self._connection, query, stand_in, lambda: self._translate(query)[0].sql, take)

    def contents(self) -> list[Kept]:
        return dumps.contents(self._connection)

    def dump(self, table: Kept, take: Take) -> None:
        dumps.dump(self._connection, table, take)

    def replace_contents(self, contents: Sequence[Kept], dumped: Dumped) -> None:
        dumps.replace(self._connection, self._objects, contents, dumped)
        self._tables.clear()

    def bind(self, query: str) -> None:
        with self._stand_in(query) as stand_in:
            stand_in.bind(query)

    def describe(self, query: str) -> tuple[Column, ...]:
        return self._describe(query)

    def estimate(self, table: str) -> int:
        (stored,) = self._translate(f"FROM {table}")[0].tables
        return max(self._rows_of(stored), 0)

    def scratch(self, query: str) -> tuple[str, int]:
        (statement,) = self._translate(query)
        name, emptying = self._scratch.take(statement.types, statement.outputs and list(map(folded, statement.outputs)))
        start = f"{emptying}; INSERT INTO {name}" if emptying else f"CREATE TEMP TABLE {name} AS"
        count = self._execute(statement, f"{start} {statement.sql}").rowcount
        self._scratch.wrote(name, count)
        return name, count

    def index(self, table: str, columns: Sequence[Column], *, is_key: bool = False) -> None:
        for stored in self._translate(f"FROM {table}")[0].tables:
            spellings = {folded(name): name for name in stored.columns}
            names = [spellings.get(folded(column.name)) for column in columns]
            # A B-tree refuses a value of over 2.7 kB, which a key hardly has, but other text may.
            is_open = not is_key and any(column.type in ("VARCHAR", "BLOB", "JSON") for column in columns)
            if not all(names) or (is_open and columns[0].type != "VARCHAR" and not columns[1:]):
                return
            method = "spgist" if is_open and columns[0].type == "VARCHAR" else "btree"
            listed = ", ".join(quote(name or "") for name in names[: 1 if is_open else 32])
            name = f"_cdc_{sha256(f'{stored.name} {method} {listed}'.encode()).hexdigest()[:24]}"
            if not self._connection.rows(f"SELECT to_regclass({literal(quote(stored.schema or '', name))})")[0][0]:
                self._connection.execute(f"CREATE INDEX {name} ON {relation(stored)} USING {method} ({listed})")

    def make_room(self, rows: int) -> None:
        """The server sees to its own memory."""

    def discard(self, *scratch: str) -> None:
        self._scratch.release(scratch)

    @contextmanager
    def expose(self, data: pa.Table) -> Iterator[str]:
        names = list(map(folded, data.column_names))
        columns = ", ".join(f"{quote(n)} {copying.type_for(t)}" for n, t in zip(names, data.schema.types, strict=True))
        name, emptying = self._scratch.take(columns, names)
        self._connection.execute(emptying or f"CREATE TEMP TABLE {name} ({columns})")
        load = f"COPY {name} FROM STDIN (FORMAT binary)".encode()
        with self._connection.errors(), self._connection.raw.cursor().copy(load) as copy:
            for block in copying.encoded(data):
                copy.write(block)
        self._scratch.wrote(name, data.num_rows)
        yield name
        self._scratch.release([name])

    def close(self) -> None:
        self._connection.raw.close()

    def _stand_in(self, query: str) -> AbstractContextManager[DuckDBSession]:
        self._forget_tables()
        tables = {}
        # DuckDB has the better words for SQL that does not parse, and a catalog of its own.
        with suppress(QueryError):
            for schema, name in statements.tables_in(query):
                is_own = schema.lower() not in ("information_schema", "pg_catalog")
                if is_own and (table := self._table((schema or "pg_temp", name))):
                    types = map(dialect.own_type, table.types)
                    tables[schema, name] = list(map(Column, table.shape.stored.columns, types))
        return standing_in(tables, self._timezone)

    def _translate(self, text: str) -> list[Statement]:
        self._forget_tables()
        return statements.translate(text, self._shape)

    def _execute(self, statement: Statement, sql: str) -> Any:
        scratch = [table.name for table in statement.tables if not table.schema]
        stored = [table for table in statement.tables if table.schema]
        # Joins on several columns of scratch tables are taken to yield one row, however many they do.
        most = max(map(self._scratch.rows, scratch), default=0)
        is_bulk = not stored or (most > FEW_ROWS and all(most > LARGE_SHARE * self._rows_of(table) for table in stored))
        plan = f"{self._analyses(stored)}{self._scratch.analyses(scratch)}SET enable_nestloop = {not is_bulk}; "
        return self._connection.execute(plan + sql)

    def _note_written(self, target: Stored | None, count: int) -> None:
        if target and target.schema:
            self._written[target] += count
        elif target:
            self._scratch.wrote(target.name, count)

    def _analyses(self, tables: Sequence[Stored]) -> str:
        """Autovacuum cannot see what we have not committed, and may not come for a minute."""
        stale = [t for t in tables if self._written[t] > max(FEW_ROWS, self._rows_of(t) - self._written[t])]
        for table in stale:
            del self._written[table]
        self._tables = {
            name: known for name, known in self._tables.items() if not known or known.shape.stored not in stale
        }
        analyse = "SET default_statistics_target = 20; ANALYZE (SKIP_LOCKED) {}; RESET default_statistics_target; "
        return analyse.format(", ".join(map(relation, stale))) if stale else ""

    def _rows_of(self, stored: Stored) -> int:
        table = self._table((stored.schema or "", stored.name))
        return (table.rows if table else 0) + self._written[stored]

    def _forget_tables(self) -> None:
        if not self._is_inside:
            self._tables.clear()

    def _shape(self, name: TableName) -> Shape | None:
        if not name[0]:
            return self._scratch.shape(name[1])
        return table.shape if (table := self._table(name)) else None

    def _table(self, name: TableName) -> _Table | None:
        if (key := (self._objects.place(folded(name[0]), folded(name[1])), folded(name[1]))) not in self._tables:
            schema, exact = literal(quote(key[0])), literal(shortened(name[1]))
            place = "pg_my_temp_schema()" if key[0] == "pg_temp" else f"to_regnamespace({schema})"
            found = self._connection.rows(f"""
                SELECT relname, greatest(reltuples, 0)::bigint, array_agg(attname::text ORDER BY attnum),
                    array_agg(format_type(atttypid, atttypmod) ORDER BY attnum)
                FROM pg_class JOIN pg_attribute ON attrelid = oid AND attnum > 0 AND NOT attisdropped
                WHERE oid = coalesce(to_regclass({literal(quote(key[0], shortened(name[1])))}), (
                    SELECT min(oid) FROM pg_class WHERE relnamespace = {place} AND lower(relname) = lower({exact})
                )) GROUP BY 1, 2
            """)
            self._tables[key] = next(
                (
                    _Table(Shape(Stored(key[0], own, tuple(columns)), tuple(types)), types, rows)
                    for own, rows, columns, types in found
                ),
                None,
            )
        return self._tables[key]
