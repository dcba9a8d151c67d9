"""What `diff` says of rows and changes, and what it refuses."""

import json
from decimal import Decimal

import pytest

from cdc_engine import CdcError, ModelError
from cdc_engine.cli import differences
from tests.commands.test_query import VALUES
from tests.explain.asking import OnRig, batch, keys_in, went_and_came
from tests.transform.shop import CUSTOMER, STAR, TABLES, day, table

BY_CITY = "select city, sum(amount) as amount from fact_sales join dim_customer using (customer_key) group by city"


def opened(shop, models, *tables):
    shop.open(models, *tables)
    return OnRig(shop, models), batch(shop)


def summary(found):
    return [(row["change"], row["copies"], row["old"], row["new"]) for row in found.rows.to_pylist()]


def test_each_step_of_a_row_is_listed_with_its_time_batch_and_position(shop):
    pipeline, start = opened(shop, {})
    shop.commit("update shop.sales set amount = 11 where id = 1", at="03-01")
    shop.commit("update shop.sales set amount = 12 where id = 1; delete from shop.sales where id = 2", at="04-01")
    found = pipeline.diff("select id, amount from shop.sales", start)
    assert (found.key, found.changed, found.removed, found.added) == (["id"], 1, 1, 0)
    assert summary(found) == [
        ("changed", 1, {"id": 1, "amount": 10}, {"id": 1, "amount": 12}),
        ("removed", 1, {"id": 2, "amount": 20}, None),
    ]
    changes = found.changes.to_pylist()
    amounts = [[json.loads(change[side] or "{}").get("amount") for side in ("old", "new")] for change in changes]
    assert amounts == [[10, 11], [11, 12], [20, None]]
    assert [(c["change"], c["valid_time"], c["batch_id"] - start) for c in changes] == [
        ("update", day("03-01"), 1),
        ("update", day("04-01"), 2),
        ("delete", day("04-01"), 2),
    ]
    assert changes[0]["position"] == str(int(day("03-01").timestamp() * 1e6))
    capped = pipeline.diff("shop.sales", start, limit=1)
    assert (len(capped.rows), len(capped.changes), capped.removed, capped.sources) == (1, 1, 1, {"shop.sales": 3})


def test_a_change_that_was_undone_is_no_difference(shop):
    pipeline, start = opened(shop, STAR)
    shop.change("update shop.sales set amount = 11 where id = 1")
    shop.change("update shop.sales set amount = 10 where id = 1")
    found = pipeline.diff(BY_CITY, start)
    assert (found.equal, len(found.rows), len(found.changes)) == (True, 0, 0)
    assert not pipeline.diff(BY_CITY, start, start + 1).equal


def test_equal_rows_are_counted(shop):
    pipeline, start = opened(shop, {}, "create table shop.log (v int); insert into shop.log values (1), (1), (1), (2)")
    shop.commit("delete from shop.log; insert into shop.log values (1), (2), (null), (null)")
    found = pipeline.diff("shop.log", start)
    assert summary(found) == [("removed", 2, {"v": 1}, None), ("added", 2, None, {"v": None})]
    assert sorted(found.changes["change"].to_pylist()) == ["delete", "delete", "insert", "insert"]


def test_a_total_lists_every_link_of_a_chain_of_equal_values(shop):
    pipeline, start = opened(shop, {}, TABLES + "insert into shop.sales values (3, 1, 30, null), (4, 1, 40, null);")
    shop.commit("update shop.sales set amount = amount + 10")
    found = pipeline.diff("select sum(amount) as total from (select amount from shop.sales) as s", start)
    assert summary(found) == [("changed", 1, {"total": 100}, {"total": 140})]
    assert keys_in(found.changes) == ["sales 1", "sales 2", "sales 3", "sales 4"]


def test_valid_time_goes_by_the_sources_clock_and_todays_knowledge(shop):
    pipeline, _ = opened(shop, STAR)
    shop.commit("update shop.customers set city = 'Bern' where id = 1", at="03-01")
    shop.commit("insert into shop.sales values (3, 1, 5, '2024-04-01')", at="04-01")
    shop.change("update shop.sales set amount = 7 where id = 3", at="05-01")
    found = pipeline.diff(BY_CITY, "2024-03-15", "2024-04-15", valid_time=True)
    assert summary(found) == [("added", 1, None, {"city": "Bern", "amount": 5})]
    assert (keys_in(found.changes), found.notes) == (["sales 3"], [])
    found = pipeline.diff("dim_customer", day("02-01"), valid_time=True)
    assert (found.changed, found.added, keys_in(found.changes)) == (1, 1, ["customers 1"])


