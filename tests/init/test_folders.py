"""A folder becomes a project in which its files load as they are."""

import gzip
from datetime import date
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from cdc_engine.extracts import Listed
from cdc_engine.init.folder.groups import groups, titles
from tests.init.stars import Project
from tests.support.sftp import PASSWORD, OpenSSH


def landed(folder, files):
    for name, text in files.items():
        (path := folder / "landing" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    project = Project(folder / "landing", folder)
    # Only so that the test need not wait for the files to settle.
    project.started.config.write_text(project.text.replace("    tables:", "    settle: 1ms\n    tables:"))
    project.pipeline = project.pipeline.from_file(project.started.config)
    assert project.run().rows("select origin, reason from _cdc.rejects") == []
    return project


def lines(header, rows):
    return "".join(f"{line}\n" for line in (header, *rows))


def test_the_example_folder_becomes_a_star(tmp_path):
    landing = Path(__file__).parents[2] / "config" / "extracts" / "landing"
    project = landed(tmp_path, {path.name: path.read_text() for path in landing.iterdir()})
    project.assert_sound()
    assert "quantity stays text" in project.comments
    assert project.rows("""
        select sale_id, city, p.sku, price from star.fact_sales join star.dim_customer using (customer_key)
        join star.dim_product p using (product_key) where sale_id in (1, 5) order by 1
    """) == [
        (1, "Porto", "007", Decimal("12.5")),
        (5, "Lisbon", "007", Decimal("12.5")),
    ]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a_20240131_1200.csv a_20240201_0900.csv.gz", {"a": {"dated": "a_%Y%m%d_%H%M.csv"}}),
        ("2024-01-31/a.csv 2024-02-01/a.csv", {"a": {"dated": "%Y-%m-%d/a.csv"}}),
        ("a_Jan2024.csv a_Feb2024.xlsx", {"a": {"dated": "a_%b%Y.*"}}),
        ("a_31-01-2024.csv a_01-02-2024.csv", {"a": {"dated": "a_%d-%m-%Y.csv"}}),
        ("a_01-02-2024.csv a_01-03-2024.csv", {"a": {"files": "a_*.csv"}}),
        ("a_2024-01-31_1.csv a_2024-01-31_2.csv", {"a": {"files": "a_*.csv"}}),
        ("a/part-0001.parquet a/part-0002.parquet", {"a": {"files": "a/part-*.parquet"}}),
        ("address2.csv", {"address2": {"files": "address2.csv"}}),
        (
            "a_2024-01.csv a_b_2024-01.csv",
            {"a": {"files": "a_????-??.csv", "dated": "a_%Y-%m.csv"}, "a_b": {"dated": "a_b_%Y-%m.csv"}},
        ),
    ],
)
def test_files_are_grouped_by_name(names, expected):
    files = [Listed(name, "") for name in names.split()]
    found = list(groups(files, files))
    assert dict(zip(titles(found), (group.options for group in found), strict=True)) == expected


def test_no_type_rejects_or_spoils_a_value(tmp_path):
    columns = {
        "id": ("bigint", "1", "2"),
        "branch": ("text", "12", "007"),
        "zip": ("text", "10115", "80331"),
        "contact": ("text", "+4930123", "+4989123"),
        "serial": ("text", "70000000000000000001", "70000000000000000002"),
        "weight": ("decimal(18,4)", "3", "1.0625"),
        "price": ("decimal(18,2)", "10", "20"),
        "count": ("bigint", "NULL", "3"),
        "country": ("text", "NA", "DE"),
        "rank": ("text", "NA", "3"),
        "born": ("date", "2001-02-28", ""),
        "impossible": ("text", "2001-02-28", "2001-02-30"),
        "unclear": ("text", "01/02/2024", "03/04/2024"),
        "order_date": ("date", "20240131", "20240201"),
        "seen": ("timestamp", "2024-01-01", "2024-01-01 10:00:00"),
        "sent": ("timestamptz", "2024-01-01T10:00:00Z", "2024-01-01T10:00:00+02:00"),
        "is_new": ("boolean", "true", "no"),
        "empty": ("text", "", ""),
    }
    rows = [",".join(values[n] for values in columns.values()) for n in (1, 2)]
    project = landed(tmp_path, {"t_1.csv": lines(",".join(columns), rows)})
    assert project.tables["t"]["columns"] == {name: type_ for name, (type_, *_) in columns.items()}
    assert "date_format" in project.comments
    assert project.rows("select branch, country, count from shop.t order by id") == [
        ("12", "NA", None),
        ("007", "DE", 3),
    ]


def test_one_file_settles_how_another_is_read(tmp_path):
    project = landed(
        tmp_path,
        {
            "pay_1.csv": "Pay ID;Paid On;Amount\n1;01/02/2024;1.234\n",
            "pay_2.csv.gz": "pay_id;paid_on;amount\n2;13/02/2024;1.000,50\n",
        },
    )
    assert project.rows("select pay_id, paid_on, amount from shop.pay order by 1") == [
        (1, date(2024, 2, 1), 1234),
        (2, date(2024, 2, 13), Decimal("1000.5")),
    ]


