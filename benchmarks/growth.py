"""How time and memory grow: the same work on 1M rows, and on ten times that."""

from benchmarks import commands, orders
from benchmarks.harness import Bench, figures
from benchmarks.results import Findings


def growth(bench: Bench, scale: float, repeats: int) -> Findings:
    for rows in (int(1_000_000 * scale), int(10_000_000 * scale)):
        bench.sql(orders.filled(rows))
        bench.project()
        runs = {"first load": bench.cdc("snapshot")}
        bench.sql("update orders set status = 'paid', amount = amount + 1")
        bench.sql("vacuum orders")
        runs["transaction"] = bench.cdc("run", "--once")
        with bench.server.connect() as connection:
            connection.execute("set synchronous_commit = off")
            for first in range(1, rows, 1000):
                connection.execute("update orders set qty = qty + 1 where id between %s and %s", [first, first + 999])
        bench.sql("vacuum orders")
        runs["backlog"] = bench.cdc("run", "--once")
        runs["verify"] = bench.cdc("verify")
        bench.check_table("orders", *orders.CHECKED)
        bench.check(f"select {3 * rows}", "select count(*) from shop_history.orders")
        for subject, run in runs.items():
            yield from figures(subject, [run], at={"rows": rows})
        yield from commands.at_rest(bench, "orders", repeats, {"rows": rows}, scale)
        bench.cdc("teardown", "--yes")
        (bench.folder / "warehouse.duckdb").unlink()
