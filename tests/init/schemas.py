"""Well-known shapes of schema, made on any database and filled with rows that obey their keys."""

import random
import warnings
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import sqlalchemy as sa

ROWS = 12
_DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "mariadb": "mysql+pymysql"}
_UNCHECKED = {"postgresql": "set session_replication_role = replica", "mysql": "set foreign_key_checks = 0"}


def engine_of(url):
    scheme, _, rest = url.partition("://")
    return sa.create_engine(f"{_DRIVERS.get(scheme, scheme)}://{rest}", poolclass=sa.NullPool)


def script_of(shape):
    return (Path(__file__).with_name("shapes") / f"{shape}.sql").read_text()


def make(script, url, seed=0):
    """SQLite reads the script, and SQLAlchemy says the same in the database's own dialect."""
    tables = sa.MetaData()
    with sa.create_engine("sqlite://").connect() as reader:
        reader.connection.executescript(script)
        tables.reflect(reader)
        for table in tables.tables.values():
            for column in table.columns:
                column.type, column.autoincrement = column.type.as_generic(), False
                column.nullable &= not column.primary_key
            for key in table.foreign_key_constraints:
                key.name = None
    with warnings.catch_warnings(action="ignore"), engine_of(url).begin() as connection:
        tables.create_all(connection)
        connection.exec_driver_sql(_UNCHECKED.get(connection.dialect.name, "select 1"))
        for table, rows in _rows(tables, random.Random(seed)).items():
            connection.execute(table.insert(), rows)
    return tables


def _rows(tables, chance):
    """Row n of every table has the value n in its keys, so that references need no order, and may go in circles."""
    made = {}
    for table in tables.tables.values():
        made[table] = [{column.name: _value(column, n) for column in table.columns} for n in range(1, ROWS + 1)]
    referred = {part.column for table in made for part in table.foreign_keys}
    for table, rows in made.items():
        fixed = {column for column in table.columns if column in referred} | set(list(table.primary_key)[:1])
        for row in rows:
            for key in sorted(table.foreign_key_constraints, key=lambda key: key.column_keys):
                n = chance.randint(1, ROWS) if fixed.isdisjoint(key.columns) else rows.index(row) + 1
                row.update({part.parent.name: _value(part.column, n) for part in key.elements})
            row.update({c.name: None for c in table.columns if c.nullable and c not in fixed and chance.random() < 0.2})
    return made


def _value(column, n):
    return {
        int: n,
        str: f"{column.name[:12]} {n}",
        bool: n % 2 == 0,
        Decimal: Decimal(n * 125) / 100,
        date: date(2024, 1, 1) + timedelta(days=9 * n),
        datetime: datetime(2024, 1, 1) + timedelta(hours=211 * n),
    }[column.type.python_type]
