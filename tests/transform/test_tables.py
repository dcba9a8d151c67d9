"""Tables and views, their checks, and how they are kept up."""

import pytest

from cdc_engine.transform import round as round_
from tests.transform.shop import STAR, TABLES, table

TOTALS = "select customer_id, max(amount) as most, count(*) as sales from shop.sales group by all"
NAMED = "select s.id, c.name from shop.sales s left join shop.customers c on c.id = s.customer_id"


def test_a_group_loses_its_maximum_and_then_its_last_row(shop):
    shop.open({"totals": table(TOTALS, "customer_id")})
    shop.change("insert into shop.sales values (3, 1, 99, null)")
    shop.change("delete from shop.sales where id = 3")
    assert shop.rows("from star.totals order by 1") == [(1, 10, 1), (2, 20, 1)]
    shop.change("delete from shop.sales where id = 1")
    assert shop.rows("from star.totals") == [(2, 20, 1)]


def test_a_left_join_loses_and_gains_its_match(shop):
    shop.open({"named": table(NAMED)})
    shop.change("delete from shop.customers where id = 1")
    assert shop.rows("from star.named order by 1") == [(1, None), (2, "Bo")]
    shop.change("insert into shop.customers values (1, 'Ida', null, null)")
    assert shop.rows("from star.named order by 1") == [(1, "Ida"), (2, "Bo")]


def test_a_reject_names_its_rule_and_clears_when_the_source_is_corrected(shop):
    shop.open({"good": table("select id, amount from shop.sales", checks={"positive": "amount > 0"})})
    shop.change("update shop.sales set amount = -amount")
    shop.change("update shop.sales set amount = null where id = 2")
    assert shop.rows("from star.good") == [(2, None)]
    assert shop.rows("select target, reason, origin, raw from _cdc.rejects") == [
        ("star.good", "check positive failed: amount > 0", '{"id":1}', '{"id":1,"amount":-10}')
    ]
    shop.change("update shop.sales set amount = 5 where id = 1")
    assert shop.rows("from star.good order by 1") == [(1, 5), (2, None)]
    assert shop.rows("from _cdc.rejects") == []


def test_a_check_that_only_warns_keeps_the_row(shop):
    shop.open({"good": table("from shop.sales", checks={"positive": {"sql": "amount > 0", "action": "warn"}})})
    shop.change("update shop.sales set amount = -1 where id = 1")
    assert [(entry["check"], entry["rows"]) for entry in shop.logged("rows fail a check")] == [("positive", 1)]
    assert shop.rows("select count(*), (select count(*) from _cdc.rejects) from star.good") == [(2, 0)]


def test_rows_that_share_a_key_are_all_rejected_until_one_is_left(shop):
    shop.open({"by_city": table("select city, name from shop.customers", "city")})
    shop.change("update shop.customers set city = 'Oslo'")
    assert shop.rows("from star.by_city") == []
    assert shop.rows("select reason from _cdc.rejects") == [("more than one row has this key (city)",)] * 2
    shop.change("delete from shop.customers where id = 1")
    assert (shop.rows("from star.by_city"), shop.rows("from _cdc.rejects")) == ([("Oslo", "Bo")], [])


def test_schema_renames_the_star_and_moves_what_was_built(shop):
    models = {"named": {"kind": "view", "sql": NAMED}, "mart": table("from named")}
    shop.open(models)
    shop.start(models | {"mart": table("from marts.named")}, schema="marts")
    shop.change("update shop.customers set name = 'Ida' where id = 1")
    assert (
        shop.rows("from marts.mart order by 1") == shop.rows("from marts.named order by 1") == [(1, "Ida"), (2, "Bo")]
    )
    assert shop.rows("select table_name from information_schema.tables where table_schema = 'star'") == []


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("postgres", "select id, amount / 3 as third from shop.sales where id::text ~ '^1'"),
        ("mysql", 'select `id`, ifnull(amount div 3, 0) as third from shop.sales where concat(id, "") = "1"'),
        ("tsql", "select [id], third = isnull(amount / 3, 0) from shop.sales where id = 1"),
    ],
)
def test_models_are_read_in_the_projects_dialect(shop, dialect, sql):
    shop.open({"thirds": table(sql, checks={"small": "third < 50"})}, dialect=dialect)
    shop.change("update shop.sales set amount = 14")
    assert shop.rows("from star.thirds") == [(1, 4)]


def test_division_truncates_only_integers_in_a_dialect_where_it_does(shop):
    sql = "select id, amount / 4 / 2 * 3 as whole, amount / 4.0 as part, interval '1 hour' / 4 as span from shop.sales"
    shop.open({"shares": table(sql, checks={"first": "id / 2 = 0"})}, dialect="postgres")
    assert shop.rows("select id, whole, part, span::text from star.shares") == [(1, 3, 2.5, "00:15:00")]


