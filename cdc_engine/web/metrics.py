"""A report in Prometheus's text format. A value that is unknown has no sample, rather than a zero."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from cdc_engine.web.report import Model, Report, Source, Table

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# A metric's name and meaning, under the field that it shows.
_OF_SOURCES = {
    "lag": ("cdc_source_lag_seconds", "How far staging is behind the source's log."),
    "behind_bytes": ("cdc_source_behind_bytes", "Log on the server after the checkpoint."),
    "retained_bytes": ("cdc_source_retained_bytes", "Log that the slot or the triggers' table holds on the server."),
    "retries": ("cdc_source_retries_total", "Failures of a connection or a read that were followed by another try."),
}
_OF_TABLES = {
    "lag": ("cdc_table_lag_seconds", "Its source's lag, or the time since its last poll or file."),
    "rows": ("cdc_table_rows", "Current rows. An estimate for large tables on PostgreSQL."),
    "rejects": ("cdc_table_rejects", "Its entries in _cdc.rejects."),
    "held_files": ("cdc_table_held_files", "Files that wait for a person."),
    "read": ("cdc_table_rows_read_total", "Rows and changes in committed batches."),
    "applied": ("cdc_table_rows_applied_total", "Those that changed the table."),
    "rejected": ("cdc_table_rows_rejected_total", "Those that were rejected."),
}
_OF_MODELS = {
    "lag": ("cdc_model_lag_seconds", "Age of the oldest batch that it has not absorbed."),
    "rows": ("cdc_model_rows", "Current rows. An estimate for large tables on PostgreSQL."),
    "rejects": ("cdc_model_rejects", "Rows that its checks keep out."),
}
_STATES = {
    "source": ("running", "retrying", "stuck"),
    "table": ("loading", "live", "stale", "retired"),
    "model": ("current", "behind", "waiting", "held", "failed"),
}


def render(report: Report) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(report))
    ProcessCollector(registry=registry)
    return generate_latest(registry)


@dataclass(eq=False)
class _Collector:
    report: Report

    def collect(self) -> Iterator[Metric]:
        report = self.report
        yield _family("cdc_info", "Always 1.", ["project", "warehouse"], [(report.project, report.warehouse, 1)])
        yield _family("cdc_healthy", "1 if /healthz passes, else 0.", [], [(not report.problems,)])
        causes = Counter((problem.cause, problem.source or "") for problem in report.problems)
        yield _family("cdc_stuck", "Reasons why /healthz fails.", ["cause", "source"], _counted(causes))
        yield _family("cdc_batch_id", "The latest committed batch.", [], [(report.batch,)])
        yield _family("cdc_sample_age_seconds", "Since states and counts were read.", [], [(report.sample_age,)])
        yield from _of_each("source", report.sources, _OF_SOURCES)
        yield from _of_each("table", report.tables, _OF_TABLES)
        yield from _of_each("model", report.models, _OF_MODELS)
        audits = Counter((audit.target, audit.result) for audit in report.audits)
        yield _family("cdc_audits_failing", "Audits that fail now.", ["target", "result"], _counted(audits))


Row = tuple[str | float | None, ...]
"""The labels' values, then the sample's."""


def _of_each(
    label: str, things: Sequence[Source | Table | Model], fields: dict[str, tuple[str, str]]
) -> Iterator[Metric]:
    states = [(thing.name, state, thing.state == state) for thing in things for state in _STATES[label]]
    yield _family(f"cdc_{label}_state", "1 for the state that it is in, 0 for the others.", [label, "state"], states)
    for field, (name, meaning) in fields.items():
        yield _family(name, meaning, [label], [(thing.name, getattr(thing, field)) for thing in things])


def _counted(counts: Counter[Any]) -> list[Row]:
    return [(*labels, count) for labels, count in counts.items()]


def _family(name: str, meaning: str, labels: Sequence[str], rows: Iterable[Row]) -> Metric:
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(name, meaning, labels=labels)
    for *values, sample in rows:
        if sample is not None:
            family.add_metric(list(map(str, values)), float(sample))
    return family
