"""What a batch costs in Trino, by its size."""

import yaml

from benchmarks import orders
from benchmarks.harness import Bench, figures
from benchmarks.results import Findings
from cdc_engine.demo.servers.trino import Trino


def trino(bench: Bench, scale: float, repeats: int) -> Findings:
    rows = int(1_000_000 * scale)
    bench.sql(orders.filled(rows))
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
    for subject, each in runs.items():
        yield from figures(subject, each)
