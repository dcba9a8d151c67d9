"""Both commands from the command line: on files that come late, and beside a replicator."""

import json

from tests.support.checks import is_streaming
from tests.support.landing import Landing, csv, day
from tests.support.projects import eventually, rows
from tests.transform.shop import STAR

REPORT = "select city, sum(amount) as amount from fact_sales join dim_customer using (customer_key) group by city"


def corrections(found):
    return [
        (
            c["change"],
            *(json.loads(c[side] or "{}").get("v") for side in ("old", "new")),
            c["valid_time"],
            c["position"],
        )
        for c in found.changes.to_pylist()
    ]


def test_a_late_or_restated_file_explains_a_report_about_the_past(tmp_path):
    landing = Landing(tmp_path)
    sold = "select 1 as id, timestamp '2024-01-15' as sold_at"
    models = {
        "dim_t": {"kind": "dimension", "key": "id", "track": "v", "sql": "select cast(id as int) as id, v from erp.t"},
        "sales": {
            "kind": "fact",
            "key": "id",
            "sql": sold,
            "dimensions": {"t_key": {"dimension": "dim_t", "by": "id", "at": "sold_at"}},
        },
    }
    pipeline, report = landing.dated(top={"models": models}), "select v from sales join dim_t using (t_key)"
    assert pipeline.lineage()["nodes"]["star.dim_t"]["sources"] == ["erp.t"]
    landing.put(1, csv("1,a", "2,a", "3,a"))
    landing.load(20, csv("1,c", "2,a", "3,a"))
    landing.load(10, csv("2,z", "1,b", "3,a"))
    landing.load(25, csv("1,d", "2,a"))
    assert corrections(pipeline.diff(report, 2)) == [("update", "a", "b", day(10), "t_20240110.csv:3")]
    assert corrections(pipeline.diff("erp.t", 2)) == [
        ("update", "c", "d", day(25), "t_20240125.csv:2"),
        ("delete", "a", None, day(25), "t_20240125.csv"),
    ]

    landing.load(10, csv("1,e", "2,a", "3,a"))
    assert corrections(pipeline.diff(report, 4)) == [("correction", "b", "e", day(10), "t_20240110.csv:2")]
    landing.load(10, csv("3,a", "2,a", "1,a"))
    assert corrections(pipeline.diff(report, 5)) == [("correction", "e", "a", day(10), "t_20240110.csv")]
    assert pipeline.diff(report, 2).equal

    told = landing.cdc("diff", "erp.t", "--valid-time", "--from", "2024-01-02", "--to", "2024-01-21", "--format", "csv")
    assert (told.returncode, told.stdout) == (1, "change,copies,old.id,old.v,new.id,new.v\nchanged,1,1,a,1,c\n")
    same = landing.cdc("diff", "dim_t", "--from", "6")
    assert (same.returncode, same.stdout.endswith(": no difference.\n")) == (0, True)
    told = landing.cdc("lineage", "dim_t", "--key", "3")
    assert (told.returncode, "t_20240101.csv:4" in told.stdout) == (0, True)


def test_both_commands_work_beside_a_replicator(source):
    source.sql("""
        create table customers (id int primary key, name text, city text);
        create table sales (id int primary key, customer_id int, amount numeric(30, 2), sold_at timestamptz);
        insert into customers values (1, 'Ada', e'Os\\x1blo'), (2, 'Bo', 'Rome');
        insert into sales select n, 1, 1, '2024-02-01' from generate_series(1, 30) as n;
    """)
    pipeline = source.project(models=STAR)
    pipeline.snapshot()
    ((start,),) = rows(pipeline, "select cast(max(batch_id) as varchar) from _cdc.batches")
    with source.running():
        eventually(lambda: is_streaming(source))
        source.sql("update sales set amount = 1e20 + 0.01; update customers set name = 'Al'")
        eventually(lambda: rows(pipeline, "select 1 from star.fact_sales where amount > 1"))
        ((position, batch_id),) = rows(
            pipeline, "select distinct _position, _batch_id from shop_history.sales where amount > 1"
        )

        told = source.cdc("diff", REPORT, "--from", start)
        assert told.returncode == 1, told.stderr
        assert r"~  Os\x1blo  30.00 -> 3000000000000000000000.30" in told.stdout
        assert "Source changes behind them: 30 in shop.sales." in told.stdout
        assert (told.stdout.count(position), "... and 10 more" in told.stdout) == (20, True)

        found = json.loads(source.cdc("diff", REPORT, "--from", start, "--json").stdout, parse_float=str)
        assert [row["new"] for row in found["rows"]] == [{"city": "Os\x1blo", "amount": "3000000000000000000000.30"}]
        assert sorted(change["key"]["id"] for change in found["changes"]) == list(range(1, 31))
        assert {(c["new"]["amount"], c["batch_id"]) for c in found["changes"]} == {
            ("100000000000000000000.01", batch_id)
        }

        found = json.loads(source.cdc("lineage", "fact_sales.amount", "--key", "7", "--json").stdout)
        assert [(v["table"], v["key"], v["position"]) for v in found["versions"]] == [
            ("shop.sales", {"id": 7}, position)
        ]
        assert source.cdc("lineage", "fact_sales.amount").stdout == "star.fact_sales.amount\n└── shop.sales.amount\n"
        assert 'n0[("shop.customers")]' in source.cdc("lineage", "--format", "mermaid").stdout
        refused = source.cdc("diff", "fact_sale", "--from", start)
        assert (refused.returncode, "Did you mean `fact_sales`?" in refused.stderr) == (2, True)
