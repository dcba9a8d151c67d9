"""The source's URL, as the arguments of a connection."""

import re
import ssl
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from cdc_engine.errors import ConfigError, suggest

_FORM = "Write it as mysql://user:password@host:3306/database, with @ / ? # % in a password as %40 %2F %3F %23 %25."
_OPTIONS = ("ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "socket")
_WITHOUT_EFFECT = ("charset",)
"""Common in the URLs of applications. We always get text whole."""
_MODES = ("disabled", "preferred", "required", "verify-ca", "verify-identity")


def parse(source: str, url: str) -> tuple[dict[str, Any], ssl.SSLContext | None]:
    """PyMySQL's arguments, and the TLS to offer."""
    # Part of a password with a bare @ or / would be taken for a host or database, and quoted in errors.
    if re.fullmatch(r"\w+://([^@/?#]*@)?[^@#]*", url):
        with suppress(ValueError):
            parts = urlsplit(url)
            arguments: dict[str, Any] = {
                "host": parts.hostname or "localhost",
                "port": parts.port or 3306,
                "user": unquote(parts.username or ""),
                "password": unquote_to_bytes(parts.password or ""),
                "database": unquote(parts.path.removeprefix("/")) or None,
            }
            options = {name.lower().replace("_", "-"): value for name, value in parse_qsl(parts.query, True)}
            mode = _mode(source, options)
            context = None if mode == "disabled" else _context(source, mode, options)
            tls = {"ssl_disabled": not context, "ssl": None if mode == "preferred" else context}
            return arguments | tls | {"unix_socket": options.get("socket")}, context
    raise ConfigError(f"The url of source {source} is not a valid MySQL URL.", _FORM)


def _mode(source: str, options: dict[str, str]) -> str:
    for name in sorted(options.keys() - {*_OPTIONS, *_WITHOUT_EFFECT}):
        remedy = suggest(name, _OPTIONS, f"The options are {', '.join(_OPTIONS)}.")
        raise ConfigError(f"The url of source {source} has an unknown option `{name}`.", remedy)
    mode = options.get("ssl-mode", "verify-ca" if "ssl-ca" in options else "preferred").lower().replace("_", "-")
    if mode not in _MODES:
        raise ConfigError(f"The url of source {source} has an unknown ssl-mode.", f"Use one of {', '.join(_MODES)}.")
    return mode


def _context(source: str, mode: str, options: dict[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    # Anyone can get a certificate from the system's authorities, so one of theirs proves nothing without the name.
    context.check_hostname = mode == "verify-identity" or (mode == "verify-ca" and "ssl-ca" not in options)
    try:
        if "ssl-ca" in options:
            context.load_verify_locations(options["ssl-ca"])
        elif mode.startswith("verify"):
            context.load_default_certs()
        else:
            context.verify_mode = ssl.CERT_NONE
        if "ssl-cert" in options:
            context.load_cert_chain(options["ssl-cert"], options.get("ssl-key"), password="")
    except OSError as error:
        raise ConfigError(
            f"A certificate or key in the url of source {source} cannot be read: {error.strerror}.",
            "Give the full paths of PEM files in ssl-ca, ssl-cert and ssl-key. The key must have no passphrase.",
        ) from None
    return context
