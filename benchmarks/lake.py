"""What a batch costs in Trino, by its size."""

import yaml

from benchmarks.capture import NEW_ORDERS, ORDERS
from benchmarks.harness import Bench, report
from cdc_engine.demo.servers.trino import Trino


def trino(bench: Bench, scale: float, repeats: int) -> None:
    rows = int(1_000_000 * scale)
    bench.sql(f"{ORDERS}; {NEW_ORDERS.format(first=1, last=rows)}")
    with Trino() as cluster:
        config = {"name": "bench", "warehouse": cluster.url, "sources": {"shop": {"url": bench.url, "tables": "*"}}}
        (bench.folder / "cdc.yaml").write_text(yaml.safe_dump(config))
        runs = {"the first load": [bench.cdc("snapshot")]}
        for changes in (0, rows // 1000, rows // 4):
            for _ in range(repeats):
                bench.sql(f"update orders set qty = qty + 1 where id <= {changes}")
                runs.setdefault(f"cdc run --once, {changes:,} updates", []).append(bench.cdc("run", "--once"))
            summary = "select count(*), sum(qty), sum(amount) from {}"
            bench.check(summary.format("orders"), summary.format("shop.orders"))
    report(f"trino: {rows:,} rows", {name: [run.seconds for run in each] for name, each in runs.items()})
