"""Reads every row of a table's files as text, and keeps what it takes to choose types, a key and a mode."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from cdc_engine.extracts import Extract, Folder, Layout, Listed
from cdc_engine.init import meanings
from cdc_engine.init.folder.spellings import Spellings
from cdc_engine.init.words import snake
from cdc_engine.sql import quote
from cdc_engine.warehouse.adapter import Session

LEADING = 3
"""A key that is not named like one is looked for among this many columns."""
FLAGS = ("op", "operation", "action", "change", "change_type", "cdc_op", "op_code", "op_type", "flag", "dml")


@dataclass
class Profile:
    rows: str = ""
    """A scratch table: `file` numbers the file, `digest` stands for the row, and `c0` and so on for `kept`."""
    kept: list[str] = field(default_factory=list)
    """The columns that may be a key, refer to one, or flag a change."""
    headers: list[list[str]] = field(default_factory=list)
    rejects: list[int] = field(default_factory=list)
    """For each file, the rows that no option would load."""
    binary: set[str] = field(default_factory=set)
    spellings: dict[str, Spellings] = field(default_factory=lambda: defaultdict(Spellings))

    @property
    def common(self) -> list[str]:
        return [name for name in self.headers[-1] if all(name in header for header in self.headers)]

    def stored(self, name: str) -> str:
        return f"c{self.kept.index(name)}"


def header_of(folder: Folder, file: Listed, layout: Layout) -> list[str]:
    with folder.open(file, layout) as extract:
        return [column.name for column in extract.columns]


def profile_of(session: Session, folder: Folder, files: Sequence[Listed], layout: Layout) -> Profile:
    profile = Profile()
    for number, file in enumerate(files):
        # As in a run, a later file may spell a known name in another way.
        with folder.open(file, replace(layout, known=tuple(profile.spellings))) as extract:
            profile.headers.append(names := [column.name for column in extract.columns])
            profile.binary.update(extract.binary)
            if not profile.rows:
                profile.kept = [name for place, name in enumerate(names) if _may_identify(place, name)]
                kept = "".join(f", NULL::VARCHAR AS {profile.stored(name)}" for name in profile.kept)
                profile.rows, _ = session.scratch(f"SELECT 0 AS file, 0::UBIGINT AS digest{kept} LIMIT 0")
            _read(session, extract, number, profile)
    return profile


def _may_identify(place: int, name: str) -> bool:
    is_likely = place < LEADING or meanings.ID.search(snake(name)) or snake(name) in (*FLAGS, "line")
    return bool(is_likely) and not meanings.is_secret(name)


def _read(session: Session, extract: Extract, number: int, profile: Profile) -> None:
    names, rejects = profile.headers[-1], 0
    spellings = [profile.spellings[name] for name in names]
    kept = "".join(f", {quote(name) if name in names else 'NULL'}" for name in profile.kept)
    digest = f"hash({', '.join(quote(name) for name in profile.headers[0] if name in names) or 0})"
    for chunk in extract.chunks():
        rejects += chunk.rejects.num_rows
        for own, values in zip(spellings, chunk.values.columns, strict=True):
            own.add(values.cast(pa.string()).combine_chunks())
        with session.expose(chunk.values) as exposed:
            session.run(f"INSERT INTO {profile.rows} SELECT {number}, {digest}{kept} FROM {exposed}")
    profile.rejects.append(rejects)
