"""The DuckDB adapter."""

import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakSet

import duckdb
import pyarrow as pa

from cdc_engine.changes import Column
from cdc_engine.errors import CdcError, Interrupted, QueryError, WarehouseError
from cdc_engine.sql import declared, literal, quote
from cdc_engine.warehouse import afresh
from cdc_engine.warehouse.adapter import InUse, MoreMemoryGranted, Turn, WarehouseAway
from cdc_engine.warehouse.format import OtherFormat, refuse_other_format
from cdc_engine.warehouse.guard import refuse_effects
from cdc_engine.warehouse.kept import Kept
from cdc_engine.warehouse.pieces import Take, pieces_of, with_types
from cdc_engine.warehouse.visits import Visits

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "python_enable_replacements": False,
    # The default, but `keeps_order` depends on it.
    "preserve_insertion_order": True,
    # A checkpoint rewrites every row group that changed, so at the default of 16 MB it dominates a backlog.
    "checkpoint_threshold": "128MB",
    # The plan for small ASOF joins turns -0 inside a list into 0.
    "asof_loop_join_threshold": 0,
}
_MEGABYTES = (256, 400, 800, 1600, None)
"""The steps of a frugal warehouse's memory limit. None is DuckDB's own, 80% of the machine's memory."""
_ROWS = (200_000, 20_000_000, 60_000_000)
"""From how many rows on work gets the second step, and so on. A delete all over a table takes 8 bytes for each."""
_GRANTED: dict[Path | None, int] = {}
"""The step that a warehouse has had to take, with which it starts if this process opens it again."""
_STORAGE_FAILURES = (duckdb.IOException, duckdb.FatalException, duckdb.TransactionException)
_KINDS = {
    "INTERRUPT": duckdb.InterruptException,
    "Out of Memory": duckdb.OutOfMemoryException,
    "IO": duckdb.IOException,
}
_VECTOR_ROWS = 2048
_NOT_IN_ARROW = re.compile(r"(TIME WITH TIME ZONE|BIT|BIGNUM|UHUGEINT|VARIANT)(\[\d*\])*")
"""Arrow would change these values or show their raw bytes, so they are streamed as text."""


