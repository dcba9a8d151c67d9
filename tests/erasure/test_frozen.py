"""`cdc forget` takes from a dimension's frozen history what is the row's or the column's, and nothing else."""

from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import pytest

from cdc_engine import ModelError
from cdc_engine.erasure import forget
from cdc_engine.sql import micros
from tests.erasure.test_forget import traces
from tests.erasure.test_prune import prune_before
from tests.support.projects import rows
from tests.transform.shop import Shop, day

JOINED = "select id, city, region from shop.customers left join crm.cities using (city)"


@pytest.fixture
def shop():
    with closing(Shop()) as made:
        yield made


def dimension(sql, key="id", **options):
    return {"dim": {"kind": "dimension", "key": key, "sql": sql} | options}


def erase(shop, table, keys=(), columns=()):
    graph = shop.transformer._graph
    wish = forget.Wish(table, keys, columns)
    return shop.transformer.rewrite(partial(forget.carry_out, project=graph.config, graph=graph, wish=wish))


def pruned(shop, models):
    """Ada moved from Oslo to Rome before the prune."""
    shop.open(models)
    shop.change("update shop.customers set city = 'Rome' where id = 1", at="03-01")
    prune_before(shop, micros(day("06-01")))


def test_columns_are_followed_through_a_renaming(source):
    def project(sql):
        return source.project(models=dimension(sql, track=["city", "mail"]))

    source.sql("create table t (id int primary key, city text, mail text)")
    source.sql("insert into t values (1, 'a', 'm-1234'), (2, 'c-5678', null)")
    project("from shop.t").run(once=True)
    source.sql("update t set city = 'b' where id = 1; delete from t where id = 2")
    project("from shop.t").run(once=True)
    project("from shop.t").prune(datetime.now(UTC))
    source.sql("alter table t rename id to no; alter table t rename city to town; alter table t rename mail to city")
    (pipeline := project("select no as id, town as city, t.city as mail from shop.t")).run(once=True)

    assert pipeline.forget("shop.t", columns="city")["frozen"] == ["dim.mail"]
    pipeline.forget("shop.t", keys=2)
    assert traces(pipeline, "m-1234", "c-5678") == []
    assert rows(pipeline, "select city from star.dim where id = 1 order by valid_from") == [("a",), ("b",)]


def test_earlier_values_of_a_renamed_column_go_with_it(source):
    source.sql("create table t (id int primary key, v text); insert into t values (1, 'v-1234')")
    pipeline = source.project()
    for change in ("select 1", "alter table t alter v type int using 1", "alter table t rename v to w"):
        source.sql(change)
        pipeline.run(once=True)
    assert pipeline.forget("shop.t", columns="w")["columns"] == ["w", "v_old1"]
    assert traces(pipeline, "v-1234") == []


def test_a_member_from_another_table_with_the_same_key_keeps_its_history(shop):
    sql = "select 1 as s, id, city as v from shop.customers union all select 2, id, amount::text from shop.sales"
    shop.open(dimension(sql, ["s", "id"], track="v"))
    shop.change("update shop.sales set amount = 11 where id = 1; delete from shop.customers where id = 1", at="03-01")
    prune_before(shop, micros(day("06-01")))
    erase(shop, "shop.customers", ["1"])
    assert shop.rows("select s, v from star.dim where id = 1 order by valid_from") == [(2, "10"), (2, "11")]


def test_a_dimension_that_cannot_show_whom_a_row_fed_stops_the_erasure(shop):
    pruned(shop, dimension(JOINED, track="region"))
    shop.start(dimension(JOINED, "city"))
    with pytest.raises(ModelError, match="Nothing was erased, since model dim is not up to date"):
        erase(shop, "crm.cities", ["Rome"])
    assert shop.rows("select count(*) from crm.cities") == [(2,)]


@pytest.mark.parametrize("meanwhile", [{}, dimension("select id, city from shop.customers")], ids=["gone", "edited"])
def test_joined_values_do_not_return_with_a_dimension_or_its_column(shop, meanwhile):
    pruned(shop, models := dimension(JOINED, track="region"))
    shop.start(meanwhile)
    assert "dim.region" in erase(shop, "crm.cities", ["Rome"])["frozen"]
    shop.start(models)
    shop.update()
    assert shop.rows("select id from star.dim where region = 'south'") == []


def test_a_dimension_loses_the_values_of_a_table_that_it_no_longer_reads(shop):
    pruned(shop, dimension(JOINED, track="region"))
    shop.start(dimension("select id, city, tier as region from shop.customers", track="region"))
    shop.update()
    assert shop.rows("select id from star.dim where region = 'north'") == [(1,)]
    erase(shop, "crm.cities", columns=["region"])
    assert shop.rows("select id from star.dim where region = 'north'") == []
