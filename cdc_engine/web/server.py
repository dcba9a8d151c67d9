"""A small HTTP server that only reads."""

import socketserver
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple

from cdc_engine.web.address import Listener

MAX_CONNECTIONS = 128
"""Further ones are dropped, so that clients cannot use up the threads and files that capture needs."""

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: HTTPStatus = HTTPStatus.OK


Answer = Callable[[str], Response]
"""Given a path."""

_OTHER_NAME = Response(
    b"On loopback, ask for this server as localhost or by its address.\n", status=HTTPStatus.MISDIRECTED_REQUEST
)


@contextmanager
def serve(listener: Listener, answer: Answer) -> Iterator[None]:
    server = _Server(listener, answer)
    threading.Thread(target=server.serve_forever, args=[0.1], name="cdc-http", daemon=True).start()
    try:
        yield
    finally:
        server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, listener: Listener, answer: Answer) -> None:
        super().__init__(listener.socket.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.listener, self.answer = listener.socket, listener, answer
        self._room = threading.Semaphore(MAX_CONNECTIONS)

    def verify_request(self, *_: Any) -> bool:
        return self._room.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with suppress(OSError):
                super().finish_request(request, client_address)
        finally:
            self._room.release()


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 5

    def do_GET(self) -> None:
        is_admitted = self.server.listener.admits(self.headers.get("Host", ""), self.connection.getsockname()[0])
        body, content_type, status = self.server.answer(self.path.partition("?")[0]) if is_admitted else _OTHER_NAME
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": content_type, "Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def version_string(self) -> str:
        return "cdc-engine"

    def log_message(self, format: str, *arguments: Any) -> None:
        """A line for every scrape would drown the replicator's log."""
