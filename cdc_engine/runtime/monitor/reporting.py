"""Picks what may be shown. Every field is named here, so that no error's text or key can slip through."""

import time
from collections import Counter
from collections.abc import Mapping

from cdc_engine.batching import IDLE_INTERVAL
from cdc_engine.runtime.monitor.health import problems
from cdc_engine.runtime.monitor.samples import Sample, Samples
from cdc_engine.runtime.status import Entry
from cdc_engine.runtime.vitals import SourceVitals, Vitals
from cdc_engine.staging.ledger import Tally
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.parse import folded
from cdc_engine.web.report import Audit, Model, Problem, Report, Source, Table


def report(graph: Graph, vitals: Vitals, samples: Samples) -> Report:
    project, sample, found = graph.config, samples.latest, problems(vitals)
    age = time.monotonic() - sample.taken_at
    sampled_lags = {entry["name"]: entry["lag_seconds"] for entry in sample.status["sources"]}
    sources = [
        _source(name, source, samples, found, _aged(sampled_lags.get(name), age))
        for name, source in vitals.sources.copy().items()
    ]
    # On a server, the warehouse may have other projects' tables too.
    entries = {entry["name"]: entry for entry in sample.status["tables"] if entry["source"] in project.sources}
    entries |= {name: _unstaged(name) for name in project.file_tables if name not in entries}
    lags = {source.name: source.lag for source in sources}
    held = Counter(file["table"] for file in sample.status["files"] if file["state"] == "held")
    tables = [_table(entry, sample, age, lags, held[name], samples.loads.get(name)) for name, entry in entries.items()]
    staged = {folded(name): name for name in entries}
    audits = [
        Audit(*(audit[field] for field in ("target", "period", "measure", "change", "limit", "result")))
        for audit in sample.status.get("audits", [])
    ]
    return Report(
        project=project.name,
        warehouse="Trino" if project.is_on_trino else "PostgreSQL" if project.server else "DuckDB",
        batch=sample.status["batch_id"],
        sample_age=age,
        problems=found,
        sources=sources,
        tables=tables,
        models=[_model(entry, graph, staged) for entry in sample.status["models"]],
        audits=audits,
    )


def _source(name: str, vitals: SourceVitals, samples: Samples, found: list[Problem], lag: float | None) -> Source:
    if level := vitals.level:
        source_time, committed_at = level
        # An idle log reports only now and then, and the time until its next report is due is no lag.
        lag = max(committed_at - source_time, time.time() - source_time - IDLE_INTERVAL, 0.0)
    is_stuck = any(problem.source in (name, None) for problem in found)
    state = "stuck" if is_stuck else "retrying" if vitals.pulse.failures else "running"
    kind = "folder" if vitals.is_folder else "database"
    return Source(name, kind, state, lag, *samples.backlog(name), vitals.pulse.retries)


def _table(
    entry: Entry,
    sample: Sample,
    age: float,
    lags: Mapping[str, float | None],
    held: int,
    load: tuple[int, int | None] | None,
) -> Table:
    name, state = entry["name"], entry["state"]
    lag = lags.get(entry["feed"]) if entry["position"] else _aged(entry["lag_seconds"], age)
    read, applied, rejected = sample.tallies.get(name, Tally(0, 0))
    return Table(
        name=name,
        source=entry["feed"],
        capture=entry["capture"],
        state=state,
        lag=lag if state in ("live", "stale") else None,
        rows=load[0] if load and state == "loading" else entry["rows"],
        rejects=entry["rejects"],
        held_files=held,
        progress=load[0] / load[1] if load and load[1] else None,
        rate=sample.rates.get(name, 0.0) if age < 5 * sample.seconds else 0.0,
        read=read,
        applied=applied,
        rejected=rejected,
    )


def _unstaged(name: str) -> Entry:
    """A table of files exists only once one has been loaded, and the first may well be held."""
    unknown = dict.fromkeys(("position", "lag_seconds", "rows"))
    return {"name": name, "feed": name.partition(".")[0], "capture": "file", "state": "loading", "rejects": 0} | unknown


def _model(entry: Entry, graph: Graph, staged: Mapping[str, str]) -> Model:
    definition = graph.definitions[entry["name"].partition(".")[2]]
    # The graph leaves calendars out of a fact's needs, since they are filled after it.
    models = definition.needs | {reference.dimension for reference in definition.spec.dimensions.values()}
    inputs = [staged[table] for table in definition.tables if table in staged]
    inputs += [f"{graph.config.star}.{name}" for name in models]
    lag, rows, rejects = entry["lag_seconds"], entry["rows"], entry["rejects"]
    return Model(entry["name"], entry["kind"], entry["state"], lag, rows, rejects, sorted(inputs))


def _aged(lag: float | None, age: float) -> float | None:
    return None if lag is None else lag + age
