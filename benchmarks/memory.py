"""Peak memory for a first load, one transaction and a backlog, at 1M rows and at ten times that."""

from benchmarks.capture import CHECKED, NEW_ORDERS, ORDERS
from benchmarks.harness import Bench


def memory(bench: Bench, scale: float, repeats: int) -> None:
    peaks: dict[str, list[float]] = {"first load": [], "one transaction that updates every row": [], "backlog": []}
    for rows in (int(1_000_000 * scale), int(10_000_000 * scale)):
        bench.sql(f"{ORDERS}; {NEW_ORDERS.format(first=1, last=rows)}")
        bench.project()
        runs = [bench.cdc("snapshot")]
        bench.sql("update orders set status = 'paid', amount = amount + 1")
        runs.append(bench.cdc("run", "--once"))
        with bench.server.connect() as connection:
            for first in range(1, rows, 1000):
                connection.execute("update orders set qty = qty + 1 where id between %s and %s", [first, first + 999])
        runs.append(bench.cdc("run", "--once"))
        bench.check_table("orders", *CHECKED)
        bench.check(f"select {3 * rows}", "select count(*) from shop_history.orders")
        for work, run in zip(peaks, runs, strict=True):
            peaks[work].append(run.peak_megabytes)
        bench.cdc("teardown", "--yes")
        bench.sql("drop table orders")
        (bench.folder / "warehouse.duckdb").unlink()
    print(f"\nmemory: peak at {int(1_000_000 * scale):,} rows, and at ten times that")
    for work, (small, large) in peaks.items():
        print(f"  {work:<42} {small:5,.0f} MB {large:5,.0f} MB {large / small:6.2f}x")
