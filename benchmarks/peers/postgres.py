"""PostgreSQL's own readers."""

import time
from functools import cached_property

from benchmarks.harness import SLOT, Bench, Failed, Run
from benchmarks.logs.race import Backlog
from benchmarks.peers import Peer, patience
from benchmarks.warehouses import Database


class BinaryCopy(Peer):
    name = "binary COPY to /dev/null"

    def __init__(self, bench: Bench, table: str) -> None:
        self._bench, self._copy = bench, f"copy {table} to stdout (format binary)"

    def run(self) -> Run:
        return self._bench.program("psql", "--no-psqlrc", "-o", "/dev/null", "-c", self._copy, self._bench.url)


class _SlotReader(Peer):
    def __init__(self, bench: Bench, backlog: Backlog) -> None:
        self._bench, self._backlog = bench, backlog

    @cached_property
    def _end(self) -> str:
        """Taken once, so that every run has the same."""
        return str(self._bench.sql("select pg_current_wal_lsn()")[0][0])


class Recvlogical(_SlotReader):
    name = "pg_recvlogical to /dev/null"

    def run(self) -> Run:
        target = f"--dbname={self._bench.url}", f"--slot={SLOT}", f"--endpos={self._end}"
        sink = "--file=/dev/null", "--fsync-interval=0"
        plugin = "-oproto_version=1", f"-opublication_names={SLOT}"
        return self._bench.program("pg_recvlogical", "--start", *target, *sink, *plugin)


class Subscription(_SlotReader):
    """Logical replication into a second server, which keeps no history and does not wait for its disk."""

    name = "PostgreSQL's own subscription"

    def prepare(self) -> None:
        bench, self._copy = self._bench, Database(self._bench.second_server, "subscriber").create()
        bench.program("pg_dump", "--no-publications", "--file=start.sql", bench.url)
        bench.program("psql", "--no-psqlrc", "--quiet", "--file=start.sql", self._copy.setting)
        self._copy.save()

    def run(self) -> Run:
        """The time runs from when its worker has connected, which the server may put off for seconds."""
        is_done = f"select from pg_stat_subscription where latest_end_lsn >= '{self._end}'"
        self._copy.restore()
        with self._copy.server.connect(self._copy.name) as connection:
            connection.execute(
                f"""create subscription peer connection '{self._bench.url}' publication {SLOT}
                with (create_slot = false, slot_name = '{SLOT}', copy_data = false, binary = true)""".encode()
            )
            try:
                started = self._await("select from pg_stat_subscription where pid is not null")
                ended = self._await(is_done)
            finally:
                for step in ("alter subscription peer disable", "alter subscription peer set (slot_name = none)"):
                    connection.execute(step.encode())
                connection.execute("drop subscription peer")
        in_source, _ = self._bench.summaries(self._backlog.checked)
        self._bench.expect(in_source, self._copy.sql(in_source))
        return Run(ended - started, 0, "")

    def _await(self, query: str) -> float:
        deadline = time.perf_counter() + patience(self._backlog.changes)
        with self._copy.server.connect(self._copy.name) as connection:
            while not connection.execute(query.encode()).fetchall():
                if time.perf_counter() > deadline:
                    raise Failed("It stalled.")
                time.sleep(0.02)
            return time.perf_counter()
