"""What the incremental algorithms work with: asks, timelines, and the steps that store their results.

Instants are integers. Changes happen at even ones, and the odd one before stands for "just before".
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from sqlglot import exp

from cdc_engine.sql import matching, union_all
from cdc_engine.transform.compiler.expressions import AT, guarded
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.relations import Expressions, Relation, Scan, scans
from cdc_engine.warehouse.adapter import Session

MAX_COPIES = 20_000_000
"""How many rows may come of copying a whole input once for each instant."""
LARGE_CHANGE = "the change reaches a large share of its rows"


class Recompute(Exception):
    """Computing the whole model is the better way this time. The message completes "because ..."."""


@dataclass(frozen=True)
class Ask:
    """Picks the rows of a relation that, at a listed instant, have the listed values of `expressions`."""

    expressions: Expressions
    table: str
    """Distinct rows of the columns `values` and the instant."""
    never_null: Sequence[bool]
    looks_back: bool = False
    """Whether it has instants just before a change."""

    @property
    def values(self) -> list[str]:
        return value_names(len(self.expressions))

    def about(self, expressions: Expressions) -> "Ask":
        return replace(self, expressions=expressions)

    @property
    def joined(self) -> str:
        """What follows JOIN. The subquery hides the table's `rowid`, which a user's column may be called too."""
        return f"(FROM {self.table}) AS ask ON {self.matches()}"

    def matches(self) -> str:
        """The join condition between a relation and this table, aliased `ask`."""
        return matching([guarded(e) for e in self.expressions], [f"ask.{v}" for v in self.values], self.never_null)

    def columns_used(self) -> list[str]:
        return list({guarded(found): None for e in self.expressions for found in e.find_all(exp.Column)})

    def narrow(self, relation: str) -> str:
        """`relation` cut down by one column, which DuckDB can test before it reads the others."""
        for expression, value, never_null in zip(self.expressions, self.values, self.never_null, strict=True):
            if never_null and isinstance(expression, exp.Column):
                return f"(SELECT * FROM {relation} WHERE {guarded(expression)} IN (SELECT {value} FROM {self.table}))"
        return relation


def value_names(count: int) -> list[str]:
    return [f"_cdc_value_{index}" for index in range(count)]


class Timeline(Protocol):
    """The inputs' rows at each instant. Queries have the scan's columns, then the instant."""

    def has_changed(self, input_: Input) -> bool: ...

    def changes(self, scan: Scan) -> str:
        """The rows that came or went, each with the instant at which it did."""

    def rows(self, scan: Scan, ask: Ask) -> str: ...


class Steps:
    """Stores each intermediate result, so that the warehouse plans the next step from its true size."""

    def __init__(self, session: Session, timeline: Timeline, budget: int | None = None) -> None:
        self._session, self.timeline, self._budget = session, timeline, budget

    def on(self, timeline: Timeline) -> "Steps":
        return Steps(self._session, timeline, self._budget)

    def has_changed(self, relation: Relation) -> bool:
        return any(self.timeline.has_changed(scan.input) for scan in scans(relation))

    def store(self, query: str) -> tuple[str, int]:
        if self._budget is None:
            return self._session.scratch(query)
        table, count = self._session.scratch(f"SELECT * FROM ({query}) LIMIT {self._budget + 1}")
        if count > self._budget:
            raise Recompute(LARGE_CHANGE)
        return table, count

    def ask(self, expressions: Expressions, queries: Iterable[str], *, looks_back: bool = False) -> Ask:
        """`queries` select the values and an instant."""
        return self._ask(expressions, queries, looks_back)[0]

    def ask_if_any(self, expressions: Expressions, queries: Iterable[str]) -> Ask | None:
        if not (queries := list(queries)):
            return None
        ask, count = self._ask(expressions, queries, False)
        return ask if count else None

    def before_and_after(self, ask: Ask) -> Ask:
        values = "".join(f"{value}, " for value in ask.values)
        before = f"SELECT {values} {AT} - 1 FROM {ask.table}"
        return replace(ask, table=self.store(f"SELECT * FROM {ask.table} UNION ALL {before}")[0], looks_back=True)

    def reads_whole(self, input_: Input, ask: Ask) -> None:
        """Told when nothing narrows down which of an input's rows are needed."""
        instants = self._session.value(f"SELECT count(*) FROM {ask.table}")
        if instants > 2 and instants * self._session.value(f"SELECT count(*) FROM {input_.relation}") > MAX_COPIES:
            raise Recompute(f"all of {input_.name} is needed at too many instants")

    def touches_everything(self) -> None:
        """Told when nothing narrows down which rows a change affects."""
        if self._budget is not None:
            raise Recompute("a change there can affect any row")

    def _ask(self, expressions: Expressions, queries: Iterable[str], looks_back: bool) -> tuple[Ask, int]:
        values = value_names(len(expressions))
        table, count = self.store(f"SELECT DISTINCT * FROM ({union_all(queries)}) AS t({', '.join([*values, AT])})")
        return Ask(expressions, table, self._never_null(table, values), looks_back), count

    def _never_null(self, table: str, values: list[str]) -> Sequence[bool]:
        return never_null(self._session, table, values)


def never_null(session: Session, table: str, values: Sequence[str]) -> Sequence[bool]:
    tests = "".join(f"count({value}) = count(*), " for value in values)
    return session.rows(f"SELECT {tests} count(*) FROM {table}")[0][:-1] if values else ()
