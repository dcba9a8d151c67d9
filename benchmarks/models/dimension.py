"""A type 2 dimension of 1M members of which 1% change, beside a dbt snapshot of the same table."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from benchmarks.harness import FAILURES, Bench, absence, figures
from benchmarks.models.live import replicating
from benchmarks.peers.dbt import Dbt
from benchmarks.results import Figure, Findings
from cdc_engine import Pipeline

TRACKED = ["name", "email", "city", "segment"]
_CITIES = "select city, count(*) from {} group by 1"


def dimension(bench: Bench, scale: float, repeats: int) -> Findings:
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
    at, runs = {"members": members}, []
    for move in range(1, repeats + 1):
        _move(bench, members, move)
        runs.append(bench.cdc("run", "--once", "--verbose"))
        _check(bench, members, move)
    yield from figures("cdc", runs, models=[run.model_seconds for run in runs], at=at)

    try:
        if bench.with_peers:
            yield from _dbt_snapshots(bench, members, repeats, at)
    except FAILURES as failure:
        yield absence(Dbt.name, failure)

    # The first of these only warms the replicator up.
    moves = range(repeats + 1, 2 * repeats + 2)
    with replicating(bench) as live:
        delays = [max(live.delays(["customers"], partial(_move, bench, members, move))) for move in moves]
    _check(bench, members, moves[-1])
    yield Figure("cdc", "commit to visible", "s", delays[1:], at)


def _move(bench: Bench, members: int, move: int) -> None:
    bench.sql(f"""
        update customers set city = 'Moved {move}', updated_at = localtimestamp
        where id in (select id from customers order by md5(id || '/{move}') limit {members // 100})
    """)


def _versions(members: int, moves: int) -> str:
    return f"select {members + moves * (members // 100)}"


def _check(bench: Bench, members: int, moves: int) -> None:
    known = "star.dim_customer where customer_key > 0"
    bench.check(_versions(members, moves), f"select count(*) from {known}")
    bench.check(_CITIES.format("customers"), _CITIES.format(f"{known} and is_current"))


def _dbt_snapshots(bench: Bench, members: int, repeats: int, at: Mapping[str, float | str]) -> Findings:
    """dbt is given the table as it was after each of the moves so far, which history still has."""
    dbt, pipeline = Dbt(Path(__file__).parent / "dbt/dimension", bench.folder / "dbt"), Pipeline.from_file(bench.folder)
    batches = pipeline.query("select distinct batch_id from _cdc.batches where rows_applied > 0 order by 1")
    runs, steps = [], []
    for batch in batches["batch_id"].to_pylist():
        customers = pipeline.query("select * from shop.customers order by id", known_at=batch)
        with dbt.connect() as connection:
            connection.register("staged", customers).execute("create or replace table customers as from staged")
        runs.append(dbt.run("snapshot"))
        steps.append(dbt.step_seconds())
    bench.expect(_versions(members, repeats), dbt.rows("select count(*) from star.dim_customer"))
    bench.expect(_CITIES.format("customers"), dbt.rows(_CITIES.format("star.dim_customer where dbt_valid_to is null")))
    return figures(Dbt.name, runs[1:], models=steps[1:], at=at)
