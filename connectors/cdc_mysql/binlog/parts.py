"""One table's changes, from its own rows and from those of its ancestors, in parts that are then merged."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pymysqlreplication.constants import FIELD_TYPE as T

from cdc_engine.buffers import Bytes, Mask, Offsets
from cdc_engine.changes import Op, Rows, TableChanges, TableSchema
from cdc_mysql.binlog.images import NO_IMAGE, Located, Spans
from cdc_mysql.binlog.table_maps import Field
from cdc_mysql.links import Route
from cdc_mysql.values.columns import as_rows, binary
from cdc_mysql.values.logged import LoggedValues
from cdc_mysql.values.types import Converted, arrow_type, base_name, declared_types

_TEXT_KINDS = {"char": T.STRING, "binary": T.STRING, "varchar": T.VARCHAR, "varbinary": T.VARCHAR}


class Part(NamedTuple):
    rows: Rows
    ops: Offsets
    transactions: Offsets
    order: Offsets
    """Within a transaction. Among equals, an earlier part comes first."""
    absent: frozenset[str] = frozenset()
    causes: Offsets | None = None


class Unreadable(NamedTuple):
    """From this transaction on, the log does not say enough."""

    transaction: int


class Parts:
    def __init__(self, table: TableSchema, data: Bytes, values: LoggedValues) -> None:
        self._table, self._data, self._values = table, data, values
        self._types = {column.name: column.type for column in table.columns}
        self._declared = {name: base_name(type_) for name, type_ in declared_types(table).items()}

    def of_rows(self, located: Located) -> Iterator[Part | Unreadable]:
        form, before, after, transactions, _ = located
        key, names = self._table.key, self._types.keys()
        if not all(name in form.fields and self._fits(name, form.fields[name]) for name in names):
            yield Unreadable(int(transactions[0]))
            return
        has_before, has_after = before != NO_IMAGE, after != NO_IMAGE
        absent = frozenset(names - form.after.names)
        # What an insert leaves out took a default that we do not know. Without a key, only whole rows can be matched.
        is_unknown = has_before & (not form.before.names >= set(key or names))
        is_unknown |= has_after & (~has_before | (not key)) & bool(absent)
        if is_unknown.any():
            yield Unreadable(int(transactions[is_unknown][0]))
            if len((earlier := located.only(transactions < transactions[is_unknown][0])).before):
                yield from self.of_rows(earlier)
            return

        is_update = has_before & has_after
        moves = self._changes_any(located, key) if key else is_update
        goes = has_before & (moves | ~has_after)
        ops = np.select([moves & bool(key), is_update & ~moves], [Op.MOVE, Op.UPDATE], Op.INSERT)
        if form.before.names == form.after.names:
            picks = np.column_stack([goes, has_after])
            starts, ops = np.column_stack([before, after])[picks], np.column_stack([0 * ops + Op.DELETE, ops])[picks]
            rows = self._rows(form.after.spans(self._data, starts), len(starts))
            yield Part(rows, ops, np.repeat(transactions, picks.sum(axis=1)), starts, absent)
            return
        # Only an update has two kinds of image. A key column that its new row lacks has not changed.
        old = {name: spans for name, spans in form.before.spans(self._data, before).items() if name in key or not key}
        rows = self._rows({name: spans.only(goes) for name, spans in old.items()}, int(goes.sum()))
        yield Part(rows, np.full(goes.sum(), Op.DELETE), transactions[goes], before[goes])
        rows = self._rows(old | form.after.spans(self._data, after), len(after))
        yield Part(rows, ops, transactions, after, absent - set(key))

    def of_cascades(self, located: Located, route: Route, first_cause: int) -> Iterator[Part | Unreadable]:
        """`located` are changes to the parent of the route's link."""
        link, form = route.link, located.form
        located = located.only(located.cascades & (located.before != NO_IMAGE))
        located = located.only((located.after == NO_IMAGE) == route.by_delete)
        referred = [form.named(name) for name in link.parent_columns]
        if not len(located.before) or not (route.by_delete or None in referred or form.after.names & set(referred)):
            return
        pairs = {own: name for own, name in zip(link.columns, referred, strict=True) if name in form.before.names}
        is_known = len(pairs) == len(referred) and all(
            not route.is_direct or self._fits(own, form.fields[name]) for own, name in pairs.items()
        )
        if not is_known:
            yield Unreadable(int(located.transactions[0]))
            return
        if not route.by_delete:
            located = located.only(self._changes_any(located, list(pairs.values())))
        count, order = len(located.before), np.maximum(located.before, located.after)
        if not count:
            return
        if route.is_ambiguous or (not route.by_delete and self._pads(route, [form.fields[n] for n in pairs.values()])):
            yield Unreadable(int(located.transactions[0]))
            return
        causes = np.column_stack([first_cause + order, np.full(count, route.foreign_key)])

        def part(op: Op, spans: Mapping[str, Spans]) -> Part | Unreadable:
            rows = self._rows({own: spans[name] for own, name in pairs.items() if spans}, count)
            if rows.strays:
                return Unreadable(int(located.transactions[0]))
            return Part(rows, np.full(count, op), located.transactions, order, causes=causes)

        if not route.is_direct:
            yield part(Op.CASCADE_INDIRECT_DELETE if route.deletes else Op.CASCADE_INDIRECT, {})
            return
        old = form.before.spans(self._data, located.before)
        action = link.on_delete if route.by_delete else link.on_update
        if route.deletes:
            yield part(Op.CASCADE_DELETE, old)
            return
        yield part(Op.CASCADE_UPDATE, old)
        yield part(Op.CASCADE_VALUES, old | form.after.spans(self._data, located.after) if action == "cascade" else {})

    def of_truncations(self, transactions: Offsets) -> Part:
        count = len(transactions)
        return Part(self._rows({}, count), np.full(count, Op.TRUNCATE), transactions, np.zeros(count, np.int64))

    def _fits(self, name: str, field: Field) -> bool:
        return name in self._types and self._values.engine_type(field, self._declared[name]) == self._types[name]

    def _pads(self, route: Route, referred: Sequence[Field]) -> bool:
        """A value gains or loses trailing spaces on its way between CHAR and VARCHAR."""
        columns = self._table.foreign_keys[route.foreign_key].columns
        own = (_TEXT_KINDS.get(self._declared.get(name, "")) for name in columns)
        return {*own, *(field.kind for field in referred)} >= {T.STRING, T.VARCHAR}

    def _changes_any(self, located: Located, names: Sequence[str]) -> Mask:
        """The updates that change one of these columns, all of which the old rows have."""
        form, is_update = located.form, (located.before != NO_IMAGE) & (located.after != NO_IMAGE)
        changes = np.zeros(len(is_update), bool)
        if is_update.any():
            old = form.before.spans(self._data, located.before[is_update], names)
            for name, new in form.after.spans(self._data, located.after[is_update], names).items():
                was, now = (binary(self._data, spans.starts, spans.ends) for spans in (old[name], new))
                changes[is_update] |= pc.not_equal(was, now).to_numpy(False) | (old[name].null != new.null)
        return changes

    def _rows(self, spans: Mapping[str, Spans], count: int) -> Rows:
        """NULL in the columns that have no spans."""
        return as_rows(
            {
                name: self._values.convert(self._data, spans[name], self._declared[name])
                if name in spans
                else Converted(pa.nulls(count, arrow_type(type_)))
                for name, type_ in self._types.items()
            }
        )


