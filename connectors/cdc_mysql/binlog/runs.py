"""From events to runs: the changes and statements that matter, located but not yet decoded."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate

import numpy as np

from cdc_engine.buffers import Bytes, Offsets
from cdc_mysql.binlog import table_maps
from cdc_mysql.binlog.events import HEADER, PARTIAL_UPDATE, ROWS, SIZE, TABLE_MAP, Damaged, Events
from cdc_mysql.binlog.images import NO_IMAGE, Form, Forms, Located
from cdc_mysql.binlog.statements import Effect
from cdc_mysql.names import Name
from cdc_mysql.packets import with_padding

_NO_BYTES, _NO_OFFSETS = np.zeros(0, np.uint8), np.zeros(0, np.int64)


@dataclass(frozen=True)
class Run:
    """A transaction is known by where in the log it begins."""

    transactions: Offsets = field(default_factory=lambda: _NO_OFFSETS)
    times: Offsets = field(default_factory=lambda: _NO_OFFSETS)
    data: Bytes = field(default_factory=lambda: _NO_BYTES)
    changes: Sequence[Located] = ()
    effects: Sequence[tuple[int, Effect]] = ()

    @property
    def change_count(self) -> int:
        return sum(len(located.before) for located in self.changes) + len(self.effects)

    def as_part_of(self, transaction: int, time: int) -> "Run":
        changes = [each._replace(transactions=np.full(len(each.before), transaction)) for each in self.changes]
        effects = [(transaction, effect) for _, effect in self.effects]
        return Run(np.array([transaction]), np.array([time]), self.data, changes, effects)

    @classmethod
    def join(cls, runs: Sequence["Run"]) -> "Run":
        """With all changes of a form together."""
        by_form: dict[Form, list[Located]] = {}
        for run, shift in zip(runs, accumulate((len(run.data) for run in runs), initial=0), strict=False):
            for located in run.changes:
                by_form.setdefault(located.form, []).append(_shifted(located, shift))
        changes = [
            Located(form, *map(np.concatenate, zip(*(part[1:] for part in parts), strict=True)))
            for form, parts in by_form.items()
        ]
        places = np.concatenate([_NO_OFFSETS, *(run.transactions for run in runs)])
        transactions, firsts = np.unique(places, return_index=True)
        times = np.concatenate([_NO_OFFSETS, *(run.times for run in runs)])[firsts]
        data = with_padding(*(run.data for run in runs))
        return cls(transactions, times, data, changes, [effect for run in runs for effect in run.effects])


class Locator:
    """Pairs rows events with their table maps. Only the rows of `wanted` tables are looked at."""

    def __init__(self, wanted: Collection[Name], fold: Callable[[str], str], *, is_mariadb: bool) -> None:
        self._wanted, self._fold, self._is_mariadb = wanted, fold, is_mariadb
        self._parsed = lru_cache(10_000)(self._parse)
        self._by_id: dict[int, tuple[Name, Forms | None]] = {}

    @property
    def mapped(self) -> frozenset[Name]:
        """The tables that have had changes since `forget`."""
        return frozenset(name for name, _ in self._by_id.values())

    def mapped_by(self, events: Events) -> frozenset[Name]:
        """The tables that these events change. `run` must have seen them."""
        ids = np.unique(_table_ids(events[events.kinds == TABLE_MAP]))
        return frozenset(self._by_id[id_][0] for id_ in ids.tolist())

    def forget(self) -> None:
        """Every statement maps its tables anew, and an id may pass to another table when the server restarts."""
        self._by_id.clear()

    def run(self, events: Events, transactions: Offsets) -> Run:
        """`transactions` has an element per event. The run lists none itself."""
        self._learn(events[events.kinds == TABLE_MAP])
        changes, effects = list[Located](), list[tuple[int, Effect]]()
        for name, forms, picks in self._by_table(events):
            if unreadable := picks[(events.kinds[picks] == PARTIAL_UPDATE) | (not forms)].tolist():
                effects.append((int(transactions[unreadable[0]]), Effect(written=frozenset([name]))))
                picks = picks[events.kinds[picks] != PARTIAL_UPDATE]
            if forms and len(picks):
                changes += forms.locate(events[picks], transactions[picks])
        if not changes:
            return Run(effects=effects)
        first, last = int(events.starts[0]), int(events.ends[-1])
        return Run(data=events.data[first:last], changes=[_shifted(c, -first) for c in changes], effects=effects)

    def _learn(self, maps: Events) -> None:
        """While a server runs, an id stands for one definition of one table, so one map of each is enough."""
        ids = _table_ids(maps)
        for index in np.unique(ids << 15 | maps.field(SIZE, "<u4") & 0x7FFF, return_index=True)[1].tolist():
            name, forms = self._parsed(maps.body(index)[8:])
            # Only a change of binlog_row_metadata gives it two maps, and then one of them is of no use.
            known = self._by_id.setdefault(int(ids[index]), (name, forms))
            self._by_id[int(ids[index])] = name, forms if known == (name, forms) else None

    def _parse(self, body: bytes) -> tuple[Name, Forms | None]:
        name = Name(*map(self._fold, table_maps.parse_name(body)))
        fields = table_maps.parse_fields(body, is_mariadb=self._is_mariadb) if name in self._wanted else None
        return name, Forms(name, fields) if fields else None

    def _by_table(self, events: Events) -> Iterator[tuple[Name, Forms | None, Offsets]]:
        rows = np.flatnonzero(events.are(ROWS))
        ids, inverse = np.unique(_table_ids(events[rows]), return_inverse=True)
        if not all(id_ in self._by_id for id_ in ids.tolist()):
            raise Damaged("a rows event has no table map")
        # A table gets a new id whenever it falls out of the server's cache.
        numbers: dict[tuple[Name, Forms | None], int] = {}
        tables = np.array([numbers.setdefault(self._by_id[id_], len(numbers)) for id_ in ids.tolist()], int)[inverse]
        for (name, forms), number in numbers.items():
            if name in self._wanted:
                yield name, forms, rows[tables == number]


def _table_ids(events: Events) -> Offsets:
    return events.field(HEADER, "<i8") & (1 << 48) - 1


def _shifted(located: Located, shift: int) -> Located:
    before, after = (np.where(starts == NO_IMAGE, NO_IMAGE, starts + shift) for starts in located[1:3])
    return located._replace(before=before, after=after)
