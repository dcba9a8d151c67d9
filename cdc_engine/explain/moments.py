"""Staging as it stood at one moment."""

from dataclasses import dataclass

from cdc_engine.sql import moment, timestamp
from cdc_engine.staging import past
from cdc_engine.staging.ledger import Batch
from cdc_engine.staging.tables import ROW_ID, StagedTable
from cdc_engine.warehouse.adapter import Session


@dataclass(frozen=True)
class Moment:
    known: Batch
    as_of: int | None = None
    """A valid time. The history then stops there, as if nothing later had happened yet."""

    def __str__(self) -> str:
        return f"batch {self.known.id}" if self.as_of is None else f"valid time {moment(self.as_of)}"

    @property
    def described(self) -> dict[str, int | str | None]:
        return {
            "batch_id": self.known.id,
            "recorded_at": moment(self.known.recorded_at).isoformat(),
            "valid_time": None if self.as_of is None else moment(self.as_of).isoformat(),
        }

    def current(self, table: StagedTable) -> str:
        return past.table_at(table, self.as_of, self.known)

    def history(self, table: StagedTable) -> str:
        known = past.history_known_at(table, self.known)
        if self.as_of is None:
            return known
        time = timestamp(self.as_of)
        return f"""
            SELECT * REPLACE (
                CASE WHEN _valid_to <= {time} THEN _valid_to END AS _valid_to,
                CASE WHEN _valid_to <= {time} THEN _closed_batch_id END AS _closed_batch_id
            ) FROM ({known}) WHERE _recorded_to IS NULL AND _valid_from <= {time}
        """

    def believed(self, table: StagedTable) -> str:
        return f"SELECT * FROM ({self.history(table)}) WHERE _recorded_to IS NULL"

    def relations(self, table: StagedTable) -> dict[str, str]:
        """What stands in for each of the table's names."""

        def stored(condition: str, sign: str) -> str:
            # The history hides row ids. A row without a key has a single version, so any distinct numbers do.
            identity = "" if table.schema.key else f", {sign}row_number() OVER () AS {ROW_ID.name}"
            return f"(SELECT *{identity} FROM ({self.history(table)}) WHERE {condition})"

        is_live = "_valid_to IS NULL AND _recorded_to IS NULL"
        return {
            table.current: f"({self.current(table)})",
            table.history: f"({self.history(table)})",
            table.live: stored(is_live, ""),
            table.ended: stored(f"NOT ({is_live})", "-"),
        }

    def touched_since(self, table: StagedTable) -> str:
        """A query for the versions that began, ended or were retracted after this moment."""
        batch = self.known.id
        later = f"_batch_id > {batch} OR _closed_batch_id > {batch} OR {past.retracted_since(table, batch)}"
        if self.as_of is not None:
            later = f"_valid_from > {timestamp(self.as_of)} OR _valid_to > {timestamp(self.as_of)}"
        return f"SELECT * FROM {table.history} WHERE {later}"

    def unlike(self, session: Session, batch_id: int, staged: list[StagedTable]) -> set[str]:
        """The tables that may not be at this moment as they were after that batch."""
        if self.as_of is not None:
            return {table.target for table in staged}
        low, high = sorted((self.known.id, batch_id))
        between = f"batch_id > {low} AND batch_id <= {high} AND rows_applied > 0"
        return {target for (target,) in session.rows(f"SELECT DISTINCT target FROM _cdc.batches WHERE {between}")}
