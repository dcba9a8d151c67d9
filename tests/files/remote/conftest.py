import os
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.projects import CDC


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Nothing of the user's own is read or reached: no keys, agent, cloud credentials or proxy."""
    for name in [name for name in os.environ if name.upper().startswith(("AWS_", "SSH_", "FSSPEC_", "BOTO_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home/.ssh").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    return tmp_path / "home"


@pytest.fixture
def running(landing):
    """`cdc run` in the background, and a function that gives its log so far."""

    @contextmanager
    def run():
        with (landing.folder / "run.log").open("w") as log:
            process = subprocess.Popen([*CDC, "run"], cwd=landing.folder, stderr=log)
        try:
            yield process, (landing.folder / "run.log").read_text
        finally:
            process.kill()
            process.wait()

    return run
