"""What is known of a source's tables, and what the project will say of them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Link(NamedTuple):
    """A foreign key that finds at most one row."""

    columns: tuple[str, ...]
    parent: "Table"
    parent_columns: tuple[str, ...]
    is_enforced: bool = False

    @property
    def pairs(self) -> list[tuple[str, str]]:
        return list(zip(self.columns, self.parent_columns, strict=True))


@dataclass(eq=False)
class Entry:
    """A table or a model in cdc.yaml."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)


@dataclass(eq=False)
class Table(Entry):
    types: dict[str, str] = field(default_factory=dict)
    """Of the columns as they will be staged."""
    key: tuple[str, ...] = ()
    required: set[str] = field(default_factory=set)
    textual_times: set[str] = field(default_factory=set)
    """Columns of text that are called like times, as SQLite's often are."""
    links: list[Link] = field(default_factory=list, repr=False)

    @property
    def linking(self) -> set[str]:
        return {column for link in self.links for column in link.columns}


@dataclass(eq=False)
class Model(Entry):
    sql: str = ""


@dataclass
class Draft:
    tables: list[Table] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    """On the source as a whole."""
    left_out: list[str] = field(default_factory=list)
    """What it has that the project does not, and why."""
    warnings: list[str] = field(default_factory=list)
    """What the user must not miss."""


def some(names: Iterable[str], limit: int = 8) -> str:
    names = list(names)
    return ", ".join(names[:limit]) + (f" and {len(names) - limit} more" if names[limit:] else "")
