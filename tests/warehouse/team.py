"""A PostgreSQL warehouse as a team would have it: the engine's role has only the rights that it needs."""

from uuid import uuid4

import psycopg

PASSWORD = "s3cret-of-the-warehouse"


class Team:
    def __init__(self, server):
        self.server, self.name = server, f"w{uuid4().hex[:12]}"
        with server.connect() as admin:
            admin.execute(f"create database {self.name}")
        self.engine = self.role("engine")
        self.url = self.url_as(self.engine)
        self.sql(f"grant create, temporary on database {self.name} to {self.engine}")
        self.sql("grant create on schema public to public")

    def role(self, name):
        self.sql(f"create role {self.name}_{name} login password '{PASSWORD}'")
        return f"{self.name}_{name}"

    def url_as(self, role):
        return f"postgresql://{role}:{PASSWORD}@127.0.0.1:{self.server.port}/{self.name}"

    def connect(self, role=None):
        """By default as the superuser. A statement fails rather than wait for a lock."""
        url = self.url_as(role) if role else self.server.url(self.name)
        return psycopg.connect(url, autocommit=True, options="-c lock_timeout=1s -c timezone=UTC")

    def sql(self, statements, role=None):
        with self.connect(role) as connection:
            cursor = connection.execute(statements)
            return cursor.fetchall() if cursor.description else None

    def has(self, table):
        return self.sql(f"select to_regclass('{table}') is not null")[0][0]

    def project(self, source, tables="*", **settings):
        return source.project(tables, warehouse=self.url, **settings)


def table(sql):
    return {"kind": "table", "key": "id", "sql": sql}


def view(sql):
    return {"kind": "view", "sql": sql}
