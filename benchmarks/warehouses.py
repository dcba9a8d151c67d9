"""Where a contestant writes, with a way back to how that was before the backlog."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb

from cdc_engine.demo.servers import Postgres


@dataclass(frozen=True)
class File:
    path: Path

    @property
    def setting(self) -> str:
        return str(self.path)

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        with duckdb.connect(self.path, read_only=True) as connection:
            return connection.sql(query).fetchall()

    def save(self) -> None:
        shutil.copy(self.path, self.path.with_name("start"))

    def restore(self) -> None:
        shutil.copy(self.path.with_name("start"), self.path)


@dataclass(frozen=True)
class Database:
    server: Postgres
    name: str

    @property
    def setting(self) -> str:
        return self.server.url(self.name)

    def create(self) -> "Database":
        self._administer(f"create database {self.name}")
        return self

    def sql(self, query: str) -> list[tuple[Any, ...]]:
        with self.server.connect(self.name) as connection:
            cursor = connection.execute(query.encode())
            return cursor.fetchall() if cursor.description else []

    def save(self) -> None:
        self._administer(f"create database {self.name}_start template {self.name}")

    def restore(self) -> None:
        # Under another oid, ingestr would take it for a new destination.
        ((oid,),) = self.sql("select oid from pg_database where datname = current_database()")
        copy = f"create database {self.name} template {self.name}_start oid {oid}"
        self._administer(f"drop database {self.name} with (force)", copy, "checkpoint")

    def _administer(self, *statements: str) -> None:
        with self.server.connect() as connection:
            for statement in statements:
                connection.execute(statement.encode())
