"""Four backlogs in PostgreSQL's log."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import yaml

from benchmarks import commands, orders
from benchmarks.harness import SLOT, Bench
from benchmarks.logs import backlogs, wide
from benchmarks.logs.race import Backlog, Star, race
from benchmarks.peers import Peer
from benchmarks.peers.debezium import Debezium
from benchmarks.peers.ingestr import IngestrLog
from benchmarks.peers.postgres import Recvlogical, Subscription
from benchmarks.replicator import wait_until
from benchmarks.results import Findings

MANY_TABLES, MANY_ROWS = 200, 1000
_STARS = yaml.safe_load(Path(__file__).with_name("stars.yaml").read_text())
_CUSTOMERS = """
    create table customers (id int primary key, name text, city text);
    insert into customers select id, 'Customer ' || id, 'City ' || id % 1000 from generate_series(0, 100000) id
"""
_QUICK_WRITES = "set synchronous_commit = off; set enable_seqscan = off; set jit = off; select setseed(0.5)"


def bulk(bench: Bench, scale: float, repeats: int) -> Findings:
    bench.sql(f"{orders.ORDERS}; {_CUSTOMERS}")
    update = "update orders set status = 'paid', amount = amount + 1, updated_at = clock_timestamp()"
    write = partial(_write_bulk, bench, scale, "orders", orders.NEW_ORDERS, update)
    totals = "select city, sum(amount) from orders join customers c on c.id = customer_id group by 1"
    backlog = Backlog(write, backlogs.bulk_changes(scale), {"orders": orders.CHECKED}, Star(_STARS["bulk"], totals))
    return _drain(bench, backlog, [Recvlogical, Debezium], repeats)


def oltp(bench: Bench, scale: float, repeats: int) -> Findings:
    def write() -> None:
        each = f"--transactions={backlogs.oltp_transactions(scale) // 2}"
        options = "--no-vacuum", "--client=2", "--protocol=prepared", "--random-seed=1", each
        bench.program("pgbench", *options, f"{bench.url}?options=-csynchronous_commit%3Doff")

    bench.program("pgbench", "--initialize", f"--scale={backlogs.oltp_branches(scale)}", bench.url)
    bench.sql("alter table pgbench_history replica identity full")
    totals = "select t.bid, sum(delta) from pgbench_history join pgbench_tellers t using (tid) group by 1"
    backlog = Backlog(write, backlogs.oltp_changes(scale), backlogs.OLTP_CHECKED, Star(_STARS["oltp"], totals))
    return _drain(bench, backlog, [Recvlogical, Debezium], repeats)


def wide_rows(bench: Bench, scale: float, repeats: int) -> Findings:
    """200,000 changes, mixed as in `bulk`."""
    bench.sql(wide.TABLE)
    share = max(scale / 10, 0.001)
    write = partial(_write_bulk, bench, share, "wide", wide.INSERT, wide.UPDATE)
    backlog = Backlog(write, backlogs.bulk_changes(share), {"wide": wide.CHECKED})
    return _drain(bench, backlog, [Subscription, IngestrLog], repeats)


def many_tables(bench: Bench, scale: float, repeats: int) -> Findings:
    """1M changes to 200 tables of 1,000 orders. A transaction makes 20 to one table: 2 rows come, 2 go, 16 change."""
    names, transactions = [f"orders_{n}" for n in range(MANY_TABLES)], int(50_000 * scale)

    def write() -> None:
        random, oldest = np.random.default_rng(1), dict.fromkeys(names, 1)
        with bench.server.connect() as connection:
            connection.execute(_QUICK_WRITES)
            for name in random.choice(names, transactions):
                first, oldest[name] = oldest[name], oldest[name] + 2
                new = orders.NEW_ORDERS.format(first=first + MANY_ROWS, last=first + MANY_ROWS + 1)
                picks = first + 2 + random.choice(MANY_ROWS - 2, 16, replace=False)
                statements = f"""{new}; delete from orders where id in ({first}, {first + 1});
                    update orders set qty = qty + 1, updated_at = clock_timestamp()
                    where id = any(array{picks.tolist()})"""
                connection.execute(statements.replace("orders", name).encode())

    bench.sql(";".join(orders.filled(MANY_ROWS).replace("orders", name) for name in names))
    backlog = Backlog(write, 20 * transactions, dict.fromkeys(names, orders.CHECKED))
    yield from _drain(bench, backlog, [Subscription, IngestrLog], repeats)
    yield from commands.at_rest(bench, names[0], repeats, {}, scale)


def _write_bulk(bench: Bench, scale: float, table: str, insert: str, update: str) -> None:
    with bench.server.connect() as connection:
        connection.execute(_QUICK_WRITES)
        for first, last, updated, deleted in backlogs.bulk(scale):
            connection.execute(
                f"""{insert.format(first=first, last=last)};
                {update} where id = any(array{updated}); delete from {table} where id = any(array{deleted})""".encode()
            )


def _drain(bench: Bench, backlog: Backlog, peers: Sequence[Callable[[Bench, Backlog], Peer]], repeats: int) -> Findings:
    """Every run starts from a copy of the same slot."""

    def write_and_settle() -> None:
        backlog.write()
        bench.sql(f"select pg_copy_logical_replication_slot('{SLOT}', 'backlog')")
        bench.sql("vacuum analyze")
        bench.sql("checkpoint")

    def rewind() -> None:
        wait_until(lambda: not bench.sql("select from pg_replication_slots where active"), "The slot was not let go")
        bench.sql(f"select pg_drop_replication_slot('{SLOT}'), pg_copy_logical_replication_slot('backlog', '{SLOT}')")

    if bench.database:
        peers, backlog = [IngestrLog], backlog._replace(star=None)
    made = [peer(bench, backlog) for peer in peers]
    return race(bench, backlog._replace(write=write_and_settle), made, repeats, rewind)
