"""Describes, installs and removes the triggers."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product

from cdc_engine.changes import TableSchema
from cdc_engine.connector import Finding, SourceSpec
from cdc_engine.errors import ConfigError
from cdc_mysql.log import Log
from cdc_mysql.server import Server
from cdc_mysql.triggers import ddl, installed, rights
from cdc_mysql.triggers.log_table import MySQLLogTable
from cdc_mysql.triggers.objects import EVENTS, ON_MARIADB, ON_MYSQL, Objects
from cdc_triggers.dialect import Installation
from cdc_triggers.names import number


class MySQLDialect:
    def __init__(self, spec: SourceSpec) -> None:
        self._server = Server(spec.name, spec.url)
        if not self._server.database:
            raise ConfigError(
                f"The url of source {spec.name} names no database, and the trigger log needs one.",
                "End the url with the name of the database that is to hold it.",
            )
        self._objects, self._connection = Objects(spec, self._server.database), self._server.connect()
        self._log = Log(self._server, self._connection)
        self.log = MySQLLogTable(self._log, self._objects)

    def errors(self) -> AbstractContextManager[None]:
        return self._server.errors()

    def open_log(self) -> MySQLLogTable:
        log = Log(self._server, self._log.connect())
        # It is asked about characters while its own connection is in the middle of a result.
        log.charsets = self._log.charsets
        return MySQLLogTable(log, self._objects)

    def identity(self) -> str:
        return f"{self._log.identity}/{self._objects.database}"

    def marks(self) -> set[str]:
        stamps = [trigger.stamp for trigger in self._triggers()]
        stamps += [procedure.stamp] if (procedure := self._procedure()) else []
        return {*self._log_marks(), *(stamp.partition("/")[0] for stamp in stamps)}

    def removal(self) -> list[str]:
        return [*(trigger.drop for trigger in self._triggers()), self._objects.drop_procedure, self._objects.drop_log]

    def has_log(self) -> bool:
        return bool(self._log_marks())

    def describe(self, tables: Sequence[TableSchema]) -> list[TableSchema]:
        """TRUNCATE, cascades and DDL on partitions fire no triggers, so every table needs sweeps."""
        revisions, described = self.log.revisions(tables), []
        for table in tables:
            shape = number([column.name for column in table.columns], table.details["types"], table.key)
            described.append(replace(Installation(shape, revisions.get(table.name)).added_to(table), needs_sweep=True))
        return described

    def obstacles(self, tables: Sequence[TableSchema]) -> Iterator[Finding]:
        # Under GTIDs, a statement that writes both kinds of table fails.
        for table in (table for table in tables if not table.details["is_transactional"]):
            yield Finding(
                f"{self._server.source}.{table.name} has no transactions, so a trigger log would not stay in step.",
                "Convert it to InnoDB, or use `capture: compare`.",
            )

    def rights(self, tables: Sequence[TableSchema]) -> Iterator[Finding]:
        if tables:
            yield from rights.lacking(self._log, self._objects, tables)

    def install(self, tables: Sequence[TableSchema]) -> None:
        objects, fold = self._objects, self._log.fold
        # Triggers that had nowhere to write are made anew, which waits for the transactions that they missed.
        if not self.has_log():
            list(self.remove())
            ddl.run(self._log, objects.log_name, objects.create_log())
        writing, procedure = objects.procedure_body(self._transaction()), self._procedure()
        if not procedure or procedure.stamp != objects.stamp(writing):
            list(self._remove_writers())
            ddl.run(self._log, objects.procedure_name, objects.create_procedure(writing))
        missing = {}
        for table, event in product(tables, EVENTS):
            body = objects.body(table, event)
            wanted = objects.trigger_name(table, event), fold(table.details["name"]), installed.stamp_in(body)
            missing[wanted] = table.name, objects.create_trigger(table, event, body)
        for trigger in self._triggers():
            if not missing.pop((trigger.name, fold(trigger.table), trigger.stamp), None):
                ddl.run(self._log, trigger.table, trigger.drop)
        for name, statement in missing.values():
            ddl.run(self._log, name, statement)

    def remove(self) -> Iterator[str]:
        yield from self._remove_writers()
        if self.has_log():
            ddl.run(self._log, self._objects.log_name, self._objects.drop_log)
            yield f"trigger log {self._objects.log_name}"

    def cancel(self) -> None:
        self._server.cancel()

    def close(self) -> None:
        self._server.close()

    def _remove_writers(self) -> Iterator[str]:
        for trigger in self._triggers():
            ddl.run(self._log, trigger.table, trigger.drop)
            yield f"trigger {trigger.name} on {trigger.table}"
        if self._procedure():
            ddl.run(self._log, self._objects.procedure_name, self._objects.drop_procedure)
            yield f"procedure {self._objects.procedure_name}"

    def _procedure(self) -> installed.Procedure | None:
        return installed.procedure(self._connection, self._objects)

    def _transaction(self) -> str:
        """What a trigger can tell transactions apart by."""
        if not self._server.is_mariadb:
            return ON_MYSQL
        # A filter may keep the log table out of the binary log. A commit then leaves the last GTID as it was.
        before = self._connection.value("SELECT @@last_gtid")
        with self.log.transaction():
            self.log.delete([self.log.mark()])
        return ON_MARIADB if self._connection.value("SELECT @@last_gtid") != before else "NULL"

    def _triggers(self) -> list[installed.Trigger]:
        return installed.triggers(self._connection, self._objects)

    def _log_marks(self) -> list[str]:
        about = self._connection.about(self._objects.database, self._objects.log_name)
        found = self._connection.rows(f"SELECT table_comment FROM information_schema.tables WHERE {about}")
        return [mark for (mark,) in found]
