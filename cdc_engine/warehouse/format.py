"""The engine's own tables, and the stamp that says how a warehouse is laid out."""

from contextlib import suppress
from uuid import uuid4

from cdc_engine.changes import Column
from cdc_engine.errors import QueryError, WarehouseError
from cdc_engine.sql import literal
from cdc_engine.warehouse.adapter import Session

FORMAT = 1

_TABLES = {
    "warehouse": "format INTEGER, id VARCHAR",
    "sources": 'source VARCHAR, "position" VARCHAR, server VARCHAR, clock TIMESTAMPTZ, level_at TIMESTAMPTZ',
    "tables": "source VARCHAR, name VARCHAR, spare BOOLEAN, definition VARCHAR",
    "read_parts": 'target VARCHAR, part BIGINT, parts BIGINT, layout VARCHAR, "position" VARCHAR, "rows" BIGINT',
    "read_log": "target VARCHAR, number BIGINT, changes BLOB",
    "digests": "target VARCHAR, bucket BIGINT, pair VARCHAR",
    "models": "name VARCHAR, batch_id BIGINT, definition VARCHAR",
    "batches": 'batch_id BIGINT, target VARCHAR, recorded_at TIMESTAMPTZ, "position" VARCHAR, '
    "rows_read BIGINT, rows_applied BIGINT, rows_unchanged BIGINT, rows_rejected BIGINT",
    "rejects": "batch_id BIGINT, target VARCHAR, reason VARCHAR, origin VARCHAR, raw VARCHAR",
    "files": "target VARCHAR, number BIGINT, name VARCHAR, state VARCHAR, valid_from TIMESTAMPTZ, batch_id BIGINT, "
    "digest VARCHAR, problem VARCHAR, details VARCHAR",
    "audits": "batch_id BIGINT, target VARCHAR, period VARCHAR, measure VARCHAR, value DECIMAL(38,6), "
    "expected DOUBLE, change DOUBLE, allowed DOUBLE, result VARCHAR, number BIGINT",
    "pruned": "target VARCHAR, cutoff TIMESTAMPTZ, complete_from TIMESTAMPTZ, batch_id BIGINT",
    "frozen": "name VARCHAR, definition VARCHAR",
    "forgotten": "target VARCHAR, kind VARCHAR, value VARCHAR",
    "object_names": "source VARCHAR, name VARCHAR",
    "readers": "role VARCHAR",
    "gaps": "batch_id BIGINT, target VARCHAR, gap_from TIMESTAMPTZ, gap_to TIMESTAMPTZ, reason VARCHAR",
}
_INDEXES = (
    ("batches", Column("batch_id", "BIGINT")),
    ("batches", Column("recorded_at", "TIMESTAMPTZ")),
    ("rejects", Column("target", "VARCHAR")),
    ("audits", Column("target", "VARCHAR")),
)


class OtherFormat(WarehouseError):
    """The warehouse is another version's, and must be left as it is."""


def refuse_other_format(session: Session) -> None:
    """Outside a transaction. The stamp is all that every format has in common; a database without one passes."""
    with suppress(QueryError):
        if session.has_schema("_cdc"):
            _check_stamp(session)


def _check_stamp(session: Session) -> None:
    for (found,) in session.rows(f"SELECT format FROM _cdc.warehouse WHERE format <> {FORMAT}"):
        raise OtherFormat(
            f"The warehouse has storage format {found}, and this version reads format {FORMAT}.",
            "Upgrade cdc-engine. The warehouse was not touched.",
        )


def read_id(session: Session) -> str | None:
    """The warehouse's id, or None for a database that is not a warehouse yet."""
    if not session.has_schema("_cdc"):
        return None
    _check_stamp(session)
    return str(session.value("SELECT id FROM _cdc.warehouse"))


def initialise(session: Session) -> str:
    """Make the database a warehouse unless it is one, and return its id."""
    if existing := read_id(session):
        return existing
    warehouse_id = str(uuid4())
    with session.transaction():
        session.run("CREATE SCHEMA _cdc")
        for name, columns in _TABLES.items():
            session.run(f"CREATE TABLE _cdc.{name} ({columns})")
        for name, column in _INDEXES:
            session.index(f"_cdc.{name}", [column], is_key=True)
        session.run(f"INSERT INTO _cdc.warehouse VALUES ({FORMAT}, {literal(warehouse_id)})")
    return warehouse_id
