"""What any database does through SQLAlchemy. One that differs has a subclass."""

import re
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy import exc

from cdc_engine.connector import Finding, Outline, Reference
from cdc_engine.errors import CdcError, SourceError, TransientError
from cdc_engine.subsets import Among, Since, Subset
from cdc_sqlalchemy import urls
from cdc_sqlalchemy.relations import Field, Name, Relation, field_of

Condition = sa.ColumnElement[bool]

# The levels that keep an instant without locking rows. Elsewhere, the same names make writers wait.
_ONE_INSTANT = {
    "postgresql": "REPEATABLE READ",
    "mysql": "REPEATABLE READ",
    "mariadb": "REPEATABLE READ",
    "oracle": "SERIALIZABLE",
    "cockroachdb": "SERIALIZABLE",
}
_MSSQL_HAS_SNAPSHOTS = "SELECT 1 FROM sys.databases WHERE name = DB_NAME() AND snapshot_isolation_state = 1"
# Drivers share no error codes.
_REFUSED = re.compile(r"password|authenticat|login failed|denied|does not exist|unknown database|invalid", re.I)
_PASSING = re.compile(r"deadlock|locked|lock wait|time(d )?out|serializ|snapshot too old|cancel", re.I)
_LONGEST_LIST = 1000
"""Oracle's limit."""
_TICK = timedelta(milliseconds=10)
"""A driver rounds a time that is finer than Python's, or counted in 300ths of a second."""

# A type that reflection does not know is read as text, so there is nothing to warn of.
warnings.filterwarnings("ignore", "Did not recognize type", exc.SAWarning)


