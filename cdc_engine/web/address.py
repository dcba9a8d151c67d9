"""The address to listen at, and the names under which it may be asked for."""

import errno
import re
import socket
from dataclasses import dataclass
from ipaddress import ip_address

from cdc_engine.errors import ConfigError

_ADDRESS = re.compile(r"(?:(?:\[(?P<v6>[^\]]+)\]|(?P<host>[^:/\s\[\]@]*)):)?(?P<port>[0-9]{1,5})")
_FORMS = "Give a port for loopback, or a host and a port: 8080, 0.0.0.0:8080 or [::1]:8080."
_REMEDIES = {
    errno.EADDRINUSE: "Stop the program that has the port, or give --http another.",
    errno.EACCES: "Give --http a port above 1023.",
}


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    host: str
    """As it was given."""

    @property
    def url(self) -> str:
        host, port, *_ = self.socket.getsockname()
        return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"

    def close(self) -> None:
        self.socket.close()

    def admits(self, host_header: str, reached_at: str) -> bool:
        """Any web site can point a name of its own at loopback, and read from there through a visitor's browser."""
        if not ip_address(reached_at).is_loopback:
            return True
        name = re.sub(r":\d*$", "", host_header.strip()).strip("[]").rstrip(".").lower()
        try:
            ip_address(name)
        except ValueError:
            return name in ("", "localhost", self.host.lower(), socket.gethostname().lower())
        return True


def listen(address: str | int | socket.socket) -> Listener:
    if isinstance(address, socket.socket):
        return Listener(address, "")
    parts = _ADDRESS.fullmatch(str(address))
    host = parts and (parts["v6"] or parts["host"] or "127.0.0.1")
    # The resolver takes "0" and "0.0" for every interface, which is too much to grant to a slip.
    if not (parts and host) or int(parts["port"]) > 65535 or re.fullmatch(r"\d+(\.\d+){0,2}|\*", host):
        raise ConfigError(f"--http cannot listen at `{address}`, which is not an address.", _FORMS)
    try:
        found = socket.getaddrinfo(host, int(parts["port"]), type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return Listener(socket.create_server(place, family=family, backlog=128), host)
    except (socket.gaierror, UnicodeError):
        raise ConfigError(f"--http cannot listen at `{address}`: the host is not known.", _FORMS) from None
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0].lower()
        remedy = _REMEDIES.get(error.errno or 0, "Give --http an address that this machine has.")
        raise ConfigError(f"--http cannot listen at `{address}`: {cause}.", remedy) from None
