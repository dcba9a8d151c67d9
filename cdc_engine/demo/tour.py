"""A short tour: a live shop, its star, and a question about the past."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from cdc_engine.demo.opening import Shop, open_shop
from cdc_engine.errors import CdcError
from cdc_engine.runtime.pipeline import Pipeline

_BY_CITY = "select * from star.sales_by_city order by city"


def tour(print_table: Callable[[pa.Table], None]) -> None:
    with open_shop() as (shop, pipeline, replicator):
        _Tour(shop, pipeline, replicator, print_table).give()


@dataclass(frozen=True)
class _Tour:
    shop: Shop
    pipeline: Pipeline
    replicator: Future[None]
    print_table: Callable[[pa.Table], None]

    def give(self) -> None:
        print("\n1. The first load is in the star.")
        self._show(_BY_CITY)

        print("\n2. The replicator follows the log while orders come in.\n")
        for _ in range(4):
            self._sell(250)
            time.sleep(0.4)

        before_the_move = self._source_value("select clock_timestamp()::text")
        print("\n3. Corner Cafe moves from Lisbon to Porto, and goes on ordering.\n")
        self.shop.execute("update customers set city = 'Porto' where id = 1")
        self._sell(100)
        print("\nIts dimension row has a second version, and its earlier sales stay with Lisbon.")
        self._show(
            "select customer_key, city, valid_from, valid_to from star.dim_customer where customer_id = 1 order by 1"
        )
        self._show(_BY_CITY)

        print("\n4. A question about the past: where was it before the move, and how many orders had it placed?")
        question = (
            "select city, count(*) as orders from shop.customers c "
            "join shop.orders o on o.customer_id = c.id where c.id = 1 group by city"
        )
        self._show(question, as_of=before_the_move)
        print("\nAnd now:")
        self._show(question)

    def _sell(self, orders: int) -> None:
        self.shop.execute("call place_orders(%s)", [orders])
        committed = time.monotonic()
        total = self._source_value("select sum(quantity * price) from order_lines")
        while (in_star := self.pipeline.query("select sum(amount) from star.fact_sales")[0][0].as_py()) != total:
            if self.replicator.done():
                self.replicator.result()
            if time.monotonic() - committed > 60:
                raise CdcError("The star did not catch up with the shop within a minute.", "Try again.")
            time.sleep(0.02)
        seconds = time.monotonic() - committed
        print(
            f"   +{orders} orders: revenue is {total:,} in the shop, and {in_star:,} in the star {seconds:.2f} s later",
            flush=True,
        )

    def _show(self, sql: str, as_of: str | None = None) -> None:
        print(f'\n$ cdc query "{sql}"' + (f' --as-of "{as_of}"' if as_of else ""))
        self.print_table(self.pipeline.query(sql, as_of=as_of))

    def _source_value(self, query: str) -> Any:
        return self.shop.execute(query.encode()).fetchall()[0][0]
