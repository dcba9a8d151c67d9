"""Where columns and rows come from."""

import json
import re
from contextlib import closing

import pytest

from cdc_engine import CdcError
from cdc_engine.cli import origins
from tests.explain.asking import OnRig, keys_in
from tests.explain.test_causes import MODELS, replayed
from tests.transform.shop import Shop, day, table

ODD = 'a"] --> <b>`_x_`\n\x1b'


def view(sql):
    return {"kind": "view", "sql": sql}


MORE = MODELS | {
    "labels": table(
        """
        with both_kinds as (
            select 'sale' as kind, id, note as label from shop.sales
            union all select 'customer', id, upper(name) || city from shop.customers
        ) select kind, id, label, (select max(region) from crm.cities) as top from both_kinds
        """,
        key=["kind", "id"],
    ),
    "counted": {
        "kind": "view",
        "sql": "with s as (select * from shop.sales), c as (select * from shop.customers) "
        "select customer_id, count(*) as n, sum(amount) + 1 from s group by 1",
    },
    "by_name": view("select id, name from shop.customers union all by name select amount, id from shop.sales"),
    "running": view(
        "select sum(amount) over w as total, exists (select 1 from crm.cities) as located "
        "from shop.sales window w as (partition by customer_id)"
    ),
    "whole": view("select c is null as doc from crm.cities as c"),
    "odd": {"kind": "view", "sql": 'select name as "' + ODD.replace('"', '""') + '" from shop.customers'},
}


@pytest.fixture(scope="module")
def pipeline():
    with closing(Shop()) as shop:
        replayed(shop)
        shop.start(MORE)
        shop.update()
        yield OnRig(shop, MORE)


def leaves(lineage):
    return {name.partition(".")[2] for name, node in lineage["nodes"].items() if node["kind"] == "source"}


@pytest.mark.parametrize(
    ("name", "sources"),
    [
        ("regions.amount", {"sales.amount"}),
        ("star.regions.REGION", {"cities.region"}),
        ("dim_customer.previous_tier", {"customers.tier"}),
        ("dim_customer.valid_from", {"customers.id", "cities.region"}),
        ("fact_sales.customer_key", {"sales.customer_id", "sales.sold_at", "customers.id", "cities.region"}),
        ("fact_sales.date_key", {"sales.sold_at"}),
        ("dim_date.month", {"sales.sold_at"}),
        ("labels.label", {"sales.note", "customers.name", "customers.city"}),
        ("labels.top", {"cities.region"}),
        ("labels.kind", set()),
        ("counted.n", {"sales"}),
        ("counted", {"sales", "sales.customer_id", "sales.amount"}),
        ("by_name.id", {"customers.id", "sales.id"}),
        ("by_name.amount", {"sales.amount"}),
        ("running.total", {"sales.amount", "sales.customer_id"}),
        ("running.located", {"cities"}),
        ("whole.doc", {"cities.city", "cities.region"}),
        ("shop.sales.note", {"sales.note"}),
    ],
)
def test_a_column_is_traced_to_its_source_columns(pipeline, name, sources):
    assert leaves(pipeline.lineage(name)) == sources


def test_the_tree_shows_each_model_and_view_on_the_way(pipeline, capsys):
    origins.print_tree(pipeline.lineage("regions.region"))
    assert capsys.readouterr().out.splitlines() == [
        "star.regions.region",
        "└── star.dim_customer.region",
        "    └── star.located.region",
        "        └── crm.cities.region",
    ]
    project = pipeline.lineage()
    assert project["nodes"]["star.fact_sales"]["sources"] == ["shop.sales", "star.dim_customer", "star.dim_date"]
    assert project["roots"] == sorted(f"star.{name}" for name in [*(MORE.keys() - MODELS.keys()), "regions"])


def test_a_name_cannot_break_out_of_the_tree_or_of_mermaid(pipeline, capsys):
    origins.print_tree(found := pipeline.lineage(f"odd.{ODD}"))
    assert capsys.readouterr().out.splitlines()[0] == r'star.odd.a"] --> <b>`_x_`\n\x1b'
    origins.print_mermaid(found)
    lines = capsys.readouterr().out.splitlines()
    (label,) = re.fullmatch(r'    n0\["([\w #;]*)"\]', lines[2]).groups()
    assert re.sub(r"#(\d+);", lambda code: chr(int(code[1])), label) == r'a"] --> <b>`_x_`\n\x1b'
    assert [line for line in lines if "-->" in line] == ["  n1 --> n0"]


@pytest.mark.parametrize(
    ("name", "key", "versions"),
    [
        ("fact_sales", 2, ["cities Rome", "customers 2", "sales 2"]),
        ("fact_sales.amount", 1, ["sales 1"]),
        ("labels", ("customer", 1), ["cities Bern", "cities Kiev", "cities Oslo", "cities Rome", "customers 1"]),
        ("labels.label", "sale,2", ["sales 2"]),
        ("labels.label", ["id=2", "kind=customer"], ["customers 2"]),
        ("regions", "north", ["cities Oslo", "customers 1", "sales 1"]),
        ("regions", None, ["sales 8"]),
        ("dim_customer", 3, ["cities Bern", "cities Bern", "customers 3"]),
        ("dim_customer.region", {"id": 2, "is_current": True}, ["cities Oslo", "customers 2"]),
        ("dim_customer.previous_tier", 4, ["cities Kiev", "customers 4", "customers 4"]),
        ("dim_customer", 9, ["sales 8"]),
        ("located", "id=2", ["cities Oslo", "customers 2"]),
        ("shop.sales", 1, ["sales 1", "sales 1"]),
    ],
)
def test_a_row_is_traced_to_its_source_versions(pipeline, name, key, versions):
    found = pipeline.row_lineage(name, key)
    assert (keys_in(found.versions), found.notes) == (versions, [])


def test_a_group_rests_on_the_versions_of_its_own_time(pipeline):
    found = pipeline.row_lineage("regions", "south")
    assert found.rows.to_pylist() == [{"region": "south", "amount": 180, "note": "call back"}]
    versions = found.versions.to_pylist()
    (customer,) = [version for version in versions if version["table"] == "shop.customers"]
    assert (json.loads(customer["row"])["city"], customer["valid_to"]) == ("Rome", day("06-06"))
    (sale,) = [version for version in versions if version["valid_from"] == day("06-02")]
    assert sale["position"] == str(int(day("06-02").timestamp() * 1e6))
    assert len(pipeline.row_lineage("regions", "south", limit=2).versions) == 2


def test_mistakes_are_named(pipeline):
    for name, key, words in [
        ("region", 1, "Did you mean `regions`"),
        ("regions.amont", 1, "Did you mean `amount`"),
        ("labels", 1, r"key of star.labels is \(kind, id\)"),
        ("located", 1, "has no key"),
        ("fact_sales", "x", "cannot be a value of id"),
        ("fact_sales", 1.2, "cannot be a value of id"),
        ("fact_sales", {"ib": 1}, "Its columns are"),
        ("fact_sales", 4, "no row with id = 4.\nIf a check refused it"),
        ("regions", "' or true --", "no row"),
    ]:
        with pytest.raises(CdcError, match=words):
            pipeline.row_lineage(name, key)
