"""Puts a new DuckDB file in the place of the warehouse. Only for the process that has the warehouse's lock."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb

from cdc_engine.errors import WarehouseError
from cdc_engine.sql import literal


def beside(path: Path, suffix: str) -> Path:
    return path.with_name(f"{path.name}.{suffix}")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields where to make the new file. Both files have to be closed by the end of the block."""
    path = path.resolve()
    folder = beside(path, "rewriting")
    try:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(mode=0o700)
        # DuckDB names the database after its file, and a view may use that name.
        yield (new := folder / path.name)
        if beside(new, "wal").exists():
            raise WarehouseError(f"The new {path} could not be written out.", "Check the disk's free space.")
        if path.exists():
            with suppress(PermissionError):
                os.chown(new, path.stat().st_uid, path.stat().st_gid)
            shutil.copymode(path, new)
        sync(new)
        # One is left only by a file that could not be opened, and it must not be replayed over the new one.
        beside(path, "wal").unlink(missing_ok=True)
        new.replace(path)
        sync(path.parent)
    except OSError as error:
        raise WarehouseError(
            f"Cannot write {path} anew: {error.strerror}.", "Check the disk's free space and the folder's permissions."
        ) from None
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def ask_for_rewrite(path: Path) -> None:
    """The request is a file, so that it outlasts a kill."""
    try:
        beside(path, "scrub").touch()
    except OSError as error:
        raise WarehouseError(f"Cannot write {error.filename}: {error.strerror}.", "Check the permissions.") from None


def rewrite_if_asked(path: Path) -> None:
    """DuckDB only marks rows as deleted and blocks as free. A copy of what is left has no trace of them."""
    if not (request := beside(path, "scrub")).exists():
        return
    problem, remedy = f"Deleted rows are still in {path}", "Make room for a copy of it, and run `cdc run --once`."
    if beside(path.resolve(), "wal").exists():
        raise WarehouseError(f"{problem}, which was not closed cleanly.", remedy)
    try:
        with replacing(path) as new, duckdb.connect(config={"temp_directory": str(beside(new, "tmp"))}) as connection:
            connection.execute(f"""
                ATTACH {literal(str(path))} AS _old (READ_ONLY); ATTACH {literal(str(new))} AS _new;
                COPY FROM DATABASE _old TO _new; CHECKPOINT _new
            """)
    except duckdb.Error as error:
        raise WarehouseError(f"{problem}: {error}", remedy) from None
    # A process that was killed leaves what it had spilled.
    shutil.rmtree(beside(path.resolve(), "tmp"), ignore_errors=True)
    request.unlink()
