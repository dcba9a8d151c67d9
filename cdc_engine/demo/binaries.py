"""Finds PostgreSQL's programs on the machine, or else unpacks them into a cache. Nothing is installed system-wide."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cdc_engine.errors import CdcError

NEEDED = ("postgres", "initdb", "psql", "pgbench", "pg_recvlogical")
OLDEST = 14


def postgres_folder() -> Path:
    """The folder with the server's programs. `CDC_POSTGRES_BIN` names one; `download` there forces a download."""
    chosen = os.environ.get("CDC_POSTGRES_BIN")
    if chosen and chosen != "download":
        if not _is_usable(Path(chosen)):
            raise CdcError(f"{chosen} has no PostgreSQL {OLDEST} or later.", "Correct or unset CDC_POSTGRES_BIN.")
        return Path(chosen)
    return next(filter(_is_usable, () if chosen else _installed()), None) or _cached()


def environment(folder: Path) -> dict[str, str]:
    """For running the programs in `folder`: free of the caller's own PG* settings."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PG")}
    if folder.is_relative_to(debian := _cache() / "debian"):
        variables["LD_LIBRARY_PATH"] = ":".join(map(str, debian.glob("usr/lib/*-linux-gnu*")))
    return variables


def _installed() -> Iterator[Path]:
    for pattern in ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin"):
        yield from sorted(Path("/").glob(pattern))
    if on_path := shutil.which("postgres"):
        yield Path(on_path).resolve().parent


def _is_usable(folder: Path) -> bool:
    if not all((folder / program).exists() for program in NEEDED):
        return False
    said = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True, env=environment(folder))
    return (version := re.search(r"\d+", said.stdout)) is not None and int(version[0]) >= OLDEST


def _cache() -> Path:
    # The server refuses to run as root, and no other user can read root's home.
    home = Path("/var/cache") if os.geteuid() == 0 else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "cdc-engine"


def _cached() -> Path:
    cache = _cache()
    cache.mkdir(parents=True, exist_ok=True)
    failures = []
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for download in (None, _from_debian, _from_conda_forge):
            try:
                if download:
                    download(cache)
            except (OSError, subprocess.CalledProcessError) as error:
                failures.append(" ".join(str(getattr(error, "stderr", None) or error).split())[-200:])
            for folder in filter(_is_usable, [*cache.glob("debian/usr/lib/postgresql/*/bin"), cache / "conda/bin"]):
                return folder
    raise CdcError(
        f"PostgreSQL is not on this machine, and could not be downloaded: {'; '.join(failures)}",
        f"Install PostgreSQL {OLDEST} or later, and set CDC_POSTGRES_BIN to its bin folder if it is not on PATH.",
    )


def _from_debian(cache: Path) -> None:
    """Unpacked rather than installed, which needs no root and starts no service."""
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        work = Path(folder)
        for part in ("lists/partial", "archives/partial"):
            (work / part).mkdir(parents=True)
        private = [f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}", "-oDebug::NoLocking=1"]
        _run("apt-get", *private, "update")
        print("Downloading PostgreSQL from Debian's packages, once.", file=sys.stderr)
        server = re.findall(r"postgresql-(\d+)", _run("apt-cache", *private, "depends", "postgresql"))[0]
        packages = [f"postgresql-{server}", f"postgresql-client-{server}"]
        _run(
            "apt-get",
            *private,
            "install",
            "--yes",
            "--download-only",
            "--reinstall",
            "--no-install-recommends",
            *packages,
        )
        for package in work.glob("archives/*.deb"):
            _run("dpkg-deb", "--extract", package, work / "root")
        shutil.rmtree(cache / "debian", ignore_errors=True)
        (work / "root").rename(cache / "debian")


def _from_conda_forge(cache: Path) -> None:
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), "micromamba")
    print("Downloading PostgreSQL from conda-forge, once.", file=sys.stderr)
    _run(
        tool,
        "create",
        "--yes",
        "--prefix",
        cache / "conda",
        "--override-channels",
        "-c",
        "conda-forge",
        "postgresql",
    )


def _run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
