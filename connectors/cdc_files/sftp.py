"""SFTP, to a server whose host key is known. fsspec's own connection would trust any."""

import logging
import re
import stat
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote, urlsplit

import paramiko
from fsspec import AbstractFileSystem
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey
from paramiko.sftp import CMD_CLOSE, CMD_OPENDIR, CMD_READ, CMD_READDIR, CMD_STATUS, int64

from cdc_engine.errors import ConfigError, SourceError
from cdc_engine.extracts import FolderSpec

PATIENCE = 30
"""Seconds for which the server may say nothing."""
BLOCK, IN_FLIGHT = 32768, 64
"""The bytes that every server sends in one answer, and how many answers are asked for ahead."""
_OPTIONS = ("known_hosts", "key_filename", "passphrase", "username", "password")

# With no handler, Python would print the tracebacks that it logs.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class Sftp(AbstractFileSystem):  # type: ignore[misc]
    """As much of a file system as a folder needs."""

    cachable = False

    def __init__(self, client: Any) -> None:
        super().__init__()
        self._client, self._ftp = client, client.open_sftp()
        self._ftp.get_channel().settimeout(PATIENCE)
        # Firewalls forget a connection that is idle between two looks.
        client.get_transport().set_keepalive(PATIENCE)

    @property
    def is_connected(self) -> bool:
        channel = self._ftp.get_channel()
        return not (channel.closed or channel.eof_received)

    def disconnect(self) -> None:
        self._client.close()

    def ls(self, path: str, detail: bool = True) -> list[dict[str, Any]]:
        """paramiko's own listing fails as a whole for one name that is not UTF-8."""
        handle, entries = self._ftp._request(CMD_OPENDIR, _raw(path))[1].get_binary(), []
        with suppress(EOFError):
            while answer := self._ftp._request(CMD_READDIR, handle)[1]:
                for _ in range(answer.get_int()):
                    name, _line = _printable(answer.get_binary()), answer.get_binary()
                    found = paramiko.SFTPAttributes._from_msg(answer)
                    if name not in (".", "..") and "/" not in name:
                        entries.append(_entry(f"{path.rstrip('/')}/{name}", found))
        # This also fails if it was the connection that ended, and not the listing.
        self._ftp._request(CMD_CLOSE, handle)
        return entries

    def info(self, path: str) -> dict[str, Any]:
        return _entry(path, self._ftp.stat(_raw(path)))

    def makedirs(self, path: str, exist_ok: bool = True) -> None:
        try:
            self._ftp.stat(path)
        except FileNotFoundError:
            self.makedirs(path.rpartition("/")[0] or "/")
            self._ftp.mkdir(path)

    def mv(self, old: str, new: str) -> None:
        # Plain renaming is part of every server, and never overwrites.
        self._ftp.rename(_raw(old), _raw(new))

    def download(self, path: str, copy: IO[bytes]) -> None:
        """paramiko's own read-ahead has a thread, which spins for good or prints a traceback if the line drops."""
        with self._ftp.open(_raw(path)) as file:
            answers, asked, offset = _Answers(), deque[int](), 0
            size = file.stat().st_size or 0
            while True:
                while len(asked) < IN_FLIGHT and (ahead := offset + BLOCK * len(asked)) < size:
                    asked.append(self._ftp._async_request(answers, CMD_READ, file.handle, int64(ahead), BLOCK))
                while asked and asked[0] not in answers:
                    self._ftp._read_response()
                data = answers.pop(asked.popleft()) if asked else b""
                if len(data) < BLOCK:
                    # A server may send less than it is asked for. Asking plainly also raises what it refused.
                    file.seek(offset + len(data))
                    data += file.read(BLOCK - len(data))
                offset += copy.write(data)
                if len(data) < BLOCK:
                    return

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return unquote(urlsplit(path).path) if path.startswith(("sftp://", "ssh://")) else path


class _Answers(dict[int, bytes]):
    def _async_response(self, kind: int, message: Any, number: int) -> None:
        self[number] = b"" if kind == CMD_STATUS else message.get_string()


