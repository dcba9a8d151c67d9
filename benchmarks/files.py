"""A full file in which 1% of the rows have changed, against DuckDB just loading that file."""

import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import yaml

from benchmarks.harness import CDC, Failed, Run, figures, timed
from benchmarks.results import Findings

TYPES = {
    "id": "bigint",
    "customer_id": "int",
    "status": "text",
    "amount": "decimal(12,2)",
    "qty": "int",
    "note": "text",
    "created_at": "timestamp",
    "updated_at": "timestamp",
}
# A third each of the changes are updates, deletes and inserts.
ORDERS = """
    select i as id, hash(i) % 100000 as customer_id, ['new', 'paid', 'shipped'][1 + (hash(i + 1) % 3)::int] as status,
        (hash(i + 2) % 100000 / 100 + ({day} = 2 and hash(i + 3) % 300 = 0)::int)::decimal(12, 2) as amount,
        i % 10 as qty, md5(i::text) as note, timestamp '2024-01-01' + to_seconds(i) as created_at,
        timestamp '2024-01-01' + to_seconds(2 * i) as updated_at
    from range({rows}) as t(i) where hash(i + 3) % 300 <> {day} order by {order}
"""
READ = f"read_csv('landing/orders_2024-01-02.csv', types = {TYPES})"
LOAD = f"""import duckdb; duckdb.connect("plain.duckdb").execute("create table orders as from {READ}").close()"""


@contextmanager
def folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def full_file(folder: Path, scale: float, repeats: int) -> Findings:
    rows = int(5_000_000 * scale)
    table = {"dated": "orders_%Y-%m-%d.csv", "key": "id", "columns": TYPES}
    config = {"name": "bench", "sources": {"erp": {"path": "landing", "tables": {"orders": table}}}}
    (folder / "cdc.yaml").write_text(yaml.safe_dump(config))
    for title, order in (("in key order", "i"), ("shuffled", "hash(i + {day})")):
        shutil.rmtree(folder / "landing", ignore_errors=True)
        (folder / "landing").mkdir()
        (folder / "warehouse.duckdb").unlink(missing_ok=True)
        _deliver(folder, 1, rows, order)
        first = _run_once(folder)
        shutil.copy(folder / "warehouse.duckdb", folder / "before")
        _deliver(folder, 2, rows, order)
        plain, ours = [], []
        for _ in range(repeats):
            (folder / "plain.duckdb").unlink(missing_ok=True)
            plain.append(timed([sys.executable, "-c", LOAD], folder))
            shutil.copy(folder / "before", folder / "warehouse.duckdb")
            ours.append(_run_once(folder))
            _check(folder)
        for subject, runs in {"cdc": ours, "DuckDB, just loading it": plain, "cdc, the first file": [first]}.items():
            yield from figures(subject, runs, at={"order": title})


def _deliver(folder: Path, day: int, rows: int, order: str) -> None:
    query = ORDERS.format(day=day, rows=rows, order=order.format(day=day))
    duckdb.connect().sql(query).write_csv(str(folder / f"landing/orders_2024-01-0{day}.csv"))
    time.sleep(2)  # Until it counts as written.


def _run_once(folder: Path) -> Run:
    return timed([CDC, "run", "--once"], folder)


def _check(folder: Path) -> None:
    summary = "select count(*), sum(md5_number_lower(t::text)) from {} as t"
    found = []
    for database, table in (("plain", "orders"), ("warehouse", "erp.orders")):
        with duckdb.connect(folder / f"{database}.duckdb") as connection:
            found.append(connection.execute(summary.format(table)).fetchall())
    if found[0] != found[1]:
        raise Failed(f"The result is wrong: {found[1]} is not {found[0]}.")