class Database:
    open_transactions: frozenset[str] | None = None
    rows_per_fetch: int | None = None
    """None is as many as may be held, since each fetch may be a round trip."""

    def __init__(self, source: str, engine: sa.Engine) -> None:
        self.source, self._engine = source, engine
        self.cancelled = threading.Event()
        self._busy: list[Any] = []

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        with self._using(self._engine) as connection:
            yield connection

    @contextmanager
    def instant(self) -> Iterator[sa.Connection]:
        """A connection whose statements all see the same data, if the database can do that."""
        with self.connect() as connection:
            if level := self._isolation():
                connection.execution_options(isolation_level=level)
            yield connection

    @contextmanager
    def errors(self, *, connecting: bool = False) -> Iterator[None]:
        # While it connects, a driver may raise anything at an option that it does not know.
        caught = Exception if connecting else (exc.SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error)
        try:
            yield
        except CdcError:
            raise
        except caught as error:
            raise self._explain(error, connecting) from None

    def notes(self) -> Iterator[Finding]:
        if not self._isolation():
            yield Finding(
                f"Source {self.source} is read at its default isolation level, so a poll may see part of a "
                "transaction, and may make a writer wait.",
                "On SQL Server, set ALLOW_SNAPSHOT_ISOLATION ON. Elsewhere, a later poll evens it out.",
                is_error=False,
            )

    def reflect(self, inspector: sa.Inspector, name: Name) -> Relation:
        schema = None if name.visible else name.schema
        fields = {
            each["name"]: field_of(each["name"], each["type"]) for each in inspector.get_columns(name.name, schema)
        }
        key = inspector.get_pk_constraint(name.name, schema)["constrained_columns"] if name.is_plain else []
        # Many an analytic database lets a key be declared, and does not enforce it.
        return Relation(name, fields, tuple(map(str, key)), key_is_sure=False)

    def outline(self, inspector: sa.Inspector, name: Name) -> Outline:
        place, indexes, unique = (name.name, None if name.visible else name.schema), [], []
        with suppress(NotImplementedError):
            indexes = inspector.get_indexes(*place)
            # A dialect's options may confine an index to some rows.
            whole = (each for each in indexes if not any("where" in key for key in each.get("dialect_options", {})))
            unique += [each["column_names"] for each in whole if each["unique"]]
            unique += [list(each["column_names"]) for each in inspector.get_unique_constraints(*place)]
        references = [
            Reference(
                tuple(each["constrained_columns"]),
                each["referred_schema"] or inspector.default_schema_name or "",
                each["referred_table"],
                tuple(each["referred_columns"]),
                is_enforced=False,
            )
            for each in inspector.get_foreign_keys(*place)
        ]
        return Outline(
            *(name.schema, name.name, name.visible),
            required=[each["name"] for each in inspector.get_columns(*place) if not each["nullable"]],
            unique=[tuple(map(str, names)) for names in unique if all(names)],
            indexed=[first for each in indexes for first in each["column_names"][:1] if first],
            references=references,
        )

    def is_indexed(self, inspector: sa.Inspector, relation: Relation, column: str) -> bool:
        place = relation.name.name, None if relation.name.visible else relation.name.schema
        try:
            lists = [each["column_names"] for each in inspector.get_indexes(*place)]
            lists += [list(each["column_names"]) for each in inspector.get_unique_constraints(*place)]
        except NotImplementedError:
            return True
        return any(names and names[0] == column for names in (relation.key, *lists))

    def selected(self, table: sa.TableClause, field: Field) -> sa.ColumnElement[Any]:
        column = table.c[field.name]
        text = sa.Unicode(4000 if self._engine.name == "oracle" else None)
        return sa.cast(column, text) if field.is_cast else column

    def conditions(self, table: sa.TableClause, relation: Relation, subset: Subset, capture: str) -> list[Condition]:
        """No row meets two of them, and each row of the subset meets one."""
        if isinstance(subset, Since):
            column = self.selected(table, relation.fields[subset.column])
            value = subset.value - _TICK if isinstance(subset.value, datetime) else subset.value
            return [sa.or_(column >= value, column.is_(None))]
        lists = subset.values.items() if isinstance(subset, Among) else ()
        return [sa.and_(sa.true(), *(_among(self.selected(table, relation.fields[n]), list(v)) for n, v in lists))]

    def highest(self, connection: sa.Connection, relation: Relation, name: str, ceiling: Any) -> Any:
        field = relation.fields[name]
        column = self.selected(relation.clause(), field)
        value = connection.scalar(
            sa.select(sa.func.max(column)).where(sa.true() if ceiling is None else column <= ceiling)
        )
        return field.held(value)

    def cancel(self) -> None:
        self.cancelled.set()
        for driver in list(self._busy):
            if stop := getattr(driver, "interrupt", None) or getattr(driver, "cancel", None):
                with suppress(self._engine.dialect.loaded_dbapi.Error):
                    stop()

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _using(self, engine: sa.Engine) -> Iterator[sa.Connection]:
        with self.errors(connecting=True):
            connection = engine.connect()
        with self.errors(), connection:
            self._busy.append(driver := connection.connection.dbapi_connection)
            try:
                yield connection
            finally:
                self._busy.remove(driver)

    def _isolation(self) -> Any:
        if self._engine.name != "mssql":
            return _ONE_INSTANT.get(self._engine.name)
        with self.connect() as connection:
            return "SNAPSHOT" if connection.exec_driver_sql(_MSSQL_HAS_SNAPSHOTS).first() else None

    def _explain(self, error: BaseException, connecting: bool) -> CdcError:
        # SQLAlchemy's own text adds the statement, with values of keys in it.
        cause = getattr(error, "orig", None) or error
        text = urls.without_secrets(str(cause), self._engine.url)
        if connecting:
            may_pass = isinstance(error, exc.DBAPIError | OSError) and not _REFUSED.search(str(cause))
            return (TransientError if may_pass else SourceError)(
                f"Cannot connect to source {self.source}: {text}.",
                "Check that the server is up, and the host, port, user, password and database in its url.",
            )
        if getattr(error, "connection_invalidated", False) or _PASSING.search(str(cause)):
            return TransientError(f"A read of source {self.source} was cut off: {text}.", "Try again.")
        return SourceError(
            f"Source {self.source} cannot be read: {text}.",
            "Check that its user may select from the tables. A view can cast a column that the driver fails on.",
        )


def _among(column: sa.ColumnElement[Any], values: list[Any]) -> Condition:
    """SQLAlchemy spells the values out, since SQL Server takes only 2,100 parameters."""
    # It would go by the first text alone in deciding whether they need N before their quotes.
    type_ = sa.Unicode() if values and isinstance(values[0], str) else None
    lists = (values[first : first + _LONGEST_LIST] for first in range(0, len(values), _LONGEST_LIST))
    bound: Collection[sa.BindParameter[Any]] = [
        sa.bindparam(None, each, type_, expanding=True, literal_execute=True) for each in lists
    ]
    return sa.or_(sa.false(), *map(column.in_, bound))
