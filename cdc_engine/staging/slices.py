"""Runs windows over a very large change a slice of keys at a time, because a window cannot spill well."""

from collections.abc import Callable, Sequence

from cdc_engine.changes import Column
from cdc_engine.sql import listed
from cdc_engine.warehouse.adapter import Session

SLICE_KEYS = 200_000


def in_slices(session: Session, rows: str, key: Sequence[Column], keys: int, work: Callable[[str], str]) -> str:
    """The table that `work` makes of the query `rows`, which has `keys` keys. It must treat each key by itself."""
    slices = -(-keys // SLICE_KEYS)
    if slices <= 1 or not session.slices_windows:
        return work(f"({rows})")
    # Sorted once, so that reading one slice skips the others.
    sliced, _ = session.scratch(
        f"SELECT *, hash({listed(key)}) % {slices} AS _cdc_slice FROM ({rows}) ORDER BY _cdc_slice"
    )
    parts = (work(f"(SELECT * EXCLUDE (_cdc_slice) FROM {sliced} WHERE _cdc_slice = {n})") for n in range(slices))
    result = next(parts)
    for part in parts:
        session.run(f"INSERT INTO {result} FROM {part}")
        session.discard(part)
    session.discard(sliced)
    return result
