"""Draining a backlog from PostgreSQL's log, and the first load, each beside its own reader with no sink."""

import time
from collections.abc import Callable
from functools import cached_property

from benchmarks import backlogs
from benchmarks.harness import SLOT, Bench, Run, report
from benchmarks.peers.debezium import Debezium
from benchmarks.peers.ingestr import IngestrToPostgres
from benchmarks.race import Checked, Peer, race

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
    def write() -> None:
        with bench.server.connect() as connection:
            connection.execute("set synchronous_commit = off; set enable_seqscan = off; select setseed(0.5)")
            for first, last, updated, deleted in backlogs.bulk(scale):
                connection.execute(
                    f"""{NEW_ORDERS.format(first=first, last=last)};
                    update orders set status = 'paid', amount = amount + 1, updated_at = clock_timestamp()
                    where id = any(array{updated});
                    delete from orders where id = any(array{deleted})""".encode()
                )

    bench.sql(ORDERS)
    checked = {"orders": (*CHECKED, "updated_at at time zone 'UTC'")}
    _drain(bench, "bulk", write, backlogs.bulk_changes(scale), checked, repeats)


def oltp(bench: Bench, scale: float, repeats: int) -> None:
    def write() -> None:
        each = f"--transactions={backlogs.oltp_transactions(scale) // 2}"
        options = "--no-vacuum", "--client=2", "--protocol=prepared", "--random-seed=1", each
        bench.program("pgbench", *options, f"{bench.url}?options=-csynchronous_commit%3Doff")

    bench.program("pgbench", "--initialize", f"--scale={backlogs.oltp_branches(scale)}", bench.url)
    bench.sql("alter table pgbench_history replica identity full")
    _drain(bench, "oltp", write, backlogs.oltp_changes(scale), backlogs.OLTP_CHECKED, repeats)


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


class _Recvlogical(Peer):
    name = "pg_recvlogical to /dev/null"

    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    @cached_property
    def _end(self) -> str:
        """Taken once, so that every run has the same."""
        return str(self._bench.sql("select pg_current_wal_lsn()")[0][0])

    def drain(self, changes: int) -> Run:
        target = f"--dbname={self._bench.url}", f"--slot={SLOT}", f"--endpos={self._end}"
        sink = "--file=/dev/null", "--fsync-interval=0"
        plugin = "-oproto_version=1", f"-opublication_names={SLOT}"
        return self._bench.program("pg_recvlogical", "--start", *target, *sink, *plugin)


def _drain(bench: Bench, name: str, write: Callable[[], None], changes: int, checked: Checked, repeats: int) -> None:
    """Every run starts from a copy of the same slot."""

    def write_and_settle() -> None:
        write()
        bench.sql(f"select pg_copy_logical_replication_slot('{SLOT}', 'backlog')")
        bench.sql("vacuum analyze")
        bench.sql("checkpoint")

    def rewind() -> None:
        while bench.sql("select from pg_replication_slots where active"):
            time.sleep(0.05)
        bench.sql(f"select pg_drop_replication_slot('{SLOT}'), pg_copy_logical_replication_slot('backlog', '{SLOT}')")

    peers = [IngestrToPostgres(bench, checked)] if bench.database else [_Recvlogical(bench), Debezium(bench)]
    name += " into PostgreSQL" if bench.database else ""
    race(bench, name, peers, write_and_settle, changes, checked, repeats, rewind)
