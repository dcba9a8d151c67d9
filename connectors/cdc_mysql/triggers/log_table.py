"""Reads and purges the log table. A receipt is an entry's id, and the token is in the row with id -1."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from cdc_engine.changes import Column, Op, Rows, TableSchema
from cdc_mysql import instant, results
from cdc_mysql.definitions import Definitions
from cdc_mysql.log import Log
from cdc_mysql.names import Name
from cdc_mysql.triggers import images, installed
from cdc_mysql.triggers.objects import EVENTS, MOVED, NOW, Objects
from cdc_mysql.values import selected
from cdc_triggers.dialect import ENTRIES, NOTHING

_COLUMNS = [Column(name, "BLOB" if name == "image" else "BIGINT") for name in ENTRIES.names]
_CLEARED_AT_ONCE = 20_000


class MySQLLogTable:
    def __init__(self, log: Log, objects: Objects) -> None:
        self._log, self._connection, self._objects, self._name = log, log.connection, objects, objects.log
        self._definitions = Definitions(log)

    @contextmanager
    def transaction(self, begin: str = "BEGIN") -> Iterator[None]:
        """After a failure, the connection is closed."""
        self._connection.rows(begin)
        yield
        self._connection.rows("COMMIT")

    @contextmanager
    def instant(self) -> Iterator[int]:
        now = self._log.now()
        with self.transaction(instant.BEGIN):
            yield now

    def token(self, *, lock: bool = False) -> str | None:
        found = self._connection.rows(f"SELECT image FROM {self._name} WHERE id = -1" + " FOR UPDATE" * lock)
        return found[0][0].decode() if found else None

    def set_token(self, token: str) -> None:
        text = self._connection.escape(token)
        insert = f"INSERT INTO {self._name} (id, image) VALUES (-1, {text})"
        self._connection.rows(f"{insert} ON DUPLICATE KEY UPDATE image = {text}")

    def mark(self) -> int:
        insert = f"INSERT INTO {self._name} (unit, at) VALUES (UUID_SHORT(), {NOW})"
        return int(self._connection.results(insert, "SELECT LAST_INSERT_ID()")[1][0][0])

    def is_empty(self) -> bool:
        return not self._connection.rows(f"SELECT 1 FROM {self._name} WHERE id > 0 LIMIT 1")

    def has(self, receipt: int, time: int) -> bool:
        return bool(self._connection.rows(f"SELECT 1 FROM {self._name} WHERE id = {receipt} AND at = {time}"))

    def entries(self, keeping: Collection[int]) -> Iterator[pa.Table]:
        """The ids are sorted before the images are joined to them, since a long image overflows the sort buffer."""
        is_kept = f"op = {Op.DELETE} AND relation IN ({', '.join(map(str, [0, *keeping]))})"
        query = f"""
            SELECT last, ended, id, relation, shape,
                CASE WHEN op = {MOVED} THEN {Op.DELETE} WHEN {is_kept} THEN {NOTHING} ELSE op END, image
            FROM (
                SELECT id AS entry, first_value(id) OVER whole AS last, first_value(at) OVER whole AS ended
                FROM {self._name} WHERE id > 0 WINDOW whole AS (PARTITION BY unit ORDER BY id DESC)
            ) AS ids STRAIGHT_JOIN {self._name} FORCE INDEX (PRIMARY) ON id = entry
            ORDER BY last, entry
        """
        for chunk in results.chunks(self._connection, query):
            rows = selected.convert(chunk, _COLUMNS, [("", "binary")] * len(_COLUMNS), self._log.charsets)
            yield rows.values.cast(ENTRIES)

    def rows(self, table: TableSchema, found: pa.Array) -> Rows:
        return images.rows(table, found, self._log.charsets)

    def revisions(self, tables: Sequence[TableSchema]) -> dict[str, str]:
        if not (procedure := installed.procedure(self._connection, self._objects)):
            return {}
        schemas, fold = {table.details["schema"] for table in tables}, self._log.fold
        found = installed.triggers(self._connection, self._objects, schemas)
        created = {(trigger.name, fold(trigger.table)): trigger.created for trigger in found}
        revisions = {}
        for table in tables:
            own = [(self._objects.trigger_name(table, event), fold(table.details["name"])) for event in EVENTS]
            if all(trigger in created for trigger in own):
                revisions[table.name] = ", ".join([procedure.created, *(created[trigger] for trigger in own)])
        return revisions

    def retyped(self, tables: Sequence[TableSchema]) -> set[str]:
        """A trigger cannot ask for a column's type, and nothing tells which entries came before the change."""
        return {table.name for table in tables if self._is_retyped(table)}

    def delete(self, receipts: Iterable[int]) -> None:
        """Each row is looked up by itself. A scan would wait at uncommitted entries, and lock the gaps."""
        ids = f"JSON_TABLE('[{','.join(map(str, receipts))}]', '$[*]' COLUMNS (entry bigint PATH '$')) AS ids"
        join = f"STRAIGHT_JOIN {self._name} FORCE INDEX (PRIMARY) ON id = entry"
        self._connection.rows(f"DELETE {self._name} FROM {ids} {join}")

    def clear(self) -> None:
        some = f"SELECT id FROM {self._name} WHERE id BETWEEN 1 AND {self.mark()} LIMIT {_CLEARED_AT_ONCE}"
        while found := self._connection.rows(some):
            self.delete(id_ for (id_,) in found)

    def size(self) -> tuple[int, int]:
        about = self._connection.about(self._objects.database, self._objects.log_name)
        ((unread, stored),) = self._connection.rows(f"""
            SELECT coalesce(sum(32 + coalesce(length(image), 0)), 0), (
                SELECT data_length FROM information_schema.tables WHERE {about}
            ) FROM {self._name} WHERE id > 0
        """)
        # The server's figure is an estimate, which lags.
        return int(unread), max(int(unread), stored or 0)

    def close(self) -> None:
        self._connection.close()

    def _is_retyped(self, table: TableSchema) -> bool:
        definition = self._definitions.of(Name(table.details["schema"], table.details["name"]))
        forms = {a.name.lower(): images.form(a.type, a.charset) for a in (definition.attributes if definition else ())}
        staged = zip(table.columns, (images.form(*declared) for declared in table.details["types"]), strict=True)
        return any(forms.get(column.name.lower(), form) != form for column, form in staged)
