"""The constraints and sizes of tables, from the catalog alone."""

from collections import defaultdict
from typing import Any

from cdc_engine.connector import Outline, Reference, SourceSpec, raise_first
from cdc_engine.errors import ConfigError
from cdc_engine.selection import Selection
from cdc_postgres.relations import Relation, Relations
from cdc_postgres.server import Connection

_NAMES = """ARRAY(
    SELECT attname::text FROM unnest({}) WITH ORDINALITY AS listed(attnum, place)
    LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = ({}, listed.attnum) ORDER BY place
)"""
# From 18, NOT NULL can be declared without checking the rows that are there.
_REQUIRED = """
    SELECT attrelid, attname::text FROM pg_attribute WHERE attnotnull AND attnum > 0 AND NOT attisdropped
        AND (attrelid, attnum) NOT IN (
            SELECT conrelid, conkey[1] FROM pg_constraint WHERE contype = 'n' AND NOT convalidated
        )
"""
# An expression has no name, and so shows as NULL.
_INDEXES = f"""
    SELECT indrelid, {_NAMES.format("(indkey::int2[])[0:indnkeyatts - 1]", "indrelid")}, indisunique
    FROM pg_index WHERE indisvalid AND indpred IS NULL ORDER BY NOT indisprimary, indexrelid
"""
# One with a PERIOD, from 18, refers by containment, so no join on equality follows it.
_FOREIGN_KEYS = f"""
    SELECT conrelid, {_NAMES.format("conkey", "conrelid")}, confrelid, {_NAMES.format("confkey", "confrelid")},
        convalidated
    FROM pg_constraint c WHERE contype = 'f' AND conparentid = 0 AND to_jsonb(c) ->> 'conperiod' IS DISTINCT FROM 'true'
    ORDER BY oid
"""
_ROWS = "SELECT oid, greatest(reltuples, 0)::bigint FROM pg_class WHERE relkind IN ('r', 'm')"
_OF_EXTENSIONS = "SELECT objid, 0 FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e'"


def outlines(connection: Connection, spec: SourceSpec) -> list[Outline]:
    """Without requests, the tables of all schemas. Call it inside a repeatable-read transaction."""
    relations = Relations(connection)
    required, indexes, foreign_keys, rows, of_extensions = (
        _by_table(connection, query) for query in (_REQUIRED, _INDEXES, _FOREIGN_KEYS, _ROWS, _OF_EXTENSIONS)
    )

    def references(table: Relation) -> list[Reference]:
        # Some schemas declare a foreign key on each partition, and not on the table.
        return [
            Reference(tuple(columns), parent.schema, parent.name, tuple(parent_columns), is_valid and part is table)
            for part in dict.fromkeys([table, *relations.leaves(table)])
            for columns, parent_oid, parent_columns, is_valid in foreign_keys[part.oid]
            if (parent := relations.by_oid.get(parent_oid))
        ]

    selection = Selection(spec, relations.by_oid.values())
    raise_first(selection.missing, ConfigError)
    plain = (table for table in relations.by_oid.values() if table.is_plain and table.oid not in of_extensions)
    return [
        Outline(
            *(table.schema, table.name, table.visible),
            required=[name for (name,) in required[table.oid]],
            unique=[tuple(names) for names, is_unique in indexes[table.oid] if is_unique and all(names)],
            indexed=[names[0] for names, _ in indexes[table.oid] if names[0]],
            references=references(table),
            rows=sum(count for part in relations.leaves(table) for (count,) in rows[part.oid]),
        )
        for table in selection.chosen or plain
    ]


def _by_table(connection: Connection, query: str) -> dict[int, list[list[Any]]]:
    found = defaultdict(list)
    for oid, *rest in connection.execute(query.encode()):
        found[oid].append(rest)
    return found