@pytest.mark.parametrize("kind", ["table", "fact", "dimension"])
def test_any_stored_kind_can_be_on_a_schedule_and_leave_things_to_chance(shop, kind):
    shop.open({"model": table("select id, random() as luck from shop.sales", kind=kind, every="0 2 * * *")})
    shop.commit("insert into shop.sales values (3, 1, 1, null)")
    shop.update(rebuild=["model"])
    assert not shop.logged("round rolled back")
    assert shop.rows("select id from star.model where luck < 1 order by 1") == [(1,), (2,), (3,)]


def test_a_model_on_a_schedule_may_read_the_clock_and_is_recomputed_only_when_due(shop, monkeypatch):
    scheduled = table("select id from shop.sales where sold_at < now()", every="1h")
    records = shop.open({"past": scheduled, "mart": table("from past")})
    shop.change("delete from shop.sales where id = 1")
    assert shop.rows("from star.mart order by 1") == [(1,), (2,)]
    monkeypatch.setattr(round_.time, "time", lambda: records["past"].built.computed_at / 1e6 + 3601)
    shop.update()
    assert shop.rows("from star.mart") == [(2,)]


def test_untouched_models_run_no_sql_on_their_tables(shop):
    shop.open(STAR | {"totals": table(TOTALS, "customer_id"), "places": table("from crm.cities", "city")})
    shop.commit("update crm.cities set region = 'east'")
    statements = []
    shop.watch(statements.append)
    shop.update()
    tables = {name for name in [*STAR, "totals", "places"] for sql in statements if f'"star"."{name}"' in sql}
    assert tables == {"places"}
    assert not [sql for sql in statements if '"shop"' in sql or '"_shop_' in sql]


def test_a_change_to_a_large_share_is_recomputed_in_full_and_a_small_one_is_not(shop):
    many = "insert into shop.sales select i, 1 + i % 2, i, null from range(3, 30000) t(i)"
    shop.open({"named": table(NAMED.replace("s.id,", "s.id, amount,"))}, TABLES + many)
    shop.change("update shop.sales set amount = 0 where id < 100")
    assert not shop.logged("model recomputed")
    shop.change("update shop.customers set name = 'Ida'")
    assert [e["because"] for e in shop.logged("model recomputed")] == ["the change reaches a large share of its rows"]
    assert shop.rows("select name, count(*) from star.named group by all") == [("Ida", 29999)]


@pytest.mark.parametrize(
    ("sql", "plan"),
    [
        (NAMED, "incremental by id"),
        (
            "select id from shop.sales join (select id::bigint as id from shop.customers) using (id)",
            "incremental by id",
        ),
        ("select id from shop.sales full join shop.customers using (id)", "incremental by id"),
        ("select id from shop.sales where (id, 'a') in (select id, city from shop.customers)", "incremental by id"),
        ("select id from shop.sales order by id limit 1", "recomputed and merged, because it uses LIMIT or OFFSET"),
        ("select id from shop.sales group by rollup (id)", "recomputed and merged, because it uses ROLLUP"),
        ("select max(id) as id from shop.sales", "recomputed and merged, because it aggregates all rows into one"),
        (
            "with recursive r as (select id from shop.sales union select id + 1 from r where id < 5) from r",
            "recomputed and merged, because it is recursive",
        ),
        (
            "select id from shop.sales where id not in (select id from shop.customers)",
            "incremental by id; recomputed when shop.customers changes, as no equality ties its rows to the key; "
            "reads all of shop.customers",
        ),
    ],
)
def test_the_plan_says_how_a_model_is_kept_up_and_why(shop, sql, plan):
    assert shop.open({"model": table(sql)})["model"].built.plan == plan


def test_totals_are_corrected_without_reading_their_groups(shop):
    sql = "select g, count(*) as n, sum(v) as total, max(v) as most from shop.t group by g"
    tables = "create table shop.t (id int primary key, g int, v int); insert into shop.t values (1, 1, 5), (2, 1, 7)"
    shop.open({"totals": table(sql, "g")}, tables)
    # Were the group read again, this would show in its totals.
    shop.session.run("update _shop_live.t set v = 6 where id = 1")

    shop.change("insert into shop.t values (3, 1, 1), (4, 2, null)")

    assert shop.rows("from star.totals order by g") == [(1, 3, 13, 7), (2, 1, None, None)]


@pytest.mark.parametrize(
    "change",
    [
        "delete from shop.t where id = 2",
        "delete from shop.t where g = 1",
        "update shop.t set v = null where g = 1",
        "update shop.t set v = -5 where id = 2",
        "update shop.t set g = null where id = 1; update shop.u set w = 0",
        "insert into shop.u values (1, 4); delete from shop.t where id = 1",
    ],
)
def test_corrected_totals_tell_zero_from_null_and_from_no_group(shop, change):
    sql = "select g, sum(v * w) as total, min(v) as low, max(v) as high from shop.t join shop.u using (k) group by g"
    tables = """
        create table shop.t (id int primary key, g int, v int, k int); create table shop.u (k int, w int);
        insert into shop.t values (1, 1, 5, 1), (2, 1, 7, 1), (3, 2, 1, 1); insert into shop.u values (1, 2)
    """
    shop.open({"totals": table(sql, "g")}, tables)

    shop.change(change)

    assert shop.text("from star.totals") == shop.plain(sql)
