"""How a source table is stored, and the catalog that remembers it.

A version is stored once: in the live table while it is its key's latest, then in the ended table.
The public names are views over the two.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, NamedTuple

from cdc_engine.changes import Column, TableSchema
from cdc_engine.sql import declared, listed, literal, quote, timestamp
from cdc_engine.warehouse.adapter import Session

State = Literal["loading", "live", "stale", "retired"]
"""A loading table is not published yet; a stale table waits to be read again; a retired one is no longer captured."""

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


class FirstLoad(NamedTuple):
    """What the history shows for the rows that are stored with batch 0."""

    batch_id: int
    recorded_at: int
    position: str | None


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
    first_load: FirstLoad | None = None
    spare: bool = False
    """Whether this is a second copy, into which the table is being read again."""
    had_valid_time: bool = False
    renamed: Mapping[str, str | None] = field(default_factory=dict)
    """What the log says the schema's columns are called by now, or None for one that was dropped."""
    watermark: Mapping[str, Any] = field(default_factory=dict)
    """How far `timestamp` capture has got."""
    tombstones: int = 0
    """How many of its rows in `_cdc.forgotten` have been carried out. A restore can bring more."""
    renamings: Sequence[Mapping[str, str]] = field(default_factory=list)
    """Each time that stored columns got other names, the new ones by the old. `cdc forget` follows values by them."""

    def name_now(self, name: str, since: int) -> str:
        """Of the column that had this one after so many renamings."""
        for names in self.renamings[since:]:
            name = next((new for old, new in names.items() if old.lower() == name.lower()), name)
        return name

    def former_names(self, name: str) -> list[str]:
        found = [name]
        for names in reversed(self.renamings):
            found += [old for old, new in names.items() if new == found[-1]]
        return found[1:]

    def after_renaming(self, names: Mapping[str, str | None]) -> "StagedTable":
        known = [*(column.name for column in self.schema.columns), *self.schema.concealed]
        before = {name: self.renamed.get(name, name) for name in known}
        after = {name: now and names.get(now.lower(), now) for name, now in before.items()}
        return replace(self, renamed={name: now for name, now in after.items() if now != name})

    @property
    def retracts(self) -> bool:
        """Whether valid times may be out of order. Once they were, the versions can lie in the future for good."""
        is_dated = self.schema.valid_time is not None or self.schema.capture == "file"
        return self.state != "loading" and (self.had_valid_time or is_dated)

    @property
    def name(self) -> str:
        return self.schema.name

    @property
    def target(self) -> str:
        return f"{self.source}.{self.name}"

    @property
    def follows_log(self) -> bool:
        return self.state == "live" and self.schema.is_followed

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
        return quote(self.private_schema("live"), self.name)

    @property
    def ended(self) -> str:
        return quote(self.private_schema("ended"), self.name)

    @property
    def current(self) -> str:
        return quote(self.source, self.name)

    @property
    def history(self) -> str:
        return quote(f"{self.source}_history", self.name)

    def may_be_among(self, keys: str) -> str:
        """True at least of these keys' rows. DuckDB tests one column before it reads the rest, but not several."""
        first = listed(self.key[:1])
        return f"{first} IN (SELECT {first} FROM {keys})"

    def private_schema(self, part: str) -> str:
        return f"_{self.source}_{part}{'_spare' if self.spare else ''}"


def create(session: Session, table: StagedTable) -> None:
    for part in ("live", "ended"):
        session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(table.private_schema(part))}")
    session.run(f"CREATE TABLE {table.live} ({declared(table.keyed_columns + OPENING)})")
    session.run(f"CREATE TABLE {table.ended} ({declared(table.keyed_columns + OPENING + CLOSING)})")


def index(session: Session, table: StagedTable) -> None:
    """What staging itself looks rows up by."""
    session.index(table.live, table.key, is_key=True)
    if table.retracts or not table.schema.is_followed:
        session.index(table.ended, table.key, is_key=True)
        session.index(table.live, [OPENING[2]])
    for foreign_key in table.schema.foreign_keys:
        if columns := [column for column in table.columns if column.name in foreign_key.columns]:
            session.index(table.live, columns, is_key=True)


def drop(session: Session, copy: StagedTable) -> None:
    """Only ever for the copy of a read."""
    session.run(f"DROP TABLE {copy.live}; DROP TABLE {copy.ended}")
    _forget(session, copy)


def publish(session: Session, table: StagedTable, *, replace: bool = True) -> None:
    """Make the public views, if the table has been loaded."""
    if not (first := table.first_load):
        return
    at_first = {
        "_batch_id": str(first.batch_id),
        "_recorded_from": timestamp(first.recorded_at),
        "_op": "'snapshot'",
        "_position": literal(first.position),
    }
    shown = ", ".join(
        f"CASE WHEN _batch_id = 0 THEN {at_first[c.name]} ELSE {c.name} END AS {c.name}"
        if c.name in at_first
        else quote(c.name)
        for c in table.history_columns
    )
    open_end = ", ".join(f"CAST(NULL AS {column.type}) AS {column.name}" for column in CLOSING)
    create_view = "CREATE OR REPLACE VIEW" if replace else "CREATE VIEW"
    for schema in (table.source, f"{table.source}_history"):
        session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(schema)}")
    session.run(f"{create_view} {table.current} AS SELECT {listed(table.columns)} FROM {table.live}")
    session.run(f"""
        {create_view} {table.history} AS
        SELECT {shown} FROM {table.ended} UNION ALL SELECT {shown} FROM (SELECT *, {open_end} FROM {table.live})
    """)


def save(session: Session, table: StagedTable) -> None:
    _forget(session, table)
    row = literal(table.source), literal(table.name), str(table.spare), literal(json.dumps(asdict(table)))
    session.run(f"INSERT INTO _cdc.tables VALUES ({', '.join(row)})")


def _forget(session: Session, table: StagedTable) -> None:
    own = f"source = {literal(table.source)} AND name = {literal(table.name)} AND spare = {table.spare}"
    session.run(f"DELETE FROM _cdc.tables WHERE {own}")


def load(session: Session, *, spares: bool = False) -> list[StagedTable]:
    return [parse(definition) for definition in definitions(session, spares=spares)]


def definitions(session: Session, *, spares: bool = False) -> list[str]:
    query = f"SELECT definition FROM _cdc.tables WHERE {spares} OR NOT spare ORDER BY source, name"
    return [text for (text,) in session.rows(query)]


def parse(definition: str) -> StagedTable:
    def columns(items: list[dict[str, str]]) -> tuple[Column, ...]:
        return tuple(Column(**item) for item in items)

    table = json.loads(definition)
    schema = TableSchema.from_json(table["schema"])
    table.update(schema=schema, columns=columns(table["columns"]), dropped=columns(table["dropped"]))
    table.update(first_load=table["first_load"] and FirstLoad(*table["first_load"]))
    return StagedTable(**table)
