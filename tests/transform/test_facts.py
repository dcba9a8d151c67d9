from contextlib import closing
from datetime import date

import pytest

from tests.transform.shop import CUSTOMER, FIRST, SALES, STAR, TABLES, Shop, day, table

WITH_CITY = "select f.id, d.city from star.fact_sales f left join star.dim_customer d using (customer_key) order by 1"
PLACEHOLDERS = "select id from star.dim_customer where is_inferred"


def dated(by="sold_at", sql="from shop.sales"):
    references = {"date_key": {"dimension": "dim_date", "by": by}}
    return {"dim_date": {"kind": "calendar"}, "fact_sales": SALES | {"sql": sql, "dimensions": references}}


def test_a_fact_points_at_the_version_of_its_time_and_the_first_serves_any_earlier_one(shop):
    shop.open(STAR)
    shop.change("update shop.customers set city = 'Bern' where id = 1", at="03-01")
    shop.change("""
        insert into shop.sales values (3, 1, 0, '2024-02-29 23:59:59.999999'), (4, 1, 0, '2024-03-01'),
            (5, 1, 0, '1850-01-01'), (6, 1, 0, '-infinity'), (7, 1, 0, 'infinity')
    """)
    assert shop.rows(WITH_CITY)[2:] == [(3, "Oslo"), (4, "Bern"), (5, "Oslo"), (6, "Oslo"), (7, "Bern")]


def test_a_null_reference_or_time_gets_the_unknown_member(shop):
    shop.open(STAR)
    shop.change("insert into shop.sales values (3, null, 0, '2024-03-01'), (4, 1, 0, null), (5, 9, 0, null)")
    assert shop.rows("select customer_key from star.fact_sales where id > 2") == [(-1,)] * 3
    assert shop.rows(PLACEHOLDERS) == []


def test_a_placeholder_lasts_as_long_as_any_fact_refers_to_it(shop):
    shop.open(STAR | {"fact_big": SALES | {"sql": "from shop.sales where amount > 99"}})
    shop.change("insert into shop.sales values (3, 9, 1, '2024-03-01'), (4, 9, 100, '2024-03-01')")
    shop.change("delete from shop.sales where id = 4")
    assert shop.rows(PLACEHOLDERS) == [(9,)]
    shop.change("update shop.sales set customer_id = 1 where id = 3")
    assert shop.rows(PLACEHOLDERS) == []


def test_a_sale_that_arrives_before_its_customer_is_kept_and_ends_on_the_version_of_its_day(shop):
    sql = "select id, name, region as city from shop.customers join crm.cities using (city)"
    shop.open(STAR | {"dim_customer": CUSTOMER | {"sql": sql}})
    sale = "select customer_key, city, is_inferred from star.fact_sales f join star.dim_customer using (customer_key)"
    sale += " where f.id = 3"
    shop.change("insert into shop.sales values (3, 9, 1, '2024-03-10')", at="01-02")
    assert shop.rows(sale) == [(3, None, True)]
    shop.change("insert into shop.customers values (9, 'Cy', 'Oslo', null)", at="01-03")
    shop.change("update shop.customers set city = 'Rome' where id = 9", at="06-01")
    assert shop.rows(sale) == [(3, "north", False)]
    shop.change("update crm.cities set region = 'arctic' where city = 'Oslo'", at="03-01")
    assert [row[1:] for row in shop.rows(sale)] == [("arctic", False)]


def test_one_transaction_moves_a_sale_deletes_its_old_customer_and_changes_the_new_one(shop):
    shop.open(STAR)
    shop.change(
        """
        update shop.sales set customer_id = 2 where id = 1;
        delete from shop.customers where id = 1;
        update shop.customers set city = 'Bern' where id = 2
        """,
        at="01-15",
    )
    assert shop.rows(WITH_CITY) == [(1, "Bern"), (2, "Bern")]
    maintained = [shop.text(f"from star.{name}") for name in STAR]
    shop.update(rebuild=list(STAR))
    assert [shop.text(f"from star.{name}") for name in STAR] == maintained


def test_one_dimension_serves_in_several_roles_and_current_follows_the_latest_version(shop):
    roles = SALES["dimensions"] | {"now_key": {"dimension": "dim_customer", "by": "customer_id", "at": "current"}}
    shop.open(STAR | {"fact_sales": SALES | {"dimensions": roles}})
    shop.change("update shop.customers set city = 'Bern' where id = 1")
    assert shop.rows("select id, customer_key, now_key from star.fact_sales order by 1") == [(1, 1, 3), (2, 2, 2)]


