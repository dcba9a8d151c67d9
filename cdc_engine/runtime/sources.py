"""Finds the connector for a source, and puts the table options around it."""

import re
import threading
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from cdc_engine.config.project import Project
from cdc_engine.connector import Connector, SourceSpec, TableRequest
from cdc_engine.errors import ConfigError
from cdc_engine.extracts import Folder, FolderSpec
from cdc_engine.shaping.connector import ShapedConnector
from cdc_engine.shaping.options import Options

_ANY_OTHER = "sqlalchemy"
_LOADING = threading.RLock()


def connect(project: Project, source: str, owner: str, *, by_trigger: bool = False) -> Connector:
    config, batch = project.sources[source], project.batch
    tables = tuple(
        TableRequest(options.origin or name, options.capture, name if options.origin else None, options.used_cursor)
        for name, options in ((name, config.tables[name]) for name in config.by_precedence)
    )
    url, made = config.url.get_secret_value(), project.object_name(source)
    spec = SourceSpec(
        source, url, tables, made, owner, batch.max_rows, batch.max_wait, config.publication, project.folder
    )
    # Even without options today, a table may have been staged with some.
    return ShapedConnector(connector_for(spec, by_trigger=by_trigger), Options(project, source))


def connector_for(spec: SourceSpec, *, by_trigger: bool = False) -> Connector:
    source, url = spec.name, spec.url.strip()
    if not (scheme := re.match(r"([a-z][a-z0-9+_]*)://", url)):
        raise ConfigError(
            f"The url of source {source} {'does not begin with a known scheme' if url else 'is empty'}.",
            "Begin it with postgresql:// or mysql://, as in postgresql://user:password@host:5432/database. "
            "Any other database takes its SQLAlchemy URL.",
        )
    available = entry_points(group="cdc_engine.triggers" if by_trigger else "cdc_engine.connectors")
    # A driver that is named for SQLAlchemy's sake is no reason to do without the faster connector.
    database = scheme[1].partition("+")[0]
    if not (kind := next((name for name in (scheme[1], database, _ANY_OTHER) if name in available.names), None)):
        raise ConfigError(
            f"Source {source} cannot be captured by triggers, which exist for PostgreSQL, MySQL and MariaDB.",
            "Use `capture: timestamp`, `window` or `compare`.",
        )
    url = url.replace(scheme[1], kind, 1) if kind == database else url
    connector: Connector = _load(available[kind])(replace(spec, url=url))
    return connector


def open_folder(project: Project, source: str) -> Folder:
    config = project.sources[source]
    path = config.path.get_secret_value().strip() if config.path else ""
    connection = {name: value.get_secret_value() for name, value in config.connection.items()}
    return folder_for(FolderSpec(source, path, connection, project.folder))


def folder_for(spec: FolderSpec) -> Folder:
    folder: Folder = _load(entry_points(group="cdc_engine.folders")["files"])(spec)
    return folder


def _load(entry_point: EntryPoint) -> Any:
    """Threads that import a package and one of its modules at once can find either half made."""
    with _LOADING:
        return entry_point.load()
