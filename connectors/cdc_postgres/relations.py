"""What the source's catalog says of its tables. No query here locks a table, so none waits for DDL."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

from cdc_postgres.quoting import quoted
from cdc_postgres.server import Connection
from cdc_triggers.names import MARK


class Relation(NamedTuple):
    oid: int
    schema: str
    name: str
    visible: bool
    kind: str
    logged: bool
    identity: str
    file: int
    parent: int | None
    """The table of which it is a partition."""
    attachment: str | None
    """Moves when it is detached and attached again."""

    @property
    def is_plain(self) -> bool:
        return self.kind in "rp" and not self.parent

    @property
    def quoted(self) -> str:
        return quoted(self.schema, self.name)


class Attribute(NamedTuple):
    number: int
    name: str
    type: int
    modifier: int
    base_type: int
    base_modifier: int
    generated: str
    """`s` if stored, `v` if virtual, else empty."""
    revision: str


class Key(NamedTuple):
    columns: Sequence[str] = ()
    is_identity: bool = False
    primary: int | None = None
    """The table's primary key, which need not be on these columns."""


# pg_table_is_visible would answer for the present, and so miss a table that is replaced as we look.
_RELATIONS = """
    SELECT c.oid, n.nspname, c.relname, coalesce(place = min(place) OVER (PARTITION BY c.relname), false),
        c.relkind, c.relpersistence = 'p', c.relreplident, c.relfilenode, i.inhparent, i.xmin::text
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_inherits i ON i.inhrelid = c.oid AND c.relispartition,
        array_position(%s::name[], n.nspname) AS place
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
        AND NOT EXISTS (
            SELECT FROM pg_description WHERE objsubid = 0 AND starts_with(description, %s)
                AND (classoid, objoid) IN (('pg_namespace'::regclass, n.oid), ('pg_class'::regclass, c.oid))
        )
    ORDER BY n.nspname, c.relname
"""
# A column's xmin moves when its values are rewritten in place, of which the log shows nothing.
_COLUMNS = """
    WITH RECURSIVE base AS (
        SELECT attrelid, attnum, atttypid AS type, atttypmod AS modifier
        FROM pg_attribute WHERE attrelid = ANY(%s::oid[]) AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT attrelid, attnum, t.typbasetype, t.typtypmod
        FROM base JOIN pg_type t ON t.oid = base.type AND t.typtype = 'd'
    )
    SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, base.type, base.modifier,
        a.attgenerated, a.xmin::text
    FROM base JOIN pg_attribute a USING (attrelid, attnum) JOIN pg_type t ON t.oid = base.type AND t.typtype <> 'd'
    ORDER BY a.attrelid, a.attnum
"""
# Nor does it show that values print differently because an enum or a composite, at any depth, was altered.
_TYPE_REVISIONS = """
    WITH RECURSIVE inside(whole, part) AS (
        SELECT type, type FROM unnest(%s::oid[]) AS type
        UNION
        SELECT whole, next FROM inside JOIN pg_type t ON t.oid = part, LATERAL (
            VALUES (t.typbasetype), (t.typelem)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)
        ) AS parts(next) WHERE next <> 0
    )
    SELECT whole, md5(string_agg(mark, ',' ORDER BY part, mark)) FROM inside JOIN pg_type t ON t.oid = part, LATERAL (
        SELECT concat_ws(' ', oid, xmin, enumlabel) FROM pg_enum WHERE enumtypid = part
        UNION ALL SELECT concat_ws(' ', attnum, atttypid) FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0
    ) AS marks(mark) GROUP BY whole
"""
_KEYS = """
    SELECT DISTINCT ON (indrelid) indrelid,
        ARRAY(
            SELECT attname::text FROM pg_attribute
            WHERE attrelid = indrelid AND attnum = ANY((indkey::int2[])[0:indnkeyatts - 1]) ORDER BY attnum
        ),
        indisreplident,
        (SELECT oid FROM pg_constraint WHERE conrelid = indrelid AND contype = 'p' AND NOT condeferrable)
    FROM pg_index
    WHERE indrelid = ANY(%s::oid[]) AND (indisprimary OR indisreplident) AND indimmediate AND indisvalid
    ORDER BY indrelid, indisreplident DESC
"""


class Relations:
    """Use it inside one repeatable-read transaction."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        connection.execute("SET LOCAL search_path TO DEFAULT")
        ((path,),) = connection.execute("SELECT pg_catalog.current_schemas(false)").fetchall()
        connection.execute("SET LOCAL search_path = pg_catalog")
        self.by_oid = {row[0]: Relation(*row) for row in connection.execute(_RELATIONS, [path, MARK])}
        self._children: dict[int | None, list[Relation]] = defaultdict(list)
        for relation in self.by_oid.values():
            self._children[relation.parent].append(relation)

    @cached_property
    def money_scale(self) -> int:
        """The fractional digits of `money`. No column has them: they come from the locale that the role starts with."""
        with self._connection.transaction(force_rollback=True):
            self._connection.execute("SET LOCAL lc_monetary TO DEFAULT")
            return int(self._connection.execute("SELECT scale(0::money::numeric)").fetchall()[0][0])

    def ancestors(self, relation: Relation) -> list[Relation]:
        parent = self.by_oid.get(relation.parent or 0)
        return [parent, *self.ancestors(parent)] if parent else []

    def leaves(self, relation: Relation) -> list[Relation]:
        """The tables that hold its rows: itself, unless it is partitioned."""
        if relation.kind != "p":
            return [relation]
        return [leaf for child in sorted(self._children[relation.oid]) for leaf in self.leaves(child)]

    def partitions(self, relation: Relation) -> dict[str, list[int | str | None]]:
        """By id, something that moves when a partition is attached, detached or truncated."""
        return {
            str(leaf.oid): [leaf.file, *(each.attachment for each in (leaf, *self.ancestors(leaf)))]
            for leaf in self.leaves(relation)
            if leaf != relation
        }

    def attributes(self, oids: Collection[int]) -> dict[int, list[Attribute]]:
        found = [(oid, Attribute(*rest)) for oid, *rest in self._connection.execute(_COLUMNS, [list(oids)])]
        types = list({attribute.base_type for _, attribute in found})
        revisions: dict[int, str] = dict(self._connection.execute(_TYPE_REVISIONS, [types]).fetchall())
        attributes = defaultdict(list)
        for oid, each in found:
            attributes[oid].append(each._replace(revision=each.revision + revisions.get(each.base_type, "")))
        return attributes

    def keys(self, oids: Collection[int]) -> dict[int, Key]:
        return defaultdict(Key, {oid: Key(*key) for oid, *key in self._connection.execute(_KEYS, [list(oids)])})
