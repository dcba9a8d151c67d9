"""Moves files out of the folder once they are committed."""

from collections.abc import Sequence
from dataclasses import replace

import structlog

from cdc_engine.errors import SourceError, TransientError
from cdc_engine.extracts import Folder, Listed
from cdc_engine.files import names
from cdc_engine.files.inbox import Inbox

log = structlog.get_logger()


class Archive:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.failures: dict[str, SourceError] = {}
        """By the name of the file that stays."""

    def sweep(self, inboxes: Sequence[Inbox], listing: Sequence[Listed]) -> None:
        """A file that several tables read stays until all have it."""
        for file in listing if any(inbox.table.options.archive for inbox in inboxes) else ():
            readers = [inbox for inbox in inboxes if inbox.table.names.takes(file.name)]
            place = next(filter(None, (inbox.table.options.archive for inbox in readers)), None)
            if place and all(inbox.is_done(file) for inbox in readers):
                self._move(file, place, readers)

    def _move(self, file: Listed, place: str, readers: Sequence[Inbox]) -> None:
        records = [inbox.register.by_name[file.name] for inbox in readers]
        # One that a person may yet accept stays where `cdc accept` finds it.
        if any(record.problem for record in records):
            return
        if not (now := self._folder.find(file.name)) or now.stamp != file.stamp:
            return
        try:
            moved = self._folder.move(file, place, names.archived(file.name, records[0].batch_id or 0))
        except TransientError:
            raise
        except SourceError as error:
            if file.name not in self.failures:
                log.error(error.problem)
            self.failures[file.name] = error
            return
        self.failures.pop(file.name, None)
        for inbox, record in zip(readers, records, strict=True):
            inbox.register.commit([replace(record, archived_as=moved)])