def connect(spec: FolderSpec) -> tuple[Sftp, str]:
    """The file system, and the folder's path in it."""
    if unknown := sorted(spec.connection.keys() - set(_OPTIONS)):
        raise ConfigError(f"Source {spec.name} has no `connection.{unknown[0]}`.", f"Use {', '.join(_OPTIONS)}.")
    try:
        url = urlsplit(spec.path)
        host, port = url.hostname or "", url.port or 22
    except ValueError:
        host = ""
    if not host or "@" in url.path or url.query or url.fragment:
        remedy = "Write sftp://user:password@host/folder, with @ / ? # % in a password or name as %40 %2F %3F %23 %25."
        raise ConfigError(f"The `path` of source {spec.name} is not a valid URL.", remedy)
    login: dict[str, Any] = {name: unquote(value) for name in ("username", "password") if (value := getattr(url, name))}
    login |= spec.connection
    known_hosts = spec.start / Path(login.pop("known_hosts", "~/.ssh/known_hosts")).expanduser()
    if key_file := login.pop("key_filename", None):
        login["pkey"] = _key(spec.name, spec.start / Path(key_file).expanduser(), login.get("passphrase"))
    client = paramiko.SSHClient()
    try:
        _log_in(client, spec.name, host, port, known_hosts, login)
        return Sftp(client), unquote(url.path)
    except BaseException:
        client.close()
        raise


def _printable(name: bytes) -> str:
    return name.replace(rb"\x", rb"\x5cx").decode(errors="backslashreplace")


def _raw(path: str) -> bytes:
    return re.sub(rb"\\x(5c|[89a-f][0-9a-f])", lambda byte: bytes.fromhex(byte[1].decode()), path.encode())


def _entry(path: str, found: Any) -> dict[str, Any]:
    mode = found.st_mode or stat.S_IFREG
    kind = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "link"}.get(stat.S_IFMT(mode), "other")
    return {"name": path, "type": kind, "size": found.st_size, "mtime": found.st_mtime, "mode": mode}


def _key(source: str, path: Path, passphrase: str | None) -> Any:
    try:
        return paramiko.PKey.from_path(path, passphrase.encode() if passphrase else None)
    except OSError as error:
        cause = error.strerror
    except Exception:  # Each format fails in its own way.
        cause = "it is not an RSA, ECDSA or Ed25519 private key in OpenSSH or PEM format, or the passphrase is wrong"
    raise ConfigError(
        f"The key {path} of source {source} cannot be read: {cause}.",
        "Correct `connection.key_filename` or `connection.passphrase`.",
    )


def _trust(client: Any, known_hosts: Path) -> None:
    """paramiko's own reading fails at a line with a marker, and would trust a revoked key."""
    text = known_hosts.read_text(errors="replace") if known_hosts.exists() else ""
    lines = [fields for fields in map(str.split, text.splitlines()) if len(fields) > 2]
    revoked = {key for fields in lines if fields[0] == "@revoked" for key in fields[3:4]}
    for fields in (fields for fields in lines if fields[0][0] not in "#@" and fields[2] not in revoked):
        with suppress(InvalidHostKey, paramiko.SSHException, ValueError):
            if entry := HostKeyEntry.from_line(" ".join(fields)):
                for name in entry.hostnames:
                    client.get_host_keys().add(name, entry.key.get_name(), entry.key)


def _log_in(client: Any, source: str, host: str, port: int, known_hosts: Path, login: dict[str, Any]) -> None:
    class Refuse(paramiko.MissingHostKeyPolicy):  # type: ignore[misc]
        def missing_host_key(self, _client: Any, _name: str, key: Any) -> None:
            raise SourceError(
                f"The host key of source {source} ({key.fingerprint}) is not in {known_hosts}.",
                f"If the server's owner confirms it, add it: ssh-keyscan -p {port} {host} >> {known_hosts}",
            )

    client.set_missing_host_key_policy(Refuse)
    _trust(client, known_hosts)
    # Servers limit the tries, so other keys are offered only where the project names no way in.
    searches = not login.keys() & {"password", "pkey"}
    try:
        client.connect(host, port, timeout=PATIENCE, allow_agent=searches, look_for_keys=searches, **login)
    except paramiko.BadHostKeyException as error:
        raise SourceError(
            f"The host key of source {source} has changed to {error.key.fingerprint}. Nothing was sent to it.",
            f"If the server's owner confirms the change, replace its line in {known_hosts}.",
        ) from None
    except paramiko.SSHException as error:
        # paramiko has the same errors for a login that is refused, cut off or left unanswered.
        transport = client.get_transport()
        if not (transport and transport.is_active() and transport.initial_kex_done) or "timeout" in str(error):
            raise
        raise SourceError(
            f"The server of source {source} refused the login.",
            "Check the user and the password in `path`, or `connection.key_filename`.",
        ) from None
