"""Draining a backlog from the log, and the first load, each beside PostgreSQL's own reader with no sink."""

import shutil
import time

import numpy as np

from benchmarks.harness import SLOT, Bench, Run, report

ORDERS = """
    create table orders (id bigint primary key, customer_id int, status text, amount numeric(12, 2), qty int,
        note text, created_at timestamptz, updated_at timestamptz)
"""
NEW_ORDERS = """
    insert into orders select id, random() * 100000, 'new', random() * 1000, random() * 10, md5(id::text),
        clock_timestamp(), clock_timestamp()
    from generate_series({first}, {last}) id
"""
CHECKED = ("id", "customer_id", "status", "amount", "qty", "note", "created_at at time zone 'UTC'")


def bulk(bench: Bench, scale: float, repeats: int) -> None:
    """2M changes in transactions of 1,000: 60% inserts, 30% updates and 10% deletes, of random live rows."""
    bench.sql(ORDERS)
    bench.project()
    bench.cdc("snapshot")
    transactions, random = int(2000 * scale), np.random.default_rng(1)
    live, count = np.empty(600 * transactions, np.int64), 0
    with bench.server.connect() as connection:
        connection.execute("set synchronous_commit = off; set enable_seqscan = off; select setseed(0.5)")
        for first in range(0, 600 * transactions, 600):
            live[count : count + 600] = np.arange(first, first + 600)
            count += 600
            picks = random.choice(count, 400, replace=False)
            connection.execute(
                f"""{NEW_ORDERS.format(first=first, last=first + 599)};
                update orders set status = 'paid', amount = amount + 1, updated_at = clock_timestamp()
                where id = any(array{live[picks[:300]].tolist()});
                delete from orders where id = any(array{live[picks[300:]].tolist()})""".encode()
            )
            for pick in sorted(picks[300:], reverse=True):
                count -= 1
                live[pick] = live[count]
    _drain(bench, "bulk", 1000 * transactions, repeats, {"orders": (*CHECKED, "updated_at at time zone 'UTC'")})


def oltp(bench: Bench, scale: float, repeats: int) -> None:
    """1M changes from pgbench's TPC-B-like transaction, which makes four changes in four tables."""
    url = bench.server.url()
    bench.program("pgbench", "--initialize", "--scale=10", url)
    bench.sql("alter table pgbench_history replica identity full")
    bench.project()
    bench.cdc("snapshot")
    transactions = int(125_000 * scale)
    options = "--no-vacuum", "--client=2", "--protocol=prepared", "--random-seed=1", f"--transactions={transactions}"
    bench.program("pgbench", *options, f"{url}?options=-csynchronous_commit%3Doff")
    checked = {"pgbench_accounts": ("aid", "abalance"), "pgbench_history": ("aid", "delta", "mtime")}
    _drain(bench, "oltp", 8 * transactions, repeats, checked | {"pgbench_branches": ("bid", "bbalance")})


def snapshot(bench: Bench, scale: float, repeats: int) -> None:
    """The first load of 10M orders."""
    rows = int(10_000_000 * scale)
    bench.sql(f"{ORDERS}; {NEW_ORDERS.format(first=1, last=rows)}")
    bench.sql("vacuum analyze orders")
    bench.sql("checkpoint")
    bench.project()
    theirs, ours = [], []
    for _ in range(repeats):
        copy = "copy orders to stdout (format binary)"
        theirs.append(bench.program("psql", "--no-psqlrc", "-o", "/dev/null", "-c", copy, bench.server.url()).seconds)
        ours.append(bench.cdc("snapshot"))
        bench.check_table("orders", *CHECKED)
        bench.cdc("teardown", "--yes")
        (bench.folder / "warehouse.duckdb").unlink()
    times = {"psql, binary COPY to /dev/null": theirs, "cdc snapshot": [run.seconds for run in ours]}
    report(f"snapshot: {rows:,} rows", times, ours)


def _drain(bench: Bench, name: str, changes: int, repeats: int, checked: dict[str, tuple[str, ...]]) -> None:
    """Every run starts from a copy of the same slot, and ours from a copy of the same warehouse."""
    warehouse, start = bench.folder / "warehouse.duckdb", bench.folder / "start"
    shutil.copy(warehouse, start)
    bench.sql(f"select pg_copy_logical_replication_slot('{SLOT}', 'backlog')")
    bench.sql("vacuum analyze")
    bench.sql("checkpoint")
    ((end,),) = bench.sql("select pg_current_wal_lsn()")
    options = "--start", "--file=/dev/null", "--fsync-interval=0", "-oproto_version=1", f"-opublication_names={SLOT}"
    theirs, ours = [], list[Run]()
    for _ in range(repeats):
        _rewind(bench)
        target = f"--dbname={bench.server.url()}", f"--slot={SLOT}", f"--endpos={end}"
        theirs.append(bench.program("pg_recvlogical", *target, *options).seconds)
        _rewind(bench)
        shutil.copy(start, warehouse)
        ours.append(bench.cdc("run", "--once"))
        for table, columns in checked.items():
            bench.check_table(table, *columns)
        bench.check(f"select {changes}", "select sum(rows_read) from _cdc.batches where batch_id > 1")
    times = {"pg_recvlogical to /dev/null": theirs, "cdc run --once": [run.seconds for run in ours]}
    report(f"{name}: {changes:,} changes", times, ours)


def _rewind(bench: Bench) -> None:
    while bench.sql("select from pg_replication_slots where active"):
        time.sleep(0.05)
    bench.sql(f"select pg_drop_replication_slot('{SLOT}'), pg_copy_logical_replication_slot('backlog', '{SLOT}')")
