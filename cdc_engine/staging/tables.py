"""How a source table is stored, and the catalog that remembers it.

A version is stored once: in the live table while it is its key's latest, then in the ended table.
The public names are views over the two.
"""

import json
from dataclasses import asdict, dataclass
from typing import Literal

from cdc_engine.changes import Column, TableSchema
from cdc_engine.sql import declared, listed, literal, quote
from cdc_engine.warehouse.adapter import Session

State = Literal["live", "stale", "retired"]
"""A stale table waits to be read again; a retired one is no longer captured."""

ROW_ID = Column("_row_id", "BIGINT")
"""Stands in for the key of a table that has none."""

OPENING = (
    Column("_valid_from", "TIMESTAMPTZ"),
    Column("_recorded_from", "TIMESTAMPTZ"),
    Column("_batch_id", "BIGINT"),
    Column("_op", "VARCHAR"),
    Column("_position", "VARCHAR"),
)
CLOSING = (
    Column("_valid_to", "TIMESTAMPTZ"),
    Column("_recorded_to", "TIMESTAMPTZ"),
    Column("_closed_batch_id", "BIGINT"),
)
HISTORY = (OPENING[0], CLOSING[0], OPENING[1], CLOSING[1], OPENING[2], CLOSING[2], OPENING[3], OPENING[4])


@dataclass(frozen=True)
class StagedTable:
    source: str
    schema: TableSchema
    """As the source described it when it was last read in full."""
    columns: tuple[Column, ...]
    """The schema's columns, with the types that they are stored in."""
    dropped: tuple[Column, ...] = ()
    """Columns that only the history still has."""
    state: State = "live"
    known_until: int = 0
    """The source's time at the last full read, or when the table stopped being live."""
    key_since: int | None = None
    """When the key last changed. Earlier versions may share a value of today's key."""

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def target(self) -> str:
        return f"{self.source}.{self.name}"

    @property
    def follows_log(self) -> bool:
        return self.state == "live" and self.schema.capture == "log"

    @property
    def key(self) -> tuple[Column, ...]:
        return tuple(column for column in self.columns if column.name in self.schema.key) or (ROW_ID,)

    @property
    def keyed_columns(self) -> tuple[Column, ...]:
        return self.columns if self.schema.key else (*self.columns, ROW_ID)

    @property
    def history_columns(self) -> tuple[Column, ...]:
        return (*self.columns, *self.dropped, *HISTORY)

    @property
    def live(self) -> str:
        return quote(f"_{self.source}_live", self.name)

    @property
    def ended(self) -> str:
        return quote(f"_{self.source}_ended", self.name)

    @property
    def current(self) -> str:
        return quote(self.source, self.name)

    @property
    def history(self) -> str:
        return quote(f"{self.source}_history", self.name)


def create(session: Session, table: StagedTable) -> None:
    for pattern in ("{}", "{}_history", "_{}_live", "_{}_ended"):
        session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(pattern.format(table.source))}")
    session.run(f"CREATE TABLE {table.live} ({declared(table.keyed_columns + OPENING)})")
    session.run(f"CREATE TABLE {table.ended} ({declared(table.keyed_columns + OPENING + CLOSING)})")
    publish(session, table, replace=False)


def publish(session: Session, table: StagedTable, *, replace: bool = True) -> None:
    create_view = "CREATE OR REPLACE VIEW" if replace else "CREATE VIEW"
    open_ended = ", ".join(
        f"CAST(NULL AS {column.type}) AS {column.name}" if column in CLOSING else quote(column.name)
        for column in table.history_columns
    )
    session.run(f"{create_view} {table.current} AS SELECT {listed(table.columns)} FROM {table.live}")
    session.run(f"""
        {create_view} {table.history} AS
        SELECT {listed(table.history_columns)} FROM {table.ended}
        UNION ALL SELECT {open_ended} FROM {table.live}
    """)


def save(session: Session, table: StagedTable) -> None:
    source, name = literal(table.source), literal(table.name)
    session.run(f"DELETE FROM _cdc.tables WHERE source = {source} AND name = {name}")
    session.run(f"INSERT INTO _cdc.tables VALUES ({source}, {name}, {literal(json.dumps(asdict(table)))})")


def load(session: Session) -> list[StagedTable]:
    return [parse(definition) for definition in definitions(session)]


def definitions(session: Session) -> list[str]:
    return [text for (text,) in session.rows("SELECT definition FROM _cdc.tables ORDER BY source, name")]


def parse(definition: str) -> StagedTable:
    def columns(items: list[dict[str, str]]) -> tuple[Column, ...]:
        return tuple(Column(**item) for item in items)

    table = json.loads(definition)
    schema = table["schema"]
    schema.update(columns=columns(schema["columns"]), key=tuple(schema["key"]), notices=tuple(schema["notices"]))
    table.update(schema=TableSchema(**schema), columns=columns(table["columns"]), dropped=columns(table["dropped"]))
    return StagedTable(**table)
