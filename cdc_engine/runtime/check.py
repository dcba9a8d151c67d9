"""Finds everything that would stop a project, in one go, and changes nothing."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

from cdc_engine.changes import Position
from cdc_engine.config.project import Project
from cdc_engine.connector import Finding
from cdc_engine.errors import CdcError, ConfigError
from cdc_engine.files import check as files
from cdc_engine.files.tables import FileTable
from cdc_engine.runtime import sources
from cdc_engine.runtime.status import Entry, Status, feed_of
from cdc_engine.shaping.options import Options
from cdc_engine.staging import evolve
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform.compiler.binder import bind_models
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.inputs import bind
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.incremental.explain import explain
from cdc_engine.warehouse.embedded import DuckDBWarehouse


class Report(NamedTuple):
    sources: dict[str, list[Finding]]
    tables: dict[str, str]
    """How each would be captured."""
    models: list[Finding]
    plans: dict[str, str]

    @property
    def passed(self) -> bool:
        return not any(finding.is_error for findings in (*self.sources.values(), self.models) for finding in findings)


def check(project: Project, status: Status, staged: Sequence[StagedTable]) -> Report:
    findings, tables = dict[str, list[Finding]](), list[StagedTable]()
    for source in status["sources"]:
        own, found = _source(project, source, status["warehouse_id"] or "")
        # What stands in the way of several tables is told once.
        own = [finding._replace(table=None) for finding in own]
        findings[source["source"]] = list(dict.fromkeys([*findings.get(source["source"], ()), *own]))
        tables += found

    for name in (name for name, source in project.sources.items() if source.path):
        findings[name], found = _folder(project, name, {table.target: table for table in staged})
        tables += found

    captures = {table.target: str(table.schema.capture) for table in tables}
    tables += [table for table in staged if project.server and table.source not in project.sources]
    faults: list[ConfigError] = []
    plans = {}
    try:
        graph = Graph(project, faults)
        # Where a source's tables are not all known, sound models would be blamed for that.
        if set(project.databases) <= {table.source for table in tables}:
            with closing(DuckDBWarehouse(None, project.timezone)) as scratch:
                unknown = set(project.file_tables) - {table.target for table in tables}
                models, unbound = bind_models(graph, tables, scratch.session().describe, unknown)
                faults += [*unbound.values(), *_refused_by_server(project, models)]
                plans = {model.target: explain(model) for model in models.values()}
    except ConfigError as fault:
        faults.append(fault)
    return Report(findings, captures, [Finding(fault.problem, fault.remedy) for fault in faults], plans)


def _refused_by_server(project: Project, models: Mapping[str, Model]) -> list[ConfigError]:
    if not (project.server and models) or project.is_on_trino:
        return []
    # Imported on demand, since it is slow to load.
    from cdc_engine.warehouse.postgres.trial import refusals

    queries = {name: _on_no_rows(model) for name, model in models.items() if model.spec.kind != "calendar"}
    try:
        found = refusals(project.server, project.timezone, queries)
    except CdcError:
        return []  # The warehouse's own findings say what is wrong with it.
    problem = "Model {}: the warehouse cannot run it: {}."
    return [ConfigError(problem.format(name, error.problem), error.remedy) for name, error in found.items()]


def _on_no_rows(model: Model) -> str:
    rows = bind(model.select.sql, model.select.inputs, lambda input_: input_.empty)
    return f"SELECT {', '.join(['1', *(check.condition for check in model.checks)])} FROM ({rows})"


def _source(project: Project, source: Entry, owner: str) -> tuple[list[Finding], list[StagedTable]]:
    name, feed, findings = source["source"], feed_of(project, source), list[Finding]()
    try:
        with closing(feed.connect(owner)) as connector:
            findings, schemas = connector.check(source["position"] and Position(source["position"], source["server"]))
        evolve.check_names(name, schemas)
    except CdcError as error:
        return [*findings, Finding(error.problem, error.remedy)], []
    return findings, [evolve.new_table(name, schema) for schema in schemas if feed.carries(schema)]


def _folder(
    project: Project, source: str, staged: Mapping[str, StagedTable]
) -> tuple[list[Finding], list[StagedTable]]:
    findings, found = list[Finding](), list[StagedTable]()
    try:
        with closing(sources.open_folder(project, source)) as folder, closing(Options(project, source)) as shaping:
            for name, options in project.sources[source].tables.items():
                table = FileTable(project, source, name, shaping)
                listing = folder.list(table.names.depth, list(filter(None, [options.archive])))
                own, schema = files.check(table, staged.get(table.target), folder, listing)
                findings += own
                found += [evolve.new_table(source, schema)] if schema else []
    except CdcError as error:
        findings.append(Finding(error.problem, error.remedy))
    return findings, found
