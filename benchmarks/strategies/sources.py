"""The two servers, as far as they differ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import psutil

from benchmarks.harness import Bench, MySQLBench, timed
from benchmarks.strategies import orders
from benchmarks.strategies.workload import Transaction

Execute = Callable[[str], object]
# Every strategy gets the same table, so none is charged for the index on its cursor.
_INDEXES = ("create index created on orders (created_at)", "create index updated on orders (updated_at)")


class Source(ABC):
    bench: Bench | MySQLBench
    process: psutil.Process
    times: tuple[str, ...]
    """The two times, as `check_table` takes them."""

    @abstractmethod
    def create(self, rows: int) -> None: ...

    @abstractmethod
    def tidy(self) -> None:
        """The server's housekeeping, which is done between measurements."""

    @abstractmethod
    def _connect(self, *, hurried: bool) -> AbstractContextManager[Execute]: ...

    @contextmanager
    def application(self, *, hurried: bool = False) -> Iterator[Callable[[Transaction], None]]:
        """Yields a function that commits. A hurried application does not wait for the disk."""

        def commit(transaction: Transaction) -> None:
            statements = list(transaction.statements())
            execute(f"begin; {'; '.join(statements)}; commit" if statements[1:] else statements[0])

        with self._connect(hurried=hurried) as execute:
            yield commit


class PostgresSource(Source):
    bench: Bench
    times = ("created_at at time zone 'UTC'", "updated_at at time zone 'UTC'")

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.process = psutil.Process(int((bench.server.data / "postmaster.pid").read_text().split()[0]))
        # Either would be charged to whichever strategy happened to be running.
        bench.sql("alter system set autovacuum = off")
        bench.sql("alter system set checkpoint_timeout = '1d'")
        bench.sql("select pg_reload_conf()")

    def create(self, rows: int) -> None:
        row = orders.row("id", 0, f"now() - {_age(rows)} * interval '1 second'")
        self.bench.sql(f"drop table if exists orders; {orders.TABLE.format(time='timestamptz')}")
        self.bench.sql(f"{orders.INSERT} select {row} from generate_series(1::bigint, {rows}) as id")
        self.bench.sql("; ".join(["alter table orders add primary key (id)", *_INDEXES]))
        self.tidy()

    def tidy(self) -> None:
        self.bench.sql("vacuum analyze")

    def export(self, path: Path) -> None:
        server, copy = self.bench.server, "copy orders to stdout (format csv, header)"
        command: list[str | Path] = [server.programs / "psql", "--no-psqlrc", "-o", path, "-c", copy, self.bench.url]
        timed(command, path.parent, server.environment)

    @contextmanager
    def _connect(self, *, hurried: bool) -> Iterator[Execute]:
        with self.bench.server.connect() as connection:
            if hurried:
                connection.execute("set synchronous_commit = off")
            yield lambda statement: connection.execute(statement.encode(), prepare=False)


class MySQLSource(Source):
    bench: MySQLBench
    times = ("created_at", "updated_at")

    def __init__(self, bench: MySQLBench) -> None:
        self.bench = bench
        self.process = psutil.Process(int(Path(bench.sql("select @@pid_file")[0][0]).read_text()))

    def create(self, rows: int) -> None:
        row = orders.row("id", 0, f"now(6) - interval {_age(rows)} second")
        numbers = f"with recursive n (id) as (select 1 union all select id + 1 from n where id < {rows})"
        self.bench.sql(f"drop table if exists orders; {orders.TABLE.format(time='timestamp(6)')}")
        self.bench.sql("alter table orders add primary key (id)")
        self.bench.sql(f"set sql_log_bin = 0; {orders.INSERT} {numbers} select {row} from n")
        self.bench.sql("; ".join(_INDEXES))
        self.tidy()

    def tidy(self) -> None:
        self.bench.sql("analyze table orders")

    @contextmanager
    def _connect(self, *, hurried: bool) -> Iterator[Execute]:
        """This server never waits for the disk."""

        def execute(statements: str) -> None:
            cursor.execute(statements)
            while cursor.nextset():
                pass

        with self.bench.server.connect("shop") as connection, connection.cursor() as cursor:
            yield execute


def _age(rows: int) -> str:
    """SQL for a first row's age in seconds."""
    return f"(({rows} + 1 - id) * {orders.DAYS * 86400 / rows:.6f})"
