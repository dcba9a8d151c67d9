"""SFTP, to a server whose host key is known. fsspec's own connection would trust any."""

import logging
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from cdc_engine.errors import ConfigError, SourceError
from cdc_engine.extracts import FolderSpec

PATIENCE = 30
"""Seconds for which the server may say nothing."""
_OPTIONS = ("known_hosts", "key_filename", "passphrase", "username", "password")

# With no handler, Python would print the tracebacks that it logs.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


def connect(spec: FolderSpec) -> tuple[Any, str]:
    """The file system, and the folder's path in it."""
    if unknown := sorted(spec.connection.keys() - set(_OPTIONS)):
        raise ConfigError(f"Source {spec.name} has no `connection.{unknown[0]}`.", f"Use {', '.join(_OPTIONS)}.")
    try:
        url = urlsplit(spec.path)
        host, port = url.hostname or "", url.port or 22
    except ValueError:
        host = ""
    if not host or "@" in url.path + url.query + url.fragment:
        remedy = "Write sftp://user:password@host/folder, with @ / ? # % in the password as %40 %2F %3F %23 %25."
        raise ConfigError(f"The `path` of source {spec.name} is not a valid URL.", remedy)
    login = {name: unquote(value) for name in ("username", "password") if (value := getattr(url, name))}
    login |= spec.connection
    known_hosts = spec.start / Path(login.pop("known_hosts", "~/.ssh/known_hosts")).expanduser()
    if "key_filename" in login:
        login["key_filename"] = str(spec.start / Path(login["key_filename"]).expanduser())
    client = paramiko.SSHClient()
    try:
        _log_in(client, spec.name, host, port, known_hosts, login)
        return _Connected(host, client=client, skip_instance_cache=True), unquote(url.path)
    except BaseException:
        client.close()
        raise


def _log_in(client: Any, source: str, host: str, port: int, known_hosts: Path, login: dict[str, str]) -> None:
    class Refuse(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
        def missing_host_key(self, _client: Any, _name: str, key: Any) -> None:
            raise SourceError(
                f"The host key of source {source} ({key.fingerprint}) is not in {known_hosts}.",
                f"If the server's owner confirms it, add it: ssh-keyscan -p {port} {host} >> {known_hosts}",
            )

    client.set_missing_host_key_policy(Refuse)
    if known_hosts.exists():
        client.load_system_host_keys(str(known_hosts))
    # Servers limit the tries, so other keys are offered only where the project names no way in.
    searches = not login.keys() & {"password", "key_filename"}
    try:
        client.connect(host, port, timeout=PATIENCE, allow_agent=searches, look_for_keys=searches, **login)
    except paramiko.BadHostKeyException as error:
        raise SourceError(
            f"The host key of source {source} has changed to {error.key.fingerprint}. Nothing was sent to it.",
            f"If the server's owner confirms the change, replace its line in {known_hosts}.",
        ) from None
    except paramiko.AuthenticationException:
        raise SourceError(
            f"The server of source {source} refused the login.",
            "Check the user and the password in `path`, or `connection.key_filename`.",
        ) from None


class _Connected(SFTPFileSystem):  # type: ignore[misc]
    def _connect(self) -> None:
        self.client = self.ssh_kwargs["client"]
        self.ftp = self.client.open_sftp()
        self.ftp.get_channel().settimeout(PATIENCE)

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return unquote(urlsplit(path).path) if path.startswith(("sftp://", "ssh://")) else path

    def mv(self, old: str, new: str) -> None:
        # Plain renaming is part of every server, and never overwrites.
        self.ftp.rename(old, new)
