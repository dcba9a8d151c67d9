"""Finds the requested tables in the source's catalog, and decides how each is captured."""

from typing import Any

from cdc_engine.changes import POLLED, Column, TableSchema
from cdc_engine.connector import Finding, SourceSpec, raise_first
from cdc_engine.errors import ConfigError
from cdc_engine.selection import Selection
from cdc_postgres.obstacles import Obstacle, obstacles
from cdc_postgres.publication import Publication
from cdc_postgres.relations import Attribute, Relation, Relations
from cdc_postgres.server import Connection
from cdc_postgres.values import MONEY, engine_type, money_type

_KINDS = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}


def describe(connection: Connection, spec: SourceSpec, *, all_must_exist: bool = False) -> list[TableSchema]:
    survey = Survey(connection, spec)
    raise_first([*(survey.missing if all_must_exist else ()), *survey.misnamed], ConfigError)
    raise_first(survey.findings)
    return survey.tables


class Survey:
    """The requested tables, and all that is wrong with them. Make it inside a repeatable-read transaction."""

    def __init__(self, connection: Connection, spec: SourceSpec) -> None:
        self.tables: list[TableSchema] = []
        self.findings: list[Finding] = []
        self._source, self._version = spec.name, connection.info.server_version
        self._relations = relations = Relations(connection)
        self.publication = Publication(connection, spec)
        selection = Selection(spec, relations.by_oid.values())
        self.chosen, self.missing, self.misnamed = selection.chosen, selection.missing, selection.misnamed
        self._attributes = relations.attributes([table.oid for table in self.chosen])
        self._keys = relations.keys({part.oid for table in self.chosen for part in (table, *relations.leaves(table))})
        self.logged = [table for table in self.chosen if self._is_for_log(table)]
        """Those that the log is to carry, once the findings are mended."""
        if self.logged and self.publication.is_given:
            self.findings += self.publication.faults()
        for table in self.chosen:
            self._describe(table)

    def _is_for_log(self, table: Relation) -> bool:
        capture = self.chosen[table].capture
        return table.kind not in _KINDS and (capture == "log" or not (capture or self._obstacles(table)))

    def _obstacles(self, table: Relation) -> list[Obstacle]:
        for above in self._relations.ancestors(table):
            if (above in self.chosen and self._is_for_log(above)) or self.publication.absorbs_partitions(above):
                return [Obstacle(f"is published as part of {above.name}", f"capture only {above.name}")]
        # Before 18, the server lets generated columns be missing from a replica identity.
        unsent = [each.name for each in self._unsent(table)] if self._version >= 180000 else []
        return list(obstacles(table, self._relations.leaves(table), self._keys, unsent))

    def _unsent(self, table: Relation) -> list[Attribute]:
        capture, attributes = self.chosen[table].capture, self._attributes[table.oid]
        if capture in POLLED:
            return []
        if capture == "trigger":
            return [each for each in attributes if each.generated == "v"]
        return [each for each in attributes if not self.publication.sends(table, each)]

    def _type(self, attribute: Attribute) -> str:
        if attribute.base_type == MONEY:
            return money_type(self._relations.money_scale)
        return engine_type(attribute.base_type, attribute.base_modifier)

    def _describe(self, table: Relation) -> None:
        request, unsent = self.chosen[table], self._unsent(table)
        name = request.name or table.name
        target, key = f"{self._source}.{name}", tuple(self._keys[table.oid].columns)
        attributes = [each for each in self._attributes[table.oid] if each not in unsent]
        if not attributes or any(each.name in key for each in unsent):
            problem = "has a generated column in its key" if attributes else "has no columns"
            problem = f"{target} {problem}, so it cannot be captured."
            self.findings.append(Finding(problem, "Leave it out of `tables`.", table=name))
            return
        if table.kind in _KINDS and request.capture not in POLLED:
            problem = f"{target} is {_KINDS[table.kind]}, which {request.capture or 'log'} capture cannot follow."
            remedy = "Leave it out of `tables`, or list it with `capture: compare`."
            self.findings.append(Finding(problem, remedy, table=name))
            return

        notices = [
            f"{target}: the generated column {each.name} is left out, because the log does not carry it"
            for each in unsent
        ]
        for reason, fix, statement in self._obstacles(table) if request.capture in (None, "log") else ():
            if request.capture:
                problem = f"{target} {reason}, so the log cannot carry it."
                remedy = f"Use `capture: compare`, or first {fix}."
                self.findings.append(Finding(problem, remedy, (statement,) if statement else (), table=name))
            else:
                notices.append(f"{target} {reason}, so it is captured by comparison; for the log, {fix}")
                break

        types = [[each.type, each.modifier] for each in attributes]
        details: dict[str, Any] = {"schema": table.schema, "name": table.name, "kind": table.kind, "types": types}
        if is_logged := table in self.logged:
            details |= self._log_details(table, attributes)
            if self.publication.is_given:
                self.findings += self.publication.faults_for(table, self._relations.ancestors(table), attributes)
        columns = tuple(Column(each.name, self._type(each), str(each.number)) for each in attributes)
        capture = "log" if is_logged else request.capture or "compare"
        self.tables.append(TableSchema(name, columns, key, capture, str(table.oid), details, tuple(notices)))

    def _log_details(self, table: Relation, attributes: list[Attribute]) -> dict[str, Any]:
        details: dict[str, Any] = {
            "identity": table.identity,
            "revisions": [each.revision for each in attributes],
            # Under full identity, the log does not show that the key was gone for a while.
            "key": self._keys[table.oid].primary if table.identity == "f" else None,
            "published": self.publication.revision(table, self._relations.ancestors(table)),
        }
        if table.kind == "p":
            # The log has no rows for a partition that is attached, detached, dropped or truncated.
            details["partitions"] = self._relations.partitions(table)
        return details
