"""What the server knows of a table or view: enough to make it again, with all that others have put on it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import structlog

from cdc_engine.errors import QueryError
from cdc_engine.sql import literal
from cdc_engine.warehouse.adapter import Overtaken
from cdc_engine.warehouse.postgres import functions
from cdc_engine.warehouse.postgres.connection import Connection

log = structlog.get_logger()

MARK = "cdc-engine warehouse data"
"""The comment on what we make. A source in the same database passes over whatever has it."""
MADE = f"{functions.SCHEMA}.made"
"""Lists the public tables and views that are ours. The comment cannot tell, as users may write their own."""

OURS = f"""
    SELECT c.oid FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'v') AND nspname <> '{functions.SCHEMA}' AND (
        c.oid IN (SELECT relation::oid FROM {MADE}) OR starts_with(nspname, '_')
        AND '{MARK}' IN (obj_description(c.oid, 'pg_class'), obj_description(n.oid, 'pg_namespace'))
    )
"""
"""Every table and view that the engine keeps, public or private."""

_ROLE = "CASE {0} WHEN 0 THEN 'PUBLIC' ELSE {0}::regrole::text END"
_FITTINGS = f"""
    SELECT format('GRANT %s %s ON %s TO %s%s', privilege_type, part, c.oid::regclass, {_ROLE.format("grantee")},
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM (
        SELECT '', c.relacl UNION ALL
        SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped
    ) AS acls(part, acl), aclexplode(acl) WHERE grantee <> c.relowner
    UNION ALL SELECT pg_get_indexdef(indexrelid) FROM pg_index
    WHERE indrelid = c.oid AND indexrelid::regclass::text !~ '\\._cdc_'
    UNION ALL SELECT format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', c.oid::regclass) WHERE c.relrowsecurity
    UNION ALL SELECT format('CREATE POLICY %I ON %s AS %s FOR SELECT TO %s USING (%s)', polname, c.oid::regclass,
        CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
        (SELECT string_agg({_ROLE.format("r")}, ', ') FROM unnest(polroles) AS r), pg_get_expr(polqual, c.oid))
    FROM pg_policy WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND polqual IS NOT NULL
    UNION ALL SELECT CASE objsubid WHEN 0 THEN format('COMMENT ON %s %s IS %L', kind, c.oid::regclass, description)
        ELSE format('COMMENT ON COLUMN %s.%I IS %L', c.oid::regclass, attname, description) END
    FROM pg_description LEFT JOIN pg_attribute ON (attrelid, attnum) = (objoid, objsubid)
    WHERE objoid = c.oid AND classoid = 'pg_class'::regclass
"""
_FAMILY = f"""
    WITH RECURSIVE found(oid, depth) AS (
        SELECT unnest(ARRAY[{{}}]::regclass[])::oid, 0 UNION
        SELECT r.ev_class, depth + 1 FROM found JOIN pg_depend d ON d.refobjid = found.oid
        JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.ev_class <> found.oid
    )
    SELECT c.oid::regclass::text, kind,
        coalesce(' WITH (' || array_to_string(c.reloptions, ', ') || ')', '')
            || ' AS ' || rtrim(pg_get_viewdef(c.oid), ';'),
        c.relowner::regrole::text, pg_has_role(c.relowner, 'USAGE'), c.oid IN (SELECT relation::oid FROM {MADE}),
        is_named, c.relkind = 'm' AND c.relispopulated, ARRAY({_FITTINGS})
    FROM (SELECT oid, max(depth) AS depth, min(depth) = 0 AS is_named FROM found GROUP BY oid) AS f
    JOIN pg_class AS c USING (oid),
    LATERAL (SELECT CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END) AS k(kind)
    ORDER BY depth, oid
"""


class Described(NamedTuple):
    name: str
    kind: str
    definition: str
    owner: str
    is_in_reach: bool
    """Whether our role may drop it."""
    is_ours: bool
    is_named: bool
    """Whether it was asked for, rather than found to depend on one that was."""
    needs_refresh: bool
    fittings: list[str]
    """Statements for its grants, users' indexes, row policies and comments."""


def family(connection: Connection, names: Iterable[str]) -> list[Described]:
    """These tables or views and the views on them, each after those that it reads."""
    return [Described(*row) for row in connection.rows(_FAMILY.format(", ".join(map(literal, names))))]


def columns_and_query(connection: Connection, name: str) -> list[tuple[object, ...]]:
    return connection.rows(f"""
        SELECT attname, atttypid, atttypmod, pg_get_viewdef(attrelid) FROM pg_attribute
        WHERE attrelid = {literal(name)}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
    """)


@contextmanager
def unchanged(connection: Connection) -> Iterator[None]:
    """Raises `Overtaken` in place of a result or an error that a change of columns may have caused."""
    if not connection.rows("SELECT 1 WHERE current_setting('transaction_read_only') = 'on'"):
        yield
        return
    connection.execute("SAVEPOINT reading")
    try:
        yield
    except QueryError:
        connection.execute("ROLLBACK TO reading")
        _confirm(connection)
        raise
    _confirm(connection)


def _confirm(connection: Connection) -> None:
    # Every such change drops one of these. The tables are as at the transaction's start, and the function as of now.
    if connection.rows(f"SELECT 1 FROM {MADE} JOIN pg_class ON oid = relation WHERE pg_table_is_visible(oid) IS NULL"):
        raise Overtaken("A table got other columns while it was being read.", "Try again.")


def register(connection: Connection, name: str) -> None:
    connection.execute(f"INSERT INTO {MADE} VALUES ({literal(name)}) ON CONFLICT DO NOTHING")


def refit(connection: Connection, old: Described, name: str) -> None:
    """Put on `name` what `old` had. What belonged to a column goes with that column."""
    for fitting in old.fittings:
        if failure := connection.attempt(fitting.replace(f" {old.name}", f" {name}", 1)):
            log.warning("this no longer fits, and is gone", statement=fitting, cause=str(failure).partition("\n")[0])
