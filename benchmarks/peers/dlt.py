"""dlt, loading a table into DuckDB with its fastest back end."""

import shutil
from collections.abc import Sequence

from benchmarks import peers
from benchmarks.harness import Bench, Run, peer, timed
from benchmarks.peers import Peer
from benchmarks.warehouses import File

VERSION = "1.31.0"
_LOAD = """
import sys, dlt
from dlt.sources.sql_database import sql_table
url, table = sys.argv[1:]
source = sql_table(
    url.replace("postgresql", "postgresql+psycopg2", 1), table, backend="connectorx", chunk_size=100_000,
    reflection_level="full_with_precision", backend_kwargs={"conn": url},
)
dlt.pipeline("peer", destination=dlt.destinations.duckdb("copy.duckdb"), dataset_name="shop").run(source)
"""


class Dlt(Peer):
    name = f"dlt {VERSION}"

    def __init__(self, bench: Bench, table: str, checked: Sequence[str]) -> None:
        self._bench, self._table, self._checked, self._folder = bench, table, checked, bench.folder / "dlt"

    def prepare(self) -> None:
        needs = f"dlt[duckdb,parquet]=={VERSION}", "sqlalchemy==2.1.10", "connectorx==0.4.6", "psycopg2-binary==2.9.13"
        self._python = peer("dlt", *needs).with_name("python")

    def run(self) -> Run:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        arguments = "-I", "-c", _LOAD, self._bench.url, self._table
        run = timed([self._python, *arguments], self._folder, peers.environment(self._folder))
        in_source, in_copy = self._bench.summaries({self._table: self._checked})
        self._bench.expect(in_source, File(self._folder / "copy.duckdb").sql(in_copy))
        return run
