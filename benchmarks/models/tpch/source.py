"""Loads the tables, and changes them at random."""

import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg
import yaml

from benchmarks.harness import Bench, peer, timed

HERE = Path(__file__).parent
KEYS = {
    "nation": "n_nationkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}
_LINE = """(l_orderkey, l_linenumber) =
    (select l_orderkey, l_linenumber from lineitem where l_orderkey >= $1 order by 1, 2 limit 1)"""
_ORDER = "o_orderkey = (select min(o_orderkey) from orders where o_orderkey >= $1)"
# How many of each thousand changes. The parameters are an order, a customer, a part and a new line number.
CHANGES = {
    f"update lineitem set l_quantity = l_quantity + 1, l_extendedprice = l_extendedprice + 10 where {_LINE}": 400,
    f"delete from lineitem where {_LINE}": 100,
    f"""insert into lineitem (l_orderkey, l_linenumber, l_partkey, l_quantity, l_extendedprice, l_discount)
        select o_orderkey, $4, $3, 1, 100, 0 from orders where {_ORDER}""": 200,
    f"update orders set o_orderstatus = 'X', o_custkey = $2 where {_ORDER}": 150,
    "update customer set c_nationkey = (c_nationkey + 1) % 25 where c_custkey = $2": 100,
    "update part set p_retailprice = p_retailprice + 1 where p_partkey = $3": 50,
}


def load(bench: Bench, scale: float) -> int:
    """Fills the source and writes the project. Returns the number of fact rows."""
    generator = peer("tpchgen-cli", "tpchgen-cli==2.0.2")
    options = f"--scale-factor={scale * 10 / 6}", "--format=csv", f"--tables={','.join(KEYS)}"
    timed([generator, *options], bench.folder)
    with bench.server.connect() as connection:
        connection.execute((HERE / "schema.sql").read_bytes())
        for table, key in KEYS.items():
            path = bench.folder / f"{table}.csv"
            copy_in = f"copy {table} from stdin (format csv, header)".encode()
            with path.open("rb") as file, connection.cursor().copy(copy_in) as copy:
                while block := file.read(1 << 20):
                    copy.write(block)
            path.unlink()
            connection.execute(f"alter table {table} add primary key ({key})".encode())
    bench.sql("vacuum analyze")
    bench.sql("checkpoint")
    bench.project(yaml.safe_load((HERE / "models.yaml").read_text()))
    return int(bench.sql("select count(*) from lineitem")[0][0])


class Writer:
    """The statements are prepared, and a transaction is one message, so that writing takes little of the machine."""

    def __init__(self, connection: psycopg.Connection[tuple[Any, ...]]) -> None:
        self._connection = connection
        for kind, statement in enumerate(CHANGES):
            connection.execute(f"prepare change_{kind} (bigint, bigint, bigint, int) as {statement}".encode())
        (highest,) = connection.execute("""
            select (select max(o_orderkey) from orders), (select max(c_custkey) from customer),
                (select max(p_partkey) from part)
        """).fetchall()
        self._changes = _changes(highest)

    def commit(self, changes: int) -> None:
        self._connection.execute(";".join(itertools.islice(self._changes, changes)).encode())


@contextmanager
def writing(bench: Bench) -> Iterator[Writer]:
    with bench.server.connect() as connection:
        yield Writer(connection)


def _changes(highest: tuple[int, ...]) -> Iterator[str]:
    draw, lines = random.Random(0), itertools.count(10)
    while True:
        for kind in draw.sample(range(len(CHANGES)), k=1000, counts=list(CHANGES.values())):
            order, customer, part = (draw.randint(1, most) for most in highest)
            yield f"execute change_{kind} ({order}, {customer}, {part}, {next(lines)})"
