"""What the warehouse remembers of each file that it has met, in `_cdc.files`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from typing import Literal

from cdc_engine.extracts import Habits
from cdc_engine.sql import literal, timestamp
from cdc_engine.warehouse.adapter import Session, Warehouse

State = Literal["loaded", "restated", "held", "skipped"]
"""A skipped file repeats another, is empty, or was held until a later one took its place."""

_OWN_COLUMNS = ("target", "number", "name", "state", "valid_from", "batch_id", "digest", "problem")


@dataclass(frozen=True)
class FileRecord:
    target: str
    number: int
    """Rises in the order in which files were first met."""
    name: str
    state: State = "held"
    valid_from: int | None = None
    batch_id: int | None = None
    digest: str = ""
    problem: str | None = None
    """What a person should know of it."""
    remedy: str = ""
    stamp: str = ""
    dated: int | None = None
    """The time in its name."""
    settings: str = ""
    """A digest of the options that it was read with."""
    mode: str = "full"
    accepts_doubts: bool = False
    accepts_deletes: bool = False
    columns: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    """The columns that have been NULL in some row, up to this file, in a format that may leave those out."""
    rows: int = 0
    """How many were sound."""
    read: int = 0
    rejected: int = 0
    has_decimal_point: bool | None = None
    is_day_first: bool | None = None
    is_complete: bool = False
    is_terminated: bool = False
    archived_as: str | None = None


def load(session: Session, target: str | None = None) -> list[FileRecord]:
    """One table's, or else all that have a problem."""
    names = ", ".join(f"epoch_us({name})" if name == "valid_from" else name for name in _OWN_COLUMNS)
    own = f"target = {literal(target)}" if target else "problem IS NOT NULL"
    found = []
    for *values, text in session.rows(f"SELECT {names}, details FROM _cdc.files WHERE {own} ORDER BY target, number"):
        details = json.loads(text)
        details |= {name: tuple(details.get(name, ())) for name in ("columns", "optional")}
        found.append(FileRecord(*values, **details))
    return found


def habits(records: Iterable[FileRecord], name: str) -> Habits:
    """What all the loaded files agree on. A file's own reading comes first, so that a second one gives the same."""
    loaded = [record for record in records if record.state == "loaded"]
    own = [record for record in loaded if name in (record.name, record.archived_as)][-1:]

    def agreed(habit: str) -> bool | None:
        mine, all_ = ({getattr(record, habit) for record in some} - {None} for some in (own, loaded))
        return (mine or all_).pop() if len(mine or all_) == 1 else None

    return Habits(*map(agreed, Habits._fields))


class Register:
    """One table's records. Only one thread at a time writes them, so they are kept in memory too."""

    def __init__(self, warehouse: Warehouse, target: str) -> None:
        self._warehouse = warehouse
        with closing(warehouse.session()) as session:
            self._records = {record.number: record for record in load(session, target)}
        self.remember()

    def __iter__(self) -> Iterator[FileRecord]:
        return iter(self._records.values())

    @property
    def held(self) -> list[FileRecord]:
        return [record for record in self.by_name.values() if record.state == "held"]

    @property
    def next_number(self) -> int:
        return max(self._records, default=0) + 1

    def as_of(self, time: int | None) -> FileRecord | None:
        """The loaded file that is the latest at a time, or of all."""
        return next((r for r in reversed(self.loaded) if time is None or (r.valid_from or 0) <= time), None)

    def commit(self, changed: Sequence[FileRecord] = (), forgotten: Sequence[FileRecord] = ()) -> None:
        if changed or forgotten:
            with closing(self._warehouse.session()) as session, session.transaction():
                self.write(session, changed, forgotten)
            self.remember(changed, forgotten)

    def write(
        self,
        session: Session,
        changed: Sequence[FileRecord],
        forgotten: Sequence[FileRecord] = (),
        void: FileRecord | None = None,
    ) -> None:
        """Once committed, tell `remember` the same. `void` is a load whose rejects have been found anew."""
        for record in [*changed, *forgotten, *self._outdated(changed)]:
            session.run(f"DELETE FROM _cdc.files WHERE target = {literal(record.target)} AND number = {record.number}")
        for record in changed:
            details = asdict(record)
            values = {name: literal(details.pop(name)) for name in _OWN_COLUMNS}
            values |= {} if record.valid_from is None else {"valid_from": timestamp(record.valid_from)}
            session.run(f"INSERT INTO _cdc.files VALUES ({', '.join(values.values())}, {literal(json.dumps(details))})")
        if void:
            session.run(
                f"DELETE FROM _cdc.rejects WHERE target = {literal(void.target)} AND batch_id = {void.batch_id}"
            )

    def remember(self, changed: Sequence[FileRecord] = (), forgotten: Sequence[FileRecord] = ()) -> None:
        for record in [*forgotten, *self._outdated(changed)]:
            del self._records[record.number]
        self._records |= {record.number: record for record in changed}
        self.by_name: dict[str, FileRecord] = {record.name: record for record in self}
        self.loaded: list[FileRecord] = sorted(
            (r for r in self if r.state == "loaded"), key=lambda r: r.valid_from or 0
        )

    def _outdated(self, changed: Sequence[FileRecord]) -> list[FileRecord]:
        """Of a file that was never loaded, nothing is kept once another comes under its name."""
        pairs = ((self.by_name.get(record.name), record) for record in changed if record.number not in self._records)
        # What a name held before is needed for as long as its new file is tried again.
        return [
            old
            for old, new in pairs
            if old and old.state in (("held",) if new.state == "held" else ("held", "skipped"))
        ]


def current_rejects() -> str:
    """Those of `_cdc.rejects` that no later file has made void."""
    restated = "(FROM _cdc.files WHERE state = 'restated') AS f ON f.target = r.target AND f.batch_id = r.batch_id"
    return f"(SELECT r.* FROM _cdc.rejects AS r ANTI JOIN {restated})"
