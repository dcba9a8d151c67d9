"""The changes that a diff lists are those without which it would come out otherwise."""

from collections import Counter
from contextlib import closing

import pytest

from tests.explain.asking import OnRig, batch, keys_in, went_and_came
from tests.transform.shop import Shop, table

TABLES = """
    create table shop.customers (id int primary key, name text, city text, tier text);
    create table shop.sales (id int primary key, customer_id int, amount int, note text, sold_at timestamptz);
    create table crm.cities (city text primary key, region text);
    insert into shop.customers values (1, 'Ada', 'Oslo', 'gold'), (2, 'Bo', 'Rome', 'tin'), (3, 'Cy', 'Bern', 'tin'),
        (4, 'Di', 'Kiev', 'tin'), (5, 'Ed', 'Kiev', 'tin');
    insert into shop.sales values (1, 1, 10, '', '2024-02-01'), (2, 2, 20, '', '2024-02-01'),
        (3, 3, 40, '', '2024-05-01'), (4, 1, 80, '', '2024-02-01'), (5, 2, 160, '', '2024-02-01'),
        (6, 4, 320, '', '2024-05-01');
    insert into crm.cities values ('Oslo', 'north'), ('Rome', 'south'), ('Bern', 'alps'), ('Kiev', 'east');
"""
CHANGES = {
    "sales 1": ("update shop.sales set amount = 11 where id = 1", "06-01"),
    "sales 2": ("update shop.sales set note = 'call back' where id = 2", "06-02"),
    "sales 4": ("update shop.sales set amount = -1 where id = 4", "06-03"),
    "sales 7": ("insert into shop.sales values (7, 5, 640, '', '2024-02-01')", "06-04"),
    "sales 8": ("insert into shop.sales values (8, 9, 1280, '', '2025-02-01')", "06-05"),
    "customers 2": ("update shop.customers set city = 'Oslo' where id = 2", "06-06"),
    "customers 4": ("update shop.customers set name = 'Dee', tier = 'gold' where id = 4", "06-07"),
    # From the second source, and so before the sale in May.
    "cities Bern": ("update crm.cities set region = 'centre' where city = 'Bern'", "03-01"),
}
MODELS = {
    "located": {"kind": "view", "sql": "select * from shop.customers left join crm.cities using (city)"},
    "dim_customer": {
        "kind": "dimension",
        "key": "id",
        "track": "region",
        "previous": "tier",
        "sql": "select id, name, tier, region from located",
    },
    "dim_date": {"kind": "calendar"},
    "fact_sales": {
        "kind": "fact",
        "key": "id",
        "sql": "select * from shop.sales",
        "checks": {"positive": "amount > 0"},
        "dimensions": {
            "customer_key": {"dimension": "dim_customer", "by": "customer_id", "at": "sold_at"},
            "date_key": {"dimension": "dim_date", "by": "sold_at"},
        },
    },
    "regions": table(
        "select region, sum(amount) as amount, max(note) as note "
        "from fact_sales join dim_customer using (customer_key) group by region",
        key="region",
    ),
}
STAR = "star.fact_sales f join star.dim_customer c using (customer_key)"
REPORTS = [
    "select * from shop.sales",
    "select * from star.located",
    "select * from star.regions",
    "select region, amount from star.regions",
    "select id, name, previous_tier from star.dim_customer where is_current",
    "select id, region, valid_from from star.dim_customer",
    "select count(*) from star.dim_date",
    f"select c.name, sum(amount) from {STAR} group by 1",
    f"select sum(amount) from {STAR} where region = 'north'",
    f"select year, count(*) from {STAR} join star.dim_date using (date_key) where amount > 0 group by year",
    "select count(*) from star.fact_sales",
    "select id from star.fact_sales order by amount desc limit 2",
    "select (select sum(amount) from shop.sales), (select count(*) from shop.customers where tier = 'tin')",
    "select id from shop.customers c where not exists (select 1 from shop.sales s where s.customer_id = c.id)",
    "select c.id from shop.customers c left join shop.sales s on s.customer_id = c.id where s.id is null",
    "select id from shop.customers except select customer_id from shop.sales",
    "select k, sum(n) from (select 's' as k, amount as n, note from shop.sales "
    "union all select 'c', id, name from shop.customers) as u group by k",
    "select id, sum(amount) over (partition by customer_id order by id) from shop.sales",
    "select customer_id, sum(amount / 3) from shop.sales group by all",
]


def replayed(shop, without=None):
    shop.open(MODELS, TABLES)
    start, before = batch(shop), {sql: Counter(shop.rows(sql)) for sql in REPORTS}
    for name, (statement, at) in CHANGES.items():
        if name != without:
            shop.commit(statement, at)
    shop.update()
    return start, before


@pytest.fixture(scope="module")
def answers_without():
    found = {}
    for name in CHANGES:
        with closing(Shop()) as shop:
            replayed(shop, without=name)
            found[name] = {sql: Counter(shop.rows(sql)) for sql in REPORTS}
    return found


@pytest.fixture(scope="module")
def changed():
    with closing(Shop()) as shop:
        yield shop, *replayed(shop)


@pytest.mark.slow
@pytest.mark.parametrize("sql", REPORTS)
def test_exactly_the_changes_that_matter_are_listed(sql, changed, answers_without):
    shop, start, before = changed
    found, after = OnRig(shop, MODELS).diff(sql, start), Counter(shop.rows(sql))
    went, came = before[sql] - after, after - before[sql]
    assert went_and_came(found) == (went, came)
    needed = [name for name, answers in answers_without.items() if answers[sql] & went or came - answers[sql]]
    assert needed
    assert (keys_in(found.changes), found.notes) == (sorted(needed), [])
