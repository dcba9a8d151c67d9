"""A model's periods against the earlier ones."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from cdc_engine.audits.periods import Periods
from tests.transform.shop import Shop, table

TABLES = """
    create table shop.sales (id int primary key, amount decimal(9, 2), sold_at timestamptz);
    insert into shop.sales select i, 10, timestamptz '2024-03-01 12:00' + to_days(i // 10) from range(50) t(i);
"""
AUDIT = {"per": "1d", "rows": "20%", "sum": {"amount": "10%"}}


@pytest.fixture
def shop():
    with closing(Shop()) as made:
        yield made


def models(**audit):
    total = table("select 1 as id, count(*) as n from sales")
    return {"sales": table("select * from shop.sales", audit=AUDIT | audit), "total": total}


def sell(count, at, amount=10):
    highest = "(select coalesce(max(id), 0) from shop.sales)"
    return f"insert into shop.sales select {highest} + 1 + i, {amount}, '{at}' from range({count}) t(i)"


def flagged(shop):
    return shop.rows(
        "select period, measure, result from _cdc.audits where result not in ('passed', 'open') order by 1, 2"
    )


def test_a_short_day_is_a_warning_until_its_rows_arrive(shop):
    shop.open(models(), TABLES)
    assert flagged(shop) == []
    shop.change(sell(4, "2024-03-06"))
    assert flagged(shop) == [("2024-03-06", "rows", "warned"), ("2024-03-06", "sum(amount)", "warned")]
    assert shop.rows(
        "select value, expected, change from _cdc.audits where period = '2024-03-06' and measure = 'rows'"
    ) == [(4, 10, -0.6)]
    assert len(shop.logged("audit failed; see _cdc.audits")) == 2
    assert shop.rows("select n from star.total") == [(54,)]
    shop.change(sell(1, "2024-03-06"))
    assert not shop.logged("audit failed; see _cdc.audits")
    shop.change(sell(4, "2024-03-06"))
    assert flagged(shop) == []


def test_a_day_without_rows_counts_once_a_later_one_has_some(shop):
    shop.open(models(sum={}), TABLES)
    shop.change(sell(10, "2024-03-07"))
    assert flagged(shop) == [("2024-03-06", "rows", "warned")]


def test_a_period_that_is_not_over_can_be_too_large_but_not_too_small(shop, monkeypatch):
    sixth = (datetime(2024, 3, 6) - datetime(1, 1, 1)).days
    monkeypatch.setattr(Periods, "present", sixth)
    shop.open(models(sum={}), TABLES)
    shop.change(sell(2, "2024-03-06"))
    assert flagged(shop) == []
    shop.change(sell(20, "2024-03-06"))
    assert flagged(shop) == [("2024-03-06", "rows", "warned")]
    shop.change("delete from shop.sales where id > 51")
    assert flagged(shop) == []
    monkeypatch.setattr(Periods, "present", sixth + 1)
    shop.update()
    assert flagged(shop) == [("2024-03-06", "rows", "warned")]


@pytest.mark.parametrize("way_out", ["correct", "accept"])
def test_a_held_model_keeps_its_last_good_rows(shop, way_out):
    shop.open(models(action="hold"), TABLES)
    shop.commit(sell(10, "2024-03-06", amount=1000))
    records = shop.update()
    assert (records["sales"].state, records["total"].state) == ("held", "waiting")
    assert "sum(amount) of 2024-03-06 is 10,000 against the usual 100" in records["sales"].cause
    assert flagged(shop) == [("2024-03-06", "sum(amount)", "held")]
    assert shop.rows("select count(*) from star.sales") == [(50,)]
    assert shop.transformer.update()["sales"].state == "held"

    if way_out == "accept":
        assert shop.transformer.accept("sales")
        shop.transformer.update()
    else:
        shop.commit("update shop.sales set amount = 10")
    assert {record.state for record in shop.update(rebuild=["sales"]).values()} == {"current"}
    assert flagged(shop) == [("2024-03-06", "sum(amount)", "accepted")] * (way_out == "accept")
    assert shop.rows("select n from star.total") == [(60,)]
    assert not shop.transformer.accept("sales")


def test_editing_an_audit_judges_anew_without_a_rebuild(shop):
    shop.open(models(), TABLES)
    shop.start(models(per="1w", sum={}))
    shop.update()
    assert not shop.logged("model built")
    assert shop.rows("select period, value, result from _cdc.audits order by 1") == [
        ("2024-02-26", 30, "passed"),
        ("2024-03-04", 20, "warned"),
    ]
    shop.start({"sales": table("select * from shop.sales")})
    shop.update()
    assert shop.rows("select * from _cdc.audits") == []


@pytest.mark.parametrize(("per", "period"), [("1d", "2024-04-01"), ("1mo", "2024-04"), ("6h", "2024-04-01 06:00")])
def test_periods_go_by_the_clocks_of_the_project(per, period):
    with closing(Shop("Asia/Tokyo")) as shop:
        shop.open(models(per=per, sum={}), f"{TABLES}; delete from shop.sales; {sell(1, '2024-03-31 22:00')}")
        assert shop.rows("select period from _cdc.audits") == [(period,)]


@pytest.mark.parametrize("seed", range(3))
def test_kept_totals_equal_fresh_ones(shop, seed):
    random, everything = Random(seed), "select * exclude (batch_id) from _cdc.audits order by number, measure"
    shop.open(models(against=3), TABLES)
    for _ in range(12):
        at = datetime(2024, 3, 1, tzinfo=UTC) + timedelta(random.randrange(-5, 25))
        statements = [
            sell(random.randrange(1, 15), random.choice([at, at, at, "9999-12-31", "2999-01-01"]), "0.01"),
            f"delete from shop.sales where sold_at > '{at}' and id % 3 < {random.randrange(1, 5)}",
            f"update shop.sales set sold_at = '{at}', amount = null where id % 7 = {random.randrange(7)}",
        ]
        shop.change(random.choice(statements))
        kept = shop.rows(everything)
        shop.update(rebuild=["sales"])
        assert kept == shop.rows(everything)
