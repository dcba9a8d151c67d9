"""Time cut into numbered periods, on the clocks of the project's time zone."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from cdc_engine.changes import Column
from cdc_engine.config.values import PERIOD
from cdc_engine.sql import quote

_MINUTES = {"m": 1, "h": 60, "d": 1440, "w": 10080}
_MONDAY = datetime(1, 1, 1)
_MINUTE = timedelta(minutes=1)


@dataclass(frozen=True)
class Periods:
    size: int
    """In months, or else in minutes."""
    of_months: bool
    timezone: str

    @classmethod
    def of(cls, per: str, timezone: str) -> "Periods":
        count, unit = PERIOD.findall(per)[0]
        return cls(int(count) * _MINUTES.get(unit, 1), unit == "mo", timezone)

    @property
    def present(self) -> int:
        now = datetime.now(ZoneInfo(self.timezone)).replace(tzinfo=None)
        return (12 * now.year + now.month - 1 if self.of_months else (now - _MONDAY) // _MINUTE) // self.size

    def number(self, column: Column) -> str:
        """SQL for a row's period. NULL for the years 1 and 9999 and beyond, which stand for no date."""
        time = f"CAST({quote(column.name)} AS TIMESTAMP)"
        if column.type.endswith("TIME ZONE") and self.timezone == "UTC":
            time = f"make_timestamp(epoch_us({quote(column.name)}))"  # Ten times as fast as the time zone library.
        before_1970 = (datetime(1970, 1, 1) - _MONDAY) // timedelta(microseconds=1)
        number = f"(epoch_us({time}) + {before_1970}) // {self.size * 60_000_000}"
        if self.of_months:
            number = f"(12 * year({time}) + month({time}) - 1) // {self.size}"
        return f"CASE WHEN year({time}) BETWEEN 2 AND 9998 THEN CAST({number} AS BIGINT) END"

    def name(self, number: int) -> str:
        """By its start."""
        if self.of_months:
            year, month = divmod(number * self.size, 12)
            return f"{year:04}-{month + 1:02}"
        start = _MONDAY + number * self.size * _MINUTE
        return start.isoformat(" ", "minutes") if self.size % _MINUTES["d"] else start.date().isoformat()
