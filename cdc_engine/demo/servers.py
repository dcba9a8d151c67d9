"""A throwaway PostgreSQL server on a free loopback port, for the demo, the tests and the benchmarks."""

import os
import pwd
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Self

import psycopg

from cdc_engine.demo import binaries
from cdc_engine.errors import CdcError

# The shell ends the server once its input closes, which also happens when our process is killed.
# Unless told to keep them, it then removes the files.
_WATCH = 'folder=$1; shift; "$@" </dev/null & read -r keep; kill -QUIT $!; wait; [ -n "$keep" ] || rm -rf "$folder"'


class Postgres:
    """Use it as a context manager. `major` is a version of PostgreSQL, and `settings` are server parameters."""

    def __init__(self, major: int | None = None, /, **settings: str | int) -> None:
        self.programs = binaries.postgres_folder(major)
        self.environment = binaries.environment(self.programs)
        self._settings = {
            "wal_level": "logical",
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
        } | settings
        self._password = secrets.token_hex(12)
        self._as_user: dict[str, Any] = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix="cdc-postgres-"))
        try:
            self._initialise()
            self.start()
        except BaseException:
            shutil.rmtree(self._folder, ignore_errors=True)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    @property
    def data(self) -> Path:
        return self._folder / "data"

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres:{self._password}@127.0.0.1:{self.port}/{database}"

    def connect(self, database: str = "postgres") -> psycopg.Connection[tuple[Any, ...]]:
        return psycopg.connect(self.url(database), autocommit=True)

    def start(self) -> None:
        options = [f"--{name}={value}" for name, value in (self._settings | {"port": self.port}).items()]
        server: list[str | Path] = [self.programs / "postgres", "-D", self.data, *options]
        with (self._folder / "log").open("w") as log:
            self._watcher = subprocess.Popen(
                ["sh", "-c", _WATCH, "sh", self._folder, *server],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._process_options(),
            )
        deadline = time.monotonic() + 60
        while not re.search("ready to accept .*connections", said := (self._folder / "log").read_text()):
            if re.search(r"FATAL:  (?!the database system is)", said) or time.monotonic() > deadline:
                self.stop()
                raise CdcError(f"The throwaway PostgreSQL did not start: {said[-500:]}", "Try again.")
            time.sleep(0.02)

    def stop(self) -> None:
        """At once, as in a crash. The files stay, so it can be started again."""
        if self._watcher.poll() is None:
            self._watcher.communicate(b"keep\n")

    def _initialise(self) -> None:
        (password_file := self._folder / "password").write_text(self._password)
        if self._as_user:
            for path in (self._folder, password_file):
                os.chown(path, self._as_user["user"], self._as_user["group"])
        options = [
            "--username=postgres",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C",
            "--no-sync",
        ]
        initdb: list[str | Path] = [
            self.programs / "initdb",
            self.data,
            f"--pwfile={password_file}",
            *options,
        ]
        done = subprocess.run(initdb, capture_output=True, text=True, **self._process_options())
        if done.returncode:
            raise CdcError(f"initdb failed: {done.stderr.strip()}", "Set CDC_POSTGRES_BIN to a working PostgreSQL.")

    def _process_options(self) -> dict[str, Any]:
        return {"cwd": self._folder, "env": self.environment | {"LC_ALL": "C"}, **self._as_user}
