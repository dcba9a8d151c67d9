"""A table or a view, as a backup describes it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from cdc_engine.sql import quote


@dataclass(frozen=True)
class Kept:
    """Its SQL is that of the engine that it came from."""

    schema: str
    name: str
    definition: str
    """A table's columns, or what makes a view."""
    is_view: bool = False
    indexes: Sequence[str] = ()

    @property
    def relation(self) -> str:
        return quote(self.schema, self.name)


Dumped = Callable[[Kept], Iterator[pa.Table]]
"""Gives back the pieces that `Session.dump` made of a table."""
