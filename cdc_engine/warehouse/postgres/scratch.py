"""A session's temporary tables. Small ones are used again, since making them at every batch would bloat the catalog."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import count

from cdc_engine.warehouse.portable.names import Stored
from cdc_engine.warehouse.postgres.connection import Connection
from cdc_engine.warehouse.postgres.statements import Shape

FEW_ROWS = 3000
"""About what the planner assumes of a table that it knows nothing of. A larger one is analysed, and not used again."""
MAX_DEAD_ROWS = 5000
"""Nothing vacuums a temporary table, so it is truncated once it has had this many."""
MAX_IDLE = 500


@dataclass
class _Table:
    shape: Shape
    rows: int = 0
    analysed_at: int = 0
    dead_rows: int = 0


class ScratchTables:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._numbers = connection, count()
        self._used: dict[str, _Table] = {}
        self._idle: defaultdict[Hashable, list[_Table]] = defaultdict(list)

    def shape(self, name: str) -> Shape | None:
        return table.shape if (table := self._used.get(name)) else None

    def rows(self, name: str) -> int:
        return table.rows if (table := self._used.get(name)) else 0

    def take(self, types: Hashable, columns: Sequence[str]) -> tuple[str, str | None]:
        """A name; and, if there is such a table already, the statement that empties it."""
        if idle := self._idle.get(types):
            table = idle.pop()
            name, is_worn = table.shape.stored.name, table.dead_rows + table.rows > MAX_DEAD_ROWS
            self._used[name] = _Table(table.shape, dead_rows=0 if is_worn else table.dead_rows + table.rows)
            return name, f"TRUNCATE {name}" if is_worn else f"DELETE FROM {name}"
        name = f"_cdc_scratch_{next(self._numbers)}"
        self._used[name] = _Table(Shape(Stored(None, name, tuple(columns)), types))
        return name, None

    def wrote(self, name: str, rows: int) -> None:
        if table := self._used.get(name):
            table.rows += rows

    def analyses(self, names: Sequence[str]) -> str:
        """Statements to run before one that reads these tables."""
        stale = [t for name in names if (t := self._used.get(name)) and t.rows > max(FEW_ROWS, 2 * t.analysed_at)]
        for table in stale:
            table.analysed_at = table.rows
        # A small sample tells the planner all that it needs.
        analyse = "SET default_statistics_target = 5; ANALYZE {}; RESET default_statistics_target; "
        return analyse.format(", ".join(table.shape.stored.name for table in stale)) if stale else ""

    def release(self, names: Sequence[str] | None = None) -> None:
        dropped, idle = [], sum(map(len, self._idle.values()))
        for name in list(self._used) if names is None else names:
            if not (table := self._used.pop(name, None)):
                continue
            if table.rows > FEW_ROWS or idle >= MAX_IDLE:
                dropped.append(name)
            else:
                self._idle[table.shape.types].append(table)
                idle += 1
        if idle >= MAX_IDLE:
            dropped += [table.shape.stored.name for tables in self._idle.values() for table in tables]
            self._idle.clear()
        if dropped:
            self._connection.execute(f"DROP TABLE IF EXISTS {', '.join(dropped)}")

    def forget(self) -> None:
        """After a rollback, which has taken some of them away."""
        self._used.clear()
        self._idle.clear()
        self._connection.execute("DISCARD TEMP")
