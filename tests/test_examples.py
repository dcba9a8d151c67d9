import json
import shutil
import subprocess
from decimal import Decimal
from pathlib import Path

import pytest
import yaml

from cdc_engine import Pipeline
from tests.support import warehouses
from tests.support.projects import CDC, rows

CONFIG = Path(__file__).parent.parent / "config"
MONTHLY = "select month, region, payment, sales, gross from star.monthly_sales order by all"


def example(name, folder, setting=warehouses.setting):
    shutil.copytree(CONFIG / name, folder / name, ignore=shutil.ignore_patterns("*.duckdb*"))
    if keys := setting(folder):
        config = folder / name / "cdc.yaml"
        config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | keys, sort_keys=False))
    return Pipeline.from_file(folder / name)


@pytest.fixture
def stores(binlog_source):
    return binlog_source


def test_the_retail_example_builds_one_star_from_postgres_and_mysql(source, stores, tmp_path, monkeypatch):
    for name, database in (("web", source), ("stores", stores)):
        database.sql((CONFIG / "retail/sources" / f"{name}.sql").read_text())
        monkeypatch.setenv(f"{name.upper()}_URL", database.url)
    pipeline = example("retail", tmp_path)

    pipeline.snapshot()

    assert rows(pipeline, MONTHLY) == [
        (3, "South", "card", 2, Decimal("50.50")),
        (3, None, "cash", 1, Decimal("3.00")),
        (4, "North", "transfer", 1, Decimal("100.00")),
    ]
    ((reason,),) = rows(pipeline, "select reason from _cdc.rejects")
    assert "known_payment" in reason

    source.sql("insert into signups values (4, 'one@example.com', 'Customer', 'One', 'NO', 'gold')")
    source.sql("insert into orders values (4, 'one@example.com', '2099-05-01Z', 'cc', 'paid', 5)")
    stores.sql("update receipts set tender = 2 where receipt_no = 4")
    pipeline.run(once=True)

    assert rows(pipeline, MONTHLY) == [
        (3, "North", "card", 1, Decimal("20.00")),
        (3, "South", "card", 2, Decimal("50.50")),
        (3, None, "cash", 1, Decimal("3.00")),
        (4, "North", "transfer", 1, Decimal("100.00")),
        (5, "North", "card", 1, Decimal("5.00")),
    ]
    assert rows(pipeline, "select * from _cdc.rejects") == []
    versions = "select region, tier, previous_tier from star.dim_customer where email like 'one%' order by valid_from"
    assert rows(pipeline, versions) == [("South", "gold", "silver"), ("North", "gold", "silver")]
    stored = [model for model in pipeline.status()["models"] if model["kind"] not in ("view", "calendar")]
    assert [model["plan"].split()[0] for model in stored] == ["incremental"] * 3


def test_the_extracts_example_builds_a_star_from_files(tmp_path):
    example("extracts", tmp_path)
    folder = tmp_path / "extracts"

    def cdc(*arguments):
        return subprocess.run([*CDC, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout

    def query(sql):
        return cdc("query", sql, "--format", "csv").splitlines()[1:]

    def files():
        ignored = {*folder.glob("*.duckdb"), *folder.glob("*.duckdb.*")}
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path not in ignored}

    before = files()
    cdc("run", "--once")

    assert query("select * from star.monthly_sales order by all") == [
        "2024,1,Bergen,coffee,1,19.80",
        "2024,1,Leeds,tea,1,37.50",
        "2024,1,Porto,coffee,2,174.50",
        "2024,2,Bergen,tea,1,18.75",
        "2024,2,Lisbon,coffee,1,100.00",
        "2024,3,Delft,coffee,1,114.00",
        "2024,3,Lisbon,tea,1,12.50",
    ]
    versions = "select city, credit_limit, valid_from::date, is_deleted from star.dim_customer"
    assert query(f"{versions} where customer_id in (1, 3) order by customer_id, valid_from") == [
        "Porto,1500.00,1900-01-01,false",
        "Lisbon,1500.00,2024-02-01,false",
        "Bergen,300.75,1900-01-01,false",
        "Bergen,300.75,2024-03-01,true",
    ]
    assert [reject["origin"] for reject in json.loads(cdc("rejects", "--format", "json"))] == ["sales_2024-03-31.csv:4"]
    assert files() == before


def test_an_example_gives_the_same_rows_on_both_warehouses(tmp_path):
    embedded = example("extracts", tmp_path / "a", lambda _: {})
    server = example("extracts", tmp_path / "b", lambda folder: {"warehouse": warehouses.url_for(folder)})
    for pipeline in (embedded, server):
        pipeline.run(once=True)

    project = embedded.project
    for name in [*project.file_tables, *(f"{project.star}.{model}" for model in project.models)]:
        wanted, found = (pipeline.query(f"from {name} order by all") for pipeline in (embedded, server))
        assert wanted.num_rows
        assert found.equals(wanted), name


@pytest.mark.slow
def test_the_pgbench_example_has_the_totals_of_its_source(postgres, source, tmp_path, monkeypatch):
    def pgbench(*arguments):
        command = [postgres.programs / "pgbench", *arguments, source.url]
        subprocess.run(command, env=postgres.environment, check=True, capture_output=True)

    pgbench("--initialize")
    source.sql("alter table pgbench_history replica identity full")
    monkeypatch.setenv("BANK_URL", source.url)
    pipeline = example("pgbench", tmp_path)
    pipeline.snapshot()

    pgbench("--no-vacuum", "--transactions=2000", "--random-seed=1")
    pipeline.run(once=True)

    assert rows(pipeline, "select * from star.branch_totals") == source.sql(
        "select bid, bbalance from pgbench_branches"
    )
    overdrawn = "select account_id from star.dim_account where is_current and standing = 'overdrawn' order by 1"
    assert rows(pipeline, overdrawn) == source.sql("select aid from pgbench_accounts where abalance < 0 order by 1")
