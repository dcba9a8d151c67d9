"""Late and restated files correct the history, and the star follows."""

from datetime import date
from itertools import permutations

import pytest

from tests.support.landing import csv

STAR = {
    "dim_t": {"kind": "dimension", "key": "id", "track": "v", "sql": "select id, v from erp.t"},
    "fact_sales": {
        "kind": "fact",
        "key": "sale",
        "sql": "select * from erp.sales",
        "dimensions": {"t_key": {"dimension": "dim_t", "by": "id", "at": "sold"}},
    },
}
SOLD_TO = "select sale, v, is_inferred from star.fact_sales join star.dim_t using (t_key)"


@pytest.fixture
def shop(landing):
    tables = {
        "t": {"dated": "t_%Y%m%d.csv", "key": "id"},
        "sales": {"files": "sales.csv", "key": "sale", "mode": "append", "columns": {"sold": "date"}},
    }
    landing.project(top={"models": STAR}, source={"tables": tables})
    landing.put("t_20231201.csv", csv("2,other"))
    landing.load("sales.csv", csv("s,1,2024-03-10", header="sale,id,sold"))
    return landing


@pytest.mark.parametrize("order", [(1, 2, 3, 4), (4, 3, 2, 1), (1, 4, 3, 2), (3, 1, 4, 2)])
def test_present_absent_absent_present_is_two_versions_and_a_gap(landing, order):
    landing.dated()
    for day in order:
        landing.load(day, csv("1,a", "2,a") if day in (1, 4) else csv("2,a"))
    assert landing.timeline() == [("1", "a", 1, 2), ("1", "a", 4, None), ("2", "a", 1, None)]


def test_a_sale_ends_on_the_version_of_its_day_and_earlier_beliefs_remain(shop):
    assert shop.rows(SOLD_TO) == [("s", None, True)]
    beliefs = {shop.pipeline.status()["batch_id"]: []}
    for month, city, believed in [(1, "Leeds", "Leeds"), (6, "York", "Leeds"), (3, "Hull", "Hull")]:
        shop.load(f"t_2024{month:02}01.csv", csv(f"1,{city}", "2,other"))
        assert shop.rows(SOLD_TO) == [("s", believed, False)]
        beliefs[shop.pipeline.status()["batch_id"]] = [(believed,)]
    for batch, belief in beliefs.items():
        assert shop.rows("select v from erp.t where id = '1'", as_of="2024-03-10", known_at=batch) == belief
    assert shop.rows("select v, cast(valid_from as date) from star.dim_t where id = '1' order by 2") == [
        ("Leeds", date(1900, 1, 1)),
        ("Hull", date(2024, 3, 1)),
        ("York", date(2024, 6, 1)),
    ]


def test_the_star_follows_a_restated_file(shop):
    shop.put("t_20240101.csv", csv("1,Leeds"))
    shop.load("t_20240301.csv", csv("1,Hul"))
    before = shop.pipeline.status()["batch_id"]
    for city, versions in [("Hull", 2), ("Leeds", 1)]:
        shop.load("t_20240301.csv", csv(f"1,{city}"))
        assert shop.rows(SOLD_TO) == [("s", city, False)]
        assert shop.rows("select count(*) from star.dim_t where id = '1'") == [(versions,)]
    assert shop.rows(known_at=before) == [("1", "Hul")]
    assert shop.pipeline.verify()["equal"]


@pytest.mark.parametrize("order", list(permutations([1, 2, 3])))
def test_a_new_column_gives_the_same_history_in_any_order(landing, order):
    files = {1: csv("1,a"), 2: csv("a,1,x", header="V,ID,w"), 3: csv("1,a,x,y", header="id,v,w,z")}
    landing.dated()
    for day in order:
        landing.load(day, files[day])
    assert landing.timeline("id, v, w, z") == [
        ("1", "a", "x", "y", 3, None),
        ("1", "a", "x", None, 2, 3),
        ("1", "a", None, None, 1, 2),
    ]


@pytest.mark.parametrize(
    ("options", "w"), [({"columns": {"w": "int"}}, [5]), ({"exclude": "w"}, []), ({"where": "w is not null"}, ["5"])]
)
def test_options_may_name_a_column_that_the_oldest_file_lacks(landing, options, w):
    landing.dated(**options)
    landing.put(1, csv("1,a"))
    landing.load(2, csv("1,b,5", header="id,v,w"))
    assert (landing.rows(), len(landing.batches())) == ([("1", "b", *w)], 2)


def test_a_date_is_in_the_projects_timezone(landing):
    landing.dated(top={"timezone": "Asia/Tokyo"})
    landing.load(2, csv("1,a"))
    assert landing.rows(as_of="2024-01-01T14:59:59Z") == []
    assert landing.rows(as_of="2024-01-01T15:00:00Z") == [("1", "a")]
