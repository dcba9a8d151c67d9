"""What every benchmark needs: a server, a project, timed processes, peers, and a check of the result."""

import json
import os
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import yaml

from cdc_engine import Pipeline
from cdc_engine.demo.servers import Postgres

PEERS = Path(__file__).parent.parent / ".peers"
SLOT = "cdc_bench_shop"


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_megabytes: float
    output: str

    @property
    def model_seconds(self) -> float:
        """The time that `cdc --verbose` says the models took, their commit included."""
        events = map(json.loads, self.output.splitlines())
        return float(sum(event["seconds"] for event in events if event["event"] == "models updated"))


@dataclass(frozen=True)
class Bench:
    server: Postgres
    folder: Path

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        with self.server.connect() as connection:
            cursor = connection.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def project(self, models: Mapping[str, Any] | None = None) -> None:
        config = {"name": "bench", "sources": {"shop": {"url": self.server.url(), "tables": "*"}}, "models": models}
        (self.folder / "cdc.yaml").write_text(yaml.safe_dump(config))

    def cdc(self, *arguments: str) -> Run:
        return timed([Path(sys.executable).with_name("cdc"), *arguments], self.folder)

    def program(self, name: str, *arguments: str) -> Run:
        """One of PostgreSQL's."""
        return timed([self.server.programs / name, *arguments], self.folder, self.server.environment)

    def check(self, in_source: str, in_warehouse: str) -> None:
        result = Pipeline.from_file(self.folder).query(in_warehouse)
        found = sorted(tuple(row.values()) for row in result.to_pylist())
        if found != (expected := sorted(self.sql(in_source))):
            raise SystemExit(f"The result is wrong, so there is no figure: {found[:3]} is not {expected[:3]}.")

    def check_table(self, table: str, *columns: str) -> None:
        """Compares the row count, and a checksum over the text of the given columns."""
        digest = f"substr(md5(concat_ws('|', {', '.join(columns)})), 1, 12)"
        self.check(
            f"select count(*), sum(('x' || {digest})::bit(48)::bigint) from {table}",
            f"select count(*), sum(('0x' || {digest})::bigint) from shop.{table}",
        )


@contextmanager
def bench() -> Iterator[Bench]:
    with Postgres(max_wal_size="20GB", shared_buffers="1GB") as server, tempfile.TemporaryDirectory() as folder:
        yield Bench(server, Path(folder))


def timed(command: Sequence[str | Path], folder: Path, environment: Mapping[str, str] | None = None) -> Run:
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        output.seek(0)
        if process.returncode:
            raise SystemExit(f"{Path(command[0]).name} failed:\n{output.read()}")
        return Run(seconds, usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10)), output.read())


def peer(program: str, *requirements: str) -> Path:
    """A program from PyPI, in an environment of its own."""
    path = PEERS / program / "bin" / program
    if not path.exists():
        venv.create(PEERS / program, with_pip=True)
        timed([path.with_name("pip"), "install", *requirements], PEERS)
    return path


def report(title: str, seconds: Mapping[str, Sequence[float]], runs: Sequence[Run] = ()) -> None:
    """The first entry is the one that the others are measured against."""
    print(f"\n{title}")
    base = median(next(iter(seconds.values())))
    for name, times in seconds.items():
        spread = f"({min(times):.2f} to {max(times):.2f})"
        print(f"  {name:<42} {median(times):7.2f} s  {spread:<18} {base / median(times):6.2f}x", flush=True)
    if runs:
        print(f"  peak memory of cdc: {max(run.peak_megabytes for run in runs):,.0f} MB")
