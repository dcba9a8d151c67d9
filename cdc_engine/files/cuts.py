"""Doubts a file that has no last line end, since a cut may have left its last row well formed."""

from dataclasses import dataclass

from cdc_engine.changes import Column
from cdc_engine.files.doubts import AGAIN, Doubtful
from cdc_engine.files.incoming import LINE, Incoming
from cdc_engine.sql import quote, same_key, same_values
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


@dataclass(frozen=True)
class Unterminated:
    session: Session
    table: StagedTable
    incoming: Incoming
    changes: str
    deleted: int

    def doubt_if_unusual(self, *, is_full: bool) -> None:
        """For a file whose predecessor had a last line end."""
        if self.deleted or self._changes_last_row("_existed" if is_full else "TRUE"):
            raise Doubtful("it may be cut off: its last line has no line end, unlike that of the file before", AGAIN)

    def doubt_last_row(self, last_field: str, state: str) -> None:
        """For any full file. `state` is the table at its date."""
        column = next((column for column in self.table.columns if column.name == last_field), None)
        if column and self._changes_last_row("TRUE") and self._is_shortened(column, state):
            problem = (
                f"it may be cut off: it has no last line end, and its last {column.name} is the start of the old one"
            )
            raise Doubtful(problem, AGAIN)
        if self.deleted and (self._changes_last_row("_existed") or self._rejects_last_row()):
            raise Doubtful("it may be cut off: it has no last line end, deletes rows and changes its last one", AGAIN)

    def _changes_last_row(self, condition: str) -> bool:
        line = self.incoming.last_line
        return bool(self.session.rows(f"SELECT 1 FROM {self.changes} WHERE {LINE} = {line} AND {condition}"))

    def _rejects_last_row(self) -> bool:
        return bool(self.session.rows(f"SELECT 1 FROM {self.incoming.rejects} WHERE line > {self.incoming.last_line}"))

    def _is_shortened(self, column: Column, state: str) -> bool:
        table, name = self.table, quote(column.name)
        if table.schema.key and column not in table.key:
            same = same_key(table.key, "c", "s")
        else:
            # Here a cut makes another row of it, and the old one is among the deleted.
            gone = f"SELECT 1 FROM {self.changes} AS g WHERE g.{LINE} IS NULL AND {same_key(table.key, 'g', 's')}"
            others = [other for other in table.columns if other != column]
            same = f"{same_values(others, 'c', 's') if others else 'TRUE'} AND EXISTS ({gone})"
        pairs = self.session.rows(f"""
            SELECT DISTINCT CAST(c.{name} AS VARCHAR), CAST(s.{name} AS VARCHAR)
            FROM {self.changes} AS c CROSS JOIN {state} AS s WHERE c.{LINE} = {self.incoming.last_line} AND {same}
        """)
        written = ((_written(new, column), _written(old, column)) for new, old in pairs)
        return any(old != new and old.startswith(new) for new, old in written)


def _written(text: str | None, column: Column) -> str:
    """Without the zeros that a numeric type adds."""
    if text and "." in text and column.type.startswith(("DECIMAL", "DOUBLE")):
        return text.rstrip("0").removesuffix(".")
    return text or ""
