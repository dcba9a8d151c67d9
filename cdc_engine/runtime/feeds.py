"""A feed is the tables of a source that share a checkpoint. Triggers write a log of their own, so theirs are apart."""

import threading
from dataclasses import dataclass

from cdc_engine.changes import TableSchema
from cdc_engine.config.project import Project
from cdc_engine.connector import Connector
from cdc_engine.runtime import sources
from cdc_engine.staging import ledger
from cdc_engine.staging.writer import SourceWriter
from cdc_engine.warehouse.adapter import Session


@dataclass(frozen=True)
class Feed:
    project: Project
    source: str
    by_trigger: bool = False

    @property
    def name(self) -> str:
        return name_of(self.source, self.by_trigger)

    def connect(self, owner: str) -> Connector:
        return sources.connect(self.project, self.source, owner, by_trigger=self.by_trigger)

    def carries(self, schema: TableSchema) -> bool:
        """Going by how the table was described, or staged."""
        return (schema.capture == "trigger") == self.by_trigger

    def is_meant_for(self, schema: TableSchema) -> bool:
        """Going by the project as it is now."""
        options = self.project.sources[self.source].options(schema.name, schema.namespace)
        return (options.capture == "trigger") == self.by_trigger

    def writer(self, session: Session, lock: threading.Lock, *, as_staged: bool = False) -> SourceWriter:
        return SourceWriter(session, self.source, lock, self.name, self.carries if as_staged else self.is_meant_for)


def name_of(source: str, by_trigger: bool) -> str:
    return f"{source} (triggers)" if by_trigger else source


def feeds_of(project: Project, session: Session | None) -> list[Feed]:
    """Triggers that the project no longer asks for still have a feed, which removes them."""
    found = []
    for name in project.databases:
        triggers = Feed(project, name, by_trigger=True)
        is_asked = any(options.capture == "trigger" for options in project.sources[name].tables.values())
        has_triggers = is_asked or (session and ledger.has_checkpoint(session, triggers.name))
        found += [Feed(project, name), triggers] if has_triggers else [Feed(project, name)]
    return found
