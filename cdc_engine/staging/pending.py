"""One table's changes from the log, gathered until their transaction boundary and then applied."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from itertools import zip_longest

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cdc_engine.changes import Op, TableChanges
from cdc_engine.sql import timestamp
from cdc_engine.staging import absent, business_time, cascades, compare, declared_keys, keyless, versions
from cdc_engine.staging.intake import Intake, Spool
from cdc_engine.staging.ledger import Batch, Tally
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session

FEW_CHANGES, FEW_BYTES = 20_000, 4 << 20


class PendingChanges:
    def __init__(self, session: Session, table: StagedTable) -> None:
        self._session = session
        self._intake = Intake(session, table)
        self._absences = Spool(session)
        self._causes = Spool(session)
        self._absent_ordinals: set[int] = set()
        self._truncations: dict[int, tuple[int, str]] = {}
        """By valid time, the sequence number and position of the transaction's last TRUNCATE."""
        self._row_changes = self._size = 0
        self._only_inserts = True
        self._has_amends = False

    @property
    def table(self) -> StagedTable:
        return self._intake.table

    def __bool__(self) -> bool:
        return self._intake.count > 0

    def widen(self) -> None:
        self._intake.widen()

    def add(self, changes: TableChanges, valid_times: NDArray[np.int64], positions: pa.Array) -> None:
        """`valid_times` and `positions` have one element per transaction of the batch."""
        seq = self._intake.count + np.arange(len(changes.ops))
        valid_from = valid_times[changes.transactions]
        self._intake.add(
            changes.rows,
            _seq=pa.array(seq),
            _op=pa.array(changes.ops),
            _valid_from=pa.array(valid_from, pa.timestamp("us", "UTC")),
            _position=positions.take(changes.transactions),
        )
        for column, mask in changes.absent.items():
            ordinal = changes.rows.values.column_names.index(column)
            self._absent_ordinals.add(ordinal)
            self._absences.add(pa.table({"_seq": seq[mask], "_ordinal": np.full(mask.sum(), ordinal)}))
        is_cascade = changes.ops >= Op.CASCADE_DELETE
        if changes.causes is not None and is_cascade.any():
            cause, foreign_key = changes.causes[is_cascade].T
            self._causes.add(pa.table({"_seq": seq[is_cascade], "_cdc_cause": cause, "_cdc_foreign_key": foreign_key}))
        truncations = np.flatnonzero(changes.ops == Op.TRUNCATE)
        for row in truncations:
            position = positions[changes.transactions[row]].as_py()
            self._truncations[int(valid_from[row])] = (int(seq[row]), position)
        self._row_changes += len(seq) - len(truncations) - int(is_cascade.sum())
        self._size += changes.rows.values.nbytes
        self._only_inserts &= bool((changes.ops == Op.INSERT).all())
        self._has_amends |= bool((changes.ops == Op.AMEND).any())

    @property
    def has_cascades(self) -> bool:
        return bool(self._causes)

    def struck(self, batch: Batch) -> cascades.Struck | None:
        """None if the rows' states cannot be followed well enough to tell which of them a cascade reached."""
        if not self.table.schema.key:
            return None
        session, is_filled = self._session, self._has_amends or bool(self._absences)
        with self._intake.typed(batch) as typed, self._causes.drain() as spooled:
            changes, causes = (session.scratch(f"SELECT * FROM {relation}")[0] for relation in (typed, spooled))
        if is_filled:
            try:
                logged = self._filled(f"(FROM {changes} WHERE _op < {Op.CASCADE_DELETE})")
            except absent.UnknownRow:
                return None
            changes = f"(FROM {logged} UNION ALL FROM {changes} WHERE _op >= {Op.CASCADE_DELETE})"
        return cascades.Struck(self.table, changes, causes, is_filled)

    def apply(self, batch: Batch, derived: cascades.Derived | None = None) -> Tally:
        session = self._session
        self._row_changes += derived.added if derived else 0
        if derived and not (self._row_changes or self._truncations):
            return Tally(0, 0)
        session.make_room(self._row_changes)
        with nullcontext(derived.changes) if derived else self._intake.typed(batch) as given:
            changes = given if derived else self._filled(given)
            if self.table.schema.key_is_declared and not declared_keys.holds(session, self.table, changes):
                # Reading the table again tells a passing duplicate from one that stays.
                raise absent.UnknownRow
            if not self._truncations:
                are_few = self._row_changes <= FEW_CHANGES and self._size <= FEW_BYTES
                known = versions.Known(self._only_inserts, are_few)
                return Tally(self._row_changes, apply_changes(session, self.table, changes, batch, known))
            return self._apply_around_truncations(changes, batch)

    def _filled(self, changes: str) -> str:
        if self._has_amends:
            changes = absent.without_amends(self._session, self.table, changes)
        if self._absences:
            with self._absences.drain() as absences:
                changes = absent.filled(self._session, self.table, changes, absences, self._absent_ordinals)
        return changes

    def _apply_around_truncations(self, changes: str, batch: Batch) -> Tally:
        """A TRUNCATE deletes what is live at that moment, so all that precedes it is applied first."""
        session, table, times = self._session, self.table, list(self._truncations)
        earlier = f"(SELECT * FROM {changes} WHERE _valid_from < {timestamp(times[0])})"
        read, applied = self._row_changes, apply_changes(session, table, earlier, batch)
        for time, next_time in zip_longest(times, times[1:]):
            seq, position = self._truncations[time]
            until = f"AND _valid_from < {timestamp(next_time)}" if next_time else ""
            read += session.value(f"SELECT count(*) FROM {table.live}")
            part, _ = session.scratch(
                f"{compare.emptied(table, time, position)} UNION ALL SELECT * FROM {changes} WHERE _seq > {seq} {until}"
            )
            applied += apply_changes(session, table, part, batch)
        return Tally(read, applied)


def apply_together(session: Session, pending: Iterable[PendingChanges], batch: Batch) -> dict[str, Tally]:
    """Apply several tables' changes, with what cascades between them. One that has to be read again has no tally."""
    by_name = {changes.table.name: changes for changes in pending}
    struck = {name: changes.struck(batch) for name, changes in by_name.items() if changes.has_cascades}
    derived = cascades.derive(session, {name: table for name, table in struck.items() if table})
    tallies = {}
    for name, changes in by_name.items():
        if name in derived or name not in struck:
            with suppress(absent.UnknownRow):
                tallies[name] = changes.apply(batch, derived.get(name))
    return tallies


def apply_changes(
    session: Session, table: StagedTable, changes: str, batch: Batch, known: versions.Known | None = None
) -> int:
    known = known or versions.Known()
    if not table.schema.key:
        changes = (keyless.numbered if known.only_inserts else keyless.identified)(session, table, changes)
    if table.retracts:
        return business_time.apply(session, table, changes, batch)
    return versions.apply(session, table, changes, batch, known)
