"""What every benchmark needs: a server, a project, timed processes, peers, and a check of the result."""

import json
import re
import subprocess
import sys
import tempfile
import venv
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar

import duckdb
import psycopg
import pymysql
import yaml

from benchmarks.results import Absence, Figure
from benchmarks.warehouses import Database, File
from cdc_engine import Pipeline
from cdc_engine.demo.servers import MySQL, Postgres
from cdc_engine.errors import CdcError

PEERS = Path(__file__).parent.parent / ".peers"
CDC = Path(sys.executable).with_name("cdc")
SLOT = "cdc_bench_shop"
_ROOMY = {"max_wal_size": "20GB", "shared_buffers": "1GB"}
Server = TypeVar("Server", Postgres, MySQL)

# A process inherits its parent's peak memory, so a small parent does the measuring.
_MEASURE = """
import resource, signal, subprocess, sys, time
started, process = time.perf_counter(), subprocess.Popen(sys.argv[2:], stderr=subprocess.STDOUT)
signal.signal(signal.SIGALRM, lambda *_: (print(f"Stalled: ended after {sys.argv[1]} s."), process.kill()))
signal.alarm(int(sys.argv[1]))
if status := process.wait():
    print(f"Its exit status was {status}.")
print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
sys.exit(status != 0)
"""


class Failed(Exception):
    """A program failed or its result is wrong. The workload then has no figures, unless the program is a peer."""


FAILURES = (Failed, CdcError, OSError, subprocess.CalledProcessError, duckdb.Error, psycopg.Error, pymysql.MySQLError)


def absence(subject: str, failure: Exception) -> Absence:
    """Results get published, so the reason loses its URLs and the folders of its paths."""
    text = f"{failure.problem} {failure.remedy}" if isinstance(failure, CdcError) else str(failure)
    text = re.sub(r"(?<![\w/])/(?:[^/\s'\"]+/)+", "", re.sub(r"[\w+]+://\S+", "<url>", text))
    return Absence(subject, " ".join(text.split())[-400:])


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_megabytes: float
    """0 if it is not known."""
    output: str

    @property
    def model_seconds(self) -> float:
        """The time that `cdc --verbose` says the models took, their commit included."""
        events = map(json.loads, self.output.splitlines())
        return float(sum(event["seconds"] for event in events if event["event"] == "models updated"))


@dataclass
class AnyBench(ABC, Generic[Server]):
    server: Server
    folder: Path
    closing: ExitStack
    database: Database | None = None
    """The warehouse, if it is on a server."""
    with_peers: bool = True
    _answers: dict[str, list[tuple[Any, ...]]] | None = field(default=None, init=False)

    @cached_property
    def second_server(self) -> Postgres:
        """To write to. The source's log would otherwise grow with each run."""
        return self.closing.enter_context(Postgres(**_ROOMY, wal_level="replica"))

    @property
    def warehouse(self) -> Database | File:
        return self.database or File(self.folder / "warehouse.duckdb")

    @property
    @abstractmethod
    def url(self) -> str: ...

    @abstractmethod
    def sql(self, statement: str) -> list[tuple[Any, ...]]: ...

    @property
    def version(self) -> dict[str, str]:
        return {self.server.title: self.sql("select version()")[0][0].removeprefix("PostgreSQL ").split()[0]}

    @abstractmethod
    def checksums(self, table: str, columns: Sequence[str]) -> tuple[str, str]:
        """An aggregate over the text of the columns, for the source and for DuckDB."""

    def project(self, models: Mapping[str, Any] | None = None) -> None:
        config: dict[str, Any] = {
            "name": "bench",
            "sources": {"shop": {"url": self.url, "tables": "*"}},
            "models": models,
        }
        config["warehouse"] = self.warehouse.setting
        (self.folder / "cdc.yaml").write_text(yaml.safe_dump(config))

    def cdc(self, *arguments: str) -> Run:
        return timed([CDC, *arguments], self.folder)

    def program(self, name: str, *arguments: str) -> Run:
        """One of the server's."""
        return timed([self.server.programs / name, *arguments], self.folder, self.server.environment)

    def check(self, in_source: str, in_warehouse: str) -> None:
        result = Pipeline.from_file(self.folder).query(in_warehouse)
        self.expect(in_source, [tuple(row.values()) for row in result.to_pylist()])

    def check_table(self, table: str, *columns: str) -> None:
        self.check_tables({table: columns})

    def check_tables(self, checked: Mapping[str, Sequence[str]]) -> None:
        in_source, in_copy = self.summaries(checked, on_server=self.database is not None)
        if self.database:
            self.expect(in_source, self.database.sql(in_copy))
        else:
            self.check(in_source, in_copy)

    def summaries(
        self, checked: Mapping[str, Sequence[str]], *, on_server: bool = False, copies: str = "shop.{}"
    ) -> tuple[str, str]:
        """Each table's row count and checksum: in the source, and in a copy in DuckDB or else on a server."""
        in_source, in_copy = [], []
        for table, columns in checked.items():
            own, duckdb = self.checksums(table, columns)
            select = f"select '{table}' as name, count(*) as size, "
            in_source.append(f"{select}{own} from {table}")
            in_copy.append(f"{select}{own if on_server else duckdb} from {copies.format(table)}")
        return " union all ".join(in_source), " union all ".join(in_copy)

    def expect(self, in_source: str, rows: Sequence[tuple[Any, ...]]) -> None:
        answers = {} if self._answers is None else self._answers
        if in_source not in answers:
            answers[in_source] = sorted(self.sql(in_source))
        if (found := sorted(rows)) != (expected := answers[in_source]):
            raise Failed(f"The result is wrong: {found[:3]} is not {expected[:3]}.")

    @contextmanager
    def source_at_rest(self) -> Iterator[None]:
        """Its checksums take longer than the runs, so meanwhile each is computed once."""
        self._answers = {}
        yield
        self._answers = None


