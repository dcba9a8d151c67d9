"""1,000 random changes into a TPC-H star of 10M fact rows, beside a rebuild of that star."""

import random
from pathlib import Path

import yaml

from benchmarks.harness import Bench, peer, report, timed

TPCH = Path(__file__).parent / "tpch"
KEYS = {
    "nation": "n_nationkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "orders": "o_orderkey",
    "lineitem": "l_orderkey, l_linenumber",
}
_LINE = """(l_orderkey, l_linenumber) =
    (select l_orderkey, l_linenumber from lineitem where l_orderkey >= {order} order by 1, 2 limit 1)"""
_ORDER = "o_orderkey = (select min(o_orderkey) from orders where o_orderkey >= {order})"
# How many of each thousand changes, each in a transaction of its own.
CHANGES = {
    f"update lineitem set l_quantity = l_quantity + 1, l_extendedprice = l_extendedprice + 10 where {_LINE}": 400,
    f"delete from lineitem where {_LINE}": 100,
    f"""insert into lineitem (l_orderkey, l_linenumber, l_partkey, l_quantity, l_extendedprice, l_discount)
        select o_orderkey, {{line}}, {{part}}, 1, 100, 0 from orders where {_ORDER}""": 200,
    f"update orders set o_orderstatus = 'X', o_custkey = {{customer}} where {_ORDER}": 150,
    "update customer set c_nationkey = (c_nationkey + 1) % 25 where c_custkey = {customer}": 100,
    "update part set p_retailprice = p_retailprice + 1 where p_partkey = {part}": 50,
}


def star(bench: Bench, scale: float, repeats: int) -> None:
    load(bench, scale)
    bench.project(yaml.safe_load((TPCH / "models.yaml").read_text()))
    bench.cdc("snapshot")
    updates, rebuilds = [], []
    for repeat in range(repeats):
        change(bench, repeat)
        updates.append(bench.cdc("run", "--once", "--verbose"))
        _check(bench)
        rebuilds.append(bench.cdc("rebuild", "--verbose"))
        _check(bench)
    ((rows,),) = bench.sql("select count(*) from lineitem")
    whole = {"cdc rebuild": [run.seconds for run in rebuilds], "cdc run --once": [run.seconds for run in updates]}
    report(f"star: 1,000 changes into {rows:,} fact rows, whole process", whole, updates)
    steps = {"rebuilt": [run.model_seconds for run in rebuilds], "updated": [run.model_seconds for run in updates]}
    report("the same, the models alone", steps)


def load(bench: Bench, scale: float) -> None:
    generator = peer("tpchgen-cli", "tpchgen-cli==2.0.2")
    options = f"--scale-factor={scale * 10 / 6}", "--format=csv", f"--tables={','.join(KEYS)}"
    timed([generator, *options], bench.folder)
    with bench.server.connect() as connection:
        connection.execute((TPCH / "schema.sql").read_bytes())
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


def change(bench: Bench, seed: int) -> None:
    draw = random.Random(seed)
    highest = (
        "select (select max(o_orderkey) from orders), (select count(*) from customer), (select count(*) from part)"
    )
    ((orders, customers, parts),) = bench.sql(highest)
    statements = draw.sample(list(CHANGES), k=1000, counts=list(CHANGES.values()))
    with bench.server.connect() as connection:
        for number, statement in enumerate(statements):
            order, customer, part = (draw.randint(1, most) for most in (orders, customers, parts))
            line = 10 + 1000 * seed + number
            connection.execute(statement.format(order=order, customer=customer, part=part, line=line).encode())


def _check(bench: Bench) -> None:
    sales = "count(*), sum(l_extendedprice * (1 - l_discount)) from lineitem join orders on o_orderkey = l_orderkey"
    bench.check(
        f"select o_orderdate, {sales} group by 1",
        "select ordered_on, sum(lines), sum(revenue) from star.daily_sales group by 1",
    )
    bench.check(
        f"select o_custkey, {sales} group by 1",
        """select customer_id, count(*), v.revenue from star.customer_value v join star.fact_sales using (customer_id)
           group by all""",
    )
    bench.check(
        "select c_custkey, n_name from customer join nation on n_nationkey = c_nationkey",
        "select customer_id, nation from star.dim_customer where is_current and customer_key > 0",
    )
