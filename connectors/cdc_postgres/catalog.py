"""Finds the requested tables in the source's catalog, and decides how each can be captured."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from psycopg import sql

from cdc_engine.changes import Column, TableSchema
from cdc_engine.connector import SourceSpec, TableRequest
from cdc_engine.errors import ConfigError, SourceError, suggest
from cdc_postgres.server import Connection
from cdc_postgres.values import engine_type


class Relation(NamedTuple):
    oid: int
    schema: str
    name: str
    visible: bool
    kind: str
    is_partition: bool
    logged: bool
    identity: str


class Key(NamedTuple):
    numbers: Sequence[int] = ()
    is_identity: bool = False
    constraint: int | None = None


# pg_table_is_visible would answer for the present, and so miss a table that is replaced as we look.
_RELATIONS = """
    SELECT c.oid, n.nspname, c.relname, coalesce(place = min(place) OVER (PARTITION BY c.relname), false),
        c.relkind, c.relispartition, c.relpersistence = 'p', c.relreplident
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace,
        array_position(current_schemas(false), n.nspname) AS place
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
    ORDER BY n.nspname, c.relname
"""
# A column's xmin moves when its values are rewritten in place, of which the log shows nothing.
# Nor does it show an enum label being renamed, or a table leaving the publication and coming back.
_COLUMNS = """
    WITH RECURSIVE base AS (
        SELECT attrelid, attnum, atttypid AS type, atttypmod AS modifier
        FROM pg_attribute WHERE attrelid = ANY(%(oids)s::oid[]) AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attrelid, attnum, t.typbasetype, t.typtypmod
        FROM base JOIN pg_type t ON t.oid = base.type AND t.typtype = 'd'
    )
    SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, base.type, base.modifier,
        a.attgenerated <> '',
        a.xmin::text || CASE WHEN t.typtype = 'e' OR t.typcategory = 'A' THEN coalesce((
            SELECT md5(string_agg(enumlabel, ',' ORDER BY oid)) FROM pg_enum WHERE enumtypid IN (t.oid, t.typelem)
        ), '') ELSE '' END
    FROM base JOIN pg_attribute a USING (attrelid, attnum) JOIN pg_type t ON t.oid = base.type AND t.typtype <> 'd'
    ORDER BY a.attrelid, a.attnum
"""
_KEYS = """
    SELECT DISTINCT ON (indrelid) indrelid, (indkey::int2[])[0:indnkeyatts - 1], indisreplident,
        (SELECT oid FROM pg_constraint WHERE conrelid = indrelid AND conindid = indexrelid AND contype = 'p')
    FROM pg_index
    WHERE indrelid = ANY(%(oids)s::oid[]) AND (indisprimary OR indisreplident) AND indimmediate AND indisvalid
    ORDER BY indrelid, indisreplident DESC
"""
# A publication's xmin moves when someone alters which kinds of change it carries.
_PUBLISHED = """
    SELECT r.prrelid, r.oid || '/' || p.xmin FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
    WHERE p.pubname = %(publication)s
"""
_KINDS = {"p": "a partitioned table", "v": "a view", "m": "a materialized view", "f": "a foreign table"}


def describe(connection: Connection, spec: SourceSpec) -> list[TableSchema]:
    relations = [Relation(*row) for row in connection.execute(_RELATIONS)]
    chosen: dict[Relation, TableRequest] = {}
    for request in sorted(spec.tables, key=_is_pattern):
        for relation in _matches(request, relations, spec.name):
            chosen.setdefault(relation, request)
    parameters = {"oids": [relation.oid for relation in chosen], "publication": spec.object_name}
    attributes: dict[int, list[Any]] = {relation.oid: [] for relation in chosen}
    for oid, *attribute in connection.execute(_COLUMNS, parameters):
        attributes[oid].append(attribute)
    keys = {oid: Key(*key) for oid, *key in connection.execute(_KEYS, parameters)}
    published: dict[int, str] = dict(connection.execute(_PUBLISHED, parameters).fetchall())
    return [
        _schema(spec.name, relation, request, attributes[relation.oid], keys.get(relation.oid, Key()), published)
        for relation, request in chosen.items()
    ]


def identifier(table: TableSchema) -> sql.Identifier:
    return sql.Identifier(table.details["schema"], table.name)


def _is_pattern(request: TableRequest) -> bool:
    return "*" in request.pattern or "?" in request.pattern


def _matches(request: TableRequest, relations: Sequence[Relation], source: str) -> list[Relation]:
    pattern = request.pattern.replace("[", "[[]")
    found = [
        relation
        for relation in relations
        if (relation.visible and fnmatchcase(relation.name, pattern))
        or ("." in pattern and fnmatchcase(f"{relation.schema}.{relation.name}", pattern))
    ]
    if _is_pattern(request):
        found = [relation for relation in found if relation.kind in "rp" and not relation.is_partition]
    if not found:
        names = [r.name if r.visible else f"{r.schema}.{r.name}" for r in relations]
        alike = [name for name in names if name.lower().rpartition(".")[2] == request.pattern.lower()]
        raise ConfigError(
            f"Source {source} has no table `{request.pattern}`.",
            f"Did you mean `{alike[0]}`?"
            if alike
            else suggest(request.pattern, names, "Correct `tables`, or the database in the source's url."),
        )
    return found


def _schema(
    source: str,
    relation: Relation,
    request: TableRequest,
    attributes: list[Any],
    index: Key,
    published: dict[int, str],
) -> TableSchema:
    target = f"{source}.{relation.name}"
    columns, types, revisions, notices = [], [], [], []
    for number, name, type_oid, modifier, base_oid, base_modifier, generated, revision in attributes:
        if generated:
            notices.append(f"{target}: the generated column {name} is left out, because the log does not carry it")
            continue
        columns.append(Column(name, engine_type(base_oid, base_modifier), str(number)))
        types.append([type_oid, modifier])
        revisions.append(revision)
    key = tuple(column.name for column in columns if int(column.id) in index.numbers)
    if not columns or len(key) < len(index.numbers):
        problem = "has a generated column in its key" if columns else "has no columns"
        raise SourceError(f"{target} {problem}, which cannot be captured yet.", "Leave it out of `tables`.")

    capture = request.capture or "log"
    if capture == "log" and (relation.kind != "r" or not relation.logged):
        raise SourceError(
            f"{target} is {_KINDS.get(relation.kind, 'an unlogged table')}, which log capture cannot follow.",
            f"Leave it out of `tables`, or list it as `{relation.name}: {{capture: compare}}`.",
        )
    # Publishing a table without a replica identity would make the application's updates fail.
    identified = relation.identity == "f" or index.is_identity or (relation.identity == "d" and bool(key))
    if capture == "log" and not identified:
        name = sql.Identifier(relation.schema, relation.name).as_string()
        fix = f"give it a primary key, or run ALTER TABLE {name} REPLICA IDENTITY FULL"
        if request.capture:
            raise SourceError(f"{target} has no replica identity, so the log cannot carry it.", f"First {fix}.")
        capture = "compare"
        notices.append(f"{target} has no replica identity, so it is captured by comparison; for the log, {fix}")

    details: dict[str, Any] = {"schema": relation.schema, "kind": relation.kind, "types": types}
    if capture == "log":
        details |= {
            "identity": relation.identity,
            "revisions": revisions,
            # Under full identity, the log does not show that the key was gone for a while.
            "key": index.constraint if relation.identity == "f" else None,
            "published": published.get(relation.oid),
        }
    return TableSchema(relation.name, tuple(columns), key, capture, str(relation.oid), details, tuple(notices))
