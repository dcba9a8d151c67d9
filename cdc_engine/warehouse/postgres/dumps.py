"""The engine's tables and views, out of the database and back into it. Rows travel in COPY's own text."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

import pyarrow as pa

from cdc_engine.errors import QueryError
from cdc_engine.sql import literal
from cdc_engine.warehouse.adapter import Overtaken
from cdc_engine.warehouse.kept import Dumped, Kept
from cdc_engine.warehouse.pieces import Take
from cdc_engine.warehouse.portable.names import Stored
from cdc_engine.warehouse.postgres import catalog, dependants, results
from cdc_engine.warehouse.postgres.connection import Connection
from cdc_engine.warehouse.postgres.objects import Objects
from cdc_engine.warehouse.postgres.statements import Statement

_FROM = "FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace"
_COLUMNS = "FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped"
# The newest come first, since they are the likeliest to be dropped soon.
_CONTENTS = f"""
    SELECT c.oid::regclass::text, nspname, relname, (
        SELECT string_agg(format('%I %s%s', attname, format_type(atttypid, atttypmod),
            ' COLLATE ' || nullif(attcollation, 0)::regcollation), ', ' ORDER BY attnum) {_COLUMNS}
    ), relkind = 'v', ARRAY(
        SELECT definition FROM pg_index JOIN pg_class AS i ON i.oid = indexrelid, pg_get_indexdef(i.oid) AS definition
        WHERE indrelid = c.oid AND starts_with(i.relname, '_cdc_') AND definition IS NOT NULL
    )
    {_FROM} WHERE c.oid IN ({catalog.OURS}) ORDER BY c.oid DESC
"""
_OVERTAKEN = "A table was replaced while it was being copied.", "Try again."


def contents(connection: Connection) -> list[Kept]:
    if not connection.rows(f"SELECT to_regclass('{catalog.MADE}')")[0][0]:
        return []
    with _briefly(connection), catalog.unchanged(connection):
        found = {name: Kept(*row) for name, *row in connection.rows(_CONTENTS)}
        views = catalog.family(connection, [name for name, kept in found.items() if kept.is_view])
    return [kept for kept in found.values() if not kept.is_view] + [
        Kept(found[view.name].schema, found[view.name].name, view.definition, is_view=True)
        for view in views
        if view.name in found
    ]


def dump(connection: Connection, table: Kept, take: Take) -> None:
    # The catalog's tables are as at the transaction's start, and its functions as of now.
    own = f"{_FROM} WHERE nspname = {literal(table.schema)} AND relname = {literal(table.name)}"
    is_same = f"c.oid = to_regclass({literal(table.relation)}) AND relfilenode = pg_relation_filenode(c.oid)"
    with _briefly(connection):
        is_locked = not connection.attempt(f"LOCK {table.relation} IN ACCESS SHARE MODE")
        ((is_unchanged, columns),) = connection.rows(
            f"SELECT {is_same}, (SELECT string_agg(quote_ident(attname), ', ' ORDER BY attnum) {_COLUMNS}) {own}"
        )
        # A table that was rewritten would read as empty.
        if not (is_locked and is_unchanged) or connection.attempt(f"SELECT {columns} FROM {table.relation} LIMIT 0"):
            raise Overtaken(*_OVERTAKEN)
        with closing(results.copied(connection, f"{table.relation} ({columns}) TO STDOUT")) as blocks:
            for block in blocks:
                take(pa.table({"copy": pa.array([block], pa.large_binary())}))


def replace(connection: Connection, objects: Objects, contents: Sequence[Kept], dumped: Dumped) -> None:
    """Inside a transaction. What users have put on our tables is carried over to those of the same names."""
    names = [name for (name,) in connection.rows(f"SELECT oid::regclass::text FROM ({catalog.OURS}) AS ours")]
    family = catalog.family(connection, names)
    theirs = dependants.drop(connection, family) if family else []
    for schema in {kept.schema for kept in contents}:
        objects.run(Statement("schema", "", Stored(None, schema, ())), exists=False)
    for kept in contents:
        _make(connection, objects, kept)
        if not kept.is_view:
            with connection.errors(), connection.raw.cursor().copy(f"COPY {kept.relation} FROM STDIN".encode()) as copy:
                for piece in dumped(kept):
                    copy.write(piece[0][0].as_py())
            connection.execute("; ".join([*kept.indexes, f"ANALYZE {kept.relation}"]))
    for before in (each for each in family if each.is_named):
        if connection.rows(f"SELECT to_regclass({literal(before.name)})")[0][0]:
            catalog.refit(connection, before, before.name)
    dependants.restore(connection, theirs)


def _make(connection: Connection, objects: Objects, kept: Kept) -> None:
    if connection.rows(f"SELECT to_regclass({literal(kept.relation)})")[0][0]:
        raise dependants.InTheWay(
            f"{kept.schema}.{kept.name} exists, and the engine did not make it.", "Rename it. Nothing was changed."
        )
    target = Stored(kept.schema, kept.name, ())
    try:
        objects.run(Statement("view" if kept.is_view else "table", kept.definition, target), exists=False)
    except QueryError as error:
        raise dependants.InTheWay(
            f"{kept.schema}.{kept.name} cannot be made on this server: {error.problem}.",
            "Restore to a server like the one that was backed up. Nothing was changed.",
        ) from None


@contextmanager
def _briefly(connection: Connection) -> Iterator[None]:
    """Gives up the block's locks and keeps the snapshot, so that the replicator waits for one table at most."""
    connection.execute("SAVEPOINT briefly")
    yield
    connection.execute("ROLLBACK TO briefly; RELEASE briefly")
