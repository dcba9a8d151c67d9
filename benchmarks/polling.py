"""What one poll costs a running replicator, as the table and the number of changes grow."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from queue import SimpleQueue

import yaml

from benchmarks import orders
from benchmarks.harness import Bench
from benchmarks.replicator import Event, replicating
from benchmarks.results import Figure, Findings

TIMESTAMP = {"capture": "timestamp", "cursor": "updated_at", "sweep": "1d"}


def poll(bench: Bench, scale: float, repeats: int) -> Findings:
    for rows in (int(1_000_000 * scale), int(10_000_000 * scale)):
        bench.sql(orders.filled(rows))
        bench.sql("update orders set updated_at = now() where id = 1; create index on orders (updated_at)")
        bench.sql("vacuum analyze orders")
        with _polls(bench, TIMESTAMP) as polls:
            yield Figure("timestamp, with a sweep", "time", "s", [next(polls)["seconds"]], {"rows": rows})
            for changes in (0, 1000, 100_000):
                yield from _measure(bench, polls, "timestamp", rows, min(changes, rows // 10), repeats)
        with _polls(bench, {"capture": "compare"}) as polls:
            for changes in (0, 100):
                yield from _measure(bench, polls, "compare", rows, changes, repeats)


def _measure(bench: Bench, polls: Iterator[Event], title: str, rows: int, changes: int, repeats: int) -> Findings:
    measured = []
    for repeat in range(repeats):
        if changes:
            picks = f"select generate_series({repeat + 1}, {rows}, {rows // changes})"
            bench.sql(f"update orders set qty = qty + 1, updated_at = clock_timestamp() where id in ({picks})")
        # Polls that look at the last seconds again are not the ones to be timed, and are waited out.
        measured.append(next(each for each in polls if each["changed"] == changes and (changes or each["rows"] < 10)))
        next(each for each in polls if each["rows"] < 10)
    for measure, unit, field in (("time", "s", "seconds"), ("read", "rows", "rows")):
        yield Figure(f"{title}, {changes:,} changes", measure, unit, [each[field] for each in measured], {"rows": rows})


@contextmanager
def _polls(bench: Bench, options: Mapping[str, str]) -> Iterator[Iterator[Event]]:
    """What the replicator logs of each, after a first load."""
    source = {"url": bench.url, "tables": {"orders": {**options, "every": "1s"}}}
    (bench.folder / "cdc.yaml").write_text(yaml.safe_dump({"name": "bench", "sources": {"shop": source}}))
    (bench.folder / "warehouse.duckdb").unlink(missing_ok=True)
    bench.cdc("snapshot")
    time.sleep(5)
    bench.cdc("run", "--once")
    events = SimpleQueue[Event]()
    with replicating(bench.folder, events.put) as replicator:

        def next_event() -> Event:
            replicator.wait_until(lambda: not events.empty())
            return events.get()

        yield (event for event in iter(next_event, None) if event["event"] == "table read")
    bench.check_table("orders", *orders.CHECKED)
