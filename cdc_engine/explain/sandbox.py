"""A session in which the transformer can run without a trace: it reads other relations, and writes only copies."""

import re
from collections.abc import MutableMapping
from typing import Any, cast

import sqlglot

from cdc_engine.changes import Column
from cdc_engine.sql import DIALECT
from cdc_engine.transform.compiler.inputs import no_rows
from cdc_engine.warehouse.adapter import Session

_PART = r'(?:"(?:[^"]|"")*"|\w+)'
_WRITE = re.compile(
    r"\s*(?P<verb>INSERT INTO|DELETE FROM|UPDATE|CREATE OR REPLACE TABLE|(CREATE|DROP) TABLE IF (NOT )?EXISTS)"
    rf"\s+(?P<table>{_PART}(?P<is_stored>\.{_PART})?)"
)


class Sandbox:
    def __init__(self, session: Session, stand_ins: MutableMapping[str, str]) -> None:
        """`stand_ins` has the relation to read for a table's name, as `quote` spells it. Copies are added to it."""
        self._session, self.stand_ins = session, stand_ins
        self.is_first_build = False
        """Otherwise, a table that is to be made unless it exists does exist."""

    @property
    def as_session(self) -> Session:
        return cast(Session, self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._session, name)

    def redirect(self, sql: str) -> str:
        """Goes by tokens, so that a name inside a user's string stays as it is."""
        if not any(name in sql for name in self.stand_ins):
            return sql
        tokens, parts, done = sqlglot.tokenize(sql, DIALECT), [], 0
        for schema, dot, name in zip(tokens, tokens[1:], tokens[2:], strict=False):
            if dot.text == "." and (other := self.stand_ins.get(sql[schema.start : name.end + 1])):
                parts += [sql[done : schema.start], other]
                done = name.end + 1
        return "".join(parts) + sql[done:]

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self._session.rows(self.redirect(query))

    def value(self, query: str) -> Any:
        return self._session.value(self.redirect(query))

    def scratch(self, query: str) -> tuple[str, int]:
        return self._session.scratch(self.redirect(query))

    def run(self, statement: str) -> int:
        if statement.startswith("CREATE SCHEMA"):
            return 0
        write = _WRITE.match(statement)
        assert write, f"a statement that could write the warehouse: {statement}"
        verb, table = write["verb"], write["table"]
        if verb.startswith("DROP"):
            return 0
        if verb.startswith("CREATE"):
            if verb.startswith("CREATE OR REPLACE") or (self.is_first_build and table not in self.stand_ins):
                self.stand_ins[table] = self._session.scratch(no_rows(_declared(statement)))[0]
            return 0
        if write["is_stored"] and table not in self.stand_ins:
            self.stand_ins[table] = self._session.scratch(f"SELECT * FROM {table}")[0]
        return self._session.run(self.redirect(statement))


def _declared(creation: str) -> list[Column]:
    columns = sqlglot.parse_one(creation, DIALECT).this.expressions
    return [Column(column.name, column.kind.sql(DIALECT)) for column in columns]
