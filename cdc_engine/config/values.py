"""The kinds of value that several keys of `cdc.yaml` share."""

import re
from datetime import datetime, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import AfterValidator, BeforeValidator

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d{1,6}(?:\.\d+)?) ?(ms|s|m|h|d)")
PERIOD = re.compile(r"([1-9]\d{0,2}) ?(mo|m|h|d|w)")


def in_seconds(value: Any) -> float:
    match = _DURATION.fullmatch(str(value))
    if not match or not float(match[1]):
        raise ValueError("expected a duration above zero with a unit, such as 200ms, 30s, 5m, 2h or 1d")
    return float(match[1]) * _SECONDS[match[2]]


def next_due(schedule: str, last: datetime, timezone: str) -> datetime:
    """When something that last ran at `last` runs again."""
    if _DURATION.fullmatch(schedule):
        return last + timedelta(seconds=in_seconds(schedule))
    return next(CronSim(schedule, last.astimezone(ZoneInfo(timezone))))


def _schedule(value: str) -> str:
    try:
        next_due(value, datetime.now(), "UTC")
    except (CronSimError, StopIteration):
        raise ValueError('expected a duration such as 30s, or a cron line such as "0 2 * * *"') from None
    return value


def _share(value: Any) -> float:
    if not re.fullmatch(r"\d{1,6}(\.\d+)? ?%", str(value)):
        raise ValueError("expected a percentage, such as 20%")
    return float(str(value).rstrip("%")) / 100


def _identifier(value: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", value):
        raise ValueError("expected a lower-case letter, then lower-case letters, digits or underscores")
    return value


def _timezone(value: str) -> str:
    try:
        ZoneInfo(value)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("expected a time zone name such as UTC or Europe/Berlin") from None
    return value


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len({name.lower() for name in names}) < len(names):
        raise ValueError("a column is listed twice")
    return names


Duration = Annotated[float, BeforeValidator(in_seconds)]
Share = Annotated[float, BeforeValidator(_share)]
Schedule = Annotated[str, AfterValidator(_schedule)]
Identifier = Annotated[str, AfterValidator(_identifier)]
Timezone = Annotated[str, AfterValidator(_timezone)]
Columns = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    AfterValidator(_distinct),
]