def test_a_fact_without_measures_refers_to_a_composite_key(shop):
    seat = {"kind": "dimension", "key": ["hall", "seat"], "sql": "from shop.seats"}
    reference = {"seat_key": {"dimension": "dim_seat", "by": ["hall", "seat"]}}
    taken = {"kind": "fact", "key": ["hall", "seat"], "sql": "from shop.taken", "dimensions": reference}
    tables = """
        create table shop.seats (hall text, seat text); create table shop.taken (hall text, seat text);
        insert into shop.seats values ('a', 'b,c'), ('a,b', 'c')
    """
    shop.open({"dim_seat": seat, "taken": taken}, tables)
    shop.change("insert into shop.taken values ('a', 'b,c'), ('a,b', 'c'), ('a', 'c'), ('a', null)")
    assert shop.rows("select seat_key from star.taken order by hall, seat") == [(1,), (3,), (-1,), (2,)]


def test_marts_and_views_see_placeholders_and_facts_do_not(shop):
    members = {"kind": "view", "sql": "select id from dim_customer where id is not null"}
    shop.open(STAR | {"members": members, "mart": table("from members"), "seen": table("from members", kind="fact")})
    shop.change("insert into shop.sales values (3, 9, 1, '2024-03-01')")
    assert shop.rows("from star.mart order by 1") == shop.rows("from star.members order by 1") == [(1,), (2,), (9,)]
    assert shop.rows("from star.seen order by 1") == [(1,), (2,)]


def test_a_reference_too_large_for_the_dimensions_key_fails_the_fact_by_name(shop):
    sql = "select id, customer_id * 3000000000 as customer_id, sold_at from shop.sales"
    records = shop.open(STAR | {"fact_sales": SALES | {"sql": sql}})
    assert (records["fact_sales"].state, records["dim_customer"].state) == ("failed", "current")
    assert "out of range" in records["fact_sales"].cause


@pytest.mark.parametrize(("zone", "key"), [("UTC", 20241231), ("Asia/Tokyo", 20250101), ("America/Lima", 20241231)])
def test_date_keys_are_days_in_the_projects_time_zone(zone, key):
    with closing(Shop(zone)) as shop:
        shop.open(dated())
        shop.change("insert into shop.sales values (3, 1, 1, '2024-12-31 20:00+00')")
        assert shop.rows("select date_key from star.fact_sales join star.dim_date using (date_key) where id = 3") == [
            (key,)
        ]


def test_a_time_without_a_zone_meets_valid_time_in_the_projects_time_zone():
    with closing(Shop("Asia/Tokyo")) as shop:
        shop.open(STAR, TABLES.replace("timestamptz", "timestamp"))
        shop.change("update shop.customers set city = 'Bern' where id = 1", at="03-01")
        shop.change("insert into shop.sales values (3, 1, 0, '2024-03-01 08:59'), (4, 1, 0, '2024-03-01 09:00')")
        assert shop.rows(WITH_CITY)[2:] == [(3, "Oslo"), (4, "Bern")]
        assert shop.rows("select valid_from from star.dim_customer where id = 1 order by 1") == [
            (FIRST,),
            (day("03-01"),),
        ]


def test_the_calendar_describes_each_day_and_extends_itself(shop):
    shop.open(dated())
    assert shop.rows("from star.dim_date where date_key = 20241229") == [
        (20241229, date(2024, 12, 29), 2024, 4, 12, "December", 29, 7, "Sunday", 2024, 52, True)
    ]
    shop.change("insert into shop.sales values (3, 1, 1, '2022-05-05')")
    assert shop.rows("select min(date_key), max(date_key), count(*) from star.dim_date where date_key > 0") == [
        (20220101, 20241231, 365 + 365 + 366)
    ]


@pytest.mark.parametrize("zone", ["UTC", "America/Lima"])
@pytest.mark.parametrize("type_", ["date", "timestamp", "timestamptz"])
def test_far_dates_do_not_fill_the_calendar_and_infinite_ones_are_unknown(type_, zone):
    with closing(Shop(zone)) as shop:
        shop.open(dated(), TABLES.replace("timestamptz", type_).replace("02-01", "02-01 12:00"))
        shop.change("""
            insert into shop.sales values (3, 1, 1, '9999-12-31 12:00'), (4, 1, 1, 'infinity'), (5, 1, 1, '-infinity'),
                (6, 1, 1, '12000-01-01 12:00'), (7, 1, 1, null)
        """)
        keys = shop.rows("select date_key from star.fact_sales join star.dim_date using (date_key) order by id")
        assert keys[2:] == [(99991231,), (-1,), (-1,), (-1,), (-1,)]
        assert shop.rows("select count(*) from star.dim_date") == [(1 + 366 + 365,)]
