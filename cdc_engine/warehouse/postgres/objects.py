"""Makes, replaces and alters tables and views, without losing the grants and the views that others put on them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cdc_engine.errors import QueryError
from cdc_engine.sql import literal, quote
from cdc_engine.warehouse.postgres.connection import Connection
from cdc_engine.warehouse.postgres.statements import Statement, relation

MARK = "cdc-engine warehouse data"
"""The comment on what we make. A source in the same database passes over whatever has it."""
STORAGE = "autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 1000"
LOCK_TRY = "50ms"
"""While we wait for a lock, new readers queue behind us, so we wait this long at a time."""

_GRANTS = """
    SELECT format('GRANT %s %s ON %s TO %s%s', privilege_type, part, c.oid::regclass,
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM (
        SELECT '', c.relacl UNION ALL
        SELECT format('(%I)', attname), attacl FROM pg_attribute WHERE attrelid = c.oid AND NOT attisdropped
    ) AS acls(part, acl), aclexplode(acl) WHERE grantee <> c.relowner
"""
_DESCRIBED = f"""
    SELECT c.oid::regclass::text,
        CASE c.relkind WHEN 'v' THEN 'VIEW' WHEN 'm' THEN 'MATERIALIZED VIEW' ELSE 'TABLE' END,
        coalesce(' WITH (' || array_to_string(c.reloptions, ', ') || ')', '')
            || ' AS ' || rtrim(pg_get_viewdef(c.oid), ';'),
        obj_description(c.oid, 'pg_class'), obj_description(c.relnamespace, 'pg_namespace'),
        c.relowner::regrole::text, pg_has_role(c.relowner, 'USAGE'), ARRAY({_GRANTS}),
        ARRAY(SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indrelid = c.oid)
    FROM pg_class AS c
"""
_DEPENDANTS = """
    WITH RECURSIVE found(oid, depth) AS (
        SELECT {}::regclass::oid, 0 UNION
        SELECT r.ev_class, depth + 1 FROM found JOIN pg_depend d ON d.refobjid = found.oid
        JOIN pg_rewrite r ON d.classid = 'pg_rewrite'::regclass AND r.oid = d.objid AND r.ev_class <> found.oid
    ) {} JOIN (SELECT oid, max(depth) AS depth FROM found GROUP BY oid) AS f USING (oid) ORDER BY depth, oid
"""


class _Object(NamedTuple):
    name: str
    kind: str
    definition: str
    comment: str | None
    schema_comment: str | None
    owner: str
    is_in_reach: bool
    grants: list[str]
    indexes: list[str]


class Objects:
    """Needs an open transaction. A view that was set aside comes back as soon as it can, or in `settle`."""

    def __init__(self, connection: Connection, star: str, readers: Sequence[str]) -> None:
        self._connection, self._star, self._readers = connection, star, readers
        self._aside: list[_Object] = []
        self._dropped: dict[str, _Object] = {}

    def run(self, statement: Statement, exists: bool) -> None:
        assert statement.target
        name = relation(statement.target)
        if statement.kind == "schema":
            self._make_schema(statement.target.name)
        elif statement.kind == "alter":
            # A rewritten table looks empty to a transaction that began earlier, such as a round of the models.
            self._connection.execute("LOCK _cdc.models IN EXCLUSIVE MODE")
            self._lock(name, with_dependants=statement.replaces)
            self._connection.execute(f"ALTER TABLE {name} {statement.sql}")
        elif statement.kind == "drop":
            self._drop(name) if exists or not statement.replaces else None
        elif not (exists and statement.keeps):
            self._make(statement, name, exists and statement.replaces)

    def settle(self) -> None:
        self._restore(for_good=True)

    def forget(self) -> None:
        self._aside, self._dropped = [], {}

    def _make_schema(self, name: str) -> None:
        if not self._connection.rows(f"SELECT 1 FROM pg_namespace WHERE nspname = {literal(name)}"):
            self._connection.execute(f"CREATE SCHEMA {quote(name)}; COMMENT ON SCHEMA {quote(name)} IS {literal(MARK)}")
        for role in self._readers if name == self._star else ():
            self._connection.execute(f"GRANT USAGE ON SCHEMA {quote(name)} TO {quote(role)}")

    def _make(self, statement: Statement, name: str, replaces: bool) -> None:
        kind, execute = statement.kind.upper(), self._connection.execute
        create = f"CREATE VIEW {name} {statement.sql}"
        if kind == "TABLE":
            create = f"CREATE TABLE {name} ({statement.sql}) WITH ({STORAGE})"
        if replaces and self._is_as_wanted(statement, name):
            # Unlike a new table, this keeps no reader waiting, and each sees the old rows or the new.
            execute(f"DELETE FROM {name}") if kind == "TABLE" else None
            return
        if replaces:
            self._drop(name)
        execute(f"{create}; COMMENT ON {kind} {name} IS {literal(MARK)}")
        for role in self._readers if statement.target and statement.target.schema == self._star else ():
            execute(f"GRANT SELECT ON {name} TO {quote(role)}")
        (made,) = self._described(name)
        before = next((each for each in self._aside if each.name == made.name), self._dropped.get(made.name))
        self._aside = [each for each in self._aside if each.name != made.name]
        # A column's grants and indexes go with the column.
        for restoring in (
            [*before.grants, *(index for index in before.indexes if " _cdc_" not in index)] if before else ()
        ):
            with self._attempt():
                execute(restoring)
        self._restore(
            for_good=statement.target is not None and statement.target.schema == self._star and kind == "TABLE"
        )

    def _is_as_wanted(self, statement: Statement, name: str) -> bool:
        """Found by making a temporary one like it."""
        probe = (
            f"VIEW _cdc_probe {statement.sql}" if statement.kind == "view" else f"TABLE _cdc_probe ({statement.sql})"
        )
        self._connection.execute(f"CREATE TEMP {probe}")
        old, new = (
            self._connection.rows(f"""
                SELECT attname, atttypid, atttypmod, pg_get_viewdef(attrelid) FROM pg_attribute
                WHERE attrelid = {literal(each)}::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum
            """)
            for each in (name, "pg_temp._cdc_probe")
        )
        self._connection.execute(f"DROP {statement.kind} pg_temp._cdc_probe")
        return old == new and self._is_ours(self._described(name)[0], or_else=True)

    def _drop(self, name: str) -> None:
        own = self._described(name)[0]
        self._is_ours(own, or_else=True)
        self._lock(name, with_dependants=True)
        self._connection.execute(f"DROP {own.kind} {name}")
        self._dropped[own.name] = own

    def _is_ours(self, found: _Object, *, or_else: bool = False) -> bool:
        is_ours = MARK in (found.comment, found.schema_comment)
        if or_else and not is_ours:
            raise QueryError(f"{found.name} exists, and the engine did not make it", "Rename one of the two.")
        return is_ours

    def _lock(self, name: str, *, with_dependants: bool) -> None:
        """`with_dependants` also sets the views on it aside."""
        own, *views = self._described(name)
        views = views if with_dependants else []
        for view in (view for view in views if not view.is_in_reach):
            raise QueryError(
                f"the columns of {name} have to change, and the view {view.name} of role {view.owner} is in the way",
                "Drop that view for now, or make the engine's role a member of that role.",
            )
        # A view is locked along with all that it reads, and a materialized one only by being dropped.
        locks = [f"DROP {view.kind} {view.name}" for view in reversed(views)]
        locks += [
            f"LOCK {name} IN ACCESS EXCLUSIVE MODE"
            if own.kind == "TABLE"
            else f"ALTER VIEW {name} OWNER TO {own.owner}"
        ]
        while True:
            with self._attempt() as failures:
                self._connection.execute(
                    f"SET LOCAL lock_timeout = '{LOCK_TRY}'; {'; '.join(locks)}; SET LOCAL lock_timeout = 0"
                )
            if not failures:
                break
            if "lock timeout" not in failures[0].problem:
                raise failures[0]
            self._connection.execute("SELECT pg_sleep(0.5)")
        self._aside = [*views, *self._aside]

    def _restore(self, *, for_good: bool) -> None:
        waiting, self._aside = self._aside, []
        for view in waiting:
            statements = [f"CREATE {view.kind} {view.name}{view.definition}", *view.grants, *view.indexes]
            statements += [f"COMMENT ON {view.kind} {view.name} IS {literal(view.comment)}"]
            with self._attempt() as failures:
                self._connection.execute(
                    "; ".join([*statements, f"ALTER {view.kind} {view.name} OWNER TO {view.owner}"])
                )
            # A model's own view is made anew, or reported, by the transformer.
            if failures and for_good and view.comment != MARK:
                raise QueryError(
                    f"the view {view.name} would no longer work ({failures[0].problem})",
                    "Change that view, or drop it.",
                )
            self._aside += [view] if failures else []

    def _described(self, name: str) -> list[_Object]:
        """The object, and then the views on it, each after those that it reads."""
        return [_Object(*row) for row in self._connection.rows(_DEPENDANTS.format(literal(name), _DESCRIBED))]

    @contextmanager
    def _attempt(self) -> Iterator[list[QueryError]]:
        failures: list[QueryError] = []
        self._connection.execute("SAVEPOINT attempt")
        try:
            yield failures
        except QueryError as error:
            failures.append(error)
            self._connection.execute("ROLLBACK TO attempt")
        self._connection.execute("RELEASE attempt")
