"""Models that are rebuilt, edited or removed, and models that fail."""

import pytest

from cdc_engine.errors import ModelError
from cdc_engine.transform.transformer import raise_failures
from tests.transform.shop import CUSTOMER, FIRST, SALES, STAR, TABLES, day, table

MART = table("select customer_key, sum(amount) as total from fact_sales group by all", "customer_key")
PLACES = table("from crm.cities", "city")
VERSIONS = "select customer_key, id, valid_from from star.dim_customer"
DANGLING = "from star.fact_sales anti join star.dim_customer using (customer_key)"
CODES = """
    create table shop.codes (id int primary key, code text); create table shop.other (id int primary key);
    insert into shop.codes values (1, '10')
"""


def states(records):
    return {name: record.state for name, record in records.items()}


def test_a_rebuild_restores_a_damaged_model_and_its_dependants_with_the_same_keys(shop):
    models = STAR | {"mart": MART}
    shop.open(models)
    shop.change("update shop.customers set city = 'Bern'; insert into shop.sales values (3, 9, 1, '2024-07-01')")
    shop.change("delete from shop.customers where id = 1")
    before = [shop.text(f"from star.{name}") for name in models]
    shop.session.run("delete from star.dim_customer; drop table star.fact_sales; update star.mart set total = 0")
    shop.update(rebuild=["dim_customer"])
    assert [shop.text(f"from star.{name}") for name in models] == before


def test_an_edit_rebuilds_the_model_and_its_dependants_with_history_and_keeps_surrogate_keys(shop):
    models = STAR | {"mart": MART, "places": PLACES}
    shop.open(models)
    shop.change("update shop.customers set name = 'Ida' where id = 1", at="01-15")
    shop.change("update shop.customers set city = 'Bern' where id = 1", at="03-01")
    before = set(shop.rows(VERSIONS))
    shop.start(models | {"dim_customer": CUSTOMER | {"track": ["name", "city"]}})
    shop.update()
    assert [entry["model"] for entry in shop.logged("model built")] == ["dim_customer", "fact_sales", "mart"]
    assert set(shop.rows(VERSIONS)) == before | {(4, 1, day("01-15"))}
    assert shop.rows("from star.mart order by 1") == [(2, 20), (4, 10)]


@pytest.mark.parametrize("rebuild", [[], ["dim_customer"]], ids=["update", "rebuild"])
def test_a_reader_sees_the_whole_of_a_round_or_none_of_it(shop, rebuild):
    shop.open(STAR)
    shop.commit("insert into shop.customers (id) values (3); insert into shop.sales values (3, 3, 1, '2024-07-01')")
    seen = set()

    def look(_=None):
        seen.update(shop.rows("select count(id), (select count(*) from star.fact_sales) from star.dim_customer"))

    shop.watch(look)
    shop.update(rebuild)
    look()
    assert seen == {(2, 2), (3, 3)}


def test_a_failed_model_is_not_tried_again_while_nothing_changes(shop):
    shop.open({"numbers": table("select name::int as id from shop.customers")})
    statements = []
    shop.watch(statements.append)
    assert states(shop.transformer.update()) == {"numbers": "failed"}
    assert "_cdc_model" not in " ".join(statements)
    shop.transformer.update(retry_now=True)
    assert "_cdc_model" in " ".join(statements)


def test_a_restart_rebuilds_nothing(shop):
    shop.open(STAR | {"mart": MART})
    shop.start(STAR | {"mart": MART})
    shop.update()
    assert shop.events == []


def test_a_removed_model_takes_its_table_its_rejects_and_its_placeholders_with_it(shop):
    shop.open(STAR | {"fact_sales": SALES | {"checks": {"small": "amount < 15"}}})
    shop.change("insert into shop.sales values (3, 9, 1, '2024-03-01')")
    shop.start({"dim_customer": CUSTOMER})
    assert list(shop.update()) == ["dim_customer"]
    assert shop.rows("select table_name from information_schema.tables where table_schema = 'star'") == [
        ("dim_customer",)
    ]
    assert shop.rows("from _cdc.rejects") == shop.rows("from star.dim_customer where is_inferred") == []


def test_a_model_may_change_its_kind(shop):
    shop.open({})
    for kind in ("view", "table", "dimension", "fact", "view"):
        shop.start({"model": {"kind": kind, "sql": "from shop.sales"} | ({} if kind == "view" else {"key": "id"})})
        shop.change("update shop.sales set amount = amount + 1")
        assert shop.text("select amount from star.model where id > 0") == shop.plain("select amount from shop.sales")


@pytest.mark.parametrize("kind", ["table", "dimension"])
def test_a_bad_cast_fails_its_model_by_name_while_others_go_on_and_then_it_catches_up(shop, kind):
    numbers = table("select id, cast(code as int) as n from shop.codes", kind=kind)
    mart = table("select id, n from numbers join shop.other using (id)")
    shop.open({"numbers": numbers, "mart": mart, "other": table("from shop.other")}, CODES)
    shop.commit("insert into shop.codes values (2, 'two'); insert into shop.other values (1), (2)")
    records = shop.update()
    assert states(records) == {"numbers": "failed", "mart": "waiting", "other": "current"}
    assert records["mart"].cause == "waits for numbers"
    assert shop.rows("select count(*) from star.other") == [(2,)]
    with pytest.raises(ModelError, match=r"Model numbers failed: .*.two."):
        raise_failures(records)

    shop.commit("update shop.codes set code = '20' where id = 2")
    assert set(states(shop.update()).values()) == {"current"}
    assert shop.rows("from star.mart order by 1") == [(1, 10), (2, 20)]
    shop.change("update shop.codes set code = '30' where id = 2")
    assert shop.rows("from star.mart order by 1") == [(1, 10), (2, 30)]


