"""Makes the kept warehouse of the current storage format: `python -m tests.storage.make`.

Run it once for each new format. An archive is never made again, since it stands for what users have on disk.
"""

import json
import tarfile
import tempfile
from pathlib import Path

from cdc_engine import Pipeline
from cdc_engine.warehouse.format import FORMAT
from tests.sqlite.source import SQLiteSource
from tests.support.projects import rows

HERE = Path(__file__).parent
PROJECT = """
name: kept
sources:
  shop:
    url: sqlite:///shop.db
    tables:
      customers: {capture: timestamp, cursor: at}
      orders: {capture: compare}
      visits: {capture: compare}
  erp:
    path: landing
    settle: 1ms
    tables:
      stock: {dated: stock_%Y-%m-%d.csv, key: sku, columns: {units: integer}, audit: {rows: 10%}}
models:
  dim_customer:
    kind: dimension
    key: customer_id
    track: city
    sql: select id as customer_id, name, city from shop.customers
  dim_date: {kind: calendar}
  fact_orders:
    kind: fact
    key: id
    dimensions:
      customer_key: {dimension: dim_customer, by: customer_id, at: ordered_at}
      date_key: {dimension: dim_date, by: ordered_at}
    audit: {per: 1d, by: ordered_at, sum: {amount: 50%}}
    sql: select id, customer_id, ordered_at, amount from shop.orders
  spending:
    kind: table
    key: customer_id
    sql: select customer_id, sum(amount) as amount from shop.orders group by customer_id
"""
_ASKED = {
    "shop": ["customers", "orders", "visits"],
    "shop_history": ["customers", "orders", "visits"],
    "erp": ["stock"],
    "erp_history": ["stock"],
    "star": ["dim_customer", "dim_date", "fact_orders", "spending"],
    "_cdc": ["batches", "rejects", "audits", "gaps", "pruned", "forgotten"],
}


def answers(pipeline, questions):
    return [
        [question, sorted(map(str, rows(pipeline, f"select columns(*)::varchar from {question[0]}", **question[1])))]
        for question in questions
    ]


def deliver(folder, day, *lines):
    (folder / "landing" / f"stock_2024-01-{day:02}.csv").write_text("\n".join(["sku,units", *lines, ""]))


def _live(folder):
    shop = SQLiteSource(folder, journal="delete")
    (folder / "landing").mkdir()
    (folder / "cdc.yaml").write_text(PROJECT.lstrip())
    pipeline = Pipeline.from_file(folder)

    def change(*statements):
        for statement in statements:
            shop.sql(statement)
        pipeline.run(once=True)

    deliver(folder, 1, "a,1", "b,2", "c,3")
    change(
        "create table customers (id integer primary key, name text, city text, fax text, at datetime)",
        "create table orders (id integer primary key, customer_id integer, ordered_at datetime, amount integer)",
        "create table visits (page text)",
        """insert into customers values (1, 'Ash', 'Oslo', '11', '2024-01-01 00:00:00'),
            (2, 'Zoë', 'Köln', '22', '2024-01-01 00:00:00'), (3, 'Elm', 'Bern', null, '2024-01-01 00:00:00')""",
        """insert into orders values (1, 1, '2024-01-01 12:00:00', 10), (2, 2, '2024-01-02 12:00:00', 10),
            (3, 1, '2024-01-03 12:00:00', 10), (4, 2, '2024-01-03 13:00:00', 1)""",
        "insert into visits values ('home'), ('home'), ('cart')",
    )
    deliver(folder, 2, "a,5", "b,2", "c,3")
    change("update customers set city = 'Rome', at = '2024-01-02 00:00:00' where id = 1")
    # Only its marks tell that this file said `a` and `b` again.
    deliver(folder, 10, "a,5", "b,2", "c,many", "d,4", "e,5")
    change(
        "update customers set city = 'Riga', at = '2024-01-05 00:00:00' where id = 1",
        "insert into orders values (5, 1, '2024-01-06 12:00:00', 90), (6, 9, '2024-01-06 13:00:00', 5)",
        "update orders set amount = 12 where id = 2",
        "delete from orders where id = 4",
        "delete from visits where rowid = 1",
    )
    change("alter table customers drop column fax")
    pipeline.prune("2024-01-03")
    pipeline.forget("shop.customers", keys=3)
    change("insert into visits values ('help')")

    questions = [[f"{schema}.{name}", {}] for schema, names in _ASKED.items() for name in names]
    questions += [[table, {"as_of": "2024-01-04"}] for table in ("shop.customers", "erp.stock")]
    (last,) = rows(pipeline, "select max(batch_id) from _cdc.batches")[0]
    questions += [["shop.visits", {"known_at": last - 1}]]
    (folder / "answers.json").write_text(json.dumps(answers(pipeline, questions), indent=1))


def _ownerless(member):
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        _live(Path(made))
        with tarfile.open(HERE / f"format-{FORMAT}.tar.xz", "x:xz") as archive:
            for name in ("cdc.yaml", "shop.db", "landing", "warehouse.duckdb", "answers.json"):
                archive.add(Path(made, name), name, filter=_ownerless)
