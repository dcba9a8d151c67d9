"""The demo's shop on a throwaway server, with a replicator running beside it."""

import os
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

from cdc_engine.config.loader import load_project
from cdc_engine.demo.servers import Postgres
from cdc_engine.runtime.pipeline import Pipeline

SHOP = Path(__file__).parent / "shop"

Shop = psycopg.Connection[tuple[Any, ...]]


@contextmanager
def open_shop(http: socket.socket | None = None) -> Iterator[tuple[Shop, Pipeline, Future[None]]]:
    print("Starting a throwaway PostgreSQL with a small shop in it.", flush=True)
    with Postgres() as server, server.connect() as shop, tempfile.TemporaryDirectory() as folder:
        shop.execute((SHOP / "shop.sql").read_bytes())
        os.environ["SHOP_URL"] = server.url()
        pipeline = Pipeline(load_project(SHOP).model_copy(update={"warehouse": Path(folder, "warehouse.duckdb")}))
        print(f"The project is {SHOP / 'cdc.yaml'}.")
        pipeline.snapshot()
        with ThreadPoolExecutor(1) as pool:
            try:
                yield shop, pipeline, pool.submit(pipeline.run, http=http)
            finally:
                pipeline.stop()
    print("\nThe server and the warehouse are gone again. To start on your own database, see the README.")
