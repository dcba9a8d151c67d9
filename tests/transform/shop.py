"""A rig whose sources are written in SQL: each statement's effect on plain tables becomes a transaction."""

from collections import Counter
from datetime import UTC, datetime

import duckdb

from cdc_engine.changes import Column, Op, TableSchema
from cdc_engine.sql import micros, quote
from tests.support.rig import Change, Rig, Transaction

FIRST = datetime(1900, 1, 1, tzinfo=UTC)

TABLES = """
    create table shop.customers (id int primary key, name text, city text, tier text);
    create table shop.sales (id int primary key, customer_id int, amount int, sold_at timestamptz);
    create table crm.cities (city text primary key, region text);
    insert into shop.customers values (1, 'Ada', 'Oslo', 'gold'), (2, 'Bo', 'Rome', 'tin');
    insert into shop.sales values (1, 1, 10, '2024-02-01'), (2, 2, 20, '2024-02-01');
    insert into crm.cities values ('Oslo', 'north'), ('Rome', 'south');
"""
CUSTOMER = {"kind": "dimension", "key": "id", "track": "city", "sql": "select id, name, city from shop.customers"}
SALES = {
    "kind": "fact",
    "key": "id",
    "sql": "select * from shop.sales",
    "dimensions": {"customer_key": {"dimension": "dim_customer", "by": "customer_id", "at": "sold_at"}},
}
STAR = {"dim_customer": CUSTOMER, "fact_sales": SALES}


def day(text):
    """A day of 2024, such as "03-10"."""
    return datetime.fromisoformat(f"2024-{text}").replace(tzinfo=UTC)


def table(sql, key="id", **options):
    return {"kind": "table", "key": key, "sql": sql} | options


class Shop(Rig):
    def __init__(self, timezone="UTC"):
        super().__init__(timezone)
        self._plain = duckdb.connect()
        self._plain.execute("set TimeZone = 'UTC'; create schema shop; create schema crm")

    def open(self, models, tables=TABLES, **settings):
        """Creates and loads the tables, and builds the models."""
        self.reread(tables, at="01-01")
        self.start(models, **settings)
        return self.update()

    def reread(self, statements, at):
        """Changes that the log does not carry, such as DDL."""
        self._plain.execute(statements)
        for source in self.writers:
            if contents := [(schema, self._contents(source, schema)) for schema in self._schemas(source)]:
                self.load(source, contents, micros(day(at)))

    def commit(self, statements, at="06-01"):
        """One transaction, staged and not yet transformed. Commit times never step back within a source."""
        tables = [(source, schema) for source in self.writers for schema in self._schemas(source)]
        before = [Counter(self._contents(*found)) for found in tables]
        self._plain.execute(statements)
        changes = {source: [] for source in self.writers}
        for (source, schema), old in zip(tables, before, strict=True):
            new = Counter(self._contents(source, schema))
            changes[source] += [Change(schema.name, Op.DELETE, row) for row in (old - new).elements()]
            changes[source] += [Change(schema.name, Op.INSERT, row) for row in (new - old).elements()]
        for source in filter(changes.get, changes):
            self.write(source, [Transaction(micros(day(at)), changes[source])])

    def change(self, statements, at="06-01"):
        """A transaction and a round, in which every model must succeed at the first attempt."""
        self.commit(statements, at)
        records = self.update()
        assert not self.logged("round rolled back"), self.logged("round rolled back")
        assert {record.state for record in records.values()} == {"current"}

    def plain(self, query):
        """The query's answer on the source itself, as text."""
        return Counter(self._plain.execute(f"select columns(*)::text from ({query})").fetchall())

    def text(self, query):
        return Counter(self.rows(f"select columns(*)::text from ({query})"))

    def _contents(self, source, schema):
        return list(self.plain(f"from {quote(source, schema.name)}").elements())

    def _schemas(self, source):
        for (name,) in self._plain.execute(
            "select table_name from duckdb_tables where schema_name = ?", [source]
        ).fetchall():
            described = self._plain.execute(f"describe {quote(source, name)}").fetchall()
            key = tuple(column for column, _, _, role, *_ in described if role == "PRI")
            yield TableSchema(name, tuple(Column(column, type_) for column, type_, *_ in described), key)
