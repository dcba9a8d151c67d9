"""Debezium's best case: the embedded engine with no sink, at the rate that it reaches once the JVM is warm."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import SLOT, Bench, Failed, MySQLBench, Run, peer_environment, timed
from benchmarks.logs.race import Backlog
from benchmarks.peers import Peer, patience

VERSION = "3.6.3"
_COMMON = {
    "name": "peer",
    "topic.prefix": "peer",
    "database.hostname": "127.0.0.1",
    "offset.storage.file.filename": "offsets",
    "snapshot.mode": "no_data",
    "max.batch.size": 8192,
    "max.queue.size": 32768,
    "poll.interval.ms": 10,
    "converter.schemas.enable": "false",
    "extended.headers.enabled": "false",
    # So that there is one record for each change.
    "tombstones.on.delete": "false",
    "include.schema.changes": "false",
}
_POSTGRES = {
    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
    "database.user": "postgres",
    "database.dbname": "postgres",
    "plugin.name": "pgoutput",
    "slot.name": SLOT,
    "publication.name": SLOT,
    "publication.autocreate.mode": "disabled",
    # Our own runs leave a message in the log.
    "message.prefix.exclude.list": ".*",
}
_MYSQL = {
    "connector.class": "io.debezium.connector.mysql.MySqlConnector",
    "database.user": "root",
    "database.include.list": "shop",
    "database.server.id": 100_000,
    "database.ssl.mode": "disabled",
    "driver.allowPublicKeyRetrieval": "true",
    "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
    "schema.history.internal.file.filename": "schemas",
}


class Debezium(Peer):
    name = f"Debezium {VERSION}, at its warm rate"

    def __init__(self, bench: Bench | MySQLBench, backlog: Backlog) -> None:
        self._changes = backlog.changes
        self._bench, self._folder, self._start = bench, bench.folder / "debezium", bench.folder / "debezium-start"
        login = {"database.port": bench.server.port, "database.password": bench.server.password}
        self._properties = _COMMON | login | (_MYSQL if isinstance(bench, MySQLBench) else _POSTGRES)

    def prepare(self) -> None:
        installed = peer_environment("debezium", f"pydbzengine=={VERSION}.0")
        self._python = installed / "bin/python"
        self._folder.mkdir()
        if isinstance(self._bench, MySQLBench):
            # With no slot to start from it needs a position of its own, which it stores only with a record.
            self._run(1, {"heartbeat.interval.ms": 100, "offset.flush.interval.ms": 0})
        shutil.copytree(self._folder, self._start)

    def run(self) -> Run:
        """The time is what the backlog would take at the rate of its second half."""
        changes = self._changes
        shutil.rmtree(self._folder)
        shutil.copytree(self._start, self._folder)
        run = self._run(changes, {})
        *earlier, (total, ended) = json.loads((self._folder / "progress.json").read_text()) or [(0, 0)]
        if total != changes:
            raise Failed(f"It gave {total:,} records for {changes:,} changes. {run.output[-300:]}")
        if not earlier:
            raise Failed("The backlog is too small to take a rate.")
        half, halfway = min(earlier, key=lambda mark: abs(mark[0] - changes / 2))
        return replace(run, seconds=changes * (ended - halfway) / (total - half))

    def _run(self, records: int, properties: Mapping[str, object]) -> Run:
        script, settings = Path(__file__).with_name("debezium_count.py"), json.dumps({**self._properties, **properties})
        command: list[str | Path] = [self._python, "-I", script, str(records), settings]
        return timed(command, self._folder, peers.environment(self._folder), patience(records))
