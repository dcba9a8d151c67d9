"""Which warehouse the tests use. CDC_WAREHOUSE may name `postgres` or `trino`, which they then start."""

import atexit
import os
from contextlib import closing, contextmanager
from functools import cache, lru_cache
from hashlib import sha256
from uuid import uuid4

import duckdb
import psycopg

from cdc_engine.demo.servers import Postgres, Trino
from cdc_engine.warehouse.embedded import DuckDBWarehouse
from cdc_engine.warehouse.format import initialise
from cdc_engine.warehouse.postgres import PostgresWarehouse
from cdc_engine.warehouse.trino import TrinoWarehouse
from cdc_engine.warehouse.trino.client import Client, address_of

KIND = os.environ.get("CDC_WAREHOUSE", "duckdb")


@cache
def server():
    started = Postgres(fsync="off", wal_level="minimal", max_wal_senders=0).__enter__()
    atexit.register(started.__exit__)
    return started


@cache
def url_for(place):
    """That of a database which is empty at first."""
    name = f"w{sha256(str(place).encode()).hexdigest()[:16]}"
    with server().connect() as admin:
        admin.execute(f"create database {name}")
    return server().url(name)


@cache
def cluster():
    started = Trino().__enter__()
    atexit.register(started.__exit__)
    return started


def on_trino(sql):
    """As another user of the cluster would run it."""
    return Client(address_of(cluster().url), "UTC", "tests").rows(sql)


@lru_cache(1)
def lake_for(place):
    """There is one catalog, which is emptied for each new place."""
    for (schema,) in on_trino("show schemas"):
        if schema != "information_schema":
            on_trino(f'drop schema "{schema}" cascade')
    return cluster().url


def setting(folder):
    """The top-level keys that put the project in `folder` on the warehouse under test."""
    return {} if KIND == "duckdb" else {"warehouse": (url_for if KIND == "postgres" else lake_for)(folder)}


def files_on_server(folder):
    if KIND != "postgres":
        return []
    with psycopg.connect(url_for(folder)) as warehouse:
        warehouse.execute("checkpoint")
        ((oid,),) = warehouse.execute("select oid from pg_database where datname = current_database()")
    # Those with lower numbers are the server's own catalog.
    return [
        path
        for path in (server().data / "base" / str(oid)).iterdir()
        if path.name.isdigit() and int(path.name) >= 16384
    ]


def exists(pipeline):
    project = pipeline.project
    if not project.server:
        return project.warehouse.exists()
    with psycopg.connect(project.server) as warehouse:
        return warehouse.execute("select to_regnamespace('_cdc') is not null").fetchone()[0]


def tamper(pipeline, statement):
    """Behind the engine's back."""
    project = pipeline.project
    with psycopg.connect(project.server) if project.server else duckdb.connect(project.warehouse) as warehouse:
        warehouse.execute(statement)


@contextmanager
def session(project):
    """On a warehouse that nothing is writing."""
    found = PostgresWarehouse(project.server, "UTC") if project.server else DuckDBWarehouse(project.warehouse, "UTC")
    with closing(found), closing(found.session()) as opened:
        yield opened


def empty(timezone="UTC"):
    if KIND == "postgres":
        warehouse = PostgresWarehouse(url_for(uuid4()), timezone)
        warehouse.claim([])
    elif KIND == "trino":
        warehouse = TrinoWarehouse(lake_for(uuid4()), timezone)
        warehouse.claim([])
    else:
        warehouse = DuckDBWarehouse(None, timezone)
    with closing(warehouse.session()) as session:
        initialise(session)
    return warehouse
