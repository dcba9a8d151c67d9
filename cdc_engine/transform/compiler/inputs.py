"""The tables that a model reads. Its SQL names them by placeholders, which a WITH clause then defines."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from cdc_engine.changes import Column
from cdc_engine.sql import quote
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform.compiler.parse import folded


@dataclass(frozen=True, eq=False)
class Input:
    name: str
    """As users write it, such as `shop.orders`, `shop_history.orders` or `star.dim_customer`."""
    columns: tuple[Column, ...]
    relation: str
    """Its rows as they are now."""
    staged: StagedTable | None = None
    model: str | None = None
    condition: str = "TRUE"
    """Which of the relation's rows the reader sees."""

    @property
    def placeholder(self) -> str:
        return folded(f"_cdc {self.name}")

    @property
    def has_timeline(self) -> bool:
        """Whether its rows are known at every instant of valid time."""
        return self.staged is not None and self.name == self.staged.target

    @property
    def table(self) -> str:
        """The one that has most of its rows."""
        return self.staged.live if self.staged else self.relation

    @property
    def current(self) -> str:
        return f"SELECT * FROM {self.relation} WHERE {self.condition}"

    @property
    def empty(self) -> str:
        return no_rows(self.columns)


def no_rows(columns: Iterable[Column]) -> str:
    return "SELECT " + ", ".join(f"CAST(NULL AS {c.type}) AS {quote(c.name)}" for c in columns) + " WHERE FALSE"


def staged_inputs(table: StagedTable) -> tuple[Input, Input]:
    history = f"{table.source}_history.{table.name}"
    return (
        Input(table.target, table.columns, table.current, table),
        Input(history, table.history_columns, table.history, table),
    )


def bind(query: str, inputs: Iterable[Input], rows_of: Callable[[Input], str]) -> str:
    """`query`, reading each input from the query that `rows_of` gives for it."""
    ctes = ", ".join(f"{quote(input_.placeholder)} AS NOT MATERIALIZED ({rows_of(input_)})" for input_ in inputs)
    return f"{'WITH ' + ctes if ctes else ''} SELECT * FROM ({query}) AS _cdc_model"
