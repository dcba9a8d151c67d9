"""A table's constraints, from the pragmas. SQLAlchemy parses the table's SQL for them, and misses some."""

from itertools import groupby
from operator import itemgetter

import sqlalchemy as sa

from cdc_engine.connector import Outline, Reference
from cdc_sqlalchemy.relations import Name

_REQUIRED = 'SELECT name FROM pragma_table_xinfo(?) WHERE "notnull"'
_INDEXES = """
    SELECT list.name, list."unique", info.name FROM pragma_index_list(?) AS list, pragma_index_info(list.name) AS info
    WHERE NOT list.partial ORDER BY list.seq DESC, info.seqno
"""
# A foreign key may spell its parent in any case, and means the primary key if it names no columns.
_FOREIGN_KEYS = """
    SELECT own.id, parent.name, own."from",
        coalesce(own."to", (SELECT name FROM pragma_table_info(parent.name) WHERE pk = own.seq + 1))
    FROM pragma_foreign_key_list(?) AS own
    JOIN sqlite_master AS parent ON parent.type = 'table' AND parent.name = own."table" COLLATE NOCASE
    ORDER BY own.id DESC, own.seq
"""


def outline(connection: sa.Connection, name: Name) -> Outline:
    required, parts, pairs = (
        connection.exec_driver_sql(query, (name.name,)).all() for query in (_REQUIRED, _INDEXES, _FOREIGN_KEYS)
    )
    indexes = [
        (tuple(column for *_, column in own), is_unique) for (_, is_unique), own in groupby(parts, itemgetter(0, 1))
    ]
    references = []
    for (_, parent), own in groupby(pairs, itemgetter(0, 1)):
        _, _, columns, parent_columns = zip(*own, strict=True)
        if all(parent_columns):
            references.append(Reference(columns, name.schema, parent, parent_columns, is_enforced=False))
    return Outline(
        # SQLAlchemy's list of the words that need quotes is shorter than SQLite's.
        *(name.schema, sa.quoted_name(name.name, True), name.visible),
        required=[column for (column,) in required],
        unique=[columns for columns, is_unique in indexes if is_unique and all(columns)],
        indexed=[columns[0] for columns, _ in indexes if columns[0]],
        references=references,
    )
