"""The first load of 10M orders from PostgreSQL into DuckDB."""

from benchmarks import orders
from benchmarks.harness import Bench, figures
from benchmarks.peers import Field
from benchmarks.peers.dlt import Dlt
from benchmarks.peers.ingestr import IngestrLoad
from benchmarks.peers.postgres import BinaryCopy
from benchmarks.results import Findings


def snapshot(bench: Bench, scale: float, repeats: int) -> Findings:
    rows = int(10_000_000 * scale)
    for statement in (orders.filled(rows), "vacuum analyze orders", "checkpoint"):
        bench.sql(statement)
    bench.project()
    checked = {"orders": orders.CHECKED}
    peers = IngestrLoad(bench, checked), Dlt(bench, "orders", orders.CHECKED), BinaryCopy(bench, "orders")
    field, ours = Field(peers if bench.with_peers else ()), []
    with bench.source_at_rest():
        for _ in range(repeats):
            field.run()
            ours.append(bench.cdc("snapshot"))
            bench.check_tables(checked)
            bench.cdc("teardown", "--yes")
            (bench.folder / "warehouse.duckdb").unlink()
    yield from figures("cdc", ours, work=rows)
    yield from field.findings(work=rows)
