"""Taking data out, and bringing a warehouse back."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from cdc_engine.config.project import Project
from cdc_engine.errors import CdcError, ConfigError, SourceError, TransientError
from cdc_engine.runtime import access, sources
from cdc_engine.runtime.api.asking import moments
from cdc_engine.runtime.api.base import Base, as_names
from cdc_engine.runtime.control import Request
from cdc_engine.runtime.queries import prepared, read_batch, read_time, stream_query
from cdc_engine.runtime.replicator import Replicator
from cdc_engine.sql import moment, quote
from cdc_engine.staging import forgotten
from cdc_engine.warehouse.adapter import Session, Warehouse

# Each method imports what it runs, so that other commands start without it.
if TYPE_CHECKING:
    from cdc_engine.copies.archived import Archived
    from cdc_engine.copies.backup import Manifest
    from cdc_engine.copies.restore import Replaced

log = structlog.get_logger()

Place = str | os.PathLike[str]


class Copying(Base):
    def export(
        self,
        tables: str | Iterable[str] = (),
        *,
        to: Place = "export",
        query: str | None = None,
        format: str | None = None,
        as_of: date | str | None = None,
        known_at: date | int | str | None = None,
        overwrite: bool = False,
    ) -> dict[Path, int]:
        """Write tables, models or schemas, a query, or else the star, all of one instant. Returns each file's rows.

        `to` is a folder, or a file if it ends in .parquet or .csv.
        """
        from cdc_engine.copies.export import Export

        if (names := as_names(tables)) and query is not None:
            raise ConfigError("An export takes tables or a query, not both.", "Leave one of them out.")
        with closing(Export(_local(to), format, self.project.timezone, overwrite=overwrite)) as export:
            request = {"command": "export", "tables": names, "sql": query, "only_scans": query is None, "sink": export}
            self._read(request | moments(as_of, known_at))
            return export.finish()

    def backup(self, to: Place = "backups/", *, overwrite: bool = False) -> Path:
        """Copy the warehouse, as of one instant, to a private file. In a folder, it is named by the time."""
        from cdc_engine.copies.backup import BackupWriter

        access.refuse_trino(self.project)
        path = _local(to)
        if os.path.isdir(path) or os.fspath(to).endswith("/"):  # noqa: PTH112
            path /= f"{self.project.name}-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.backup"
        if not self.project.server and path.resolve() == self.project.warehouse.resolve():
            raise ConfigError(f"{path} is the warehouse itself.", "Name another file.")
        with closing(BackupWriter(path, overwrite=overwrite)) as writer:
            self._read({"command": "backup", "only_scans": True, "sink": writer})
            writer.finish()
        return path

    def restore(self, file: Place, *, approve: Callable[[str], None] | None = None) -> None:
        """Replace the warehouse by a backup. The next run repairs what it has missed.

        `approve` is told what will go before anything is changed, and may raise to prevent it.
        """
        from cdc_engine.copies import restore
        from cdc_engine.copies.backup import Backup

        access.refuse_trino(self.project)
        with closing(Backup(_local(file))) as copy:
            restore.refuse_other_engine(self.project, copy)
            manifest = copy.manifest
            with access.vacated(self.project) as site:
                replaced = restore.survey(site, self.project, manifest)
                restore.refuse_foreign(self.project, copy, replaced)
                files, notes = self._archived_since(manifest)
                if approve:
                    approve(restore.described(manifest, replaced, notes))
                last = max([replaced.latest.id, *(file.batch_id for some in files.values() for file in some)])

                def finish(session: Session) -> None:
                    restore.hand_on(session, manifest, replaced, last)
                    restore.rename_objects(session, self.project, replaced)

                warehouse = site.replace(manifest.contents, copy.dumped, finish)
                self._release_slots(manifest, replaced)
                with closing(warehouse.session()) as session:
                    tombstones = forgotten.load(session)
                self._load_again(self.project.forgetting(tombstones), warehouse, files)
        if tombstones:
            self._run(Replicator.settle_tombstones, None)

    def _answer_export(self, session: Session, request: Request) -> None:
        from cdc_engine.copies import choice

        project, sink = self.project, request["sink"]
        as_of, known_at = request["as_of"], request["known_at"]
        names: list[tuple[str, str]] = []
        queries = {} if request["sql"] is None else {"query": prepared(session, project, request["sql"])}
        with session.transaction(read_only=True):
            # Each is read once, or `2h` would be another instant for each table.
            as_of = as_of and moment(read_time(as_of, project.timezone, "--as-of")).isoformat()
            known_at = known_at and str(read_batch(session, known_at, project.timezone, "--known-at").id)
            if not queries:
                names = choice.chosen(session, project, request["tables"])
                queries = {".".join(name): f"SELECT * FROM {quote(*name)}" for name in names}
            sink.begin({"names": list(queries), "outdated": choice.outdated(session, project, names)})
            for number, sql in enumerate(queries.values()):
                stream_query(session, project, sql, as_of, known_at, partial(sink.add, number))

    def _answer_backup(self, session: Session, request: Request) -> None:
        from cdc_engine.copies import backup

        backup.send(session, self.project, request["sink"])

    def _archived_since(self, manifest: Manifest) -> tuple[dict[str, list[Archived]], list[str]]:
        """By source, and what to say of them."""
        from cdc_engine.copies import archived

        files, notes = {}, []
        for source in (name for name in self.project.sources if name not in self.project.databases):
            try:
                if found := archived.since(self.project, source, manifest, sources.open_folder):
                    files[source] = found
                    notes.append(f"Files that {source} has archived since are loaded again: {len(found)}.")
            except TransientError as error:
                notes.append(f"Files that {source} has archived since will be missing. {error.problem}")
                log.warning("the archive cannot be reached; restore again once it can", source=source)
        return files, notes

    def _load_again(self, project: Project, warehouse: Warehouse, files: dict[str, list[Archived]]) -> None:
        from cdc_engine.copies import archived

        done, left = "The warehouse is restored, but", []
        try:
            for source, some in files.items():
                with closing(sources.open_folder(self.project, source)) as folder:
                    left += archived.load(project, source, some, warehouse, folder)
        except (CdcError, KeyboardInterrupt) as error:
            cause = error.problem if isinstance(error, CdcError) else "It was stopped."
            raise SourceError(f"{done} lacks files from the archive. {cause}", "Run `cdc restore` again.") from None
        if left:
            raise SourceError(
                f"{done} could not load these from the archive: {', '.join(left)}.",
                "Move them back to where they were delivered, without `.batch-N` in their names.",
            )

    def _release_slots(self, manifest: Manifest, replaced: Replaced) -> None:
        """Under an administrator's publication, only the replaced checkpoint shows that a slot is ours."""
        for source, position in replaced.positions.items() if replaced.id == manifest.warehouse_id else ():
            if position and self.project.sources[source].publication:
                try:
                    with closing(sources.connect(self.project, source, manifest.warehouse_id)) as connector:
                        connector.teardown(position)
                except SourceError as error:
                    log.warning("the slot could not be dropped; the next run says how", cause=error.problem)


def _local(place: Place) -> Path:
    if "://" in (text := os.fspath(place)) or text in ("", "-") or "\0" in text:
        raise ConfigError("That is not the path of a local file or folder.", "Name one, and copy it from there.")
    return Path(os.path.expanduser(text))  # noqa: PTH111
