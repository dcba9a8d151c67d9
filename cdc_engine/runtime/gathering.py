"""Joins the batches of a backlog that is spread over many tables.

Each table in a batch costs the warehouse the same few statements, however few its changes are.
"""

import time
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from cdc_engine.batching import BACKLOG_WAIT
from cdc_engine.changes import ChangeBatch, Rows, TableChanges

MANY_TABLES = 20
BACKLOG_BYTES, MOST_BYTES = 12 << 20, 96 << 20
"""A late batch of the first size is taken for part of a backlog. Joining ends once the second is reached."""
PATIENCE = 3.0
"""Seconds for which the next one is awaited."""


def gathered(batches: Iterator[ChangeBatch | None]) -> Iterator[ChangeBatch | None]:
    held: list[ChangeBatch] = []
    deadline = 0.0
    for batch in batches:
        if batch and _is_plain(batch) and all(_are_alike(batch, earlier) for earlier in held):
            held.append(batch)
            is_late = time.time() - batch.source_time / 1e6 > BACKLOG_WAIT
            awaits_more = is_late and len(batch.tables) >= MANY_TABLES and _size(batch) >= BACKLOG_BYTES
            deadline = time.monotonic() + PATIENCE if awaits_more and sum(map(_size, held)) < MOST_BYTES else 0
            batch = None
        if held and (batch or time.monotonic() >= deadline):
            yield _joined(held)
            held = []
        yield batch
    if held:
        yield _joined(held)


def _is_plain(batch: ChangeBatch) -> bool:
    """Whole transactions, of nothing but rows."""
    unusual = (changes.causes is not None or changes.deletes_are_moves for changes in batch.tables.values())
    return bool(batch.position) and not (batch.lost or batch.renamings or any(unusual))


def _are_alike(one: ChangeBatch, other: ChangeBatch) -> bool:
    """A column may travel as text in one batch, and in its own type in another."""
    shared = one.tables.keys() & other.tables.keys()
    return all(one.tables[name].rows.values.schema == other.tables[name].rows.values.schema for name in shared)


def _size(batch: ChangeBatch) -> int:
    return sum(changes.rows.values.get_total_buffer_size() for changes in batch.tables.values())


def _joined(batches: Sequence[ChangeBatch]) -> ChangeBatch:
    if len(batches) == 1:
        return batches[0]
    parts: dict[str, list[tuple[TableChanges, int]]] = {}
    for batch, earlier in zip(batches, _starts([len(batch.commit_times) for batch in batches]), strict=True):
        for name, changes in batch.tables.items():
            parts.setdefault(name, []).append((changes, earlier))
    return ChangeBatch(
        {name: _joined_changes(*zip(*own, strict=True)) for name, own in parts.items()},
        np.concatenate([batch.commit_times for batch in batches]),
        pa.concat_arrays([batch.commit_positions for batch in batches]),
        batches[-1].position,
        batches[-1].source_time,
    )


def _joined_changes(parts: Sequence[TableChanges], earlier_transactions: Sequence[int]) -> TableChanges:
    starts = _starts([len(part.ops) for part in parts])
    strays = [
        stray._replace(row=stray.row + start)
        for part, start in zip(parts, starts, strict=True)
        for stray in part.rows.strays
    ]
    absent = {
        name: np.concatenate([part.absent.get(name, np.zeros(len(part.ops), bool)) for part in parts])
        for name in {name for part in parts for name in part.absent}
    }
    return TableChanges(
        Rows(pa.concat_tables([part.rows.values for part in parts]), strays),
        np.concatenate([part.ops for part in parts]),
        np.concatenate([part.transactions + shift for part, shift in zip(parts, earlier_transactions, strict=True)]),
        absent,
    )


def _starts(lengths: Sequence[int]) -> list[int]:
    return list(accumulate(lengths[:-1], initial=0))
