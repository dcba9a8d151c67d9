"""A throwaway Trino cluster: a coordinator that only plans, and a worker. Its catalog `lake` is on local files."""

import json
import time
from functools import partial
from pathlib import Path
from typing import Self
from urllib.request import ProxyHandler, Request, build_opener

from cdc_engine.demo.servers import cache
from cdc_engine.demo.servers.throwaway import Throwaway
from cdc_engine.errors import CdcError

VERSION = "434"


class _Node(Throwaway):
    title = "Trino"
    _crash_signal = "KILL"
    _ready = "SERVER STARTED"
    _failed = "(?m)^ERROR:|ERROR\tmain"
    _patience = 300

    def __init__(self, coordinator: "_Node | None" = None) -> None:
        prefix = cache.folder() / "trino"
        super().__init__(
            cache.obtain(
                f"Trino {VERSION}",
                lambda: prefix / "bin" if (prefix / "bin/trino-server").exists() else None,
                partial(cache.from_conda_forge, prefix, [f"trino-server={VERSION}"]),
                remedy="Install micromamba to fetch it.",
            )
        )
        # The engine writes beside its tables, so both are one user.
        self._as_user, self._coordinator, self._home = {}, coordinator or self, prefix / "opt/trino-server"

    @property
    def lake(self) -> Path:
        return self._coordinator._folder / "lake"

    def _initialise(self) -> None:
        settings: dict[str, dict[str, object]] = {
            "etc/config.properties": {
                "coordinator": self._coordinator is self,
                "node-scheduler.include-coordinator": False,
                "node.environment": "test",
                "node.id": "coordinator" if self._coordinator is self else "worker",
                "node.internal-address": "127.0.0.1",
                "node.bind-ip": "127.0.0.1",
                "http-server.http.port": self.port,
                "http-server.log.enabled": False,
                "discovery.uri": f"http://127.0.0.1:{self._coordinator.port}",
            },
            "etc/catalog/lake.properties": {
                "connector.name": "iceberg",
                "iceberg.catalog.type": "TESTING_FILE_METASTORE",
                "hive.metastore.catalog.dir": self.lake.as_uri(),
                "iceberg.register-table-procedure.enabled": True,
                "iceberg.expire_snapshots.min-retention": "0s",
            },
        }
        for name, values in settings.items():
            (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            texts = {key: str(value).lower() if isinstance(value, bool) else value for key, value in values.items()}
            path.write_text("".join(f"{key}={text}\n" for key, text in texts.items()))
        # With one plugin it starts in a fraction of the time.
        (self._folder / "plugin").mkdir()
        (self._folder / "plugin/iceberg").symlink_to(self._home / "plugin/iceberg")
        self.lake.mkdir(exist_ok=True)

    def _command(self) -> list[str | Path]:
        # On few cores, the optimising compiler takes more from short queries than it gives.
        java = (
            "-Xmx3g",
            "-Dfile.encoding=UTF-8",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-XX:ReservedCodeCacheSize=256m",
        )
        trino = "-Djdk.attach.allowAttachSelf=true", "-Dconfig=etc/config.properties", "-Dplugin.dir=plugin"
        return [self.programs / "java", *java, *trino, "-cp", f"{self._home}/lib/*", "io.trino.server.TrinoServer"]


class Trino:
    """Use it as a context manager."""

    def __enter__(self) -> Self:
        self.coordinator = _Node().__enter__()
        try:
            self.worker = _Node(self.coordinator).__enter__()
            self.await_worker()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in filter(None, (vars(self).get("worker"), self.coordinator)):
            node.__exit__()

    @property
    def url(self) -> str:
        return f"trino://cdc@127.0.0.1:{self.coordinator.port}/lake"

    def await_worker(self) -> None:
        nodes = Request(f"http://127.0.0.1:{self.coordinator.port}/v1/node", headers={"X-Trino-User": "cdc"})
        deadline = time.monotonic() + 120
        while not json.load(build_opener(ProxyHandler({})).open(nodes)):
            if time.monotonic() > deadline:
                raise CdcError("The throwaway Trino's worker did not join.", "Try again.")
            time.sleep(0.2)
