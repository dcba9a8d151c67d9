"""ingestr, merging changes into DuckDB or PostgreSQL with no history. Its licence lets us run it, but is not open."""

import shutil
from pathlib import Path

import duckdb

from benchmarks import peers
from benchmarks.harness import PEERS, SLOT, Bench, Failed, MySQLBench, Run, peer, timed
from benchmarks.race import Checked, Peer, patience
from benchmarks.warehouses import Database
from cdc_engine.demo.servers import cache

# The last version whose wheel holds the program.
VERSION = "1.1.22"
_MANIFEST = """
manifest_version = 1
name = "DuckDB"
[Driver]
entrypoint = "duckdb_adbc_init"
shared = "{library}"
"""


class Ingestr(Peer):
    name = f"ingestr {VERSION}"

    def __init__(self, bench: MySQLBench, checked: Checked) -> None:
        self._bench, self._checked, self._folder = bench, checked, bench.folder / "ingestr"
        self._warehouse, self._start = self._folder / "copy.duckdb", self._folder / "start"

    def prepare(self) -> None:
        """Its first run loads the tables, and records a position in its warehouse."""
        self._program, self._library = peer("ingestr", f"ingestr=={VERSION}"), _libduckdb()
        self._folder.mkdir()
        (self._folder / "duckdb.toml").write_text(_MANIFEST.format(library=self._library))
        self._run(sum(self._bench.sql(f"select count(*) from {table}")[0][0] for table in self._checked))
        shutil.copy(self._warehouse, self._start)

    def drain(self, changes: int) -> Run:
        shutil.copy(self._start, self._warehouse)
        run = self._run(changes)
        try:
            with duckdb.connect(self._warehouse, read_only=True) as copy:
                for table, columns in self._checked.items():
                    in_source, in_copy = self._bench.table_queries(table, columns)
                    self._bench.expect(in_source, copy.sql(f"{in_copy} where not _cdc_deleted").fetchall())
        except duckdb.Error as error:
            raise Failed(f"Its result cannot be read: {error}") from error
        return run

    def _run(self, rows: int) -> Run:
        source = self._bench.url.replace("mysql", "mysql+cdc", 1)
        match list(self._checked):
            case [table]:
                what = [f"--source-uri={source}", f"--source-table=shop.{table}", f"--dest-table=shop.{table}"]
            case _:
                what = [f"--source-uri={source}?dest_schema=shop"]
        options = f"--dest-uri=duckdb:///{self._warehouse.name}", "--yes", "--progress=log", "--no-load-timestamp"
        driver = {"ADBC_DRIVER_PATH": str(self._folder), "LD_LIBRARY_PATH": str(self._library.parent)}
        environment = peers.environment(self._folder) | driver
        return timed([self._program, "ingest", *what, *options], self._folder, environment, patience(rows))


class IngestrToPostgres(Peer):
    name = Ingestr.name

    def __init__(self, bench: Bench, checked: Checked) -> None:
        assert bench.database
        self._bench, self._checked, self._copy = bench, checked, Database(bench.database.server, "ingestr")

    def prepare(self) -> None:
        self._program = peer("ingestr", f"ingestr=={VERSION}")
        self._copy.create().sql("create schema shop")
        self._run(sum(self._bench.sql(f"select count(*) from {table}")[0][0] for table in self._checked))
        self._copy.save()
        self._bench.sql("select pg_copy_logical_replication_slot('ingestr', 'ingestr_start')")

    def drain(self, changes: int) -> Run:
        self._copy.restore()
        self._bench.sql(
            "select pg_drop_replication_slot('ingestr'), pg_copy_logical_replication_slot('ingestr_start', 'ingestr')"
        )
        run = self._run(changes)
        for table, columns in self._checked.items():
            in_source = self._bench.table_queries(table, columns)[0]
            in_copy = in_source.replace(f"from {table}", f"from shop.{table} where not _cdc_deleted")
            self._bench.expect(in_source, self._copy.sql(in_copy))
        if all(self._copy.sql(f"select count(distinct _cdc_lsn) from shop.{t}") == [(1,)] for t in self._checked):
            raise Failed("It loaded the tables afresh, rather than read the log.")
        return run

    def _run(self, rows: int) -> Run:
        source = f"{self._bench.url.replace('postgresql', 'postgres+cdc', 1)}?publication={SLOT}&slot=ingestr"
        match list(self._checked):
            case [table]:
                what = [f"--source-uri={source}", f"--source-table=public.{table}", f"--dest-table=shop.{table}"]
            case _:
                what = [f"--source-uri={source}&dest_schema=shop"]
        options = f"--dest-uri={self._copy.setting}", "--yes", "--progress=log", "--no-load-timestamp"
        folder = self._bench.folder
        return timed([self._program, "ingest", *what, *options], folder, peers.environment(folder), patience(rows))


def _libduckdb() -> Path:
    """Given none, it would download a driver itself."""
    prefix = PEERS / "libduckdb"
    return cache.obtain(
        "libduckdb",
        lambda: next(prefix.glob("lib/libduckdb.*"), None),
        lambda: cache.from_conda_forge(prefix, ["libduckdb=1.5.1"]),
        remedy="Install micromamba to fetch it.",
    )
