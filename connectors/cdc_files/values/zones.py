"""Between a time zone's clocks and UTC. Arrow knows no summer time after 2037, so later times go through Python."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

LOCAL, INSTANT = pa.timestamp("us"), pa.timestamp("us", "UTC")
_LATE, _LAST = datetime(2037, 1, 1), datetime(9999, 12, 30)


def placed(local: pa.Array, timezone: str) -> pa.Array:
    """NULL for a time that the clocks skipped, or showed twice."""
    if timezone == "UTC":
        return local.cast(INSTANT)
    zone = ZoneInfo(timezone)

    def shift(time: datetime) -> timedelta | None:
        one, other = (time.replace(tzinfo=zone, fold=fold).utcoffset() or timedelta() for fold in (0, 1))
        return -one if one == other else None

    early, late = (pc.assume_timezone(local, timezone, ambiguous=w, nonexistent=w) for w in ("earliest", "latest"))
    return _with_late(pc.if_else(pc.equal(early, late), early, None).cast(LOCAL), local, shift).cast(INSTANT)


def on_clocks(instants: pa.Array, timezone: str) -> pa.Array:
    zone = ZoneInfo(timezone)
    local = pc.local_timestamp(instants.cast(pa.timestamp("us", timezone)))
    return _with_late(local, instants.cast(LOCAL), lambda time: time.replace(tzinfo=UTC).astimezone(zone).utcoffset())


def _with_late(results: pa.Array, times: pa.Array, shift: Callable[[datetime], timedelta | None]) -> pa.Array:
    is_late = pc.greater(times, _LATE).fill_null(False)
    late = times.filter(is_late)
    # Most are the same end of time, where Python's own range runs out.
    distinct = pc.min_element_wise(late, _LAST).dictionary_encode()
    shifts = pa.array(map(shift, distinct.dictionary.to_pylist()), pa.duration("us"))
    return pc.replace_with_mask(results, is_late, pc.add(late, shifts.take(distinct.indices)))
