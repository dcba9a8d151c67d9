"""Turns runs into a batch of changes."""

import secrets
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cdc_engine.changes import ChangeBatch, Position, Renaming, TableChanges, TableSchema
from cdc_mysql.binlog.events import BYTE_DIGITS, FILE_DIGITS, FILE_SHIFT
from cdc_mysql.binlog.images import Located
from cdc_mysql.binlog.parts import Part, Parts, Unreadable, merged
from cdc_mysql.binlog.runs import Run
from cdc_mysql.binlog.statements import Effect
from cdc_mysql.links import links_of, routes
from cdc_mysql.names import Name, name_of
from cdc_mysql.values.logged import LoggedValues
from cdc_mysql.values.numbers import padded

_UNREADABLE = "rows or cascades that the log does not give in full"


class Decoder:
    """`tables` are followed. Of the `others`, only renamed columns are reported."""

    def __init__(self, tables: Sequence[TableSchema], others: Sequence[TableSchema], values: LoggedValues) -> None:
        self._values = values
        self._tables = {name_of(table): table for table in tables}
        self._staged_names = {name_of(table): table.name for table in (*others, *tables)}
        self._routes = {name_of(table): list(routes(links_of(table), len(table.foreign_keys))) for table in tables}
        self._sources = {name: {name, *(route.link.parent for route in own)} for name, own in self._routes.items()}
        self.wanted = {source for sources in self._sources.values() for source in sources}
        """The tables whose rows are needed: those followed, and those that cascade into them."""
        self.losses: dict[str, tuple[int, str]] = {}
        """For each table that is lost, the transaction that did it, and how."""
        # Causes must also differ from those that an earlier stream has had set aside.
        self._first_cause = secrets.randbits(62)

    def decode(self, runs: Sequence[Run], position: Position | None, source_time: int) -> ChangeBatch:
        run, tables, lost = Run.join(runs), dict[str, TableChanges](), set[str]()
        by_name: dict[Name, list[Located]] = {}
        for located in run.changes:
            by_name.setdefault(located.form.name, []).append(located)
        for name, table in list(self._tables.items()):
            if not (run.effects or self._sources[name] & by_name.keys()):
                continue
            parts = list[Part]()
            losses = [(place, _words(effect)) for place, effect in run.effects if self._loses(name, effect)]
            for result in self._parts(name, run, by_name):
                if isinstance(result, Unreadable):
                    losses.append((result.transaction, _UNREADABLE))
                else:
                    parts.append(result)
            if changes := merged(parts, run.transactions, min(losses)[0] if losses else None):
                tables[table.name] = changes
            if losses:
                lost.add(self._tables.pop(name).name)
                self.losses[table.name] = min(losses)
        self._first_cause += len(run.data)

        renamed = (effect.renamed for _, effect in run.effects if effect.renamed)
        renamings = [Renaming(self._staged_names[name], names) for name, names in renamed if name in self._staged_names]
        files, bytes_ = np.divmod(run.transactions, 1 << FILE_SHIFT)
        positions: pa.Array = pc.binary_join_element_wise(padded(files, FILE_DIGITS), padded(bytes_, BYTE_DIGITS), ":")
        return ChangeBatch(tables, run.times, positions, position, source_time, frozenset(lost), renamings)

    def _parts(self, name: Name, run: Run, by_name: dict[Name, list[Located]]) -> Iterator[Part | Unreadable]:
        parts = Parts(self._tables[name], run.data, self._values)
        for located in by_name.get(name, ()):
            yield from parts.of_rows(located)
        for route in self._routes[name]:
            for located in by_name.get(route.link.parent, ()):
                yield from parts.of_cascades(located, route, self._first_cause)
        if truncations := [place for place, effect in run.effects if effect.truncated == name]:
            yield parts.of_truncations(np.array(truncations))

    def _loses(self, name: Name, effect: Effect) -> bool:
        sources = self._sources[name]
        if effect.databases is None or name in effect.altered or sources & effect.written:
            return True
        if (name, self._tables[name].details.get("key_index", "primary")) in effect.dropped_indexes:
            return True
        # A renaming has two names, and what cascades from an ancestor under its other name would not be seen.
        if len(effect.altered) > 1 and not effect.renamed and sources & effect.altered:
            return True
        return any(source.database in effect.databases for source in sources)


def _words(effect: Effect) -> str:
    if effect.databases is None or effect.databases:
        return "a write that is not logged as rows; see that no connection sets binlog_format"
    return "DDL" if effect.altered or effect.dropped_indexes else f"a logged rollback, or {_UNREADABLE}"
