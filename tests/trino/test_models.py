"""The core of the transformer's suite."""

from tests.transform.conftest import shop
from tests.transform.shop import table
from tests.transform.test_facts import (
    test_one_transaction_moves_a_sale_deletes_its_old_customer_and_changes_the_new_one,
)

__all__ = ["shop", "test_one_transaction_moves_a_sale_deletes_its_old_customer_and_changes_the_new_one"]


def test_a_mart_follows_its_groups_and_rejects_what_fails_a_check(shop):
    sql = "select customer_id, sum(amount) as total, max(sold_at) as latest from shop.sales group by customer_id"
    shop.open({"m": table(sql, "customer_id", checks={"recent": "latest >= '2020-01-01'"})})
    shop.change(
        "insert into shop.sales values (3, 1, 5, '2024-03-01'), (4, 9, 1, '2019-01-01');"
        "delete from shop.sales where id = 2"
    )
    assert shop.rows("select customer_id, total, month(latest) from star.m") == [(1, 15, 3)]
    assert shop.rows("select origin from _cdc.rejects") == [('{"customer_id":9}',)]
