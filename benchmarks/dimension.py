"""A type 2 dimension of 1M members of which 1% change, beside a dbt snapshot of the same table."""

import json
import os
from pathlib import Path

import pyarrow.parquet
import yaml

from benchmarks.harness import Bench, Run, peer, report, timed
from cdc_engine import Pipeline

TRACKED = ["name", "email", "city", "segment"]
_LOAD = """
import duckdb
duckdb.connect("dbt.duckdb").execute("create or replace table customers as from 'customers.parquet'")
"""
_COUNT = "import duckdb; print(duckdb.connect('dbt.duckdb').sql('select count(*) from dim_customer').fetchall()[0][0])"


def dimension(bench: Bench, scale: float, repeats: int) -> None:
    members = int(1_000_000 * scale)
    bench.sql(f"""
        create table customers (id bigint primary key, name text, email text, city text, segment text,
            updated_at timestamp);
        insert into customers select id, 'Customer ' || id, md5(id::text) || '@example.com', 'City ' || id % 1000,
            'Segment ' || id % 5, localtimestamp
        from generate_series(1, {members}) id
    """)
    select = f"select id as customer_id, {', '.join(TRACKED)} from shop.customers"
    bench.project({"dim_customer": {"kind": "dimension", "key": "customer_id", "track": TRACKED, "sql": select}})
    bench.cdc("snapshot")
    dbt = _Dbt(bench)
    dbt.snapshot()
    ours, theirs, their_steps = [], [], []
    for repeat in range(1, repeats + 1):
        bench.sql(f"""
            update customers set city = 'Moved {repeat}', updated_at = localtimestamp
            where id in (select id from customers order by md5(id || '/{repeat}') limit {members // 100})
        """)
        ours.append(bench.cdc("run", "--once", "--verbose"))
        theirs.append(dbt.snapshot().seconds)
        their_steps.append(dbt.step_seconds())
        versions = members + repeat * (members // 100)
        bench.check(
            f"select {versions}, {dbt.versions()}",
            "select count(*) as a, count(*) as b from star.dim_customer where customer_key > 0",
        )
        bench.check(
            "select city, count(*) from customers group by 1",
            "select city, count(*) from star.dim_customer where is_current and customer_key > 0 group by 1",
        )
    whole = [run.seconds for run in ours]
    steps = {
        "dbt, the snapshot step alone": their_steps,
        "cdc, the model step alone": [run.model_seconds for run in ours],
        "cdc run --once, whole process": whole,
    }
    report(f"dimension: {members:,} members, 1% changed", steps, ours)
    report("the same, whole process against whole process", {"dbt snapshot": theirs, "cdc run --once": whole})


class _Dbt:
    """dbt is handed its source table already loaded, and uses its faster strategy, `timestamp`."""

    def __init__(self, bench: Bench) -> None:
        self._bench, self._folder = bench, bench.folder / "dbt"
        self._program = peer("dbt", "dbt-core==1.11.17", "dbt-duckdb==1.12.0")
        config = {"unique_key": "id", "strategy": "timestamp", "updated_at": "updated_at"}
        output = {"type": "duckdb", "path": "dbt.duckdb"}
        files = {
            "dbt_project.yml": {"name": "peer", "profile": "peer", "flags": {"send_anonymous_usage_stats": False}},
            "profiles.yml": {"peer": {"target": "local", "outputs": {"local": output}}},
            "snapshots/dim.yml": {
                "snapshots": [{"name": "dim_customer", "relation": "source('main', 'customers')", "config": config}]
            },
            "models/sources.yml": {"sources": [{"name": "main", "tables": [{"name": "customers"}]}]},
        }
        for name, content in files.items():
            (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(yaml.safe_dump(content))

    def snapshot(self) -> Run:
        customers = Pipeline.from_file(self._bench.folder).query("select * from shop.customers order by id")
        pyarrow.parquet.write_table(customers, self._folder / "customers.parquet")
        self._run(self._program.with_name("python"), "-c", _LOAD)
        return self._run(self._program, "--no-version-check", "snapshot")

    def step_seconds(self) -> float:
        (result,) = json.loads((self._folder / "target/run_results.json").read_text())["results"]
        return float(result["execution_time"])

    def versions(self) -> int:
        return int(self._run(self._program.with_name("python"), "-c", _COUNT).output)

    def _run(self, *command: str | Path) -> Run:
        return timed(
            command, self._folder, os.environ | {"DO_NOT_TRACK": "1", "DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
        )
