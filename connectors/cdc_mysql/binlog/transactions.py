"""Cuts the log's events at the boundaries between transactions, which are the only places to resume from.

An XA transaction is logged when it is prepared, and counts only where it is committed. Its changes wait
here till then. A boundary remembers where those begin that are still in doubt, so that they can be read again.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cdc_engine.batching import MAX_BATCH_BYTES
from cdc_engine.buffers import Offsets, integers
from cdc_mysql.binlog import events as kind
from cdc_mysql.binlog.compression import inflated
from cdc_mysql.binlog.events import FLAGS, HEADER, IGNORABLE, Damaged, Events
from cdc_mysql.binlog.gtids import Gtids, beginnings
from cdc_mysql.binlog.runs import Locator, Run
from cdc_mysql.binlog.statements import ANYTHING, Effect, Statements, text_starts
from cdc_mysql.cursor import Cursor

_MARIADB_FLAGS, _STANDALONE, _PREPARED_XA = HEADER + 12, 1, 64
_XA_END = re.compile(rb"XA (COMMIT|ROLLBACK) X'(\w*)',X'(\w*)',(-?\d+)")


class Boundary(NamedTuple):
    place: int
    gtids: Gtids | None
    prepared: Mapping[str, int]
    time: int = 0
    """Of the last commit before it, if that was seen."""


class _Transaction(NamedTuple):
    place: int
    time: int
    length: int = 0
    is_standalone: bool = False


class Transactions:
    """`fetch` gives the runs of the XA transaction that begins at a place, if they can be had."""

    def __init__(
        self,
        start: Boundary,
        locator: Locator,
        statements: Statements,
        clock: Callable[[], int],
        fetch: Callable[[str, int], list[Run] | None],
    ) -> None:
        self._locator, self._statements, self._clock, self._fetch = locator, statements, clock, fetch
        self._gtids, self._prepared = start.gtids, dict(start.prepared)
        self._last, self._is_open = _Transaction(start.place - 1, 0), False
        self._diverted: list[Run] | None = None
        self.in_doubt: dict[str, list[Run]] = {}

    def take(self, events: Events) -> Iterator[tuple[Run, Boundary | None]]:
        """Each run, with the boundary that it ends at. One that ends at none lies within one transaction."""
        if events.kinds[0] == kind.FORMAT and self._is_open:
            # The server crashed while it was writing that transaction.
            self._is_open, self._diverted = False, None
            torn = Run(effects=[(0, Effect(written=self._locator.mapped))])
            yield torn.as_part_of(*self._last[:2]), self._boundary(int(events.places[0]))
        for plain in inflated(events):
            if len(unknown := plain[~plain.are(kind.KNOWN) & (plain.field(FLAGS, "<u2") & IGNORABLE == 0)]):
                raise Damaged(f"it has an event of type {unknown.kinds[0]}, which is unknown and may hold changes")
            yield from self._cut(plain)

    def _cut(self, events: Events) -> Iterator[tuple[Run, Boundary | None]]:
        begins = np.flatnonzero(events.are(kind.GTIDS))
        cut, last = int(begins[-1]) if len(begins) else 0, self._last
        if len(begins):
            last = self._transaction(events[cut : cut + 1])
        if not (len(begins) or self._is_open) or _is_complete(last, events[cut:]):
            self._is_open = False
            yield self._run(events), self._boundary(int(events.places[-1]))
            return
        if len(begins) and (cut or self._is_open):
            yield self._run(events[:cut]), self._boundary(last.place)
        self._is_open = True
        yield self._run(events[cut:]), None

    def _boundary(self, place: int) -> Boundary:
        self._locator.forget()
        return Boundary(place, self._gtids, dict(self._prepared), self._last.time)

    def _transaction(self, gtid: Events) -> _Transaction:
        place, time, length = (int(vector[0]) for vector in beginnings(gtid))
        is_standalone = not length and gtid.field(_MARIADB_FLAGS, "u1")[0] & _STANDALONE > 0
        return _Transaction(place, min(time, self._clock()), length, bool(is_standalone))

    def _run(self, events: Events) -> Run:
        is_begin = events.are(kind.GTIDS)
        gtids, carried = events[is_begin], self._last
        begun = beginnings(gtids)
        # A client can have any time logged, and a time far ahead would drag all later ones along.
        places, times = np.append(carried.place, begun.places), np.append(carried.time, begun.times)
        times = np.minimum(times, self._clock())
        if len(gtids):
            self._last = self._transaction(gtids[-1:])._replace(time=int(times[-1]))
            self._gtids = self._gtids and self._gtids.plus(gtids)
        owners = np.cumsum(is_begin, dtype=np.int64)

        runs, texts = [Run(places, times)], _statements(events)
        turns = [index for index, text in texts.items() if text.startswith(b"XA ") and text[3:6] != b"END"]
        turns += np.flatnonzero(events.kinds == kind.XA_PREPARE).tolist()
        mariadb = np.flatnonzero(events.kinds == kind.MARIADB_GTID)
        turns += mariadb[events[mariadb].field(_MARIADB_FLAGS, "u1") & _PREPARED_XA > 0].tolist()
        is_turn, has_text = set(turns), np.array(list(texts), np.int64)
        for first, last in pairwise(sorted({0, *turns, len(events)})):
            if first in is_turn:
                owner = owners[first]
                runs += self._turn(events[first : first + 1], texts.get(first), int(places[owner]), int(times[owner]))
            run = self._locator.run(events[first:last], places[owners[first:last]])
            effects = [
                (int(places[owners[index]]), effect)
                for index in has_text[slice(*np.searchsorted(has_text, (first, last)))].tolist()
                if (effect := self._effect(events, owners, index, texts[index]))
            ]
            run = replace(run, effects=[*run.effects, *effects])
            if self._diverted is None:
                runs.append(run)
            else:
                self._divert(self._diverted, run)
        return Run.join(runs) if runs[2:] else replace(runs[-1], transactions=places, times=times)

    def _effect(self, events: Events, owners: Offsets, index: int, text: bytes) -> Effect | None:
        if events.kinds[index] == kind.INCIDENT:
            return ANYTHING
        if text.upper().startswith(b"ROLLBACK"):
            # It is logged only if something in the transaction could not be undone, along with what was.
            if not owners[index]:
                # It began before these events.
                return Effect(written=self._locator.mapped)
            return Effect(written=self._locator.mapped_by(events[int(np.searchsorted(owners, owners[index])) : index]))
        return self._statements.effect(events[index : index + 1])

    def _divert(self, diverted: list[Run], run: Run) -> None:
        held = sum(len(each.data) for runs in (diverted, *self.in_doubt.values()) for each in runs)
        if held + len(run.data) > MAX_BATCH_BYTES:
            effects = (effect for each in (*diverted, run) for effect in each.effects)
            diverted[:] = [Run(effects=[(0, Effect(written=self._locator.mapped)), *effects])]
        elif run.change_count:
            diverted.append(replace(run, data=run.data.copy()))

    def _turn(self, event: Events, text: bytes | None, place: int, time: int) -> list[Run]:
        """Act on a step of an XA transaction. Returns what that commits."""
        runs: list[Run] | None
        if event.kinds[0] == kind.XA_PREPARE:
            runs, self._diverted = self._diverted or [], None
            cursor = Cursor(event.body(0))
            is_one_phase, format_, first, second = (cursor.number(size) for size in (1, 4, 4, 4))
            xid = _xid(cursor.take(first).hex(), cursor.take(second).hex(), format_)
            if not is_one_phase:
                self._prepared[xid], self.in_doubt[xid], runs = place, runs, []
        elif end := _XA_END.match(text or b""):
            xid = _xid(end[2].decode().lower(), end[3].decode().lower(), int(end[4]))
            begun, runs = self._prepared.pop(xid, None), self.in_doubt.pop(xid, None)
            if end[1] == b"ROLLBACK":
                runs = []
            elif runs is None and begun:
                runs = self._fetch(xid, begun)
        else:
            self._diverted, runs = [], []
        return [run.as_part_of(place, time) for run in ([Run(effects=[(0, ANYTHING)])] if runs is None else runs)]


def _xid(transaction: str, branch: str, format_: int) -> str:
    return f"{transaction},{branch},{format_ & 0xFFFFFFFF}"


def _is_complete(transaction: _Transaction, events: Events) -> bool:
    """`events` are the latest of it, and anything after them that begins no other."""
    if transaction.length:
        return bool(events.places[-1] >= transaction.place + transaction.length)
    if events.are((kind.XID, kind.XA_PREPARE, kind.INCIDENT)).any():
        return True
    queries = events[events.kinds == kind.QUERY]
    is_last = transaction.is_standalone | _says(queries, b"COMMIT") | _says(queries, b"ROLLBACK")
    return bool(is_last.any())


def _statements(events: Events) -> dict[int, bytes]:
    """By index, the first words of each event that has to be looked at by itself."""
    found: Offsets = np.flatnonzero(events.are((kind.QUERY, kind.LOAD_QUERY)))
    found = found[~(_says(events[found], b"BEGIN") | _says(events[found], b"COMMIT"))]
    spans = zip(found.tolist(), text_starts(events[found]).tolist(), events.ends[found].tolist(), strict=True)
    texts = {index: events.data[start : min(end, start + 400)].tobytes() for index, start, end in spans}
    return dict(sorted((texts | dict.fromkeys(np.flatnonzero(events.kinds == kind.INCIDENT).tolist(), b"")).items()))


def _says(queries: Events, word: bytes) -> np.ndarray:
    starts = text_starts(queries)
    first = integers(queries.data, starts, "<i8") & (1 << min(8 * len(word), 63)) - 1
    matches: np.ndarray = (queries.ends - starts == len(word)) & (first == int.from_bytes(word, "little"))
    return matches