class Bench(AnyBench[Postgres]):
    @property
    def url(self) -> str:
        return self.server.url()

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        with self.server.connect() as connection:
            cursor = connection.execute(statement.encode())
            return cursor.fetchall() if cursor.description else []

    def checksums(self, table: str, columns: Sequence[str]) -> tuple[str, str]:
        return f"sum(('x' || {_digest(columns)})::bit(48)::bigint)", _duckdb_checksum(columns)


class MySQLBench(AnyBench[MySQL]):
    @property
    def url(self) -> str:
        return self.server.url("shop")

    def sql(self, statement: str) -> list[tuple[Any, ...]]:
        with self.server.connect("shop") as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            while cursor.nextset():
                pass
            return list(cursor.fetchall())

    def checksums(self, table: str, columns: Sequence[str]) -> tuple[str, str]:
        # The two spell a time differently, so it is compared as a number.
        times = {name for name, kind, *_ in self.sql(f"describe {table}") if kind.startswith(("timestamp", "datetime"))}
        in_source = [f"cast(unix_timestamp({c}) * 1000000 as signed)" if c in times else c for c in columns]
        in_duckdb = [f"epoch_us({c})" if c in times else c for c in columns]
        return f"sum(cast(conv({_digest(in_source)}, 16, 10) as signed))", _duckdb_checksum(in_duckdb)


def _digest(columns: Sequence[str]) -> str:
    return f"substr(md5(concat_ws('|', {', '.join(columns)})), 1, 12)"


def _duckdb_checksum(columns: Sequence[str]) -> str:
    return f"sum(('0x' || {_digest(columns)})::bigint)"


@contextmanager
def bench() -> Iterator[Bench]:
    with Postgres(**_ROOMY) as server, tempfile.TemporaryDirectory() as folder, ExitStack() as closing:
        yield Bench(server, Path(folder), closing)


@contextmanager
def server_bench() -> Iterator[Bench]:
    """With a PostgreSQL warehouse."""
    with bench() as fresh:
        fresh.database = Database(fresh.second_server, "warehouse").create()
        yield fresh


@contextmanager
def mysql_bench() -> Iterator[MySQLBench]:
    server = MySQL(
        innodb_buffer_pool_size="1G",
        innodb_redo_log_capacity="1G",
        default_time_zone="+00:00",
        # No reader pays for TLS, whatever its default, as with PostgreSQL.
        tls_version="",
        # These only shorten the writing of the backlog.
        sync_binlog=0,
        innodb_flush_log_at_trx_commit=0,
        cte_max_recursion_depth=2**32 - 1,
    )
    with server, tempfile.TemporaryDirectory() as folder, ExitStack() as closing:
        with server.connect() as connection:
            connection.query("create database shop")
        yield MySQLBench(server, Path(folder), closing)


def timed(
    command: Sequence[str | Path], folder: Path, environment: Mapping[str, str] | None = None, patience: int = 3600
) -> Run:
    """A program that takes more than `patience` seconds has stalled."""
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        measure: list[str | Path] = [sys.executable, "-I", "-S", "-c", _MEASURE, str(patience), *command]
        done = subprocess.run(measure, cwd=folder, env=environment, stdout=output, stderr=subprocess.PIPE, text=True)
        output.seek(0)
        if done.returncode:
            raise Failed(f"{Path(command[0]).name} failed:\n{output.read() or done.stderr.splitlines()[-1]}")
        seconds, peak = map(float, done.stderr.split()[-2:])
        return Run(seconds, peak / (1 << (20 if sys.platform == "darwin" else 10)), output.read())


def peer(program: str, *requirements: str) -> Path:
    """A program from PyPI, in an environment of its own."""
    return peer_environment(program, *requirements) / "bin" / program


def peer_environment(name: str, *requirements: str) -> Path:
    stamp, wanted = (folder := PEERS / name) / "installed", " ".join(requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(folder, with_pip=True)
        timed([folder / "bin/pip", "install", *requirements], PEERS)
        stamp.write_text(wanted)
    return folder


def figures(
    subject: str,
    runs: Sequence[Run],
    *,
    work: int = 0,
    models: Sequence[float] = (),
    at: Mapping[str, float | str] | None = None,
) -> Iterator[Figure]:
    """With `work`, which counts rows or changes, also a rate. `models` has the seconds that those alone took."""
    yield Figure(subject, "time", "s", [run.seconds for run in runs], at or {})
    if models:
        yield Figure(subject, "models alone", "s", models, at or {})
    if work:
        yield Figure(subject, "rate", "rows/s", [work / run.seconds for run in runs], at or {})
    if peaks := [run.peak_megabytes for run in runs if run.peak_megabytes]:
        yield Figure(subject, "peak memory", "MB", peaks, at or {})
