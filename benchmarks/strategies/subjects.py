"""The strategies, each with the options that it needs and no others."""

from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.strategies.orders import FILE_TYPES, OPEN_DAYS

POLL_SECONDS = 1
"""From the end of a poll, or of a file's load, to the next poll or export."""


@dataclass(frozen=True)
class Strategy:
    name: str
    options: Mapping[str, object]
    sees_everything: bool = False
    on_mysql: bool = False
    by_file: bool = False


_POLLED = {"every": f"{POLL_SECONDS}s"}
# The exports keep the schedule, so the folder is looked at often enough to add no second wait.
_FILES = {"files": "orders_*.csv", "key": "id", "columns": FILE_TYPES, "archive": "loaded", "every": "100ms"}

STRATEGIES = (
    Strategy("PostgreSQL log", {}, sees_everything=True),
    Strategy("MySQL log", {}, sees_everything=True, on_mysql=True),
    Strategy("trigger", {"capture": "trigger"}, sees_everything=True),
    Strategy("timestamp", {"capture": "timestamp", "cursor": "updated_at", **_POLLED}),
    Strategy("window", {"capture": "window", "cursor": "created_at", "window": f"{OPEN_DAYS + 1}d", **_POLLED}),
    Strategy("compare", {"capture": "compare", **_POLLED}),
    Strategy("file", _FILES, by_file=True),
)
