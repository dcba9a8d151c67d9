"""Names, values and SQL that generated statements could trip over."""

import re

import pytest

from cdc_engine.sql import quote
from tests.support import warehouses
from tests.transform.shop import TABLES, table

NAMES = [
    *(
        "Mixed Case",
        'say "hi"',
        "it's",
        "Größe",
        "ÉTÉ",
        "名前",
        "a.b",
        "select",
        "{x}",
        "?",
        "ask",
        "f",
        "d",
        "o",
        "s",
        "t",
    ),
    *(
        "a",
        "w",
        "k",
        "v",
        "m",
        "r",
        "d0",
        "member",
        "surrogate",
        "day",
        "rows",
        "key",
        "old",
        "found",
        "origin",
        "target",
    ),
    *("rowid", "changed"),
]
VALUES = {
    "decimal(38,0)": ["9" * 38, "9" * 37 + "8", "-" + "9" * 38],
    "decimal(38,10)": ["100", "10", "0.0000000001"],
    "double": ["nan", "-inf", "0.1"],
    "float": ["0.1", "nan", "1e30"],
    "uuid": [f"{digit * 8}-0000-0000-0000-000000000000" for digit in "0f8"],
    # PostgreSQL stores JSON as jsonb, to which spacing is no difference.
    "json": ['{"a": 1}', '{"a":1}' if warehouses.KIND == "duckdb" else '{"a": 2}', "null"],
    "int[]": ["[1, NULL]", "[]", "[1]"],
    "interval": ["1 month", "31 days", "-1 second"],
    "blob": [r"\x00", r"\xFF", ""],
    "text": ["", " ", "é''\"\\"],
    "timestamptz": ["infinity", "0001-01-01", "2024-01-01 00:00:00.000001"],
    "timetz": ["12:00:00+01", "12:00:00+02", "00:00:00+00"],
    "boolean": ["true", "false", "true"],
}


def every_kind(source, key, value):
    """A star on one table, in which `key` is the key of every model and `value` is tracked."""
    sql = f"select {quote(key)}, {quote(value)} from {source}"
    grouped = f"select {quote(key)}, count({quote(value)}) as n from {source} group by all"
    reference = {"dim_key": {"dimension": "dim", "by": key, "at": "current"}}
    checks = {"known": f"{quote(value)} is not null"}
    return {
        "step": table(sql, key, checks=checks),
        "dim": table("from step", key, kind="dimension", track=value, previous=value, checks=checks),
        "fact": table(sql, key, kind="fact", dimensions=reference),
        "mart": table(grouped, key),
    }


def assert_follows(shop, source, key, value):
    assert not shop.logged("model recomputed")
    key, value = quote(key), quote(value)
    known = shop.plain(f"select {key}, {value} from {source} where {value} is not null")
    assert shop.text("from star.step") == known
    current = "is_current and not (is_deleted or is_inferred) and dim_key > 0"
    assert shop.text(f"select {key}, {value} from star.dim where {current}") == known
    joined = f"select _f.{key}, _f.{value} from star.fact _f join star.dim _d using (dim_key) where _f.{key} = _d.{key}"
    assert shop.text(joined) == shop.plain(f"select {key}, {value} from {source}")
    assert shop.text("from star.mart") == shop.plain(f"select {key}, count({value}) from {source} group by all")
    rejected = shop.text("select count(*) from _cdc.rejects")
    assert rejected == shop.plain(f"select count(*) from {source} where {value} is null")


@pytest.mark.parametrize(("key", "value"), list(zip(NAMES, [*NAMES[1:], NAMES[0]], strict=True)))
def test_any_name_can_be_a_table_a_key_and_a_tracked_column(shop, key, value):
    source, k, v = quote("shop", key), quote(key), quote(value)
    tables = (
        f"create table {source} ({k} int primary key, {v} int); insert into {source} values (1, 1), (2, 2), (3, null)"
    )
    shop.open(every_kind(source, key, value), tables)
    shop.change(f"update {source} set {v} = nullif({k} + 5, 7); insert into {source} values (4, null), (5, 5)")
    assert_follows(shop, source, key, value)