def test_the_mode_loses_no_row(tmp_path):
    def numbered(numbers, value):
        return lines("id,v", (f"{n},{value}" for n in numbers))

    project = landed(
        tmp_path,
        {
            "whole_1.csv": numbered(range(30), "a"),
            "whole_2.csv": numbered(range(2, 31), "b"),
            "added_1.csv": numbered(range(30), "a"),
            "added_2.csv": numbered(range(28, 60), "a"),
            "changed_1.csv": numbered(range(30), "a"),
            "changed_2.csv": numbered(range(28, 32), "b"),
            "bag_1.csv": "v,w\na,1\na,1\n",
            "bag_2.csv": "v,w\nb,2\n",
        },
    )
    counts = {
        name: project.rows(f"select count(*), count(*) filter (v = 'b') from shop.{name}") for name in project.tables
    }
    assert counts == {"whole": [(29, 29)], "added": [(60, 0)], "changed": [(32, 4)], "bag": [(3, 1)]}


def test_a_link_needs_the_name_and_the_values(tmp_path):
    project = landed(
        tmp_path,
        {
            "customers.csv": "id,name,Password\n1,Ash,hush\n2,Elm,hush\n",
            "returns.csv": "sku,customer_id,returned_on\nA,1,2024-01-03\n",
            "stores.csv": "id,name\n1,Main\n",
            "orders.csv": "order_id,customer_id,store_id,ordered_on\n10,1,77,2024-01-01\n11,2,78,2024-01-02\n",
            "order_lines.csv": "order_id,line_no,amount\n10,1,2.50\n11,1,4.00\n",
        },
    )
    project.assert_sound()
    assert project.tables["order_lines"]["key"] == ["order_id", "line_no"]
    assert "key" not in project.tables["returns"]
    assert set(project.models["fact_order_lines"]["dimensions"]) == {"customer_key", "ordered_date_key"}
    assert project.rows("from shop.customers order by 1") == [(1, "Ash"), (2, "Elm")]


def test_what_is_no_plain_table(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Stores")):
        sheet.append(["id", "name"])
        sheet.append([1, sheet.title])
    (tmp_path / "landing").mkdir()
    book.save(tmp_path / "landing" / "book.xlsx")
    project = landed(
        tmp_path,
        {
            "README.txt": "Ask the desk.\n",
            "page.xls": "<html></html>",
            "bare.csv": "1,Ash,2024-01-01\n2,Elm,2024-01-02\n",
            "t_1.csv": "a,b\n1,2\n",
            "t_2.csv": "x,y\n3,4\n",
            "${odd} 'name'.csv": 'id,"a: ${b}"\n1,x\n',
            "fixed.txt": "0001Ash   Porto\n0002Elm   Leeds\n",
            "up.csv.part": "id\n1\n",
        },
    )
    assert set(project.tables) == {"sheet", "stores", "bare", "t_1", "t_2", "odd_name"}
    assert "page.xls: it is HTML" in project.comments
    assert "fixed.txt: it has no delimiter" in project.comments
    assert project.rows("select (from shop.stores select name), (from shop.bare select count(*))") == [("Stores", 2)]
    assert project.rows("from shop.odd_name") == [(1, "x")]


def test_columns_that_come_later_and_ids_that_start_anew(tmp_path):
    project = landed(
        tmp_path,
        {
            "users_2024-01-01.csv": "id,name\n1,Ash\n",
            "users_2024-01-02.csv": "id,name,age,api_token\n1,Ash,40,hush\n",
            **{f"sales_{day}.csv": lines("id,amount", (f"{n},{day}" for n in range(20))) for day in (1, 2)},
        },
    )
    assert project.rows("from shop.users") == [(1, "Ash", "40")]
    assert project.rows("select count(*) from shop.sales") == [(40,)]


def test_parquet_keeps_its_types_and_its_bytes(tmp_path):
    (tmp_path / "landing").mkdir()
    columns = {"id": [1], "Raw Bytes": [b"\xff\x12"], "Paid On": [date(2024, 1, 2)], "amount": [Decimal("1.125")]}
    parquet.write_table(pa.table(columns), tmp_path / "landing" / "t.parquet")
    assert landed(tmp_path, {}).rows("from shop.t") == [(1, "ff12", date(2024, 1, 2), Decimal("1.125"))]


def test_a_remote_folders_password_stays_out_of_the_project_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".ssh").mkdir()
    with OpenSSH() as server:
        (tmp_path / ".ssh" / "known_hosts").write_text(f"[127.0.0.1]:{server.port} {server.host_key}\n")
        (folder := server.new_folder()).joinpath("customers.csv").write_text("id,name\n1,Ash\n")
        url = f"sftp://{server.user}:{quote(PASSWORD, safe='')}@127.0.0.1:{server.port}{folder}"
        project = Project(url, tmp_path).run()
    assert "path: ${SHOP_PATH}" in project.text
    assert project.rows("select name from star.dim_customer where customer_id = 1") == [("Ash",)]
