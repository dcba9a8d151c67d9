"""A backup: a zip file of one Arrow stream per table, and a manifest that describes them and the views."""

import json
import time
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from cdc_engine.config.project import Project
from cdc_engine.copies.drafts import Drafts, failing_cleanly
from cdc_engine.errors import CdcError, ConfigError
from cdc_engine.staging import ledger, tables
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse import format as storage
from cdc_engine.warehouse.adapter import Session
from cdc_engine.warehouse.kept import Kept
from cdc_engine.warehouse.pieces import Sink, pieces_of
from cdc_engine.warehouse.portable.names import folded

FORMAT = 1
_STAMP, _MANIFEST = "cdc-engine-backup", "manifest.json"
_NAME_OFFSET = 30
"""Where a zip file has the name of its first member."""


class Manifest(BaseModel):
    engine: str
    project: str
    warehouse_id: str
    batch_id: int
    taken_at: int
    contents: list[Kept]


def engine_of(project: Project) -> str:
    return "PostgreSQL" if project.server else "DuckDB"


def polls_under_way(session: Session) -> list[StagedTable]:
    """Their copies come and go every few seconds, and the next poll does without them."""
    return [copy for copy in tables.load(session, spares=True) if copy.spare and not copy.schema.is_followed]


def send(session: Session, project: Project, sink: Sink) -> None:
    with session.transaction(read_only=True):
        manifest = Manifest(
            engine=engine_of(project),
            project=project.name,
            warehouse_id=storage.read_id(session) or "",
            batch_id=ledger.latest_batch(session).id,
            taken_at=time.time_ns() // 1000,
            contents=session.contents(),
        )
        passing = {
            (folded(copy.private_schema(part)), folded(copy.name))
            for copy in polls_under_way(session)
            for part in ("live", "ended")
        }
        sink.begin(manifest.model_dump())
        for number, kept in enumerate(manifest.contents):
            if not (kept.is_view or (folded(kept.schema), folded(kept.name)) in passing):
                session.dump(kept, partial(sink.add, number))


class BackupWriter:
    """A sink."""

    def __init__(self, path: Path, *, overwrite: bool) -> None:
        self._path, self._drafts = path, Drafts(overwrite=overwrite, mode=0o600)
        self._drafts.check(path)
        self._file, self._member = ExitStack(), ExitStack()

    def begin(self, about: Any) -> None:
        self.close()
        self._about, self._numbers = about, list[int]()
        with failing_cleanly(self._path):
            file = self._file.enter_context(self._drafts.open(self._path))
            self._zip = self._file.enter_context(zipfile.ZipFile(file, "w"))
            self._zip.writestr(_STAMP, json.dumps({"backup": FORMAT, "storage": storage.FORMAT}))

    def add(self, number: int, piece: pa.Table) -> None:
        with failing_cleanly(self._path):
            if self._numbers[-1:] != [number]:
                self._member.close()
                self._numbers.append(number)
                member = self._member.enter_context(self._zip.open(_member(number), "w", force_zip64=True))
                options = pa.ipc.IpcWriteOptions(compression="zstd")
                self._stream = self._member.enter_context(pa.ipc.new_stream(member, piece.schema, options=options))
            self._stream.write_table(piece)

    def finish(self) -> Manifest:
        with failing_cleanly(self._path):
            self._member.close()
            self._zip.writestr(_MANIFEST, json.dumps(self._about | {"stored": self._numbers}))
            self._file.close()
        self._drafts.publish()
        return Manifest(**self._about)

    def close(self) -> None:
        for opened in (self._member, self._file):
            with suppress(OSError):
                opened.close()
        self._drafts.discard()


class Backup:
    """Opening one reads it all, and refuses it unless every checksum holds."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with ExitStack() as opened:
            try:
                file = opened.enter_context(path.open("rb"))
                start = file.read(_NAME_OFFSET + len(_STAMP))
            except OSError as error:
                raise ConfigError(f"Cannot read {path}: {error.strerror}.", "Name a file of `cdc backup`.") from None
            if start[_NAME_OFFSET:] != _STAMP.encode():
                raise CdcError(f"{path} is not a backup.", "Name a file that `cdc backup` wrote. Nothing was changed.")
            with self._reading():
                self._zip = zipfile.ZipFile(file)
                self._check_format(json.loads(self._zip.read(_STAMP)))
                described = json.loads(self._zip.read(_MANIFEST))
                self.manifest = Manifest(**described)
                self._members = {self.manifest.contents[n].relation: _member(n) for n in described["stored"]}
                if self._zip.testzip() or not set(self._members.values()) <= set(self._zip.namelist()):
                    raise zipfile.BadZipFile
            self.close = opened.pop_all().close

    def dumped(self, table: Kept) -> Iterator[pa.Table]:
        if name := self._members.get(table.relation):
            with self._reading(), self._zip.open(name) as member:
                yield from (piece for piece in pieces_of(pa.ipc.open_stream(member)) if piece.num_rows)

    def _check_format(self, stamp: Any) -> None:
        if (stamp["backup"], stamp["storage"]) != (FORMAT, storage.FORMAT):
            raise CdcError(
                f"{self.path} has backup format {stamp['backup']} and storage format {stamp['storage']}, "
                f"and this version reads {FORMAT} and {storage.FORMAT}.",
                "Upgrade cdc-engine. Nothing was changed.",
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except CdcError:
            raise
        except Exception:  # Damage can make zipfile, its codecs and Arrow raise almost anything.
            raise CdcError(
                f"The backup {self.path} is cut off or damaged.", "Use another copy of it. Nothing was changed."
            ) from None


def _member(number: int) -> str:
    return f"tables/{number}.arrows"
