"""The foreign keys that change rows, and how a change travels along them to a captured table."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from cdc_engine.changes import Action, TableSchema
from cdc_mysql.names import Name


class Link(NamedTuple):
    child: Name
    columns: tuple[str, ...]
    parent: Name
    parent_columns: tuple[str, ...]
    on_delete: Action
    on_update: Action

    def to_json(self) -> list[Any]:
        return [list(part) if isinstance(part, tuple) else part for part in self]


class Route(NamedTuple):
    """One way in which deleting, or else updating, a row of `link`'s parent reaches a table."""

    link: Link
    by_delete: bool
    foreign_key: int
    """The table's own, by which it arrives."""
    is_direct: bool
    deletes: bool
    is_ambiguous: bool
    """The outcome can depend on the order in which the server follows foreign keys."""


class _Arrival(NamedTuple):
    """A link acts on its child's rows."""

    link: Link
    deletes: bool

    def changes(self, columns: Sequence[str]) -> bool:
        return not self.deletes and not set(self.link.columns).isdisjoint(columns)


def links_of(table: TableSchema) -> list[Link]:
    """Its own, in the order of its `foreign_keys`, and then those of its ancestors."""
    return [
        Link(Name(*child), tuple(columns), Name(*parent), tuple(parent_columns), on_delete, on_update)
        for child, columns, parent, parent_columns, on_delete, on_update in table.details["links"]
    ]


def routes(links: Sequence[Link], own: int) -> Iterator[Route]:
    """The first `own` links are those of the table to be reached."""
    for parent, by_delete in product(dict.fromkeys(link.parent for link in links), (True, False)):
        firsts = [
            _Arrival(link, by_delete and link.on_delete == "cascade")
            for link in links
            if link.parent == parent and (link.on_delete if by_delete else link.on_update)
        ]
        onward = {first: _onward(links, first) for first in firsts}
        everywhere = set(firsts).union(*onward.values())
        for first, index, deletes in product(firsts, range(own), (True, False)):
            last = _Arrival(links[index], deletes)
            for is_direct in [True] * (last == first) + [False] * (last in onward[first]):
                yield Route(first.link, by_delete, index, is_direct, deletes, _is_ambiguous(last, everywhere))


def _onward(links: Sequence[Link], first: _Arrival) -> set[_Arrival]:
    reached, waiting = set[_Arrival](), [first]
    while waiting:
        before = waiting.pop()
        for link in (each for each in links if each.parent == before.link.child):
            acts = link.on_delete if before.deletes else link.on_update and before.changes(link.parent_columns)
            if acts and (arrival := _Arrival(link, before.deletes and link.on_delete == "cascade")) not in reached:
                reached.add(arrival)
                waiting.append(arrival)
    return reached


def _is_ambiguous(arrival: _Arrival, everywhere: set[_Arrival]) -> bool:
    """Whether the same change can also rewrite the values by which this link finds its rows, on either side."""
    link = arrival.link
    beside = (other for other in everywhere - {arrival} if other.link.child == link.child)
    if any(other.changes(link.columns) or arrival.changes(other.link.columns) for other in beside):
        return True
    above = [other for other in everywhere if other.link.child == link.parent]
    rewrites = sum(other.changes(link.parent_columns) for other in above)
    return rewrites > 1 or (rewrites == 1 and any(other.deletes for other in above))
