"""One table's files: which are pending, in what order, and what becomes of each."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import structlog

from cdc_engine.audits import verdicts
from cdc_engine.changes import Column
from cdc_engine.extracts import Chunk, Extract, Folder, Listed, StillWritten, Unreadable, plain
from cdc_engine.files import doubts, identity, names, records
from cdc_engine.files.audit import FailsAudit
from cdc_engine.files.doubts import Doubtful
from cdc_engine.files.incoming import Incoming, spool
from cdc_engine.files.load import Load, Loaded, OutOfReach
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
        self._keeps_order = table.options.mode == "delta" and not table.options.dated
        """Without dates, a delta that overtook a held one could never be put back in its place."""

    def pending(self, listing: Sequence[Listed]) -> list[Listed]:
        """In the order in which they are to be taken. Forgets what files that have gone were waiting for."""
        own = {file.name: file for file in listing if self.table.names.takes(file.name)}
        waiting = (record for record in self.register if record.problem and record.state != "loaded")
        self.register.commit(forgotten=[record for record in waiting if record.name not in own])
        pending = sorted((file for file in own.values() if not self.is_done(file)), key=self._order)
        self._newest = pending[-1] if pending else None
        return pending

    def is_done(self, file: Listed) -> bool:
        record = self.register.by_name.get(file.name)
        if not record or (record.stamp, record.settings) != (file.stamp, self.table.settings) or record.archived_as:
            return False
        return record.state != "held" or file.name in self._tried

    def is_blocked(self, file: Listed) -> bool:
        ahead = (held for held in self.register.held if held.name != file.name and held.name in self._tried)
        return self._keeps_order and any(ahead)

    def take(self, file: Listed, *, accept: bool = False) -> FileRecord:
        """Load a file, or hold it, or find that there is nothing to do. Raises `StillWritten`."""
        table, register = self.table, self.register
        earlier = register.by_name.get(file.name)
        hold = earlier if earlier and earlier.state == "held" else None
        record = FileRecord(table.target, register.next_number, file.name, stamp=file.stamp)
        record = replace(record, settings=table.settings, mode=self._options.mode)
        try:
            with self._opened(file) as opened:
                record = replace(record, digest=opened.extract.digest)
                # A person accepts the content that they have looked at.
                if accept and earlier and earlier.digest != record.digest:
                    raise StillWritten
                if hold and hold.digest == record.digest:
                    record = replace(record, number=hold.number)
                record = replace(record, dated=table.names.date_of(file.name))
                record = identity.placed(register, self._options, record, accept=accept)
                if record.state == "held" and (self._options.mode == "full" or opened.extract.columns):
                    return self._load(opened, record).record
                if record.state == "held":
                    record = replace(record, state="skipped", batch_id=0)
                opened.extract.confirm()
        except (Unreadable, Doubtful) as fault:
            if outdated := self._of_their_time(record, fault):
                register.commit([replace(other, settings=table.settings) for other in outdated])
                return self.take(file, accept=accept)
            if isinstance(fault, FailsAudit):
                with closing(self._warehouse.session()) as session, session.transaction():
                    own, batch = verdicts.among([record.number]), ledger.latest_batch(session)
                    verdicts.save(session, table.target, batch.id, fault.found, own)
            other_way = "" if isinstance(fault, Unreadable) else f", or run `cdc accept {file.name}`."
            remedy = fault.remedy + other_way + " Later files wait for it." * self._keeps_order
            record = replace(record, valid_from=record.dated, problem=fault.problem, remedy=remedy)
        self._tried.add(file.name)
        register.commit([record], forgotten=[hold] if hold and record.number < hold.number else [])
        if record.problem and record.state != "loaded":
            say = log.error if record.state == "held" else log.warning
            say(f"file {record.state}", table=record.target, file=record.name, because=record.problem)
        return record

    def follow_settings(self) -> None:
        """Edited options reach the files in the folder as they are met. This is for those in the archive.

        Some give the present rows. And a file left at the time of its load would outrank later dates.
        """
        present = self._readable_again(everything=False)
        for record in [r for r in self.register.loaded if r.archived_as and r.settings != self.table.settings]:
            with suppress(Unreadable):
                date = self.table.names.date_of(record.name)
                if date is not None and date != record.dated:
                    self._read_again(record, replace(record, dated=date, valid_from=date), apply=True)
            if record in present and record in self.register.loaded:
                try:
                    self._read_again(record, record, apply=True)
                except Unreadable as fault:
                    about = {"table": record.target, "file": record.archived_as, "because": fault.problem}
                    log.warning(f"archived file cannot be read with the edited options. {fault.remedy}", **about)

    def compare(self, *, everything: bool, apply: bool) -> Difference | None:
        """Read loaded files again, as far as they are still to be had unchanged. None if none is."""
        chosen = self._readable_again(everything=everything)
        if not (found := [each for record in chosen if (each := self._read_again(record, record, apply=apply))]):
            return None
        missing, extra, changed, rows = zip(*found, strict=True)
        return Difference(sum(missing), sum(extra), sum(changed), [row for some in rows for row in some][:MAX_NAMED])

    def _readable_again(self, *, everything: bool) -> list[FileRecord]:
        """Without `everything`, those that the present rows come from."""
        is_full = self._options.mode == "full"
        loaded = [record for record in self.register.loaded if record.mode == self._options.mode]
        if self._options.valid_time:
            loaded = loaded[-1:] if is_full else []
        return loaded[-1:] if is_full and not everything else loaded

    def _of_their_time(self, record: FileRecord, fault: Exception) -> list[FileRecord]:
        """The loads of this content that stand although it does not fit a new key or mode, which is for later files."""
        return [
            other
            for other in self.register.loaded
            if other.digest == record.digest and other.settings != record.settings
            if isinstance(fault, OutOfReach) or (isinstance(fault, Unreadable) and other.mode != record.mode)
        ]

    def _read_again(self, before: FileRecord, record: FileRecord, *, apply: bool) -> Difference | None:
        if file := self._folder.find(record.archived_as or record.name):
            with self._opened(file) as opened, suppress(OutOfReach):
                if opened.extract.digest == record.digest:
                    again = replace(record, settings=self.table.settings, mode=self._options.mode)
                    again = replace(again, accepts_doubts=True, problem=None)
                    again = replace(again, valid_from=None) if self._options.valid_time else again
                    return self._load(opened, again, before, apply=apply).difference
        return None

    def _load(
        self, opened: _Open, record: FileRecord, before: FileRecord | None = None, *, apply: bool = True
    ) -> Loaded:
        """`before` is the record of a file that is only being compared, and recorded anew if that finds anything."""
        session, extract, started = opened.session, opened.extract, time.monotonic()
        if not record.accepts_doubts:
            doubts.of_date(record.dated)
        if not extract.columns and not opened.staged:
            raise Unreadable("it is empty", "Replace it.")
        if not extract.columns and not record.accepts_doubts:
            raise Doubtful("it is empty", "Deliver it again")
        shape = self._shape(opened)
        self._refuse_renamed(opened)
        with closing(self._watched(self.table.target, extract.chunks())) as chunks:
            incoming = spool(session, shape, self._options.mode, chunks)
        extract.confirm()
        record = identity.corrected(self.register, self._options, record, incoming.read)
        record = self._with_columns(opened, shape, incoming, record)
        withdrawn = identity.redated(self.register, self._options, record)
        with suppress(_Undo), self._write_lock, session.transaction():
            batch = ledger.next_batch(session)
            load = Load(session, self.table, extract, incoming, record, self.register.loaded, batch)
            loaded = load.run(opened.staged, shape, [other.valid_from or 0 for other in withdrawn], tells=bool(before))
            is_news = not before or before.settings != record.settings or loaded.tally.applied
            if not (apply and is_news):
                raise _Undo
            changed = [loaded.record, *identity.superseded(self.register, self._options, loaded.record, withdrawn)]
            self.register.write(session, changed, void=before)
        if apply and is_news:
            self._warn_of_place(loaded.record)
            self.register.remember(changed)
            _report(loaded, time.monotonic() - started)
        return loaded

    def _shape(self, opened: _Open) -> Shape:
        """The options may name a column that came after this file's time, so the newest file is asked for it."""
        staged, columns = opened.staged, opened.extract.columns
        with suppress(Unreadable):
            if not self.table.undelivered((shape := self.table.shape(staged, columns)).raw.columns):
                return shape
        own = {plain(column.name) for column in columns}
        columns += tuple(column for column in self._newest_columns(staged) if plain(column.name) not in own)
        return self.table.shape(staged, columns)

    def _newest_columns(self, staged: StagedTable | None) -> tuple[Column, ...]:
        if self._newest:
            with suppress(Unreadable, StillWritten), self._folder.open(self._newest, self.table.layout(staged)) as last:
                return last.columns
        return ()

    def _refuse_renamed(self, opened: _Open) -> None:
        """A new column may be a hidden one under another name, which no `cdc accept` may stage in clear."""
        own = {plain(column.name): column.name for column in opened.extract.columns}
        if not (gone := ", ".join(name for name in self.table.hidden if plain(name) not in own)):
            return
        seen = {name for record in self.register for name in record.columns}
        seen = seen or {column.name for column in self._newest_columns(opened.staged)}
        known = set(map(plain, (*seen, *self.table.hidden)))
        if new := ", ".join(name for loose, name in own.items() if loose not in known):
            raise Unreadable(
                f"it lacks {gone}, which is excluded or hashed, and has the new column {new}",
                f"Name the new column in that option too. Or remove {gone} from it: that stages the new one in clear, "
                "and the old one too from files that are read again.",
            )

    def _warn_of_place(self, record: FileRecord) -> None:
        """A file may not stand where it was meant to. Call this before the register learns of its load."""
        other = self.register.as_of(record.valid_from)
        if not other or other.name == record.name or other.digest == record.digest:
            return
        logged = log.bind(table=record.target, file=record.name)
        if other.valid_from == record.valid_from and record.mode != "full":
            logged.warning(f"file replaces {other.name}, which has the same date. {doubts.KEEP_BOTH}")
        is_newest = not self._options.dated and other == self.register.loaded[-1]
        if is_newest and names.in_name_order(record.name) < names.in_name_order(other.name):
            logged.warning(
                f"file sorts before {other.name}, but is loaded as the newest. Set `dated` to place it by name"
            )

    def _with_columns(self, opened: _Open, shape: Shape, incoming: Incoming, record: FileRecord) -> FileRecord:
        columns, previous = tuple(c.name for c in opened.extract.columns), self.register.as_of(record.valid_from)
        if previous and not opened.session.rows(f"SELECT 1 FROM {incoming.rows} WHERE _exists LIMIT 1"):
            # A delete needs only its key, and in JSON it names nothing else.
            return replace(record, columns=previous.columns, optional=previous.optional)
        if opened.extract.omits_nulls:
            optional = incoming.with_nulls.union(previous.optional if previous else ())
            record = replace(record, optional=tuple(sorted(optional)))
            columns += tuple(name for name in record.optional if name not in columns)
        # The same content lacks nothing, even if edited options now read it otherwise.
        previous = None if previous and previous.digest == record.digest else previous
        if not record.accepts_doubts:
            doubts.of_columns(columns, previous, self.table.undelivered(shape.raw.columns))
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
            layout = self.table.layout(staged, records.habits(self.register, file.name))
            with self._folder.open(file, layout) as extract:
                yield _Open(session, staged, extract)


def _report(loaded: Loaded, seconds: float) -> None:
    record, (read, applied, rejected) = loaded.record, loaded.tally
    logged = log.bind(table=record.target, file=record.name)
    logged.info("file loaded", rows=read, changed=applied, rejected=rejected, seconds=round(seconds, 3))
    if rejected:
        logged.warning("rows rejected; see `cdc rejects`", rows=rejected, first=loaded.first_reject)
    if record.problem:
        logged.warning(record.problem)