def merged(parts: Sequence[Part], transactions: Offsets, lost_at: int | None) -> TableChanges | None:
    """In source order, up to the transaction `lost_at`. `transactions` are the batch's."""
    if not (parts := [part for part in parts if len(part.ops)]):
        return None
    sizes = [len(part.ops) for part in parts]
    ops, owners, order = (np.concatenate(vectors) for vectors in zip(*(part[1:4] for part in parts), strict=True))
    values = pa.concat_tables(part.rows.values for part in parts)
    firsts = np.cumsum([0, *sizes]).tolist()
    strays = [s._replace(row=s.row + first) for p, first in zip(parts, firsts, strict=False) for s in p.rows.strays]
    absent = {
        name: np.repeat([name in part.absent for part in parts], sizes) & (ops != Op.DELETE)
        for name in frozenset[str]().union(*(part.absent for part in parts))
    }
    causes = None
    if any(part.causes is not None for part in parts):
        causes = np.concatenate([np.zeros((len(p.ops), 2), np.int64) if p.causes is None else p.causes for p in parts])

    if parts[1:] or lost_at is not None:
        picks = np.lexsort((order, owners))
        if not len(picks := picks if lost_at is None else picks[owners[picks] < lost_at]):
            return None
        rows = np.full(len(ops), -1)
        rows[picks] = np.arange(len(picks))
        strays = [stray._replace(row=int(rows[stray.row])) for stray in strays if rows[stray.row] >= 0]
        values, ops, owners = values.take(picks).combine_chunks(), ops[picks], owners[picks]
        absent, causes = {name: mask[picks] for name, mask in absent.items()}, None if causes is None else causes[picks]
    absent = {name: mask for name, mask in absent.items() if mask.any()}
    return TableChanges(
        Rows(values, strays), ops.astype(np.int8), np.searchsorted(transactions, owners), absent, causes
    )
