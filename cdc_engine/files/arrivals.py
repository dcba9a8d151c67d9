"""Tells when a file has stopped changing, from one listing to the next."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from cdc_engine.extracts import Folder, Listed


class _Sighting(NamedTuple):
    stamp: str
    unchanged_since: float
    changing_since: float
    """The start of the present run of changes."""


class Arrivals:
    def __init__(self, folder: Folder, settle: float) -> None:
        self._folder, self._settle = folder, settle
        self._sightings: dict[str, _Sighting] = {}
        self._listed_at = 0.0

    def note(self, listing: Sequence[Listed]) -> None:
        self._listed_at = time.monotonic()
        self._sightings = {file.name: self._sighted(file) for file in listing}

    def has_settled(self, file: Listed) -> bool:
        """By when it was listed, since that is when it last had this stamp."""
        quiet_for = max(file.quiet_for, self._listed_at - self._sightings[file.name].unchanged_since)
        return quiet_for >= self._settle and not self._folder.is_being_written(file)

    def is_slow(self, file: Listed) -> bool:
        return self._listed_at - self._sightings[file.name].changing_since >= 3 * self._settle

    def _sighted(self, file: Listed) -> _Sighting:
        now, before = self._listed_at, self._sightings.get(file.name)
        if before and before.stamp == file.stamp:
            return before
        is_still_changing = before and now - before.unchanged_since < 3 * self._settle
        return _Sighting(file.stamp, now, before.changing_since if before and is_still_changing else now)
