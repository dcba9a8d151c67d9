"""ingestr, which keeps no history. Its licence lets us run it, but is not open."""

from pathlib import Path

from benchmarks import peers
from benchmarks.harness import PEERS, SLOT, Bench, Failed, MySQLBench, Run, peer, timed
from benchmarks.logs.race import Backlog
from benchmarks.peers import Checked, Peer, patience
from benchmarks.warehouses import Database, File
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


class _Ingestr(Peer):
    name = f"ingestr {VERSION}"

    def __init__(self, bench: Bench | MySQLBench, checked: Checked) -> None:
        self._bench, self._checked, self._folder = bench, checked, bench.folder / "ingestr"
        self._copy: Database | File = File(self._folder / "copy.duckdb")

    def prepare(self) -> None:
        self._program, self._library = peer("ingestr", f"ingestr=={VERSION}"), _libduckdb()
        self._folder.mkdir()
        (self._folder / "duckdb.toml").write_text(_MANIFEST.format(library=self._library))
        self._rows = sum(self._bench.sql(f"select count(*) from {table}")[0][0] for table in self._checked)

    def _ingest(self, source: str, rows: int) -> Run:
        match list(self._checked):
            case [table]:
                schema = "shop" if isinstance(self._bench, MySQLBench) else "public"
                what = [f"--source-uri={source}", f"--source-table={schema}.{table}", f"--dest-table=shop.{table}"]
            case _:
                what = [f"--source-uri={source}{'&' if '?' in source else '?'}dest_schema=shop"]
        destination = self._copy.setting if isinstance(self._copy, Database) else "duckdb:///copy.duckdb"
        options = f"--dest-uri={destination}", "--yes", "--progress=log", "--no-load-timestamp"
        driver = {"ADBC_DRIVER_PATH": str(self._folder), "LD_LIBRARY_PATH": str(self._library.parent)}
        environment = peers.environment(self._folder) | driver
        return timed([self._program, "ingest", *what, *options], self._folder, environment, patience(rows))

    def _check(self, where: str = "true") -> None:
        on_server, copies = isinstance(self._copy, Database), f"shop.{{}} where {where}"
        in_source, in_copy = self._bench.summaries(self._checked, on_server=on_server, copies=copies)
        self._bench.expect(in_source, self._copy.sql(in_copy))


class IngestrLoad(_Ingestr):
    """A plain copy, into DuckDB."""

    def run(self) -> Run:
        (self._folder / "copy.duckdb").unlink(missing_ok=True)
        run = self._ingest(self._bench.url, self._rows)
        self._check()
        return run


class IngestrLog(_Ingestr):
    """Merges a backlog into DuckDB; or into PostgreSQL, if we do or there are several tables, with which it stalls."""

    def __init__(self, bench: Bench | MySQLBench, backlog: Backlog) -> None:
        super().__init__(bench, backlog.checked)
        self._changes, self._has_slot = backlog.changes, isinstance(bench, Bench)
        self._source = bench.url.replace("mysql", "mysql+cdc", 1)
        self._on_server = bool(bench.database) or len(backlog.checked) > 1
        self.name += ", into PostgreSQL" if self._on_server else ""
        if self._has_slot:
            self._source = f"{bench.url.replace('postgresql', 'postgres+cdc', 1)}?publication={SLOT}&slot=ingestr"

    def prepare(self) -> None:
        """Its first run loads the tables, and records a position in its warehouse."""
        super().prepare()
        if self._on_server:
            self._copy = Database(self._bench.second_server, "ingestr").create()
            self._copy.sql("create schema shop")
        self._ingest(self._source, self._rows)
        self._copy.save()
        if self._has_slot:
            self._bench.sql("select pg_copy_logical_replication_slot('ingestr', 'start')")

    def run(self) -> Run:
        self._copy.restore()
        if self._has_slot:
            self._bench.sql(
                "select pg_drop_replication_slot('ingestr'), pg_copy_logical_replication_slot('start', 'ingestr')"
            )
        run = self._ingest(self._source, self._changes)
        self._check("not _cdc_deleted")
        if all(self._copy.sql(f"select count(distinct _cdc_lsn) from shop.{t}") == [(1,)] for t in self._checked):
            raise Failed("It loaded the tables afresh, rather than read the log.")
        return run


def _libduckdb() -> Path:
    """Given none, it would download a driver itself."""
    prefix = PEERS / "libduckdb"
    return cache.obtain(
        "libduckdb",
        lambda: next(prefix.glob("lib/libduckdb.*"), None),
        lambda: cache.from_conda_forge(prefix, ["libduckdb=1.5.1"]),
        remedy="Install micromamba to fetch it.",
    )
