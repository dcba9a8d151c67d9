"""What is wrong with a model's text is said before anything runs."""

import pytest

from cdc_engine.errors import ConfigError
from tests.transform.shop import CUSTOMER, SALES, STAR, table

CALENDAR = {"dim_date": {"kind": "calendar"}}


def refusal(shop, models):
    with pytest.raises(ConfigError) as raised:
        shop.open(models)
    assert shop.rows("from _cdc.models") == []
    return str(raised.value)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("select id, amuont from shop.sales", '"amuont" not found'),
        ("select id from shop.sale", "Did you mean `shop.sales`?"),
        ("select id from sales", "Did you mean `shop.sales`?"),
        ("select amount from shop.sales", "`key` names id, which the SELECT does not have"),
        ("select id from shop.sales where", "syntax error"),
        ("select 1 as id; select 2", "expected one statement"),
        ("delete from shop.sales", "not a SELECT"),
        ("select id, amount as id from shop.sales", "two columns named id"),
        ("select id, amount as ID from shop.sales", "two columns named id"),
        ("select * from shop.sales s join shop.customers c on c.id = s.customer_id", "two columns named id"),
        ("select id, amount as id, 1 as id_1 from shop.sales", "two columns named id"),
        ("select id, 1 as _cdc_at from shop.sales", "one that the engine uses"),
        ("select id from model", "cycle: model -> model"),
    ],
)
def test_faulty_sql_is_refused_with_the_models_name(shop, sql, message):
    said = refusal(shop, {"model": table(sql)})
    assert message in said
    assert "model" in said


@pytest.mark.parametrize(
    "sql",
    [
        *(f"select id, {call} as x from shop.sales" for call in ("now()", "current_date", "today()", "age(sold_at)")),
        *(f"select id, {call} as x from shop.sales" for call in ("random()", "uuid()", "uuidv7()", "localtimestamp")),
        "select id from shop.sales using sample 1",
        "select id from read_csv('sales.csv')",
    ],
)
def test_sql_that_depends_on_the_clock_or_on_chance_is_refused(shop, sql):
    assert "depends on the clock, on chance or on something outside" in refusal(shop, {"model": table(sql)})


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({"a": table("from b"), "b": table("from a")}, "in a cycle"),
        (STAR | {"dim_customer": CUSTOMER | {"sql": "select id, 1 as city from fact_sales"}}, "in a cycle"),
        (CALENDAR | {"f": table("select date_key as id from dim_date", kind="fact")}, "a calendar's days come from"),
        ({"a": table("from shop.sales", checks={"c": "sold_at < now()"})}, "depends on the clock"),
        ({"a": table("from shop.sales", checks={"c": "amount"})}, "Model a, check c: it gives INTEGER"),
        ({"a": table("from shop.sales", checks={"c": "sum(amount) > 0"})}, "one row at a time"),
        ({"a": table("from shop.sales", checks={"c": "nope > 0"})}, "Model a, check c:"),
        ({"d": CUSTOMER | {"track": "cty"}}, "Did you mean `city`?"),
        ({"d": CUSTOMER | {"sql": "select id, city, 1 as valid_from from shop.customers"}}, "named valid_from"),
        (STAR | {"fact_sales": SALES | {"sql": "select id, 'x' as customer_id, sold_at from shop.sales"}}, "Cast one"),
        (STAR | {"fact_sales": SALES | {"sql": "select id, customer_id, 1 as sold_at from shop.sales"}}, "not a date"),
    ],
)
def test_models_that_do_not_fit_together_are_refused(shop, models, message):
    assert message in refusal(shop, models)