@pytest.mark.parametrize("type_", VALUES)
def test_any_type_can_be_a_key_and_a_tracked_column(shop, type_):
    a, b, c = (f"'{text}'" for text in VALUES[type_])
    tables = f"create table shop.t (k {type_}, v {type_}); insert into shop.t values ({a}, {a}), ({b}, null)"
    shop.open(every_kind("shop.t", "k", "v"), tables)
    shop.change(f"delete from shop.t; insert into shop.t values ({a}, null), ({b}, {c})")
    assert_follows(shop, "shop.t", "k", "v")
    shop.change(f"delete from shop.t; insert into shop.t values ({a}, {b}), ({b}, {a})")
    assert_follows(shop, "shop.t", "k", "v")


@pytest.mark.parametrize(
    ("type_", "before", "after"),
    [
        ("interval", "1 month", "30 days"),
        ("double", "0.0", "-0.0"),
        ("interval[]", "[1 month]", "[30 days]"),
        ("double[]", "[0.0]", "[-0.0]"),
    ],
)
def test_a_change_between_values_that_sql_finds_equal_is_still_a_change(shop, type_, before, after):
    tables = f"create table shop.t (k int primary key, v {type_}); insert into shop.t values (1, '{before}')"
    shop.open(every_kind("shop.t", "k", "v"), tables)
    shop.change(f"update shop.t set v = '{after}'")
    assert_follows(shop, "shop.t", "k", "v")


