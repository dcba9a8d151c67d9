"""Writes models' tables within one round, and remembers what changed for the models that come after."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from cdc_engine.changes import Column
from cdc_engine.sql import declared, listed, matching, quote, refs, same_values, union_all
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.incremental.deltas import SIGN
from cdc_engine.transform.incremental.steps import never_null
from cdc_engine.warehouse.adapter import Session


@dataclass
class Star:
    session: Session
    models: Mapping[str, Model]
    batch_id: int
    timezone: str
    deltas: dict[str, list[str]] = field(default_factory=dict)
    """For each model, the tables of signed rows that it has changed by."""
    replaced: set[str] = field(default_factory=set)
    """Models that were written anew, so that there is no delta."""
    reports: bool = True
    """Whether rows that fail a check are recorded and logged, which those of a past star are not."""

    def has_changed(self, name: str) -> bool:
        return name in self.deltas or name in self.replaced

    def delta(self, name: str) -> str:
        return "(" + union_all(f"FROM {part}" for part in self.deltas[name]) + ")"

    def create(self, model: Model, query: str) -> None:
        self.session.run(f"CREATE SCHEMA IF NOT EXISTS {quote(model.schema)}")
        self.session.run(f"CREATE OR REPLACE TABLE {model.table} ({declared(model.stored)})")
        self.session.run(f"INSERT INTO {model.table} {query}")
        self.replaced.add(model.name)

    def merge(
        self, name: str, table: str, columns: Sequence[Column], key: Sequence[Column], old: str, new: str
    ) -> None:
        """Turn the table's rows `old` into `new`, writing only those that differ."""
        alike = same_values(columns, "a", "b")
        delta, count = self.session.scratch(f"""
            WITH old AS MATERIALIZED (SELECT {listed(columns)} FROM {old}),
                new AS MATERIALIZED (SELECT {listed(columns)} FROM {new})
            SELECT *, -1 AS {SIGN} FROM old AS a ANTI JOIN new AS b ON {alike}
            UNION ALL SELECT *, 1 FROM new AS a ANTI JOIN old AS b ON {alike}
        """)
        if not count:
            return
        went = f"(SELECT * FROM {delta} WHERE {SIGN} < 0)"
        is_gone = matching(refs(key, "t"), refs(key, "d"), never_null(self.session, went, refs(key)))
        self.session.run(f"DELETE FROM {table} AS t USING {went} AS d WHERE {is_gone}")
        self.session.run(f"INSERT INTO {table} SELECT {listed(columns)} FROM {delta} WHERE {SIGN} > 0")
        self.deltas.setdefault(name, []).append(delta)