@pytest.mark.parametrize(
    "sql",
    [
        "select id, code::int as n from shop.codes",
        "select id, max(code)::int as n from shop.codes group by id",
        "select id, day(strptime(code, '%d')) as n from shop.codes",
        "select id, day(strptime(code, '%d')) + 0 * count(*) as n from shop.codes group by id, strptime(code, '%d')",
        # PostgreSQL adds in a wider type, and so has no error to catch.
        pytest.param(
            "select id, ifnull(try_cast(code as tinyint), 127) + 1 - 1 as n from shop.codes",
            marks=pytest.mark.duckdb_only,
        ),
        "select id, code::int as n from shop.codes order by id limit 5",
    ],
)
def test_a_bad_value_in_a_past_version_becomes_null_once_the_present_is_clean(shop, sql):
    shop.open({"dim": table(sql, kind="dimension", track="n")}, CODES)
    shop.commit("update shop.codes set code = 'two'", at="02-01")
    shop.commit("update shop.codes set code = '2'", at="03-01")
    for rebuild in ([], ["dim"]):
        shop.update(rebuild)
        assert shop.rows("select n, valid_from from star.dim where id = 1 order by 2") == [
            (10, FIRST),
            (None, day("02-01")),
            (2, day("03-01")),
        ]


@pytest.mark.parametrize("kind", ["table", "dimension"])
def test_a_cast_that_the_models_own_filter_guards_does_not_fail(shop, kind):
    shop.open({"model": table("select code::int as id from shop.codes where code ~ '[0-9]+'", kind=kind)}, CODES)
    shop.change("insert into shop.codes values (2, 'two'), (3, '30')")
    assert shop.rows("select id from star.model where id > 0 order by 1") == [(10,), (30,)]


def test_a_dropped_column_fails_the_models_that_use_it_until_they_are_edited(shop):
    shop.open(STAR | {"places": PLACES})
    shop.reread("alter table shop.customers drop column name; update crm.cities set region = 'east'", at="03-01")
    shop.start(STAR | {"places": PLACES})
    records = shop.update()
    assert states(records) == {"dim_customer": "failed", "fact_sales": "waiting", "places": "current"}
    assert '"name"' in records["dim_customer"].cause
    assert shop.rows("select distinct region from star.places") == [("east",)]
    shop.start(STAR | {"dim_customer": CUSTOMER | {"sql": "select id, city from shop.customers"}})
    shop.change("insert into shop.sales values (3, 1, 1, '2024-03-01')")
    assert shop.rows("select customer_key from star.fact_sales order by id") == [(1,), (2,), (1,)]


def test_a_new_source_column_reaches_a_model_that_selects_everything(shop):
    shop.open({"sales": table("from shop.sales"), "mart": table("from sales")})
    shop.reread("alter table shop.sales add column note text default 'new'", at="03-01")
    shop.change("update shop.sales set note = 'changed' where id = 2")
    assert shop.rows("select note from star.mart order by id") == [("new",), ("changed",)]


def test_no_key_dangles_while_a_fact_is_failing(shop):
    regions = "select id, region as city from shop.customers join crm.cities using (city)"
    failing = SALES | {"sql": "select *, amount::tinyint as small from shop.sales"}
    shop.open({"dim_customer": CUSTOMER | {"sql": regions}, "fact_sales": failing})
    shop.change("update shop.customers set city = 'Rome' where id = 1", at="01-20")
    shop.change("insert into shop.sales values (3, 9, 1, '2024-03-01')")
    shop.commit("update shop.sales set amount = 1000 where id = 2")
    shop.commit("update crm.cities set region = 'south' where city = 'Oslo'", at="01-10")
    for rebuild in ([], ["dim_customer"]):
        assert states(shop.update(rebuild)) == {"dim_customer": "current", "fact_sales": "failed"}
        assert shop.rows(f"{VERSIONS} where customer_key = 3") == shop.rows(DANGLING) == []
        assert shop.rows("select count(*) from star.fact_sales") == [(3,)]


def test_a_rebuild_of_a_failing_model_leaves_the_old_rows_readable(shop):
    shop.open({"numbers": table("select id, code::int as n from shop.codes")}, CODES)
    shop.commit("update shop.codes set code = 'ten'")
    assert states(shop.update(rebuild=["numbers"])) == {"numbers": "failed"}
    assert shop.rows("from star.numbers") == [(1, 10)]


def test_models_wait_for_a_stale_table_and_catch_up_once_it_is_read_again(shop):
    shop.open(STAR | {"places": PLACES}, TABLES)
    shop.writers["shop"].forget_position()
    assert states(shop.update()) == {"dim_customer": "waiting", "fact_sales": "waiting", "places": "current"}
    shop.reread("insert into shop.sales values (3, 2, 1, '2024-03-01')", at="03-01")
    assert set(states(shop.update()).values()) == {"current"}
    assert shop.rows("select customer_key from star.fact_sales where id = 3") == [(2,)]


def test_a_star_follows_the_drop_of_a_tables_last_column(shop):
    shop.open({"m": table("select * from shop.customers")})
    shop.reread("alter table shop.customers drop tier", at="02-01")
    assert shop.update()["m"].state == "current"
    assert shop.session.read("from star.m").column_names == ["id", "name", "city"]
