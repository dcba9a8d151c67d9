"""From commit to visible in the TPC-H star at 2,000 changes a second, beside one incremental dbt run of that star."""

import math
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from benchmarks.harness import FAILURES, Bench, absence, figures
from benchmarks.models.live import percentiles, replicating
from benchmarks.models.pacing import steadily
from benchmarks.models.tpch.answers import Answers
from benchmarks.models.tpch.source import KEYS, Writer
from benchmarks.peers.dbt import Dbt
from benchmarks.results import Absence, Figure, Findings

RATE, TRANSACTION, SECONDS = 2000, 10, 30
DBT_SHARE = 1 / 6
"""Of a run's changes, those that one dbt run takes: five seconds' worth, or less than arrive while it runs."""


def latency(bench: Bench, writer: Writer, rows: int, scale: float, repeats: int) -> Findings:
    """The star has to be loaded and current."""
    at: dict[str, float | str] = {"fact rows": rows, "changes": f"{RATE:,} a second"}
    seconds, rates, ends = SECONDS * math.sqrt(scale), [], []

    def write() -> None:
        rates.append(TRANSACTION * steadily(partial(writer.commit, TRANSACTION), RATE / TRANSACTION, seconds))
        ends.append(time.time())

    with replicating(bench) as live:
        live.delays(list(KEYS), partial(writer.commit, 1000))  # Warms the replicator up.
        delays = [live.delays(list(KEYS), write) for _ in range(repeats)]
    (answers := Answers(bench)).check_ours()
    if min(rates) >= 0.95 * RATE:
        yield from percentiles(delays, at)
    else:
        yield Absence("latency", "The source could not be written at that rate.")
    yield Figure("cdc", "rate reached", "changes/s", rates, at)

    step = seconds * min(DBT_SHARE, 1 / repeats)
    try:
        if bench.with_peers:
            yield from _dbt_builds(bench, answers, [ends[-1] - step * back for back in range(repeats, -1, -1)], at)
    except FAILURES as failure:
        yield absence(Dbt.name, failure)


def _dbt_builds(bench: Bench, answers: Answers, moments: Sequence[float], at: Mapping[str, float | str]) -> Findings:
    """dbt builds the star as of the first moment, and is timed on its way to each of the others."""
    dbt, runs, steps = Dbt(Path(__file__).parent / "dbt/star", bench.folder / "dbt"), [], []
    for since, until in zip([None, *moments], moments, strict=False):
        with dbt.connect() as connection:
            connection.execute(f"attach '{bench.warehouse.setting}' as warehouse (read_only); set timezone = 'UTC'")
            for table in KEYS:
                connection.execute(_first_load(table, until) if since is None else _next_load(table, since, until))
        runs.append(dbt.run("build"))
        steps.append(dbt.step_seconds())
    answers.check(dbt.rows, "dbt_valid_to is null")
    return figures(Dbt.name, runs[1:], models=steps[1:], at=at)


def _versions(table: str, until: float) -> str:
    return f"warehouse.shop_history.{table} where _valid_from <= to_timestamp({until})"


def _first_load(table: str, until: float) -> str:
    # As in our star, a member's first version serves all earlier facts.
    return f"""
        create table {table} as
        select columns('^[^_]'), timestamp '1900-01-01' as updated_at, false as is_deleted
        from {_versions(table, until)} and coalesce(_valid_to, 'infinity') > to_timestamp({until})
    """


def _next_load(table: str, since: float, until: float) -> str:
    ended = f"coalesce(_valid_to <= to_timestamp({until}), false)"
    return f"""
        create or replace temp table news as
        select columns('^[^_]'), if({ended}, _valid_to, _valid_from)::timestamp as updated_at, {ended} as is_deleted
        from {_versions(table, until)} and if({ended}, _valid_to, _valid_from) > to_timestamp({since})
        qualify row_number() over (partition by {KEYS[table]} order by _valid_from desc) = 1;
        delete from {table} where ({KEYS[table]}) in (select {KEYS[table]} from news);
        insert into {table} from news
    """