class DuckDBWarehouse:
    """Without a path, an empty database in memory. A `frugal` one spills to disk early."""

    def __init__(self, path: Path | None, timezone: str, *, read_only: bool = False, frugal: bool = False) -> None:
        self._timezone, self._written, self._visits = timezone, None if read_only else path, Visits()
        self._lock = threading.RLock()
        self._cursors: WeakSet[duckdb.DuckDBPyConnection] = WeakSet()
        try:
            self._connection = duckdb.connect(path or ":memory:", read_only=read_only, config=_SETTINGS)
        except duckdb.Error as error:
            if isinstance(error, duckdb.ConnectionException) or "lock" in str(error).replace(str(path), ""):
                holder = re.search(r"held in (.*?\(PID \d+\))", str(error))
                raise InUse(
                    f"The warehouse {path} is open in {holder[1] if holder else 'another connection'}.",
                    "DuckDB allows one writing program at a time. Close the other, and try again.",
                ) from None
            raise WarehouseError(
                f"Cannot open the warehouse {path}: {error}", "Check `warehouse:` and the file's permissions."
            ) from None
        # Given a CSV, JSON or Parquet file, DuckDB opens a database in memory, which would lose every commit.
        stored = "SELECT 1 FROM duckdb_databases() WHERE database_name = current_database() AND path IS NOT NULL"
        if path and not self._connection.execute(stored).fetchall():
            self._connection.close()
            raise WarehouseError(
                f"The warehouse {path} is not a DuckDB database.", "Set `warehouse:` to a name that ends in .duckdb."
            )

        if path:
            # A query could otherwise name any file as a table.
            self._connection.execute("SET enable_external_access = false")
            ((self._most_bytes,),) = self._connection.execute(
                "SELECT parse_formatted_bytes(current_setting('memory_limit'))"
            ).fetchall()
        self._step = -1 if frugal else len(_MEGABYTES) - 1
        self._allow_memory(min(_GRANTED.get(path, 0), len(_MEGABYTES) - 1) if path else 0)
        if frugal:
            # Otherwise each block that replaces a spilled one is new memory, with its page faults.
            self._connection.execute("SET block_allocator_memory = '400MB'")
        if self._written:
            self._refuse_other_format()

    def session(self) -> "DuckDBSession":
        with self._lock, _translated(self._allow_memory):
            self._cursors.add(cursor := self._connection.cursor())
        self._visits.note(partial(_interrupt, cursor))
        session = DuckDBSession(cursor, self._allow_memory)
        session.run(f"SET TimeZone = {literal(self._timezone)}; SET enable_progress_bar = false")
        return session

    def lift_memory_limit(self) -> None:
        self._allow_memory(len(_MEGABYTES) - 1)

    def interrupt(self) -> None:
        with self._lock:
            for cursor in self._cursors:
                _interrupt(cursor)

    def visit(self, has_left: Callable[[], bool]) -> AbstractContextManager[None]:
        """The sessions that this thread opens in the block work for another process, and give way to our own."""
        return self._visits.watching(has_left, self._limit_bytes, self._most_bytes * 5 // 4)

    def scrub(self) -> None:
        if self._written:
            afresh.ask_for_rewrite(self._written)
            # This empties the WAL, unless another transaction is open.
            with self._lock, _translated(self._allow_memory), suppress(duckdb.TransactionException):
                self._connection.execute("CHECKPOINT")

    def close(self) -> None:
        with _translated(self._allow_memory):
            self._connection.close()
        if self._written:
            afresh.rewrite_if_asked(self._written)

    def _refuse_other_format(self) -> None:
        try:
            with closing(self.session()) as session:
                refuse_other_format(session)
        except OtherFormat:
            # Closing would otherwise write the other version's WAL into the file.
            self._connection.execute("PRAGMA disable_checkpoint_on_shutdown")
            self._connection.close()
            raise

    def _limit_bytes(self) -> int:
        return int((_MEGABYTES[self._step] or 0) * 10**6 or self._most_bytes)

    def _allow_memory(self, step: int | None) -> bool:
        """Raise the limit to a step, or to the next. False if it was that high already, and no visitor can give way."""
        with self._lock:
            if step is None and self._step == len(_MEGABYTES) - 1:
                return self._visits.evict()
            if step is None:
                step = _GRANTED[self._written] = self._step + 1
            if not self._step < step < len(_MEGABYTES):
                return False
            self._step, megabytes = step, _MEGABYTES[step]
            self._connection.execute(f"SET memory_limit = '{megabytes}MB'" if megabytes else "RESET memory_limit")
            return True


class DuckDBSession:
    slices_windows = True
    keeps_order = True
    holds_nul = True
    holds_any_time = True

    def __init__(self, connection: duckdb.DuckDBPyConnection, allow_memory: Callable[[int | None], bool]) -> None:
        self._connection, self._allow_memory = connection, allow_memory
        self._numbers = count()
        self._scratch: list[str] = []

    @contextmanager
    def transaction(self, *, read_only: bool = False) -> Iterator[None]:
        try:
            self.run("BEGIN TRANSACTION READ ONLY" if read_only else "BEGIN")
            yield
            # COMMIT would roll a failed transaction back in silence, where any other statement raises.
            self.run("SELECT 1")
            self.discard(*self._scratch)
            self.run("COMMIT")
        except BaseException:
            with suppress(CdcError):
                self.run("ROLLBACK")
            with suppress(CdcError):
                self.discard(*self._scratch)
            raise
        finally:
            self._scratch.clear()

    def take_turn(self, turn: Turn) -> None:
        """One process has the file, and its threads share a lock."""

    def has_schema(self, name: str) -> bool:
        return bool(self.rows(f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {literal(name)}"))

    def run(self, statement: str) -> int:
        result = self.rows(statement)
        return int(result[0][0]) if result else 0

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with _translated(self._allow_memory):
            return self._connection.execute(query).fetchall()

    def value(self, query: str) -> Any:
        ((value, *_),) = self.rows(query)
        return value

    def read(self, query: str, rows: int | None = None) -> pa.Table:
        with _translated(self._allow_memory):
            refuse_effects(self._connection, query)
            result = self._connection.sql(query)
            return (result if rows is None else result.limit(rows)).to_arrow_table()

    def stream(self, query: str, take: Take) -> None:
        with _translated(self._allow_memory):
            refuse_effects(self._connection, query)
            result = self._connection.sql(query)
            names, types = result.columns, list(map(str, result.types))
            if any(map(_NOT_IN_ARROW.fullmatch, types)):
                cells = (f"#{n}::VARCHAR" if _NOT_IN_ARROW.fullmatch(t) else f"#{n}" for n, t in enumerate(types, 1))
                result = result.project(", ".join(cells))
            for piece in _failing_as_duckdb(pieces_of(result.to_arrow_reader(_VECTOR_ROWS))):
                take(with_types(piece.rename_columns(names), types))

    def contents(self) -> list[Kept]:
        own = "WHERE database_name = current_database() AND NOT internal ORDER BY ALL"
        tables = self.rows(f"SELECT schema_name, table_name FROM duckdb_tables() {own}")
        views = self.rows(f"SELECT schema_name, view_name, sql, true FROM duckdb_views() {own}")
        return [Kept(s, n, declared(self.describe(quote(s, n)))) for s, n in tables] + [Kept(*view) for view in views]

    def dump(self, table: Kept, take: Take) -> None:
        # Arrow's interval counts nanoseconds, which overflow after 292 years.
        cells = (f"{quote(c.name)}{'::VARCHAR' * (c.type == 'INTERVAL')}" for c in self.describe(table.relation))
        listed = ", ".join(f"{cell} AS c{number}" for number, cell in enumerate(cells))
        self.stream(f"SELECT {listed} FROM {table.relation}", take)

    def bind(self, query: str) -> None:
        with _translated(self._allow_memory):
            refuse_effects(self._connection, query)
        self.describe(query)

    def describe(self, query: str) -> tuple[Column, ...]:
        return tuple(Column(name, type_) for name, type_, *_ in self.rows(f"DESCRIBE {query}"))

    def estimate(self, table: str) -> int:
        return int(self.value(f"SELECT count(*) FROM {table}"))

    def index(self, table: str, columns: Sequence[Column], *, is_key: bool = False) -> None:
        """A scan with a runtime filter finds a batch's keys faster than an index could be kept."""

    def scratch(self, query: str) -> tuple[str, int]:
        name = f"_cdc_scratch_{next(self._numbers)}"
        self._scratch.append(name)
        return name, self.run(f"CREATE TEMP TABLE {name} AS {query}")

    def make_room(self, rows: int) -> None:
        self._allow_memory(bisect_left(_ROWS, rows))

    def discard(self, *scratch: str) -> None:
        if scratch:
            self.run("; ".join(f"DROP TABLE IF EXISTS {name}" for name in scratch))
            self._scratch = [name for name in self._scratch if name not in scratch]

    @contextmanager
    def expose(self, data: pa.Table) -> Iterator[str]:
        name = f"_cdc_arrow_{next(self._numbers)}"
        with _translated(self._allow_memory):
            self._connection.register(name, data)
        try:
            yield name
        finally:
            # In a failed transaction this cannot run, and the rollback forgets the name anyway.
            with suppress(duckdb.Error):
                self._connection.unregister(name)

    def close(self) -> None:
        self._connection.close()


def _interrupt(cursor: duckdb.DuckDBPyConnection) -> None:
    with suppress(duckdb.ConnectionException):
        cursor.interrupt()


def _failing_as_duckdb(pieces: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """Through Arrow, only an error's text comes."""
    try:
        yield from pieces
    except (OSError, pa.ArrowException) as error:
        raise _KINDS.get(str(error).partition(" Error:")[0], duckdb.Error)(str(error)) from None


@contextmanager
def _translated(allow_memory: Callable[[int | None], bool]) -> Iterator[None]:
    try:
        yield
    except duckdb.InterruptException:
        raise Interrupted from None
    except RuntimeError as error:
        # What DuckDB makes of Ctrl-C.
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise
    except duckdb.Error as error:
        is_out_of_memory = isinstance(error, duckdb.OutOfMemoryException) or re.search(r"\S+ \w?i?B used\)", str(error))
        if is_out_of_memory and not isinstance(error, duckdb.FatalException) and allow_memory(None):
            raise MoreMemoryGranted("The warehouse needed more memory.", "Try again.") from None
        # A delete that runs out of memory is not rolled back in full, and blocks its rows until the file is reopened.
        if "Conflict on tuple deletion" in str(error):
            raise WarehouseAway("The warehouse has to be opened afresh.", "Try again.") from None
        if isinstance(error, _STORAGE_FAILURES):
            remedy = "Check the disk's free space and the file's permissions. What was committed is safe."
            raise WarehouseError(f"The warehouse failed: {error}", remedy) from None
        # The excerpt after LINE would show generated SQL, which the user never wrote.
        problem = " ".join(str(error).partition("\nLINE ")[0].split())
        raise QueryError(problem, "Correct the SQL.") from None
