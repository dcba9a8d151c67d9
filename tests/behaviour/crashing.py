"""Runs `cdc` in a child process that dies at a durability boundary. The boundaries are patched in from here."""

import os
import runpy
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name

CRASHED = 77
_WRITER = "cdc_engine.staging.writer:SourceWriter"


def crash(*_):
    os._exit(CRASHED)


def wrap(target, around):
    """Calls of `target` go to `around(call, *arguments)`."""
    owner, _, name = target.rpartition(".")
    original = getattr(resolve_name(owner), name)

    @wraps(original)
    def wrapper(*arguments, **options):
        return around(lambda: original(*arguments, **options), *arguments)

    setattr(resolve_name(owner), name, wrapper)


def after(target, when=lambda *_: True):
    def around(call, *arguments):
        result = call()
        return crash() if when(*arguments) else result

    wrap(target, around)


def at_commit(target, fault, when=lambda *_: True):
    """`fault(commit)` stands in for the COMMIT inside `target`, on that thread alone."""
    local = threading.local()

    @contextmanager
    def armed(value):
        local.armed = value
        try:
            yield
        finally:
            local.armed = False

    def around(call, *arguments):
        with armed(when(*arguments)):
            return call()

    def commit(call, *_):
        return fault(call) if getattr(local, "armed", False) else call()

    wrap(target, around)
    wrap(
        "cdc_engine.warehouse.embedded:DuckDBSession.run",
        lambda call, _, sql: commit(call) if sql == "COMMIT" else call(),
    )
    wrap("cdc_engine.warehouse.postgres.session:PostgresSession.commit", commit)


def commit_and_crash(commit):
    commit()
    crash()


def commit_and_fail(commit):
    commit()
    raise resolve_name("cdc_engine.errors:WarehouseError")("The commit was reported as failed.", "")


def has_rows(_, batch):
    return bool(batch.tables)


def is_later_part(_session, _copy, _division, part, *_):
    return part == 2


def crash_between_pieces():
    pieces = []
    after(f"{_WRITER}.write", lambda _, batch: batch.position is None and (pieces.append(1) or len(pieces) == 3))


_STORE_PART = "cdc_engine.staging.reads.store_part"
_ROUND = "cdc_engine.transform.transformer:Transformer.update"
POINTS = {
    "before a batch commits": lambda: at_commit(f"{_WRITER}.write", crash, has_rows),
    "after a batch commits": lambda: at_commit(f"{_WRITER}.write", commit_and_crash, has_rows),
    "committed but reported failed": lambda: at_commit(f"{_WRITER}.write", commit_and_fail, has_rows),
    "before the acknowledgement": lambda: after(f"{_WRITER}.write", has_rows),
    "between pieces of a transaction": crash_between_pieces,
    "before the first position commits": lambda: at_commit(f"{_WRITER}.begin_reads", crash),
    "before a part commits": lambda: at_commit(_STORE_PART, crash, is_later_part),
    "after a part commits": lambda: at_commit(_STORE_PART, commit_and_crash, is_later_part),
    "before a read is published": lambda: at_commit(f"{_WRITER}.finish_reads", crash),
    "after a read is published": lambda: at_commit(f"{_WRITER}.finish_reads", commit_and_crash),
    "before a round commits": lambda: at_commit(_ROUND, crash),
    "after a round commits": lambda: at_commit(_ROUND, commit_and_crash),
}


def run_until(source, point, *arguments):
    """`point` is a name in `POINTS`, or a function (as `module:Class.method`) after which to crash."""
    kind = f"{type(source).__module__}:{type(source).__name__}"
    command = [sys.executable, "-m", __name__, kind, point, *arguments]
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    done = subprocess.run(command, cwd=source.folder, env=environment, capture_output=True, text=True, timeout=240)
    if point == "committed but reported failed":
        assert "reported as failed" in done.stderr, done.stderr
    else:
        assert done.returncode == CRASHED, done.stderr


if __name__ == "__main__":
    resolve_name(sys.argv.pop(1)).use_small_parts(setattr)
    point = sys.argv.pop(1)
    POINTS.get(point, lambda: after(point))()
    runpy.run_module("cdc_engine", run_name="__main__")