S, C = "shop.sales", "shop.customers"
SELECTS = [
    f"select shop.sales.id, SALES.Amount from {S}",
    f"select id, amount + 1 as more, more * 2 as most from {S} where most > 0",
    f"select id, amount + 1 as amount, amount * 2 as twice from {S} where amount <> 20",
    f"select * exclude (sold_at) replace (amount * 2 as amount) from {S}",
    f"select * rename (amount as paid) from {S}",
    f"select id, amount + 1, upper('x') from {S}",
    f"select a as id, c from {S} as s(a, b, c)",
    f"select a as id, b from (select id, amount from {S}) as s(a, b)",
    f"with sales(id, n) as (select id, amount from {S}) select * from sales",
    f"select id, name, amount from {S} natural join {C}",
    f"select distinct id from {S} s left join {C} c using (id) full join {C} d on d.id = s.id + 1 "
    f"join {C} e using (id)",
    f"select s.id * 10 + c.id as id, d.name from {C} c, {S} s join {C} d using (id)",
    f"select id, unnest({{'a': amount, 'b': id}}) from {S}",
    f"select id, -amount as amount, rank() over (partition by customer_id order by amount) as r from {S}",
    f"select id, amount * 2 as twice from {S} where exists (from {C} c where c.id * 20 = twice)",
    f"select s.id * 10 + c.id as id, d.name from {S} s join {C} c on c.id <= s.customer_id "
    f"left join {C} d on d.id = s.id and d.city = c.city",
    f"select id, name from {S} right join {C} using (id)",
    f"select s.id, name from {S} s, {C} c where c.id = s.customer_id",
    f"select s.id, region from {S} s left join ({C} c join crm.cities using (city)) on c.id = s.customer_id",
    f"select s.id, c.name from {S} s asof join {C} c on s.customer_id >= c.id",
    f"select s.id, c.name from {S} s asof left join {C} c on s.customer_id = c.id and s.amount >= c.id",
    f"select id, label from {S} left join (values (1, 'one'), (3, 'three')) v(customer_id, label) using (customer_id)",
    f"select i as id, count(amount) as n from range(4) r(i) left join {S} on customer_id = i group by all",
    f"select id, n from {S} s, lateral (select count(*) as n from {C} where id <= s.customer_id)",
    f"select id * 10 + unnest([1, 2]) as id, amount from {S}",
    f"select id * 100 + u as id from {S}, unnest([1, amount]) t(u)",
    f"select id, list_transform([1, 2], lambda x: x + amount) as xs from {S}",
    f"select id, [x + amount for x in [1, 2]] as xs from {S}",
    f"select id, p.a from (select id, {{'a': amount}} as p from {S})",
    f"select id, name.upper() as loud from {C}",
    f"select id, c as whole from {C} c",
    f"select id, columns('am.*') from {S}",
    f"select customer_id as id, geomean(amount)::int as g, list(id order by id) as ids from {S} group by all",
    f"select customer_id as id, favg(amount) as mean from {S} group by customer_id order by sum(amount)",
    f"select customer_id % 2 as id, sum(amount) as amount from {S} group by 1 having sum(amount) > 10",
    f"select customer_id as id, sum(sum(amount)) over () as total from {S} group by 1",
    f"select 1 as id, sum(amount) as total from {S} group by all",
    f"select distinct on (customer_id) customer_id as id, 2 as two, amount from {S} order by 1, two, sales.id desc",
    f"select distinct on (1) customer_id as id, amount from {S} order by all",
    f"select distinct on (id) customer_id as id, amount from {S} order by id, amount",
    f"select id, sum(amount) over (w order by id) as run from {S} window w as (partition by customer_id)",
    f"select id, (select name from {C} where id >= customer_id order by id limit 1) as next from {S}",
    f"select id, customer_id in (select id from {C}) as known from {S}",
    f"select id from {S} where (customer_id, 'Oslo') in (select id, city from {C})",
    f"select id from {S} where (customer_id, 'Oslo') not in (select id, city from {C})",
    f"select id from {S} where customer_id = any (select id from {C})",
    f"select id from {S} where customer_id >= all (select id from {C})",
    f"select id, array(select id from {S} where customer_id = c.id order by id desc) as sales from {C} c",
    f"select customer_id as id from {S} s group by 1 having exists (from {C} c where c.id = s.customer_id)",
    f"select id, amount from {S} union all by name select id + 100 as id, name from {C}",
    f"select id, amount from {S} union all select id + 100, name from {C} union all select 0, null",
    f"(select id from {S} order by amount desc, id limit 1) union select id from {C}",
    f"select id, null as nothing, 'x' as letter from {S}",
    f"from (select customer_id as id, amount from {S}) pivot (count(*) for amount in (10, 20))",
    f"select s.id, c.name from {S} s join {C} c on c.id::text = s.customer_id",
    f"select s.id, c.name from {S} s join {C} c on c.id = s.amount / 10",
    f"select s.id, c.name from {S} s join {C} c on c.id = (s.amount / 10)::decimal(9,2)",
]
REFUSED_BY_POSTGRES = {
    "where exists (from shop.customers c where c.id * 20 = twice)": 'column "twice" does not exist',
    "c as whole": "no type like STRUCT|pseudo-type record",
    "id + 100, name": "UNION types integer and text cannot be matched",
    "c.id::text = s.customer_id": "operator does not exist: text = integer",
    **dict.fromkeys(
        ("{'a'", "join crm.cities using", "lambda", "for x in", ".upper()", "columns(", "geomean", "favg", "pivot"),
        "only on DuckDB|no type like STRUCT",
    ),
}
"""A part of a SELECT, and the cause with which its models fail."""


@pytest.mark.parametrize("sql", SELECTS)
def test_unusual_sql_is_kept_equal_to_its_plain_answer(shop, sql):
    records = shop.open({"mart": table(sql), "dim": table(sql, kind="dimension")}, TABLES)
    for part, cause in REFUSED_BY_POSTGRES.items():
        if warehouses.KIND == "postgres" and part in sql:
            assert all(record.state == "failed" and re.search(cause, record.cause) for record in records.values())
            return
    for statements in (
        f"insert into {S} values (3, 1, 30, null), (4, 3, 15, null); update {S} set amount = 7 where id = 2",
        f"insert into {C} values (3, 'Cy', 'Oslo', null); delete from {C} where id = 2",
        f"delete from {S} where id = 1; update {C} set name = 'Ida', city = 'Rome' where id = 1",
    ):
        shop.change(statements)
        members = "select * exclude (dim_key, valid_from, valid_to, is_current, is_deleted, is_inferred) from star.dim"
        assert shop.text("from star.mart") == shop.plain(sql)
        assert shop.text(f"{members} where dim_key > 0 and not is_deleted") == shop.plain(sql)
