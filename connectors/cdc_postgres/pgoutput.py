"""Decodes pgoutput (protocol version 1, text values) into change batches. It does no I/O."""

import struct
from collections.abc import Sequence

import numpy as np

from cdc_engine.buffers import Offsets
from cdc_engine.changes import ChangeBatch, Position, TableChanges, TableSchema
from cdc_engine.errors import SourceError
from cdc_postgres.lsn import EPOCH, format_lsns
from cdc_postgres.messages import (
    BEGIN,
    COMMIT,
    DELETE,
    INSERT,
    ORIGIN,
    RELATION,
    TRUNCATE,
    TYPE,
    UPDATE,
    Damaged,
    Messages,
)
from cdc_postgres.tuples import decode_rows

_SIZES = {BEGIN: 21, COMMIT: 26, RELATION: 10, INSERT: 8, UPDATE: 8, DELETE: 8, TRUNCATE: 10, TYPE: 7, ORIGIN: 10}
_LEAST_SIZE = np.array([_SIZES.get(kind, np.iinfo(np.int64).max) for kind in range(256)])
"""By kind. The fields of a shorter message would be read from the one after it."""


class Decoder:
    def __init__(self, source: str, tables: Sequence[TableSchema], latest: Sequence[TableSchema] = ()) -> None:
        """`latest` is the catalog as the engine last saw it. Partitions that are new there will be read anyway."""
        self._source = source
        self._tables = {int(table.id): table for table in tables}
        self._partitions = {int(oid) for table in (*tables, *latest) for oid in table.details.get("partitions", ())}
        self._last_described = 0
        self._unfinished = np.empty((2, 0), np.int64)
        """The commit position and time of a transaction that the last batch ended inside."""

    def decode(self, messages: Messages, position: Position | None, source_time: int) -> ChangeBatch:
        """`messages` follow those of the last call. Without a position, they end inside a transaction."""
        try:
            return self._decode(messages, position, source_time)
        except (ValueError, IndexError, OverflowError, struct.error) as error:
            # A library's own words may quote a value.
            cause = error if isinstance(error, Damaged) else "a message is damaged"
            raise SourceError(
                f"The log of source {self._source} cannot be decoded: {cause}.",
                "Nothing was skipped. To go on from a fresh read, run `cdc teardown --yes`, then `cdc run`.",
            ) from None

    def _decode(self, messages: Messages, position: Position | None, source_time: int) -> ChangeBatch:
        kinds = messages.kinds
        sizes, begins = messages.ends - messages.starts, messages.of_kind(BEGIN)
        if (sizes < _LEAST_SIZE[kinds]).any():
            raise Damaged("a message is cut short, or of an unknown kind")
        if (sizes[begins] != _SIZES[BEGIN]).any() or (sizes[kinds == COMMIT] != _SIZES[COMMIT]).any():
            raise Damaged("a transaction's begin or commit is too long")
        begun = [messages.field(begins, 1, ">i8"), messages.field(begins, 9, ">i8") + EPOCH]
        lsns, times = commits = np.concatenate([self._unfinished, begun], axis=1)
        transaction = np.cumsum(kinds == BEGIN) + (self._unfinished.shape[1] - 1)
        self._unfinished = commits[:, :0] if position else commits[:, -1:]

        altered = self._altered(messages, transaction)
        changes: dict[str, TableChanges] = {}
        for oid, indexes in _by_table(messages):
            if (transaction[indexes] < 0).any():
                raise Damaged("a change lies outside any transaction")
            if oid in altered:
                indexes = indexes[transaction[indexes] < altered[oid]]
            if (table := self._tables.get(oid)) and len(indexes):
                changes[table.name] = decode_rows(table, messages, indexes, transaction[indexes])
        lost = frozenset(self._tables.pop(oid).name for oid in altered)
        return ChangeBatch(changes, times, format_lsns(lsns), position, source_time, lost)

    def _altered(self, messages: Messages, transaction: Offsets) -> dict[int, int]:
        """For each table whose rows no longer have the staged shape, the first transaction where that is so."""
        altered: dict[int, int] = {}
        indexes = messages.of_kind(RELATION)
        for index, oid in zip(indexes.tolist(), messages.field(indexes, 1, ">u4").tolist(), strict=True):
            if oid in self._tables and not _has_shape(messages.body(index), self._tables[oid]):
                altered.setdefault(oid, int(transaction[index]))
            # A partition is described right after its root. An unknown one may be gone before the catalog is polled.
            root = self._tables.get(self._last_described)
            if root and "partitions" in root.details and oid not in self._partitions and oid not in self._tables:
                altered.setdefault(self._last_described, int(transaction[index]))
            self._last_described = oid
        return altered


def _by_table(messages: Messages) -> list[tuple[int, Offsets]]:
    """Each table's row messages and truncations, in order."""
    indexes = np.flatnonzero(np.isin(messages.kinds, (INSERT, UPDATE, DELETE)))
    oids = messages.field(indexes, 1, ">u4")
    truncations = [
        (index, oid) for index in messages.of_kind(TRUNCATE).tolist() for oid in _truncated(messages.body(index))
    ]
    if truncations:
        indexes, oids = np.concatenate([[indexes, oids], np.transpose(truncations)], axis=1)
    if not len(indexes):
        return []
    order = np.lexsort((indexes, oids)) if truncations else np.argsort(oids, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(oids[order])) + 1)
    return [(int(oids[group[0]]), indexes[group]) for group in groups]


def _truncated(body: bytes) -> list[int]:
    oids = [oid for (oid,) in struct.iter_unpack(">I", body[5:])]
    if len(oids) != int.from_bytes(body[:4]):
        raise Damaged("a truncation has the wrong number of tables")
    return oids


def _has_shape(relation: bytes, table: TableSchema) -> bool:
    _schema, _name, rest = relation[4:].split(b"\0", 2)
    identity: str = table.details["identity"]
    expected = identity.encode() + struct.pack(">H", len(table.columns))
    for column, (type_oid, modifier) in zip(table.columns, table.details["types"], strict=True):
        identifies = identity == "f" or column.name in table.key
        expected += bytes([identifies]) + column.name.encode() + b"\0" + struct.pack(">Ii", type_oid, modifier)
    return rest == expected
