"""Finds the requested tables, and decides how each is captured."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import pymysql

from cdc_engine.changes import Column, ForeignKey, TableSchema
from cdc_engine.connector import Finding, SourceSpec, raise_first
from cdc_engine.errors import ConfigError
from cdc_engine.selection import Selection
from cdc_mysql.checks import database_denial, grant, may_read
from cdc_mysql.definitions import Definition, Definitions, Table
from cdc_mysql.links import Link, routes
from cdc_mysql.log import Log
from cdc_mysql.names import Name, quoted
from cdc_mysql.server import DENIED, code
from cdc_mysql.values.types import engine_type

_TRANSACTIONAL, _LOGGED = ("InnoDB", "ROCKSDB"), ("InnoDB", "ROCKSDB", "MyISAM", "Aria")
_LOCKED_BY_READS = ("MyISAM", "Aria", "MEMORY")


class Survey:
    """The requested tables, and all that is wrong with them."""

    def __init__(self, log: Log, definitions: Definitions, spec: SourceSpec) -> None:
        self._log, self._definitions, self._source = log, definitions, spec.name
        self._found: dict[Name, Definition | None] = {}
        self.findings: list[Finding] = []
        self.notes: list[Finding] = []
        candidates = definitions.tables(everywhere=any("." in each.pattern for each in spec.tables))
        selection = Selection(spec, candidates)
        self.chosen, self.misnamed = selection.chosen, selection.misnamed
        self.missing = [
            self._explained(finding, request.pattern)
            for request in (spec.tables if selection.missing else ())
            for finding in Selection(replace(spec, tables=(request,)), candidates).missing
        ]
        if log.server.is_database_denied:
            self.findings.append(database_denial(log))
        self._defined = {table: found for table in self.chosen if (found := self._define(table))}
        self._obstacles = {table: self._obstacle(table) for table in self._defined}
        self._logged = {
            self._folded(table): self.chosen[table].name or table.name
            for table, obstacle in self._obstacles.items()
            if not obstacle and self.chosen[table].capture in (None, "log")
        }
        self.tables = list(map(self._describe, self._defined))

    def described(self, *, all_must_exist: bool) -> list[TableSchema]:
        if self._log.server.is_database_denied:
            raise_first(self.findings)
        raise_first([*(self.missing if all_must_exist else ()), *self.misnamed], ConfigError)
        raise_first(self.findings)
        return self.tables

    @cached_property
    def _logs_cascades(self) -> bool:
        """From MySQL 9.6, unless it is told to leave foreign keys to InnoDB."""
        return "OFF" in self._log.variables("innodb_native_foreign_keys").values()

    def _explained(self, missing: Finding, pattern: str) -> Finding:
        """The server hides a table from a user with no right on it."""
        database, _, table = pattern.rpartition(".")
        if not (database := database or self._log.server.database or ""):
            remedy = "End the source's url with the database's name, or write the table as database.table."
            return missing._replace(remedy=remedy)
        if "*" in pattern or "?" in pattern or may_read(self._log, quoted(database, table)):
            return missing
        problem = f"Source {self._source} has no table `{pattern}` that its user may read."
        denial = grant(self._log, problem, "SELECT", quoted(database, table))
        return denial._replace(remedy=f"{missing.remedy} If the name is right, grant it.")

    def _folded(self, table: Table) -> Name:
        return Name(self._log.fold(table.schema), self._log.fold(table.name))

    def _define(self, table: Table) -> Definition | None:
        if table.is_plain:
            return self._definition(self._folded(table), self.chosen[table].name or table.name, "")
        return self._definitions.of_view(Name(table.schema, table.name))

    def _definition(self, name: Name, needed_by: str, purpose: str) -> Definition | None:
        if name not in self._found:
            try:
                self._found[name] = self._definitions.of(name)
            except pymysql.Error as error:
                if code(error) not in DENIED:
                    raise
                self._found[name] = None
                problem = f"The user of source {self._source} may not read all of {'.'.join(name)}{purpose}."
                self.findings.append(grant(self._log, problem, "SELECT", quoted(*name))._replace(table=needed_by))
        return self._found[name]

    def _obstacle(self, table: Table) -> tuple[str, str] | None:
        """Why the log cannot carry it, and what would change that."""
        definition = self._defined[table]
        has_key = any(attribute.is_key for attribute in definition.attributes)
        if not table.is_plain:
            return "is a view", "capture its tables instead"
        if table.kind == "SYSTEM VERSIONED":
            return "keeps its own past rows", "drop its system versioning"
        if definition.engine not in _LOGGED:
            return f"uses the engine {definition.engine}, whose rows can change unlogged", "convert it to InnoDB"
        if not has_key and definition.engine not in _TRANSACTIONAL:
            return "has neither a key nor transactions", "give it a primary key"
        if not has_key and definition.links and not self._logs_cascades:
            return "has no key, and a foreign key that changes its rows unlogged", "give it a primary key"
        if any("mariadb-5.3" in attribute.type for attribute in definition.attributes):
            return "stores times in the format of MariaDB 5.3", "rebuild it with ALTER TABLE ... FORCE"
        return None

    def _describe(self, table: Table) -> TableSchema:
        request, definition, folded = self.chosen[table], self._defined[table], self._folded(table)
        name = request.name or table.name
        target, notes = f"{self._source}.{name}", list[Finding]()
        if (obstacle := self._obstacles[table]) and (
            request.capture in (None, "log") or (request.capture == "trigger" and not table.is_plain)
        ):
            reason, fix = obstacle
            if request.capture or not table.is_plain:
                problem = f"{target} {reason}, so the log cannot carry it."
                self.findings.append(Finding(problem, f"Use `capture: compare`, or {fix}.", table=name))
            else:
                notes.append(Finding(f"{target} {reason}, so it is captured by comparison.", f"For the log, {fix}."))

        if definition.engine in _LOCKED_BY_READS:
            problem = f"{target} uses the engine {definition.engine}, so its writers wait while it is read in full."
            notes.append(Finding(problem, "Convert it to InnoDB, or read it from a replica."))

        attributes = [each for each in definition.attributes if each.is_key or not each.is_virtual]
        for virtual in (each for each in definition.attributes if each not in attributes):
            problem = f"{target}: the virtual column {virtual.name} is left out, because the log may not carry it."
            notes.append(Finding(problem, "Compute it in a model, if it is needed."))
        is_logged = folded in self._logged
        links = self._ancestry(folded, name) if is_logged else []
        own = definition.links if is_logged else []
        notes += self._uncaptured(target, links, len(own))
        self.notes += [note._replace(is_error=False) for note in notes]

        key = tuple(each.name for each in attributes if each.is_key)
        details: dict[str, Any] = {
            "schema": table.schema,
            "name": table.name,
            "folded": list(folded),
            "types": [[each.type, each.charset] for each in attributes],
            "leading": definition.leading if definition.leading in key else None,
            "is_transactional": definition.engine in _TRANSACTIONAL,
            "links": [link.to_json() for link in links],
        }
        if is_logged and key and definition.unique_index:
            details["key_index"] = definition.unique_index.lower()
        children = {link.child for link in links}
        return TableSchema(
            name,
            tuple(Column(each.name, engine_type(each.type, each.charset)) for each in attributes),
            key,
            "log" if is_logged else request.capture or "compare",
            details=details,
            notices=tuple(f"{note.problem} {note.remedy}" for note in notes),
            foreign_keys=tuple(
                ForeignKey(
                    *(link.columns, link.parent_columns, link.on_delete, link.on_update),
                    self._logged.get(link.parent) if link.parent in children else None,
                )
                for link in own
            ),
        )

    def _ancestry(self, name: Name, staged: str) -> list[Link]:
        links, names = list[Link](), [name]
        for each in names:
            definition = self._definition(each, staged, f", whose changes can cascade into {self._source}.{staged}")
            for link in definition.links if definition else ():
                links.append(link)
                names += [link.parent] * (link.parent not in names)
        return links

    def _uncaptured(self, target: str, links: list[Link], own: int) -> Iterator[Finding]:
        through = {links[route.foreign_key].parent for route in routes(links, own) if not route.is_direct}
        for parent in sorted(through - self._logged.keys()):
            if not self._logs_cascades:
                problem = f"{target} is read again after every cascade that may reach it through {parent.table}."
                yield Finding(problem, f"Capture {parent.table} from the log too.")
