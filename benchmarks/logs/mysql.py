"""Draining a backlog from MySQL's binlog, beside ingestr and Debezium. Merely copying the log is the limit."""

import tempfile
from pathlib import Path

from benchmarks.harness import Failed, MySQLBench, Run
from benchmarks.logs import backlogs
from benchmarks.logs.race import Backlog, race
from benchmarks.peers import Peer
from benchmarks.peers.debezium import Debezium
from benchmarks.peers.ingestr import IngestrLog
from benchmarks.results import Absence, Findings

ORDERS = """
    create table orders (id bigint primary key, customer_id int, status text, amount decimal(12, 2), qty int,
        note text, created_at timestamp(6), updated_at timestamp(6))
"""
CHECKED = ("id", "customer_id", "status", "amount", "qty", "note", "created_at", "updated_at")
# pgbench's tables, except that the history has a key, which readers other than ours need.
BANK = """
    create table pgbench_branches (bid int primary key, bbalance int, filler char(88));
    create table pgbench_tellers (tid int primary key, bid int, tbalance int, filler char(84));
    create table pgbench_accounts (aid int primary key, bid int, abalance int, filler char(84));
    create table pgbench_history (hid bigint auto_increment primary key, tid int, bid int, aid int, delta int,
        mtime datetime(6), filler char(22));

    create procedure transact(transactions int, branches int)
    begin
        declare account, teller, branch, amount int;
        repeat
            set account = 1 + floor(rand() * branches * 100000), teller = 1 + floor(rand() * branches * 10),
                branch = 1 + floor(rand() * branches),
                -- Never 0, since an update that changes nothing is not logged.
                amount = (1 + floor(rand() * 5000)) * if(rand() < 0.5, -1, 1);
            start transaction;
            update pgbench_accounts set abalance = abalance + amount where aid = account;
            update pgbench_tellers set tbalance = tbalance + amount where tid = teller;
            update pgbench_branches set bbalance = bbalance + amount where bid = branch;
            insert into pgbench_history (tid, bid, aid, delta, mtime) values (teller, branch, account, amount, now(6));
            commit;
            set transactions = transactions - 1;
        until transactions <= 0 end repeat;
    end
"""
_SEEDED = "set rand_seed1 = 123456789, rand_seed2 = 987654321"


def bulk(bench: MySQLBench, scale: float, repeats: int) -> Findings:
    def write() -> None:
        with bench.server.connect("shop") as connection, connection.cursor() as cursor:
            cursor.execute(_SEEDED)
            for first, last, updated, deleted in backlogs.bulk(scale):
                connection.begin()
                cursor.execute(f"""
                    insert into orders select n, rand() * 100000, 'new', round(rand() * 1000, 2), rand() * 10, md5(n),
                        sysdate(6), sysdate(6)
                    from {_series(first, last)}
                """)
                paid = "status = 'paid', amount = amount + 1, updated_at = sysdate(6)"
                cursor.execute(f"update orders set {paid} where id in {tuple(updated)}")
                cursor.execute(f"delete from orders where id in {tuple(deleted)}")
                connection.commit()

    bench.sql(ORDERS)
    return _drain(bench, Backlog(write, backlogs.bulk_changes(scale), {"orders": CHECKED}), repeats)


def oltp(bench: MySQLBench, scale: float, repeats: int) -> Findings:
    def write() -> None:
        bench.sql(f"{_SEEDED}; call transact({backlogs.oltp_transactions(scale)}, {branches})")

    branches = backlogs.oltp_branches(scale)
    bench.sql(BANK)
    # The filler is not blank as in pgbench, because the binlog would leave it out.
    bench.sql(f"""
        insert into pgbench_branches select n, 0, null from {_series(1, branches)};
        insert into pgbench_tellers select n, ceil(n / 10), 0, null from {_series(1, 10 * branches)};
        insert into pgbench_accounts select n, (n + 99999) div 100000, 0, repeat('x', 84)
        from {_series(1, 100_000 * branches)}
    """)
    return _drain(bench, Backlog(write, backlogs.oltp_changes(scale), backlogs.OLTP_CHECKED), repeats)


class _Mysqlbinlog(Peer):
    name = "mysqlbinlog --raw"

    def __init__(self, bench: MySQLBench) -> None:
        self._bench = bench

    def prepare(self) -> None:
        """It copies whole files, so the backlog begins a new one."""
        self._bench.sql("flush binary logs")
        self._first = self._bench.sql("show binary logs")[-1][0]

    def run(self) -> Run:
        server = self._bench.server
        login = "--host=127.0.0.1", f"--port={server.port}", "--user=root", f"--password={server.password}"
        options = "--read-from-remote-server", "--get-server-public-key", "--raw", "--to-last-log"
        with tempfile.TemporaryDirectory(dir=self._bench.folder) as copies:
            files = f"--result-file={copies}/", self._first
            run = self._bench.program("mysqlbinlog", "--no-defaults", *login, *options, *files)
            copied = sum(path.stat().st_size for path in Path(copies).iterdir())
        logged = sum(size for name, size, _ in self._bench.sql("show binary logs") if name >= self._first)
        if copied != logged:
            raise Failed(f"It copied {copied:,} bytes of {logged:,}.")
        return run


def _drain(bench: MySQLBench, backlog: Backlog, repeats: int) -> Findings:
    """No reader keeps state on the source, so there is nothing to rewind."""

    def write_and_settle() -> None:
        backlog.write()
        # Or else the server would write its dirty pages during the first runs.
        bench.sql(f"flush tables {', '.join(backlog.checked)} for export")

    ingestr = [IngestrLog(bench, backlog)]
    if len(backlog.checked) > 1 and bench.with_peers:
        yield Absence(ingestr.pop().name.partition(",")[0], "Not run: with several tables, it stalls short of the end.")
    peers = *ingestr, Debezium(bench, backlog), _Mysqlbinlog(bench)
    yield from race(bench, backlog._replace(write=write_and_settle), peers, repeats)


def _series(first: int, last: int) -> str:
    numbers = f"select {first} union all select n + 1 from s where n < {last}"
    return f"(with recursive s (n) as ({numbers}) select n from s) series"
