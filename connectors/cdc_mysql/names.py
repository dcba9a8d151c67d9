"""The names of tables and columns, as the log has them and as SQL spells them."""

import re
from typing import NamedTuple

from cdc_engine.changes import TableSchema

QUOTED = r"`(?:[^`]|``)+`"


class Name(NamedTuple):
    database: str
    table: str


def name_of(table: TableSchema) -> Name:
    """In the case that the server compares."""
    return Name(*table.details["folded"])


def quoted(*names: str) -> str:
    return ".".join("`" + name.replace("`", "``") + "`" for name in names)


def quoted_table(table: TableSchema) -> str:
    return quoted(table.details["schema"], table.details["name"])


def unquoted(names: str) -> tuple[str, ...]:
    return tuple(name[1:-1].replace("``", "`") for name in re.findall(QUOTED, names))
