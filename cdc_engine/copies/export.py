"""The files of one export."""

import re
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import pyarrow as pa
import structlog

from cdc_engine.copies.drafts import Drafts, failing_cleanly
from cdc_engine.copies.formats import WRITERS, CsvWriter, ParquetWriter
from cdc_engine.errors import ConfigError

log = structlog.get_logger()

_LONGEST_BYTES = 200


class Export:
    """A sink. `to` is a folder, or a file if its name ends as a format's does."""

    def __init__(self, to: Path, format: str | None, timezone: str, *, overwrite: bool) -> None:
        ending = to.suffix.lower().removeprefix(".")
        self._to, self._is_one_file, self._timezone = to, ending in WRITERS, timezone
        self._format = format or (ending if self._is_one_file else "parquet")
        if self._format not in WRITERS:
            raise ConfigError(f"There is no format `{format}`.", f"Use {' or '.join(WRITERS)}.")
        if self._is_one_file and ending != self._format:
            raise ConfigError(f"{to} is no name for a {self._format} file.", "Change the name, or the format.")
        if not self._is_one_file and ending in ("json", "jsonl", "tsv", "txt", "xlsx", "gz", "zip") and not to.is_dir():
            raise ConfigError(f"An export cannot be a .{ending} file.", "Name a .parquet or .csv file, or a folder.")
        self._drafts = Drafts(overwrite=overwrite)
        self._paths: list[Path] = []
        self._outdated: list[str] = []
        self._rows: dict[Path, int] = {}
        self._writer: CsvWriter | ParquetWriter | None = None

    def begin(self, about: Any) -> None:
        self.close()
        names, self._outdated, self._rows = about["names"], about["outdated"], {}
        if self._is_one_file and len(names) > 1:
            raise ConfigError(f"{len(names)} tables do not fit in the one file {self._to}.", "Name a folder.")
        self._paths = [self._to if self._is_one_file else self._to / file_name(name, self._format) for name in names]
        for path in self._paths:
            self._drafts.check(path)

    def add(self, number: int, piece: pa.Table) -> None:
        path = self._paths[number]
        with failing_cleanly(path):
            if path not in self._rows:
                self._end_file()
                self._writer, self._rows[path] = WRITERS[self._format](self._drafts.open(path), self._timezone), 0
            assert self._writer
            self._writer.write(piece)
        self._rows[path] += piece.num_rows

    def finish(self) -> dict[Path, int]:
        """Returns each file's number of rows."""
        with failing_cleanly(self._to):
            self._end_file()
        self._drafts.publish()
        if self._outdated:
            log.warning("exported as they last were; see `cdc status`", tables=self._outdated)
        return self._rows

    def close(self) -> None:
        with suppress(OSError):
            self._end_file()
        self._drafts.discard()

    def _end_file(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            writer.close()


def file_name(name: str, format: str) -> str:
    """Safe in any folder and shell, and different for different names."""
    safe = re.sub(r"[^\w.-]|^[.-]", lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), name)
    if len(safe.encode()) > _LONGEST_BYTES:
        start = safe.encode()[: _LONGEST_BYTES - 20].decode(errors="ignore")
        safe = f"{start}-{sha256(name.encode()).hexdigest()[:16]}"
    return f"{safe}.{format}"
