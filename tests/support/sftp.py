"""OpenSSH on loopback, with throwaway keys, and a line to it that can be cut or stalled."""

import os
import socket
import threading
from contextlib import suppress
from functools import partial
from uuid import uuid4

import bcrypt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from cdc_engine.demo.servers import cache
from cdc_engine.demo.servers.throwaway import Throwaway

PASSWORD = "s3cret/@word"
_WRAPPER = "usr/lib/*/libnss_wrapper.so"


def write_key(path, key=None, passphrase=None):
    """Returns the public half, as known_hosts and authorized_keys have it."""
    key = key or Ed25519PrivateKey.generate()
    lock = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else serialization.NoEncryption()
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, lock))
    path.chmod(0o600)
    return key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()


def _unpacked():
    root = cache.folder() / "debian-openssh"
    return cache.obtain(
        "OpenSSH",
        lambda: root if any(root.glob(_WRAPPER)) else None,
        partial(cache.from_debian, root, ["openssh-server", "libnss-wrapper"]),
        remedy="Run the SFTP tests on Debian or Ubuntu.",
    )


class OpenSSH(Throwaway):
    """It never runs as root, and knows only a made-up account, which nss_wrapper gives it from its own folder."""

    title, user = "OpenSSH", "supplier"
    _crash_signal = "KILL"
    _ready = "Server listening"
    _failed = "fatal|Bad configuration|Cannot bind|exiting|does not exist"

    def __init__(self):
        super().__init__(_unpacked() / "usr/sbin")

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def authorize(self, public_key):
        with (self._folder / "authorized_keys").open("a") as keys:
            print(public_key, file=keys)

    def new_folder(self):
        (folder := self.data / uuid4().hex).mkdir()
        folder.chmod(0o777)
        return folder

    def _initialise(self):
        self.data.mkdir()
        self.host_key = write_key(self._folder / "host_key")
        self.authorize("")
        user, group = self._as_user.get("user", os.getuid()), self._as_user.get("group", os.getgid())
        account = {
            "passwd": f"x:{user}:{group}::{self.data}:/bin/sh",
            "group": f"x:{group}:",
            "shadow": f"{bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)).decode()}:20000:0:99999:7:::",
        }
        for name, fields in account.items():
            (self._folder / name).write_text(f"{self.user}:{fields}\n")
            self.environment[f"NSS_WRAPPER_{name.upper()}"] = str(self._folder / name)
        self.environment["LD_PRELOAD"] = str(next(self.programs.parent.parent.glob(_WRAPPER)))
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": self._folder / "host_key",
            "AuthorizedKeysFile": self._folder / "authorized_keys",
            "PidFile": "none",
            "StrictModes": "no",
            "LogLevel": "VERBOSE",
            "PermitUserRC": "no",
            "DisableForwarding": "yes",
            "Subsystem": "sftp internal-sftp",
            "ForceCommand": "internal-sftp",
        }
        # From 9.8 on it is several programs, and shuts out an address after failed logins.
        for part in ("session", "auth"):
            for program in self.programs.parent.glob(f"lib/openssh/sshd-{part}"):
                settings |= {f"Sshd{part}Path": program, "PerSourcePenalties": "no"}
        (self._folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
        self._hand_over()

    def _command(self):
        return [self.programs / "sshd", "-D", "-e", "-f", self._folder / "config"]


class Line:
    """Passes connections on to a port of loopback. A fault strikes once, after so many bytes from the server."""

    def __init__(self, target):
        self._target, self._sockets, self._left, self._stalls = target, [], None, False
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.struck = threading.Event()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        _end(self._listener)
        self.cut()

    def cut_after(self, count):
        self._left, self._stalls = count, False

    def stall_after(self, count):
        self._left, self._stalls = count, True

    def cut(self):
        sockets, self._sockets = self._sockets, []
        _end(*sockets)

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                try:
                    server = socket.create_connection(("127.0.0.1", self._target))
                except OSError:
                    _end(client)
                    continue
                self._sockets += [client, server]
                for ends in ((client, server, False), (server, client, True)):
                    ends[1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, sender, receiver, counts):
        with suppress(OSError):
            while data := sender.recv(1 << 16):
                if counts and self._left is not None:
                    self._left -= len(data)
                    if self._left < 0:
                        self._left = None
                        self.struck.set()
                        if self._stalls:
                            return
                        break
                receiver.sendall(data)
        _end(sender, receiver)


def _end(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
        each.close()
