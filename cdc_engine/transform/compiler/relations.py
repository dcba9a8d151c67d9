"""A model as a tree of relations, each of which can be computed for chosen values at chosen instants.

An expression *over* a relation names its outputs, unqualified. An expression *inside* a block names
the columns of its sources, qualified by their aliases.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.transform.compiler.expressions import (
    column,
    free_aliases,
    in_terms_of,
    substitute,
    unqualified,
)
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.parse import folded, render

Expressions = Sequence[exp.Expr]
Outputs = Mapping[exp.Expr, exp.Expr]
"""What each output column stands for."""


@dataclass(frozen=True, eq=False)
class Scan:
    input: Input
    columns: tuple[Column, ...]
    """Only those that are used: a change to any other is no change."""

    @property
    def names(self) -> list[str]:
        return [folded(used.name) for used in self.columns]


@dataclass(frozen=True, eq=False)
class Combination:
    """UNION, INTERSECT or EXCEPT."""

    operator: str
    sides: tuple[tuple["Relation", Outputs], ...]
    names: list[str]


@dataclass(frozen=True)
class Link:
    """Equalities by which the rows of source `near` determine which rows of source `far` can matter."""

    near: str
    far: str
    near_values: Expressions
    far_values: Expressions
    near_as_far: Expressions
    far_as_near: Expressions
    """Each side's values, cast to the types of the other's."""


@dataclass(frozen=True)
class Joins:
    anchors: list[str]
    """Sources that have a row in every joined row."""
    peers: dict[str, Expressions]
    """Sources that are full-joined on one key, and that key over each of them."""
    links: list[Link]
    equal: dict[str, dict[exp.Expr, exp.Expr]]
    """For each anchor, the expressions on other sources that equal one of its own."""

    def over_anchor(self, anchor: str, inside: exp.Expr) -> exp.Expr | None:
        rewritten = substitute(inside, self.equal[anchor])
        return unqualified(rewritten) if free_aliases(rewritten) <= {anchor} else None

    def link_to(self, alias: str) -> Link | None:
        """The last link of a shortest path to `alias` from an anchor or a peer."""
        reached = [*self.anchors, *self.peers]
        for near in reached:
            for link in self.links:
                if link.near == near and link.far not in reached:
                    if link.far == alias:
                        return link
                    reached.append(link.far)
        return None


@dataclass(frozen=True, eq=False)
class Block:
    """One SELECT. Its SQL reads each source from a CTE named as the source's alias."""

    joined: dict[str, "Relation"]
    probed: dict[str, "Relation"]
    """What its subqueries (EXISTS, IN, scalar) read."""
    joins: Joins
    outputs: Outputs
    grain: Expressions | None
    """Rows that differ in these never share a group or a window. None if no rows are ever combined."""
    only_groups: bool
    """Whether it is a GROUP BY whose every group is output, with nothing computed across groups."""
    is_row_level: Callable[[exp.Expr], bool]
    tree: exp.Select
    """The SELECT itself, kept apart by instant and with the instant as its last column."""
    joined_rows: str
    """Its FROM and WHERE clauses, less any condition that has a subquery."""
    instant: str

    @cached_property
    def query(self) -> str:
        return render(self.tree)

    @property
    def names(self) -> list[str]:
        return [output.name for output in self.outputs]

    @property
    def sources(self) -> dict[str, "Relation"]:
        return self.joined | self.probed

    def separates(self, inside: exp.Expr) -> bool:
        """Whether the output rows with one value of this come from just the joined rows with that value."""
        return self.is_row_level(inside) and (self.grain is None or is_function_of(inside, self.grain))


Relation = Scan | Combination | Block


def is_function_of(expression: exp.Expr, parts: Expressions) -> bool:
    return in_terms_of(expression, dict.fromkeys(parts, column("_"))) is not None


def scans(relation: Relation) -> list[Scan]:
    if isinstance(relation, Scan):
        return [relation]
    below = relation.sources.values() if isinstance(relation, Block) else (side for side, _ in relation.sides)
    return [scan for child in below for scan in scans(child)]
