"""The SQL that the polling strategies need of the server."""

import time
from collections.abc import Sequence
from datetime import date
from typing import Any
from uuid import uuid4

import pymysql

from cdc_engine.changes import TableSchema
from cdc_engine.subsets import HASH_DIGITS, RANGE_BITS, Buckets, Since, Subset, condition
from cdc_mysql.connection import Connection
from cdc_mysql.instant import BEGIN
from cdc_mysql.names import quoted, quoted_table
from cdc_mysql.server import DENIED, code
from cdc_mysql.values.selected import expression
from cdc_mysql.values.types import base_name, declared_types

_CACHE_SECONDS, _TRIES = 0.11, 3
_LONG = ("blob", "text", "json", "geometry", "point", "linestring", "polygon", "collection", "vector")


class Spelling:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def column(self, name: str) -> str:
        return quoted(name)

    def literal(self, value: Any) -> str:
        return str(self._connection.escape(value))

    def bucket(self, buckets: Buckets) -> str:
        if not buckets.modulus:
            # DIV rounds towards zero, and >> has no sign.
            column, width = quoted(buckets.columns[0]), 1 << RANGE_BITS
            return f"IF({column} < 0, ({column} + 1) DIV {width} - 1, {column} DIV {width})"
        texts = ", ".join(f"CONVERT({quoted(name)} USING utf8mb4)" for name in buckets.columns)
        digits = f"LEFT(SHA2(CONCAT_WS(',', {texts}), 256), {HASH_DIGITS})"
        return f"(CAST(CONV({digits}, 16, 10) AS SIGNED) % {buckets.modulus})"

    def condition(self, subset: Subset | None) -> str:
        # A zero date is staged as NULL, so it is read as NULLs are.
        is_dated = isinstance(subset, Since) and isinstance(subset.value, date)
        zero = f" OR {quoted(subset.column)} < '0001-01-01'" if isinstance(subset, Since) and is_dated else ""
        return condition(subset, self) + zero


def can_digest(table: TableSchema, buckets: Buckets) -> bool:
    """Not if its rows can change under a transaction, or if the key's text differs from the staged one."""
    declared = declared_types(table)
    is_plain = not any(
        "zerofill" in declared[name] or base_name(declared[name]) in ("bit", "year") for name in buckets.columns
    )
    return is_plain and bool(table.details["is_transactional"])


def digest(table: TableSchema, columns: Sequence[str]) -> str:
    """An aggregate. A long value is hashed by itself first, since joining it to the others could give NULL."""
    parts, declared = [], declared_types(table)
    for name, type_ in ((name, declared[name]) for name in columns):
        value = f"CAST({expression(quoted(name), type_)} AS BINARY)"
        parts.append(f"IFNULL(SHA2({value}, 256), '-')" if base_name(type_).endswith(_LONG) else f"QUOTE({value})")
    row = f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {', '.join(parts)}), 256), 16), 16, 10) AS UNSIGNED)"
    return f"CONCAT(COUNT(*), '/', BIT_XOR({row}))"


def highest(connection: Connection, table: TableSchema, column: str, ceiling: Any) -> Any:
    within = "TRUE" if ceiling is None else f"{quoted(column)} <= {connection.escape(ceiling)}"
    value = connection.value(f"SELECT max({quoted(column)}) FROM {quoted_table(table)} WHERE {within}")
    # A date that never was comes back as text.
    return None if isinstance(ceiling, date) and not isinstance(value, date) else value


def leads_an_index(connection: Connection, table: TableSchema, column: str) -> bool:
    about = connection.about(table.details["schema"], table.details["name"])
    own = f"{about} AND column_name = {connection.escape(column)}"
    return bool(connection.rows(f"SELECT 1 FROM information_schema.statistics WHERE {own} AND seq_in_index = 1"))


def open_transactions(connection: Connection) -> frozenset[str] | None:
    """InnoDB's list takes the PROCESS right, and is renewed only after a pause. One with this query in it is new."""
    if connection.value("SELECT @@read_only"):
        return None
    for _ in range(_TRIES):
        query = f"""
            SELECT concat(trx_mysql_thread_id, '/', trx_started), trx_is_read_only, trx_query LIKE '%{uuid4().hex}%'
            FROM information_schema.innodb_trx
        """
        try:
            found = connection.results(BEGIN, query)[1]
        except pymysql.Error as error:
            if code(error) not in DENIED:
                raise
            return None
        finally:
            connection.rows("ROLLBACK")
        if any(is_this for *_, is_this in found):
            return frozenset(name for name, is_read_only, _ in found if not is_read_only)
        time.sleep(_CACHE_SECONDS)
    return None
