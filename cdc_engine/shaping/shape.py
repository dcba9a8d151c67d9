"""One table's options at work: the connector's rows and changes, as staging is to see them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from cdc_engine.changes import Column, Op, Rows, TableChanges, TableSchema
from cdc_engine.shaping.condition import Condition, Mask, Undecided
from cdc_engine.shaping.hashing import Hasher
from cdc_engine.shaping.sieve import Sieve

_CASCADED_DELETES = (Op.CASCADE_DELETE, Op.CASCADE_INDIRECT_DELETE)


@dataclass(frozen=True)
class Shape:
    raw: TableSchema
    schema: TableSchema
    hashed: tuple[Column, ...]
    hasher: Hasher
    condition: Condition | None
    sieve: Sieve | None = None
    blanked: frozenset[str] = frozenset()
    """The forgotten columns, which are staged as NULL."""

    def remembered(self, rows: Rows) -> Rows:
        return rows.filter(~self.sieve.forgotten(rows)) if self.sieve else rows

    def rows(self, rows: Rows) -> Rows:
        rows = self.remembered(rows)
        if not self.condition:
            return self.concealed(rows)
        matches = self.condition.matches(rows.values, np.ones(rows.values.num_rows, bool), {})
        kept = self.concealed(rows.filter(matches))
        if not self.schema.needs_misses:
            return kept
        misses = self.concealed(self._keys_only(rows.filter(~matches), np.ones((~matches).sum(), bool)))
        return replace(kept, misses=misses.values.select(self.schema.key))

    def needed_for(self, columns: Sequence[str]) -> list[str]:
        """The source's columns that these staged ones depend on."""
        tested = [column for test in (self.condition, self.sieve) if test for column in test.columns]
        names = {*columns, *(column.name for column in tested)}
        return [column.name for column in self.raw.columns if column.name in names]

    def some_of(self, rows: Rows, columns: Sequence[str]) -> Rows:
        """As `rows`, for a read of just what is needed for `columns`."""
        values, names = rows.values, [column.name for column in self.raw.columns]
        blank = pa.nulls(values.num_rows, pa.large_string())
        whole = pa.table([values[name] if name in values.column_names else blank for name in names], names=names)
        shaped = self.rows(replace(rows, values=whole))
        return Rows(shaped.values.select(columns), misses=shaped.misses)

    def changes(self, changes: TableChanges) -> TableChanges:
        """Raises `Undecided` if the table has to be read again."""
        if self.schema.keeps_deleted and not changes.deletes_are_moves:
            changes = self._without_deletes(changes)
        self._check_cascades(changes)
        if self.sieve:
            changes = self._sifted(changes, self.sieve)
        if self.condition:
            changes = self._matching(changes, self.condition)
        names = {column.name for column in self.schema.columns}
        absent = {name: mask for name, mask in changes.absent.items() if name in names and mask.any()}
        return replace(changes, rows=self.concealed(changes.rows), absent=absent)

    def _check_cascades(self, changes: TableChanges) -> None:
        """Staging finds a cascade's rows by the foreign key's values, and does not test `where` on what it changes."""
        if changes.causes is None:
            return
        tested = {column.name for column in self.condition.columns} if self.condition else set()
        # Digests can be compared with each other, but not by a collation, nor with a parent's plain values.
        comparable = {column.name for column in self.hashed if column.type != "VARCHAR"}
        for index, foreign_key in enumerate(self.raw.foreign_keys):
            ops = changes.ops[(changes.ops >= Op.CASCADE_DELETE) & (changes.causes[:, 1] == index)]
            columns = set(foreign_key.columns)
            hidden = columns & self.schema.concealed.keys()
            if (
                (hidden - comparable and len(ops))
                or (hidden and (ops >= Op.CASCADE_INDIRECT).any())
                or (columns & tested and not np.isin(ops, _CASCADED_DELETES).all())
            ):
                raise Undecided

    def _without_deletes(self, changes: TableChanges) -> TableChanges:
        ops = changes.ops
        is_moving = np.append(ops[1:] == Op.MOVE, False)
        if self.schema.key:
            # The key may be that of a row which the source has purged, and staging still has.
            changes = replace(changes, ops=np.where(ops == Op.INSERT, Op.UPDATE, ops).astype(np.int8))
        return _only(changes, ~np.isin(ops, (Op.TRUNCATE, *_CASCADED_DELETES)) & ((ops != Op.DELETE) | is_moving))

    def _sifted(self, changes: TableChanges, sieve: Sieve) -> TableChanges:
        ops = changes.ops
        has_row = (ops < Op.TRUNCATE) | (ops == Op.AMEND)
        forgotten = has_row & sieve.forgotten(changes.rows)
        # A row that leaves a forgotten key has no staged version to take its unsent values from.
        is_leaving = np.append(False, forgotten[:-1]) & (ops == Op.MOVE) & ~forgotten
        unsent = [mask & has_row for name, mask in changes.absent.items() if name in {c.name for c in sieve.columns}]
        if is_leaving.any() or any(mask.any() for mask in unsent):
            raise Undecided
        return _only(changes, ~forgotten) if forgotten.any() else changes

    def _matching(self, changes: TableChanges, condition: Condition) -> TableChanges:
        values, ops = changes.rows.values, changes.ops
        has_row = ops < Op.TRUNCATE
        if not self.raw.key:
            # Here a delete carries its whole row, which was staged only if it matches.
            return _only(changes, ~has_row | condition.matches(values, has_row, changes.absent))
        # The log does not say whether the old row matched, and deleting a key that is not there does nothing.
        amends = (ops == Op.UPDATE) & condition.is_unaffected(changes.absent, len(ops))
        asked = has_row & (ops != Op.DELETE) & ~amends
        misses = asked & ~condition.matches(values, asked, changes.absent)
        return TableChanges(
            self._keys_only(changes.rows, misses | (ops == Op.DELETE)),
            np.select([misses, amends], [Op.DELETE, Op.AMEND], ops).astype(np.int8),
            changes.transactions,
            {name: mask & ~misses for name, mask in changes.absent.items()},
            changes.causes,
        )

    def _keys_only(self, rows: Rows, blank: Mask) -> Rows:
        """With NULL for all but the key in the `blank` rows, so that their values cause no rejects."""
        picks, key = pa.array(np.arange(len(blank)), mask=blank), self.schema.key
        names = rows.values.column_names
        values = pa.table([rows.values[n] if n in key else rows.values[n].take(picks) for n in names], names=names)
        needed = {column.name for column in self.hashed if column.name in key}
        return Rows(values, [stray for stray in rows.strays if not blank[stray.row] or stray.column in needed])

    def concealed(self, rows: Rows) -> Rows:
        digests = {column.name: self.hasher.hashed(rows, column) for column in self.hashed}
        digests |= {name: pa.nulls(rows.values.num_rows, pa.large_string()) for name in self.blanked}
        names = [column.name for column in self.schema.columns]
        values = pa.table([digests.get(name, rows.values[name]) for name in names], names=names)
        return Rows(values, [stray for stray in rows.strays if stray.column not in self.schema.concealed])


def _only(changes: TableChanges, keep: Mask) -> TableChanges:
    absent = {name: mask[keep] for name, mask in changes.absent.items()}
    causes = None if changes.causes is None else changes.causes[keep]
    return TableChanges(changes.rows.filter(keep), changes.ops[keep], changes.transactions[keep], absent, causes)
