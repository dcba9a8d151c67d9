"""What is committed: the engine's tables and views, and for each table an Iceberg table at one of its snapshots."""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from cdc_engine.changes import Column

SCHEMA = "_cdc_store"
"""Where the Iceberg tables are. The public names are views on them."""


@dataclass(frozen=True)
class Entry:
    columns: tuple[Column, ...]
    table: str | None = None
    """None until it has had rows, and for a view."""
    snapshot: int | None = None
    """None for the latest, in the transaction that writes it."""
    commits: int = 0
    """Since it was last compacted."""
    rows: tuple[tuple[str | None, ...], ...] = ()
    """Those of a table that is so small that it is kept here, as text."""
    view: str | None = None
    """A SELECT in the working dialect."""


Name = tuple[str, str]
"""The schema, which is empty for a scratch table, and the name, both folded."""


@dataclass(frozen=True)
class State:
    entries: Mapping[Name, Entry] = field(default_factory=dict)
    writer: str | None = None
    """The process whose turn it is. If it has died, it may have written past the snapshots."""
    claims: Mapping[str, str] = field(default_factory=dict)
    """For each source, and for the models, the process that last wrote them."""
    unused: Mapping[str, float] = field(default_factory=dict)
    """Iceberg tables that a reader may still be pinned to, and since when."""

    def packed(self) -> str:
        entries = [[*name, asdict(entry)] for name, entry in self.entries.items()]
        text = json.dumps([entries, self.writer, self.claims, self.unused])
        return base64.b64encode(zlib.compress(text.encode())).decode()

    @classmethod
    def unpacked(cls, text: str) -> "State":
        listed, *rest = json.loads(zlib.decompress(base64.b64decode(text)))
        entries = {}
        for schema, name, entry in listed:
            columns, rows = tuple(Column(**column) for column in entry["columns"]), tuple(map(tuple, entry["rows"]))
            entries[schema, name] = Entry(**entry | {"columns": columns, "rows": rows})
        return cls(entries, *rest)
