"""A model that has been checked against the tables it reads."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.config import project
from cdc_engine.sql import quote
from cdc_engine.transform.compiler import planner
from cdc_engine.transform.compiler.expressions import Unsupported
from cdc_engine.transform.compiler.inputs import Input, bind
from cdc_engine.transform.compiler.lenient import lenient
from cdc_engine.transform.compiler.parse import render
from cdc_engine.transform.compiler.relations import Relation

UNKNOWN_KEY = -1

VERSIONING = (
    Column("valid_from", "TIMESTAMPTZ"),
    Column("valid_to", "TIMESTAMPTZ"),
    Column("is_current", "BOOLEAN"),
    Column("is_deleted", "BOOLEAN"),
    Column("is_inferred", "BOOLEAN"),
)
CALENDAR = {
    Column("date", "DATE"): "day",
    Column("year", "INTEGER"): "year(day)",
    Column("quarter", "INTEGER"): "quarter(day)",
    Column("month", "INTEGER"): "month(day)",
    Column("month_name", "VARCHAR"): "monthname(day)",
    Column("day", "INTEGER"): "day(day)",
    Column("day_of_week", "INTEGER"): "isodow(day)",
    Column("day_name", "VARCHAR"): "dayname(day)",
    Column("iso_year", "INTEGER"): "isoyear(day)",
    Column("iso_week", "INTEGER"): "week(day)",
    Column("is_weekend", "BOOLEAN"): "isodow(day) >= 6",
}


class Check(NamedTuple):
    name: str
    condition: str
    rejects: bool


@dataclass(frozen=True)
class Reference:
    """One of a fact's dimension keys. Without `at`, it points at the member's current version."""

    role: Column
    dimension: str
    by: tuple[Column, ...]
    at: Column | None


@dataclass(frozen=True)
class StoredFact:
    """What a fact's table looks like, which is enough to keep its keys right even while its SELECT fails."""

    name: str
    table: str
    columns: tuple[Column, ...]
    key: tuple[Column, ...]
    references: tuple[Reference, ...]


@dataclass(frozen=True, eq=False)
class Select:
    """A SELECT in which views are inlined and every table is an input's placeholder."""

    tree: exp.Query
    inputs: tuple[Input, ...]
    describe: planner.Describe = field(repr=False)

    @cached_property
    def sql(self) -> str:
        return render(self.tree)

    @property
    def present(self) -> str:
        """The query over the inputs as they are now."""
        return bind(self.sql, self.inputs, lambda input_: input_.current)

    @cached_property
    def plan(self) -> Relation | Unsupported:
        try:
            return planner.plan(self.tree, self.inputs, self.describe)
        except Unsupported as reason:
            return reason

    @cached_property
    def lenient(self) -> "Select":
        """The same, with NULL in place of a value that cannot be computed."""
        tree = lenient(self.tree, lambda query: self.describe(bind(render(query), self.inputs, lambda i: i.empty)))
        return Select(tree, self.inputs, self.describe)


@dataclass(frozen=True, eq=False)
class Model:
    name: str
    schema: str
    spec: project.Model
    select: Select
    columns: tuple[Column, ...]
    """Those of the SELECT."""
    key: tuple[Column, ...]
    tracked: tuple[Column, ...]
    previous: tuple[Column, ...]
    references: tuple[Reference, ...]
    checks: tuple[Check, ...]
    fingerprint: str
    """Changes whenever the stored rows might, other than through the data."""

    @property
    def target(self) -> str:
        return f"{self.schema}.{self.name}"

    @property
    def table(self) -> str:
        return quote(self.schema, self.name)

    @property
    def surrogate(self) -> Column:
        return Column(f"{self.name.removeprefix('dim_')}_key", "INTEGER" if self.spec.kind == "calendar" else "BIGINT")

    @property
    def stored(self) -> tuple[Column, ...]:
        """The columns of the model's table."""
        if self.spec.kind == "calendar":
            return (self.surrogate, *CALENDAR)
        if self.spec.kind == "dimension":
            previous = (Column(f"previous_{column.name}", column.type) for column in self.previous)
            return (self.surrogate, *self.columns, *previous, *VERSIONING)
        return (*self.columns, *(reference.role for reference in self.references))
