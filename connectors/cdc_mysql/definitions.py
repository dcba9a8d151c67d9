"""What the source says of its tables.

Definitions come from SHOW statements, which need only SELECT. MariaDB's information_schema hides the foreign keys
from a user who has no more than that.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple, cast

import pymysql

from cdc_engine.changes import Action
from cdc_mysql.links import Link
from cdc_mysql.log import Log
from cdc_mysql.names import QUOTED, Name, quoted, unquoted
from cdc_mysql.server import MISSING, code
from cdc_triggers.names import MARK

_NAMES = rf"\(((?:{QUOTED},? ?)+)\)"
_RULE = r"(CASCADE|SET NULL|SET DEFAULT|RESTRICT|NO ACTION)"
_FOREIGN_KEY = re.compile(
    rf"^  CONSTRAINT {QUOTED} FOREIGN KEY {_NAMES} REFERENCES ((?:{QUOTED}\.?)+) {_NAMES}"
    rf"(?: ON DELETE {_RULE})?(?: ON UPDATE {_RULE})?",
    re.MULTILINE,
)
_FIRST_KEY = re.compile(
    rf"^  (?:PRIMARY KEY|UNIQUE KEY (?P<index>{QUOTED})) \((?P<column>{QUOTED})(?P<prefix>\()?", re.MULTILINE
)
_TABLES = f"""
    SELECT table_schema, table_name, table_type FROM information_schema.tables
    WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'mysql', 'sys') AND table_type <> 'SEQUENCE'
        AND coalesce(table_comment, '') NOT LIKE '{MARK}%'
"""


class Table(NamedTuple):
    schema: str
    name: str
    visible: bool
    kind: str

    @property
    def is_plain(self) -> bool:
        return self.kind != "VIEW"


class Attribute(NamedTuple):
    name: str
    type: str
    charset: str
    is_key: bool
    """In the primary key, or else in the first unique one without NULLs, which the server uses in its place."""
    is_virtual: bool


class Definition(NamedTuple):
    attributes: list[Attribute]
    engine: str
    leading: str | None
    """The first column of the key, unless only a prefix of it is indexed."""
    links: list[Link]
    unique_index: str | None = None
    """The first, if there is no primary key."""


class Definitions:
    def __init__(self, log: Log) -> None:
        self._log, self._connection = log, log.connection
        self._known: dict[Name, tuple[str, Definition]] = {}

    def tables(self, *, everywhere: bool) -> list[Table]:
        """In the url's database, or in all."""
        database = self._log.server.database
        own = "" if everywhere else " AND table_schema = database()"
        found = sorted(self._connection.rows(_TABLES + own))
        fold = self._log.fold
        return [Table(schema, name, fold(schema) == fold(database or ""), kind) for schema, name, kind in found]

    def of(self, name: Name) -> Definition | None:
        """None if there is no such table."""
        try:
            text = re.sub(r" AUTO_INCREMENT=\d+", "", self._connection.rows(f"SHOW CREATE TABLE {quoted(*name)}")[0][1])
            if self._known.get(name, ("",))[0] != text:
                self._known[name] = text, self._parse(name, text)
        except pymysql.Error as error:
            if code(error) not in MISSING:
                raise
            return None
        return self._known[name][1]

    def of_view(self, name: Name) -> Definition:
        """SHOW CREATE would need one more right."""
        return Definition([each._replace(is_key=False) for each in self._attributes(name)], "", None, [])

    def _parse(self, name: Name, text: str) -> Definition:
        engine, key = re.search(r"^\).*? ENGINE=(\w+)", text, re.MULTILINE), _FIRST_KEY.search(text)
        leading = unquoted(key["column"])[0] if key and not key["prefix"] else None
        index = unquoted(key["index"])[0] if key and key["index"] else None
        links = [link for link in foreign_keys(self._log, name, text) if link.on_delete or link.on_update]
        return Definition(self._attributes(name), engine[1] if engine else "", leading, links, index)

    def _attributes(self, name: Name) -> list[Attribute]:
        return [
            Attribute(column, _text(type_), (collation or "binary").partition("_")[0], key == "PRI", "VIRTUAL" in extra)
            for column, type_, collation, _, key, _, extra, *_ in self._connection.rows(
                f"SHOW FULL COLUMNS FROM {quoted(*name)}"
            )
        ]


def foreign_keys(log: Log, child: Name, definition: str) -> Iterator[Link]:
    """All that a SHOW CREATE TABLE has, with folded names."""
    for columns, parent, parent_columns, *rules in _FOREIGN_KEY.findall(definition):
        actions = [cast(Action, rule.lower()) if rule in ("CASCADE", "SET NULL") else None for rule in rules]
        name = Name(*map(log.fold, [child.database, *unquoted(parent)][-2:]))
        yield Link(Name(*map(log.fold, child)), unquoted(columns), name, unquoted(parent_columns), *actions)


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode(errors="replace")
