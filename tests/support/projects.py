"""A database on a real server, and a project folder that replicates it as source `shop`."""

import subprocess
import sys
import time
from contextlib import contextmanager

import yaml

from cdc_engine import Pipeline
from tests.support import warehouses

CDC = [sys.executable, "-m", "cdc_engine"]


class Source:
    def __init__(self, server, name, folder):
        self.server, self.name, self.folder = server, name, folder
        self.url = server.url(name)

    def __enter__(self):
        with self.server.connect() as admin:
            admin.execute(f"create database {self.name}")
        return self

    def __exit__(self, *_):
        with self.server.connect() as admin:
            # Even a forced drop is refused while the sender of a killed replicator still holds its slot.
            senders = "select pg_terminate_backend(active_pid, 60000) from pg_replication_slots where database = %s"
            admin.execute(senders, [self.name])
            admin.execute(f"drop database {self.name} with (force)")

    def connect(self):
        return self.server.connect(self.name)

    def sql(self, statements, parameters=None):
        """Runs as one transaction, and returns the first statement's rows."""
        with self.connect() as connection:
            cursor = connection.execute(statements, parameters)
            return cursor.fetchall() if cursor.description else None

    def sessions(self):
        """What each of the engine's connections waits for. A temporary slot ends with its connection."""
        ours = "datname = current_database() and application_name = 'cdc-engine'"
        return [kind for (kind,) in self.sql(f"select wait_event_type from pg_stat_activity where {ours}")]

    def project(self, tables="*", **settings):
        """Writes cdc.yaml. `settings` are its top-level keys."""
        config = {"name": self.name, "sources": {"shop": {"url": self.url, "tables": tables}}}
        config |= warehouses.setting(self.folder) | settings
        (self.folder / "cdc.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        return Pipeline.from_file(self.folder / "cdc.yaml")

    def cdc(self, *arguments):
        return subprocess.run([*CDC, *arguments], cwd=self.folder, capture_output=True, text=True, timeout=240)

    @contextmanager
    def running(self, *arguments):
        """`cdc run` in the background, logging to run.log. It is killed at the end if it still runs."""
        with (self.folder / "run.log").open("a") as log:
            process = subprocess.Popen([*CDC, "run", *arguments], cwd=self.folder, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def rows(pipeline, sql, **moments):
    result = pipeline.query(sql, **moments)
    return list(zip(*(column.to_pylist() for column in result.columns), strict=True))


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result
