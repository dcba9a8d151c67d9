"""Finds PostgreSQL's programs on the machine, or else unpacks them into a cache. Nothing is installed system-wide."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from cdc_engine.errors import CdcError

NEEDED = ("postgres", "initdb", "psql", "pgbench", "pg_recvlogical")
OLDEST = 14


def postgres_folder(major: int | None = None) -> Path:
    """The folder with the server's programs, of that major version if one is given here or in `CDC_POSTGRES_VERSION`.

    Otherwise `CDC_POSTGRES_BIN` names the folder; `download` there forces a download.
    """
    if wanted := str(major or os.environ.get("CDC_POSTGRES_VERSION", "")):
        if not wanted.isdecimal() or int(wanted) < OLDEST:
            raise CdcError(f"`{wanted}` is not a supported major version of PostgreSQL.", f"Use {OLDEST} or later.")
        return next((folder for folder in _installed() if _version(folder) == int(wanted)), None) or _cached(
            int(wanted)
        )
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
    return _version(folder) >= OLDEST


def _version(folder: Path) -> int:
    """0 if a program is missing or does not run."""
    if not all((folder / program).exists() for program in NEEDED):
        return 0
    said = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True, env=environment(folder))
    return int(version[0]) if (version := re.search(r"\d+", said.stdout)) else 0


def _cache() -> Path:
    # The server refuses to run as root, and no other user can read root's home.
    home = Path("/var/cache") if os.geteuid() == 0 else Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return home / "cdc-engine"


def _cached(major: int | None = None) -> Path:
    cache = _cache()
    cache.mkdir(parents=True, exist_ok=True)
    conda = cache / (f"conda-{major}" if major else "conda")
    from_conda_forge = partial(_from_conda_forge, conda, f"postgresql={major}" if major else "postgresql")
    failures = []
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for download in (None, from_conda_forge) if major else (None, partial(_from_debian, cache), from_conda_forge):
            try:
                if download:
                    download()
            except (OSError, subprocess.CalledProcessError) as error:
                failures.append(" ".join(str(getattr(error, "stderr", None) or error).split())[-200:])
            for folder in [*cache.glob("debian/usr/lib/postgresql/*/bin"), conda / "bin"]:
                if _version(folder) == major if major else _is_usable(folder):
                    return folder
    raise CdcError(
        f"PostgreSQL is not on this machine, and could not be downloaded: {'; '.join(failures)}",
        f"Install PostgreSQL {major}, or micromamba to fetch it."
        if major
        else f"Install PostgreSQL {OLDEST} or later, and set CDC_POSTGRES_BIN to its bin folder if it is not on PATH.",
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


def _from_conda_forge(prefix: Path, package: str) -> None:
    tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), "micromamba")
    print("Downloading PostgreSQL from conda-forge, once.", file=sys.stderr)
    _run(tool, "create", "--yes", "--prefix", prefix, "--override-channels", "-c", "conda-forge", package)


def _run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
