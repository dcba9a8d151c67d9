"""Reads the log from a position, and hands it on in batches that end between transactions."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import pairwise

import numpy as np
import pymysql
import structlog
from pymysqlreplication.constants import BINLOG

from cdc_engine.batching import BACKLOG_WAIT, Batcher
from cdc_engine.changes import ChangeBatch, Position, TableSchema
from cdc_engine.connector import SourceSpec
from cdc_engine.errors import SourceError, TransientError
from cdc_mysql.binlog import gtids
from cdc_mysql.binlog.decoder import Decoder
from cdc_mysql.binlog.events import HEARTBEAT, MALFORMED, XA_PREPARE, Damaged, Events, Place
from cdc_mysql.binlog.runs import Locator, Run
from cdc_mysql.binlog.statements import Statements
from cdc_mysql.binlog.transactions import Boundary, Transactions
from cdc_mysql.log import CANNOT_READ, Dump, Log
from cdc_mysql.origin import Origin, start_of
from cdc_mysql.server import code
from cdc_mysql.values.logged import LoggedValues

GULP_WAIT, LONG_GULP_WAIT = 0.02, 0.1
"""Seconds for which bytes gather before they are looked at: when each is news, and when none is."""
_BYTES_PER_ROW = 16
"""Few rows are shorter, so a batch overshoots `max_rows` by one step at most."""


class MySQLStream:
    def __init__(
        self,
        log: Log,
        spec: SourceSpec,
        tables: Sequence[TableSchema],
        others: Sequence[TableSchema],
        start: Position,
        until: Position | None,
        *,
        lists_all: bool = False,
    ) -> None:
        """With `lists_all`, batches also name the transactions that touch none of the tables."""
        self._lists_all = lists_all
        self._log, self._spec, self._start, self._origin = log, spec, start, Origin.of(start)
        self._until = int(Place.of(until.offset)) if until else None
        self._began_at, self._began = log.now(), time.monotonic()
        self._decoder = Decoder(tables, others, LoggedValues(log.charsets))
        taken = self._origin.gtids
        known = None if taken is None else gtids.parse(taken, is_mariadb=log.server.is_mariadb)
        self._boundary = Boundary(int(Place.of(start.offset)), known, self._origin.prepared)
        self._first, self._birth, self._source_time = self._boundary.place, self._origin.birth, 0
        self._transactions = self._assembler(self._boundary)
        self._batcher = Batcher[Run](spec)
        self._dump: Dump | None = None
        self._steps: Iterator[Events] = iter(())
        self._has_read_enough = self.finished = False

    def read(self) -> ChangeBatch | None:
        with self._log.server.errors(), self._damage():
            if not self._has_arrived and (events := self._next()):
                self._absorb(events)
            if self._has_arrived:
                self._source_time = self._began_at
            if not (due := self._batcher.take(is_last=self._has_arrived, knows_time=self._source_time > 0)):
                return None
            self.finished = self._has_arrived
            batch = self._decoder.decode(due.runs, self._position() if due.ends_at_commit else None, self._source_time)
            if not self._lists_all:
                self._explain(batch.lost)
            return batch

    def keep_alive(self) -> None:
        """The server waits for us as long as it takes."""

    def acknowledge(self, position: Position) -> None:
        """The server drops its log by age alone."""

    def close(self) -> None:
        if self._dump:
            self._dump.close()

    @property
    def _has_arrived(self) -> bool:
        return self._until is not None and self._boundary.place >= self._until

    def _explain(self, lost: frozenset[str]) -> None:
        """Writes that keep coming as statements would otherwise hold up a read without a word."""
        losses, logger = self._decoder.losses, structlog.get_logger(source=self._spec.name)
        for place, cause in sorted({losses[name] for name in lost}):
            tables = sorted(name for name in lost if losses[name] == (place, cause))
            logger.info("to be read again", tables=tables, cause=cause, position=str(Place.of(place)))

    def _now(self) -> int:
        return self._began_at + int((time.monotonic() - self._began) * 1e6)

    def _position(self) -> Position:
        place, known, prepared, _ = self._boundary
        origin = self._origin._replace(birth=self._birth, gtids=str(known) if known else None, prepared=dict(prepared))
        return origin.at(Place.of(place))

    def _assembler(self, start: Boundary) -> Transactions:
        log = self._log
        locator = Locator(self._decoder.wanted, log.fold, is_mariadb=log.server.is_mariadb)
        return Transactions(start, locator, Statements(log.charsets, log.fold), self._now, self._fetch)

    def _next(self) -> Events | None:
        if step := next(self._steps, None):
            return step
        if self._has_read_enough:
            raise Damaged("a transaction does not end where it should")
        self._dump = self._dump or self._log.dump(start_of(self._log, self._start))
        is_news = not self._batcher.is_behind or self._until is not None
        if not (events := self._dump.read(min(GULP_WAIT, self._spec.max_wait) if is_news else LONG_GULP_WAIT)):
            self._batcher.is_behind = False
            return None
        if self._until is not None and events.places[-1] >= self._until:
            events, self._has_read_enough = events[events.places <= self._until], True
        if not len(events := events[events.places >= self._first + (events.kinds != HEARTBEAT)]):
            return None
        steps = (events.starts - events.starts[0]) // (self._spec.max_rows * _BYTES_PER_ROW)
        edges = [0, *(np.flatnonzero(np.diff(steps)) + 1).tolist(), len(events)]
        self._steps = (events[first:last] for first, last in pairwise(edges))
        return next(self._steps)

    def _absorb(self, events: Events) -> None:
        assert self._dump
        if events.kinds[0] == BINLOG.PREVIOUS_GTIDS_LOG_EVENT:
            self._learn_gtids(Place.of(int(events.places[0])).file)
        for run, boundary in self._transactions.take(events):
            # A stretch that concerns no table of ours only moves the position, which is no reason to commit.
            if run.change_count or not boundary or self._batcher.inside_transaction or self._lists_all:
                self._batcher.add(run, ends_at_commit=boundary is not None)
            if boundary:
                self._boundary, self._birth = boundary, self._dump.birth
                is_idle = events.kinds[-1] == HEARTBEAT and not self._origin.seeks_until > str(Place.of(boundary.place))
                self._source_time = self._now() if is_idle else max(boundary.time, self._source_time)
                self._batcher.is_behind = self._now() - self._source_time > BACKLOG_WAIT * 1e6

    def _learn_gtids(self, file: int) -> None:
        """Turning them on begins a file. A new assembler would forget the XA transactions in doubt."""
        if not (self._boundary.gtids or self._boundary.prepared) and self._log.has_gtids():
            self._transactions = self._assembler(self._boundary._replace(gtids=self._log.gtids_before(file)))

    def _fetch(self, xid: str, place: int) -> list[Run] | None:
        """An XA transaction that was prepared before this stream began."""
        if Place.of(place).file not in self._log.files():
            return None
        earlier = self._assembler(Boundary(place, None, {}))
        with closing(self._log.dump(Place.of(place))) as dump:
            while xid not in earlier.in_doubt:
                events = dump.read(GULP_WAIT)
                if events and len(events := events[(events.places > place) & (events.places <= self._first)]):
                    # Nothing after it is looked at, since that could commit it, or fetch another.
                    list(earlier.take(events[: _through_prepare(events)]))
        return earlier.in_doubt[xid]

    @contextmanager
    def _damage(self) -> Iterator[None]:
        source = self._spec.name
        try:
            yield
        except pymysql.Error as error:
            if code(error) != CANNOT_READ:
                raise
            if not self._dump:
                raise TransientError(f"The log of source {source} was purged just now.", "Try again.") from None
            cause = str(error.args[1]).partition(";")[0].rstrip(".")
        except Damaged as error:
            cause = str(error)
        except MALFORMED:
            cause = "an event is malformed"
        else:
            return
        raise SourceError(
            f"The log of source {source} cannot be read after {Place.of(self._boundary.place)}: {cause}.",
            f"Run `cdc snapshot --adopt {source}`, which goes on from the present and records the differences.",
        )


def _through_prepare(events: Events) -> int:
    prepares = np.flatnonzero(events.kinds == XA_PREPARE)
    return int(prepares[0]) + 1 if len(prepares) else len(events)
