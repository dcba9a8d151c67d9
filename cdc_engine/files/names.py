"""What a file's name says: whose it is, its date, and its place in the queue."""

import re
from contextlib import suppress
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from zoneinfo import ZoneInfo

from cdc_engine.config.project import Table
from cdc_engine.extracts import Unreadable
from cdc_engine.sql import BEGINNING, micros
from cdc_engine.time_formats import expression

MAX_DEPTH = 16
"""How far `**` reaches."""
_PACKED = r"(?:\.(?:gz|bz2|xz|zst|zip))?"
_UNFINISHED = re.compile(r"(?i)^[.~]|\.(part|partial|filepart|crdownload|tmp|temp|swp)$|~$")
"""What editors and transfer programs call a file that is not ready."""


class Names:
    """All matching ignores case."""

    def __init__(self, options: Table, timezone: str) -> None:
        self._timezone, self._dated = ZoneInfo(timezone), options.dated
        self.pattern = (options.files or re.sub("%.", "*", options.dated or "")).removeprefix("./")
        self._parts = self.pattern.lower().split("/")
        self.depth = MAX_DEPTH if "**" in self._parts else len(self._parts)

    def takes(self, name: str) -> bool:
        base = name.rpartition("/")[2]
        if _UNFINISHED.search(base) and not _UNFINISHED.search(self._parts[-1]):
            return False
        return any(_matches(tried.split("/"), self._parts) for tried in {name.lower(), _unpacked(name.lower())})

    def date_of(self, name: str) -> int | None:
        """None without `dated`."""
        if not self._dated:
            return None
        tail = "/".join(name.split("/")[-1 - self._dated.count("/") :])
        if found := re.fullmatch(expression(self._dated, wildcards=True) + _PACKED, tail, re.IGNORECASE):
            parts = found.groupdict()
            with suppress(ValueError, OverflowError):
                time = datetime.strptime(" ".join(parts.values()), " ".join(f"%{part}" for part in parts))
                if time.year >= 1900:
                    return max(micros(time if time.tzinfo else time.replace(tzinfo=self._timezone)), BEGINNING)
        problem = f"its name has no date, from 1900 on, that fits `{self._dated}`"
        raise Unreadable(problem, "Rename the file, or correct `dated` or `files`.")


def in_name_order(name: str) -> list[list[str | int]]:
    """`p_2` comes before `p_10`, and `p.csv` before `p (1).csv`."""
    stem = re.sub(r"(\.[a-z]\w*)+$", "", name.lower())
    return [
        [int(part) if n % 2 else part for n, part in enumerate(re.split(r"([0-9]+)", text))] for text in (stem, name)
    ]


def archived(name: str, batch_id: int) -> str:
    base = PurePosixPath(name).name
    extensions = re.search(rf"(?i)(\.[a-z]\w*?)?{_PACKED}$", base)
    cut = extensions.start() if extensions else len(base)
    return f"{base[:cut]}.batch-{batch_id}{base[cut:]}"


def _unpacked(name: str) -> str:
    return re.sub(f"{_PACKED}$", "", name, count=1)


def _matches(parts: list[str], patterns: list[str]) -> bool:
    if patterns[:1] == ["**"]:
        return any(_matches(parts[n:], patterns[1:] or ["*"]) for n in range(len(parts)))
    if not (parts and patterns):
        return parts == patterns
    return fnmatchcase(parts[0], patterns[0].replace("[", "[[]")) and _matches(parts[1:], patterns[1:])