def test_the_warehouse_is_left_as_it_was_and_a_key_never_given_is_called_provisional(shop):
    models = STAR | {"dim_customer": CUSTOMER | {"checks": {"named": "name <> ''"}}}
    pipeline, start = opened(shop, models)
    shop.commit("insert into shop.sales values (3, 9, 5, '2024-04-01'); update shop.customers set name = ''")
    shop.change("delete from shop.sales where id = 3; update shop.customers set name = 'X'")
    stored = ["_cdc_keys.dim_customer", "_cdc_states.dim_customer", "_cdc.rejects", "_cdc.models", "star.dim_customer"]
    before = [shop.text(f"from {name}") for name in stored]
    found = pipeline.diff("dim_customer", start, start + 1)
    assert [(row["new"]["id"], row["new"]["is_inferred"]) for row in found.rows.to_pylist()] == [(9, True)]
    assert keys_in(found.changes) == ["sales 3"]
    assert ["customer_key above 2 are provisional" in note for note in found.notes] == [True]
    assert [shop.text(f"from {name}") for name in stored] == before


def test_names_and_text_stay_text(shop):
    tables = """create table shop."o'x ""y" ("a b" int primary key, "change" text, "old" text)"""
    sql = """select "a b", "change", '"shop"."o''x ""y"' as "n0" from shop."o'x ""y\""""
    pipeline, start = opened(shop, {"copy": table(sql, key="a b")}, tables)
    shop.change("""insert into shop."o'x ""y" values (1, '''; --', 'x')""")
    shop.change("""delete from shop."o'x ""y\"""")
    assert went_and_came(pipeline.diff("copy", start, start + 1))[1] == {(1, "'; --", '"shop"."o\'x ""y"'): 1}
    assert pipeline.diff("""shop.o'x "y""", start + 1).removed == 1


def test_sql_that_cannot_be_taken_apart_says_that_its_causes_may_be_too_many(shop):
    pipeline, start = opened(shop, {})
    shop.commit("update shop.sales set amount = 11 where id = 1; update shop.customers set name = 'X'")
    series = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 2)"
    found = pipeline.diff(f"{series} select i, amount from n join shop.sales on id = i", start)
    assert went_and_came(found) == ({(1, 10): 1}, {(1, 11): 1})
    assert keys_in(found.changes) == ["sales 1"]
    assert found.notes == ["Not all that is listed may bear on the rows, because the query is recursive."]


def test_a_rollup_is_traced_by_the_columns_that_it_reads(shop):
    pipeline, start = opened(shop, {})
    shop.commit("update shop.sales set amount = 11 where id = 1; update shop.sales set sold_at = null where id = 2")
    found = pipeline.diff("select customer_id, sum(amount) from shop.sales group by rollup (customer_id)", start)
    assert went_and_came(found) == ({(1, 10): 1, (None, 30): 1}, {(1, 11): 1, (None, 31): 1})
    assert (found.changed, keys_in(found.changes)) == (2, ["sales 1"])


def test_a_float_total_that_moves_by_rounding_alone_is_left_out_with_a_note(shop):
    tables = "create table shop.t (id int primary key, v double); insert into shop.t values (1, 0.1), (2, 0.2)"
    pipeline, start = opened(shop, {}, tables)
    shop.commit("update shop.t set v = 0.3 * (id - 1)")
    found = pipeline.diff("select sum(v) from shop.t", start)
    assert (found.equal, found.notes) == (
        True,
        ["Rows that differ only by the rounding of added floats are left out: 1."],
    )
    shop.commit("update shop.t set v = v + 1e-15 where id = 2")
    assert pipeline.diff("shop.t", start + 1).changed == 1


def test_a_model_that_failed_on_bad_data_is_explained_around_it(shop):
    sql = "select id, cast(tier as int) as rank from shop.customers"
    models = {"ranks": table(sql), "dim_rank": {"kind": "dimension", "key": "id", "track": "rank", "sql": sql}}
    pipeline, start = opened(shop, models, TABLES + "update shop.customers set tier = '1';")
    shop.commit("update shop.customers set tier = 'x' where id = 1", at="03-01")
    shop.update()
    with pytest.raises(ModelError, match=f"Model ranks fails on the rows of batch {start + 1}"):
        pipeline.diff("ranks", start)
    assert "has stood still" in pipeline.diff("ranks", start, start).notes[0]
    shop.commit("update shop.customers set tier = '2' where id = 1", at="04-01")
    shop.update()
    before = shop.rows("from star.dim_rank")
    shop.commit("update shop.customers set tier = '3' where id = 2", at="05-01")
    shop.update()
    assert keys_in(pipeline.diff("ranks", start, start + 2).changes) == ["customers 1"] * 2
    found = pipeline.diff("dim_rank", start + 2)
    assert {*went_and_came(found)[1]} == {*shop.rows("from star.dim_rank")} - {*before}
    assert keys_in(found.changes) == ["customers 2"]
    assert pipeline.row_lineage("dim_rank", 1).sources == {"shop.customers": 3}


