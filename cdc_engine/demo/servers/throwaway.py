"""What all throwaway servers share: a folder, a port, a password, and a process that cannot outlive ours."""

import os
import pwd
import re
import secrets
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

from cdc_engine.demo.servers import cache
from cdc_engine.errors import CdcError

# The shell ends the server once its input closes, which also happens when our process is killed.
# Unless told to keep them, it then removes the files.
_WATCH = """
    folder=$1; signal=$2; shift 2
    "$@" </dev/null &
    read -r keep; kill -s "$signal" $!; wait; [ -n "$keep" ] || rm -rf "$folder"
"""


class Throwaway(ABC):
    """Use it as a context manager. `programs` is the folder of its clients, which run with `environment`."""

    title: ClassVar[str]
    _crash_signal: ClassVar[str]
    # Patterns in the server's own output.
    _ready: ClassVar[str]
    _failed: ClassVar[str]
    _patience: ClassVar[int] = 60

    def __init__(self, programs: Path) -> None:
        self.programs = programs
        self.environment = cache.environment(programs)
        self.password = secrets.token_hex(12)
        self._as_user: dict[str, Any] = {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._as_user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]

    def __enter__(self) -> Self:
        self._folder = Path(tempfile.mkdtemp(prefix=f"cdc-{type(self).__name__.lower()}-"))
        try:
            self._hand_over()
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

    def start(self) -> None:
        with (self._folder / "log").open("w") as log:
            self._watcher = subprocess.Popen(
                ["sh", "-c", _WATCH, "sh", self._folder, self._crash_signal, *self._command()],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **self._process_options(),
            )
        deadline = time.monotonic() + self._patience
        while not re.search(self._ready, said := (self._folder / "log").read_text(errors="replace")):
            if re.search(self._failed, said) or time.monotonic() > deadline:
                self.stop()
                raise CdcError(f"The throwaway {self.title} did not start: {said[-1000:]}", "Try again.")
            time.sleep(0.02)

    def stop(self) -> None:
        """At once, as in a crash. The files stay, so it can be started again."""
        if self._watcher.poll() is None:
            self._watcher.communicate(b"keep\n")

    @abstractmethod
    def _initialise(self) -> None:
        """Creates `data`."""

    @abstractmethod
    def _command(self) -> Sequence[str | Path]:
        """Runs the server in the foreground."""

    def _hand_over(self) -> None:
        """Gives the folder and all in it to the user that the server runs as."""
        if self._as_user:
            for path in (self._folder, *self._folder.rglob("*")):
                os.chown(path, self._as_user["user"], self._as_user["group"])

    def _set_up_with(self, program: Path, *arguments: str | Path, remedy: str) -> None:
        done = subprocess.run([program, *arguments], capture_output=True, text=True, **self._process_options())
        if done.returncode:
            raise CdcError(f"{program.name} failed: {(done.stderr or done.stdout).strip()}", remedy)

    def _process_options(self) -> dict[str, Any]:
        return {"cwd": self._folder, "env": self.environment | {"LC_ALL": "C"}, **self._as_user}
