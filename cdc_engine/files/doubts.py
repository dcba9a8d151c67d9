"""The reasons for which a file that can be read is still held for a person."""

import time
from collections.abc import Collection, Sequence

from cdc_engine.errors import SourceError
from cdc_engine.extracts import Ending
from cdc_engine.files.incoming import Incoming
from cdc_engine.files.records import FileRecord
from cdc_engine.sql import moment
from cdc_engine.warehouse.adapter import Session

FEW_ROWS = 10
"""So few are never a mass delete, nor a file that is mostly rejects."""
MAX_AHEAD = 366 * 86_400_000_000
"""A file dated further ahead, as by a slip of the hand, would outrank every real one."""
AGAIN = "Deliver it again in full"
KEEP_BOTH = "To keep both, put the time in their names and `%H%M` in `dated`, or leave `dated` out"


class Doubtful(SourceError):
    """`cdc accept` overrules it. `problem` completes "The file is held: ...", and `remedy` is the other way out."""


def of_date(date: int | None) -> None:
    if date is not None and date > time.time_ns() // 1000 + MAX_AHEAD:
        raise Doubtful(f"its date is in {moment(date).year}, over a year ahead", "Rename it")


def of_columns(columns: Collection[str], previous: FileRecord | None, never_seen: Sequence[str]) -> None:
    """A column is missing only if the file before had it, since an old file cannot have a later one's."""
    if missing := [name for name in (previous.columns if previous else ()) if name not in columns]:
        raise Doubtful(f"it lacks the column {', '.join(missing)}, which would become NULL", "Deliver it with that")
    if never_seen:
        problem = f"it lacks the column {', '.join(never_seen)}, which is under `columns`; it has {', '.join(columns)}"
        raise Doubtful(problem, "Correct `columns`")


def of_rejects(session: Session, incoming: Incoming, ending: Ending) -> None:
    if ending.is_cut:
        raise Doubtful("it is cut off in the middle of its last line", f"{AGAIN}, set `footer` if that is a trailer")
    if incoming.rejected > max(FEW_ROWS, incoming.read // 2):
        problem = (
            f"{incoming.rejected:,} of its {incoming.read:,} rows are rejected, as {incoming.first_reject(session)}"
        )
        raise Doubtful(problem, "Correct the file or the table's options")


def of_deletes(deleted: int, among: int, share: float) -> None:
    if deleted > max(FEW_ROWS, among * share):
        raise Doubtful(f"it would delete {deleted:,} of {among:,} rows, which is over `max_deleted`", AGAIN)


def of_second_part(undone: int, first: FileRecord, share: float) -> None:
    if undone > max(FEW_ROWS, first.rows * share):
        problem = f"it would replace {first.name}, which has the same date, and undo {undone:,} of its rows"
        raise Doubtful(problem, KEEP_BOTH)
