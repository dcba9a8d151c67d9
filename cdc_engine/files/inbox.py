"""One table's files: which are pending, in what order, and what becomes of each."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import structlog

from cdc_engine.extracts import Chunk, Extract, Folder, Listed, Unreadable
from cdc_engine.files import doubts, identity, names
from cdc_engine.files.doubts import Doubtful
from cdc_engine.files.incoming import Incoming, spool
from cdc_engine.files.load import BeforeTheKey, Load, Loaded
from cdc_engine.files.records import FileRecord, Register
from cdc_engine.files.tables import FileTable
from cdc_engine.shaping.shape import Shape
from cdc_engine.staging import ledger, tables
from cdc_engine.staging.compare import MAX_NAMED, Difference
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session, Warehouse

log = structlog.get_logger()

Watched = Callable[[str, Iterator[Chunk]], Generator[Chunk, None, None]]
"""Stands between a table's file and us, and may cut the read off."""


class _Undo(Exception):
    """Rolls a transaction back."""


@dataclass(frozen=True)
class _Open:
    session: Session
    staged: StagedTable | None
    extract: Extract


class Inbox:
    def __init__(
        self, table: FileTable, folder: Folder, warehouse: Warehouse, write_lock: threading.Lock, watched: Watched
    ) -> None:
        self.table, self._options = table, table.options
        self._folder, self._warehouse, self._write_lock, self._watched = folder, warehouse, write_lock, watched
        self.register = Register(warehouse, table.target)
        self._tried: set[str] = set()
        """A held file gets one more try in each run, since the project or its neighbours may have changed."""
        self._newest: Listed | None = None

    def pending(self, listing: Sequence[Listed]) -> list[Listed]:
        """In the order in which they are to be taken. Forgets the holds of files that have gone."""
        own = {file.name: file for file in listing if self.table.names.takes(file.name)}
        self.register.commit(forgotten=[record for record in self.register.held if record.name not in own])
        pending = sorted((file for file in own.values() if not self.is_done(file)), key=self._order)
        self._newest = pending[-1] if pending else None
        return pending

    def is_done(self, file: Listed) -> bool:
        record = self.register.by_name.get(file.name)
        if not record or (record.stamp, record.settings) != (file.stamp, self.table.settings) or record.archived_as:
            return False
        return record.state != "held" or file.name in self._tried

    def is_blocked(self, file: Listed) -> bool:
        """Without dates, a delta that overtook a held one could never be put back in its place."""
        ahead = (held for held in self.register.held if held.name != file.name and held.name in self._tried)
        return self._options.mode == "delta" and not self._options.dated and any(ahead)

    def take(self, file: Listed, *, accept: bool = False) -> FileRecord:
        """Load a file, or hold it, or find that there is nothing to do. Raises `StillWritten`."""
        earlier = self.register.by_name.get(file.name)
        record = FileRecord(self.table.target, self.register.next_number, file.name)
        record = replace(record, stamp=file.stamp, settings=self.table.settings)
        try:
            with self._opened(file) as opened:
                record = replace(record, digest=opened.extract.digest)
                record = replace(record, dated=self.table.names.date_of(file.name))
                record = identity.placed(self.register, self._options, record, accept=accept)
                if record.state == "held" and (opened.extract.columns or self._options.mode == "full"):
                    return self._load(opened, record).record
                if record.state == "held":
                    record = replace(record, state="skipped", batch_id=0)
                opened.extract.confirm()
        except (Unreadable, Doubtful) as fault:
            other_way = "" if isinstance(fault, Unreadable) else f", or run `cdc accept {file.name}`."
            record = replace(record, valid_from=record.dated, problem=fault.problem, remedy=fault.remedy + other_way)
            if (
                isinstance(fault, BeforeTheKey)
                and earlier
                and (earlier.state, earlier.digest) == ("loaded", record.digest)
            ):
                record = replace(earlier, stamp=record.stamp, settings=record.settings)
        self._tried.add(file.name)
        self.register.commit([record])
        if record.problem and record.state != "loaded":
            say = log.error if record.state == "held" else log.warning
            say(f"file {record.state}", table=record.target, file=record.name, because=record.problem)
        return record

    def follow_settings(self) -> None:
        """Edited options reach the files in the folder as they are met. This is for the latest one, if archived."""
        for record in self.register.loaded[-1:] if self._options.mode == "full" else ():
            if record.archived_as and record.settings != self.table.settings:
                with suppress(Unreadable):
                    self._read_again(record, apply=True)

    def compare(self, *, everything: bool, apply: bool) -> Difference | None:
        """Read loaded files again, as far as they are still to be had unchanged. None if none is."""
        is_full, loaded = self._options.mode == "full", self.register.loaded
        if self._options.valid_time:
            loaded = loaded[-1:] if is_full else []
        chosen = loaded[-1:] if is_full and not everything else loaded
        if not (found := [each for record in chosen if (each := self._read_again(record, apply=apply))]):
            return None
        missing, extra, changed, rows = zip(*found, strict=True)
        return Difference(sum(missing), sum(extra), sum(changed), [row for some in rows for row in some][:MAX_NAMED])

    def _read_again(self, record: FileRecord, *, apply: bool) -> Difference | None:
        if file := self._folder.find(record.archived_as or record.name):
            with self._opened(file) as opened, suppress(BeforeTheKey):
                if opened.extract.digest == record.digest:
                    again = replace(record, settings=self.table.settings, accepts_doubts=True, problem=None)
                    again = replace(again, valid_from=None) if self._options.valid_time else again
                    return self._load(opened, again, before=record, apply=apply).difference
        return None

    def _load(self, opened: _Open, record: FileRecord, before: FileRecord | None = None, apply: bool = True) -> Loaded:
        """`before` is the record of a file that is only being compared, and recorded anew if that finds anything."""
        session, extract, started = opened.session, opened.extract, time.monotonic()
        if not record.accepts_doubts:
            doubts.of_date(record.dated)
        if not extract.columns and not (opened.staged and record.accepts_doubts):
            raise (
                Doubtful("it is empty", "Deliver it again")
                if opened.staged
                else Unreadable("it is empty", "Replace it.")
            )
        shape = self.table.shape(opened.staged, extract.columns)
        with closing(self._watched(self.table.target, extract.chunks())) as chunks:
            incoming = spool(session, shape, self._options.mode, chunks)
        extract.confirm()
        record = self._with_columns(opened, shape, incoming, record)
        withdrawn = identity.redated(self.register, self._options, record)
        with suppress(_Undo), self._write_lock, session.transaction():
            load = Load(
                session, self.table, extract, incoming, record, self.register.loaded, ledger.next_batch(session)
            )
            loaded = load.run(opened.staged, shape, [other.valid_from or 0 for other in withdrawn], tells=bool(before))
            if not (
                apply := apply and not (before and before.settings == record.settings and not loaded.tally.applied)
            ):
                raise _Undo
            changed = [loaded.record, *identity.superseded(self.register, self._options, loaded.record, withdrawn)]
            self.register.write(session, changed, void=before)
        if apply:
            self.register.remember(changed)
            _report(loaded, time.monotonic() - started)
        return loaded

    def _with_columns(self, opened: _Open, shape: Shape, incoming: Incoming, record: FileRecord) -> FileRecord:
        columns, previous = tuple(c.name for c in opened.extract.columns), self.register.as_of(record.valid_from)
        if previous and not opened.session.rows(f"SELECT 1 FROM {incoming.rows} WHERE _exists LIMIT 1"):
            # A delete needs only its key, and in JSON it names nothing else.
            return replace(record, columns=previous.columns)
        if not record.accepts_doubts:
            unknown = self.table.undelivered(shape.raw.columns)
            # A column that was added later is declared for the older files too.
            if unknown and self._newest and self._newest.name != record.name:
                with suppress(Unreadable), self._folder.open(self._newest, self.table.layout(opened.staged)) as newest:
                    unknown = self.table.undelivered([*shape.raw.columns, *newest.columns])
            doubts.of_columns(columns, previous, unknown)
        return replace(record, columns=columns)

    def _order(self, file: Listed) -> tuple[float, Any]:
        known, date = self.register.by_name.get(file.name), None
        with suppress(Unreadable):
            date = self.table.names.date_of(file.name)
        if date is None and known and known.stamp == file.stamp and known.state == "loaded":
            date = known.valid_from
        return float("inf") if date is None else date, names.in_name_order(file.name)

    @contextmanager
    def _opened(self, file: Listed) -> Iterator[_Open]:
        """With a session of its own, so that its temporary tables go whatever happens."""
        with closing(self._warehouse.session()) as session:
            staged = next((table for table in tables.load(session) if table.target == self.table.target), None)
            with self._folder.open(file, self.table.layout(staged)) as extract:
                yield _Open(session, staged, extract)


def _report(loaded: Loaded, seconds: float) -> None:
    record, (read, applied, rejected) = loaded.record, loaded.tally
    logged = log.bind(table=record.target, file=record.name)
    logged.info("file loaded", rows=read, changed=applied, rejected=rejected, seconds=round(seconds, 3))
    if rejected:
        logged.warning("rows rejected; see `cdc rejects`", rows=rejected, first=loaded.first_reject)
    if record.problem:
        logged.warning(record.problem)
