"""Makes, replaces and alters tables and views, with their readers kept waiting as little as can be."""

from collections.abc import Collection, Sequence

from cdc_engine.errors import QueryError
from cdc_engine.sql import literal, quote
from cdc_engine.warehouse.portable.names import Stored, folded
from cdc_engine.warehouse.postgres import catalog, dependants
from cdc_engine.warehouse.postgres.catalog import MARK, Described
from cdc_engine.warehouse.postgres.connection import Connection
from cdc_engine.warehouse.postgres.dependants import InTheWay
from cdc_engine.warehouse.postgres.statements import Statement, relation

STORAGE = "autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 1000"


class Objects:
    """Needs an open transaction, which has to end with `settle`.

    What is dropped from the star stays there until then, and its successor is filled in a schema of its own.
    """

    def __init__(self, connection: Connection, star: str, readers: Sequence[str]) -> None:
        self._connection, self._star, self._readers = connection, star, readers
        self._next = f"{star}__next"
        self._leaving: dict[str, Stored] = {}
        self._successors: dict[str, Stored] = {}
        self._aside: list[Described] = []

    def place(self, schema: str, name: str) -> str:
        """The schema in which this transaction finds a table. The names are folded."""
        return self._next if schema == self._star and name in self._leaving else schema

    def run(self, statement: Statement, exists: bool) -> None:
        target = statement.target
        assert target
        try:
            if statement.kind == "schema":
                self._make_schema(target.name)
            elif statement.kind == "alter":
                self._alter(statement, target)
            elif statement.kind == "drop":
                # A table that a user has put in the place of ours is not ours to drop.
                if (exists and self._is_ours(target)) or not (exists or statement.replaces):
                    self._drop(target)
            elif not exists:
                self._create(statement, target)
            elif not statement.keeps:
                self._replace(statement, target)
        except InTheWay as error:
            if target.schema not in (self._star, self._next):
                raise
            # One model fails, and the rest go on.
            raise QueryError(f"{error.problem} {error.remedy}", error.remedy) from None

    def settle(self) -> None:
        if self._leaving:
            self._swap(self._leaving)
            self._connection.execute(f"DROP SCHEMA {quote(self._next)}")
        dependants.restore(self._connection, self._aside)

    def forget(self) -> None:
        self._leaving, self._successors, self._aside = {}, {}, []

    def _make_schema(self, name: str) -> None:
        if self._connection.rows(f"SELECT to_regnamespace({literal(quote(name))}) IS NULL")[0][0]:
            self._connection.execute(f"CREATE SCHEMA {quote(name)}; COMMENT ON SCHEMA {quote(name)} IS {literal(MARK)}")
        for role in self._readers if name == self._star else ():
            self._connection.execute(f"GRANT USAGE ON SCHEMA {quote(name)} TO {quote(role)}")

    def _create(self, statement: Statement, target: Stored) -> None:
        key = folded(target.name)
        target = target._replace(schema=self.place(target.schema or "", key))
        name, kind, execute = relation(target), statement.kind.upper(), self._connection.execute
        execute(f"CREATE {_definition(statement, name)}; COMMENT ON {kind} {name} IS {literal(MARK)}")
        # Such a publication would otherwise make every delete fail.
        if kind == "TABLE" and self._connection.rows("SELECT 1 FROM pg_publication WHERE puballtables"):
            execute(f"ALTER TABLE {name} REPLICA IDENTITY FULL")
        if _is_private(target):
            return
        catalog.register(self._connection, name)
        for role in self._readers if target.schema in (self._star, self._next) else ():
            execute(f"GRANT SELECT ON {name} TO {quote(role)}")
        made = catalog.family(self._connection, [name])[0].name if self._aside else None
        for before in [each for each in self._aside if each.name == made]:
            self._aside.remove(before)
            catalog.refit(self._connection, before, name)
        if target.schema == self._next:
            self._successors[key] = target
            self._try_swap()

    def _replace(self, statement: Statement, target: Stored) -> None:
        name = relation(target)
        if not self._is_ours(target):
            raise InTheWay(
                f"{target.schema}.{target.name} exists, and the engine did not make it.", "Rename one of the two."
            )
        if not statement.replaces:
            self._create(statement, target)
        elif self._is_as_wanted(statement, name):
            # Unlike a new table, this keeps no reader waiting, and each sees the old rows or the new.
            if statement.kind == "table":
                self._connection.execute(f"DELETE FROM {name}")
        elif not (statement.kind == "view" and self._redefine(statement, target)):
            before = catalog.family(self._connection, [name])[0]
            self._drop(target)
            self._create(statement, target)
            if target.schema != self._star:
                catalog.refit(self._connection, before, name)

    def _redefine(self, statement: Statement, target: Stored) -> bool:
        """Leaves the views on it alone, whoever owns them, but can only add columns, and locks it from now on."""
        family = catalog.family(self._connection, [relation(target)])
        if target.schema == self._star and all(each.is_in_reach for each in family):
            return False
        dependants.lock(self._connection, family[:1])
        return not self._connection.attempt(f"CREATE OR REPLACE {_definition(statement, relation(target))}")

    def _alter(self, statement: Statement, target: Stored) -> None:
        # A rewritten table looks empty to a transaction that began earlier, such as a round of the models.
        self._connection.execute("LOCK _cdc.models IN EXCLUSIVE MODE")
        family = catalog.family(self._connection, [relation(target)])
        if statement.replaces:
            self._aside[:0] = dependants.drop(self._connection, family, views_only=True)
        else:
            dependants.lock(self._connection, [e for e in family if e.is_named or (e.is_in_reach and e.kind == "VIEW")])
        self._connection.execute(f"ALTER TABLE {relation(target)} {statement.sql}")

    def _drop(self, target: Stored) -> None:
        if target.schema == self._star:
            self._make_schema(self._next)
            self._leaving[folded(target.name)] = target
            return
        self._aside[:0] = dependants.drop(self._connection, catalog.family(self._connection, [relation(target)]))
        if target.schema == self._next:
            del self._successors[folded(target.name)]

    def _try_swap(self) -> None:
        """Finds a user's view that would break before the work is done, and while its model can take the blame."""
        family = catalog.family(self._connection, [relation(self._leaving[key]) for key in self._successors])
        if not all(each.is_ours for each in family):
            self._connection.execute("SAVEPOINT trial")
            self._swap(self._successors, is_trial=True)
            self._connection.execute("ROLLBACK TO trial; RELEASE trial")

    def _swap(self, keys: Collection[str], *, is_trial: bool = False) -> None:
        connection = self._connection
        for key, successor in () if is_trial else self._successors.items():
            catalog.refit(
                connection, catalog.family(connection, [relation(self._leaving[key])])[0], relation(successor)
            )
        views = dependants.drop(connection, catalog.family(connection, [relation(self._leaving[key]) for key in keys]))
        for successor in self._successors.values():
            connection.execute(f"ALTER TABLE {relation(successor)} SET SCHEMA {quote(self._star)}")
        dependants.restore(connection, views, is_trial=is_trial)

    def _is_as_wanted(self, statement: Statement, name: str) -> bool:
        """Found by making a temporary one like it."""
        probe = "pg_temp._cdc_probe"
        self._connection.execute(f"CREATE {_definition(statement, probe)}")
        old, new = (catalog.columns_and_query(self._connection, each) for each in (name, probe))
        self._connection.execute(f"DROP {statement.kind} {probe}")
        return old == new

    def _is_ours(self, target: Stored) -> bool:
        return _is_private(target) or catalog.family(self._connection, [relation(target)])[0].is_ours


def _is_private(target: Stored) -> bool:
    return (target.schema or "_").startswith("_")


def _definition(statement: Statement, name: str) -> str:
    if statement.kind == "view":
        return f"VIEW {name} {statement.sql}"
    return f"TABLE {name} ({statement.sql}) WITH ({STORAGE})"
