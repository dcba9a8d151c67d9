"""The real staging writer and transformer on an empty warehouse, fed by hand instead of by a server."""

import logging
import threading
from collections import defaultdict
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import structlog

from cdc_engine.changes import ChangeBatch, Op, Position, Rows, TableChanges
from cdc_engine.config.project import Project
from cdc_engine.connector import Division
from cdc_engine.staging import reads, tables
from cdc_engine.staging.writer import SourceWriter
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.transformer import Transformer
from tests.support import warehouses

POSITION = Position("0", "rig")


class Change(NamedTuple):
    table: str
    op: Op
    row: tuple


class Transaction(NamedTuple):
    time: int
    changes: list[Change]


class Rig:
    def __init__(self, timezone="UTC"):
        self.timezone = timezone
        self.warehouse = warehouses.empty(timezone)
        self.session = self.warehouse.session()
        lock = threading.Lock()
        self.writers = {source: SourceWriter(self.warehouse.session(), source, lock) for source in ("shop", "crm")}
        self.events = []
        """What the last round logged."""

    def close(self):
        self.warehouse.close()

    def load(self, source, contents, time, meanwhile=()):
        """A full read of `contents`, which are (schema, rows) pairs. The log brings the transactions of `meanwhile`."""
        writer = self.writers[source]
        writer.begin_reads([schema for schema, _ in contents], POSITION)
        copies = [
            reads.store_part(self.session, writer.copies[s.name], Division(1, "", None), 0, POSITION, [_rows(s, rows)])
            for s, rows in contents
        ]
        if meanwhile:
            self.write(source, meanwhile)
        writer.finish_reads(copies, time)

    def write(self, source, transactions):
        """One batch."""
        writer, by_table = self.writers[source], defaultdict(list)
        for number, transaction in enumerate(transactions):
            for change in transaction.changes:
                by_table[change.table].append((change.row, change.op, number))
        changes = {}
        for name, entries in by_table.items():
            rows, ops, numbers = zip(*entries, strict=True)
            values = _rows((writer.tables | writer.copies)[name].schema, rows)
            changes[name] = TableChanges(values, np.array(ops, np.int8), np.array(numbers, np.int64))
        times = [transaction.time for transaction in transactions]
        positions = pa.array(map(str, times), pa.string())
        writer.write(ChangeBatch(changes, np.array(times, np.int64), positions, POSITION, times[-1]))

    def start(self, models, **settings):
        """A new transformer, as at the start of a run."""
        sources = {name: {"url": "unused://", "tables": "*"} for name in self.writers}
        config = {"name": "rig", "timezone": self.timezone, "sources": sources, "models": models} | settings
        self.transformer_session = self.warehouse.session()
        graph = Graph(Project.model_validate(config))
        self.transformer = Transformer(self.transformer_session, self.warehouse.session(), graph)
        self.transformer.check(tables.load(self.session))

    def update(self, rebuild=()):
        with _captured_logs() as self.events:
            return self.transformer.update(rebuild=rebuild, retry_now=True)

    def watch(self, listener):
        """Tell `listener` of each of the transformer's statements, once it has run or failed."""

        def watched(method):
            def call(statement):
                try:
                    return method(statement)
                finally:
                    listener(statement)

            return call

        for name in ("run", "rows", "scratch"):
            setattr(self.transformer_session, name, watched(getattr(self.transformer_session, name)))

    def logged(self, event):
        return [entry for entry in self.events if entry["event"] == event]

    def rows(self, query):
        return tuples(self.session.read(query))


def tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def _rows(schema, rows):
    texts = [[None if row[i] is None else str(row[i]) for row in rows] for i in range(len(schema.columns))]
    return Rows(pa.table([pa.array(text, pa.string()) for text in texts], [column.name for column in schema.columns]))


@contextmanager
def _captured_logs():
    before = structlog.get_config() if structlog.is_configured() else None
    capture = structlog.testing.LogCapture()
    structlog.configure([capture], wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG))
    try:
        yield capture.entries
    finally:
        structlog.configure(**before) if before else structlog.reset_defaults()