def test_mistakes_are_named(shop):
    pipeline, start = opened(shop, STAR | {"sample": table("select id, random() as r from shop.sales", every="1h")})
    shop.change("update shop.sales set amount = 0")
    for arguments, options, words in [
        (("fact_sale", start), {}, "Did you mean `fact_sales`"),
        (("sales", start), {}, "Did you mean `shop.sales`"),
        (("", start), {}, "no table or model"),
        (("select * from shop.sale", start), {}, "Did you mean `shop.sales`"),
        (("select nothing from shop.sales", start), {}, "nothing"),
        (("delete from shop.sales", start), {}, "not a SELECT"),
        (("select * from _cdc.batches", start), {}, "keeps no history"),
        (("select '\udc80'", start), {}, "not valid UTF-8"),
        (("select * from read_text('missing.txt')", start), {}, "cannot call read_text"),
        (("sample", start), {}, "on a schedule"),
        (("shop.sales", 99), {}, "no batch 99"),
        (("shop.sales", "soon"), {}, "--from cannot read `soon`"),
        (("shop.sales", "1d"), {}, "(?s)knew nothing yet.*give --from 1.*use --valid-time"),
        (("shop.sales", start + 1, start), {}, "Give the earlier moment first"),
        (("shop.sales", start), {"valid_time": True}, "has no valid time"),
        (("shop.sales", start), {"key": "ib"}, "`--key` names ib"),
        (("shop.sales", start), {"key": "amount"}, "have the same amount"),
        (("shop.sales", start), {"limit": -1}, "limit cannot be"),
    ]:
        with pytest.raises(CdcError, match=words):
            pipeline.diff(*arguments, **options)


def test_every_type_is_compared_and_printed(shop, capsys):
    values = [f"case when amount = 10 then {expression} end as c{n}" for n, (expression, _, _) in enumerate(VALUES)]
    sql = f"select id, null as nothing, json_object('a', amount) as doc, {', '.join(values)}, id from shop.sales"
    sql = sql.replace("sum(2)", "2")
    pipeline, start = opened(shop, {})
    shop.commit("update shop.sales set amount = 11 where id = 1")
    found = pipeline.diff(sql, start)
    assert (keys_in(found.changes), found.notes) == (["sales 1"], [])
    differences.print_diff_json(found, "Asia/Tokyo")
    (row,) = json.loads(capsys.readouterr().out, parse_float=Decimal)["rows"]
    assert [row["old"][f"c{n}"] for n in range(len(VALUES))] == [in_json for _, _, in_json in VALUES]
    differences.print_diff(found, "Asia/Tokyo")
    text = capsys.readouterr().out
    assert [shown for _, shown, _ in VALUES if f"{shown} -> NULL" not in text] == []


def test_a_table_that_was_loaded_or_reshaped_between_the_moments_is_explained(shop):
    pipeline, start = opened(shop, {})
    shop.reread("alter table shop.sales add column rebate int; update shop.sales set rebate = 1 where id = 2", "03-01")
    shop.reread("create table shop.staff (id int primary key, job text); insert into shop.staff select 1, 'a'", "04-01")
    assert keys_in(pipeline.diff("shop.sales", start).changes) == ["sales 2"]
    shop.start(models := {"dim_staff": {"kind": "dimension", "key": "id", "track": "job", "sql": "from shop.staff"}})
    shop.update()
    found = OnRig(shop, models).diff("dim_staff", start)
    assert (found.added, keys_in(found.changes), found.notes) == (1, ["staff 1"], [])


def test_a_query_and_a_model_that_was_never_built_are_read_in_the_projects_dialect(shop):
    _, start = opened(shop, {})
    shop.commit("update shop.sales set amount = 15 where id = 1; update shop.customers set city = 'Bern' where id = 2")
    pipeline = OnRig(shop, STAR, dialect="postgres")
    found = pipeline.diff("select city, amount / 4 from fact_sales join dim_customer using (customer_key)", start)
    assert (went_and_came(found), keys_in(found.changes)) == (({("Oslo", 2): 1}, {("Oslo", 3): 1}), ["sales 1"])
    assert ["has not been built" in note for note in found.notes] == [True, True]
