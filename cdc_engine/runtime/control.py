"""The local socket through which other commands reach the process that holds the warehouse.

A request is a line of JSON, and so is each message in return: what goes to the request's `sink`, if it has one, and
then the reply. An Arrow stream follows a message that gives its length.
"""

import json
import os
import select
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from cdc_engine import errors
from cdc_engine.errors import CdcError, Interrupted

Request = dict[str, Any]
Answer = Callable[[Request], Any]
Visit = Callable[[Callable[[], bool]], AbstractContextManager[None]]

PATIENCE = 60.0
"""Seconds for which a client may take nothing. Its open transaction keeps the warehouse from checkpointing."""


@contextmanager
def serving(answer: Answer, interrupt: Callable[[], None], visit: Visit) -> Iterator[Path]:
    """Yields the socket's path. `interrupt` must make answers that are under way end.

    A request that `only_reads` is answered within `visit`, which is given a test of whether the client has left.
    """
    connections: set[socket.socket] = set()
    is_closing = threading.Event()

    class Handler(socketserver.StreamRequestHandler):
        timeout = PATIENCE

        def handle(self) -> None:
            connections.add(self.connection)
            try:
                with suppress(OSError, Interrupted):
                    if not is_closing.is_set() and (request := _request_in(self.rfile.readline())):
                        self._reply(request)
            finally:
                connections.discard(self.connection)

        def _reply(self, request: Request) -> None:
            sender = _Sender(self.connection)
            try:
                with visit(self._has_left) if request.get("only_reads") else nullcontext():
                    result = answer(request | {"sink": sender})
            except Interrupted:
                raise
            except CdcError as error:
                sender.send({"error": type(error).__name__, "problem": error.problem, "remedy": error.remedy})
            else:
                sender.send({}, result) if isinstance(result, pa.Table) else sender.send({"value": result})

        def _has_left(self) -> bool:
            """A client sends nothing after its request, so anything to read is the end."""
            if has_left := _is_readable(self.connection, 0):
                _shut(self.connection, socket.SHUT_RDWR)
            return has_left

    # Only its owner can enter this folder. A socket beside the warehouse might have too long a path.
    with tempfile.TemporaryDirectory(prefix="cdc-") as folder:
        path = Path(folder, "control.sock")
        with socketserver.ThreadingUnixStreamServer(os.fspath(path), Handler) as server:
            path.chmod(0o600)
            threading.Thread(target=server.serve_forever, args=[0.02], name="cdc-control", daemon=True).start()
            try:
                yield path
            finally:
                is_closing.set()
                server.shutdown()
                # No client may hold up the stop, however slow it is.
                for connection in list(connections):
                    _shut(connection, socket.SHUT_RD)
                interrupt()


def ask(path: Path, request: Request, stopping: threading.Event | None) -> Any:
    """Raises OSError if nobody answers there, or the answer is cut off."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.fspath(path))
        connection.sendall(json.dumps(request | {"sink": None}).encode() + b"\n")
        while stopping and not _is_readable(connection, 0.1):
            if stopping.is_set():
                raise Interrupted("Stopped waiting.", "The replicator goes on with the work.")
        with connection.makefile("rb") as stream:
            while True:
                message, table = _receive(stream)
                if "begin" in message:
                    request["sink"].begin(message["begin"])
                elif "add" in message:
                    request["sink"].add(message["add"], table)
                elif "error" in message:
                    raise getattr(errors, message["error"], CdcError)(message["problem"], message["remedy"])
                else:
                    return message.get("value", table)


def remove_abandoned(path: Path) -> None:
    """Clear away the socket of a process that was killed."""
    with suppress(OSError):
        if path.is_socket():
            path.unlink()
            path.parent.rmdir()


class _Sender:
    """A sink that stands for the client's. Sending waits for the client, which bounds our memory."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def begin(self, about: Any) -> None:
        self.send({"begin": about})

    def add(self, number: int, piece: pa.Table) -> None:
        self.send({"add": number}, piece)

    def send(self, message: Request, table: pa.Table | None = None) -> None:
        body = b""
        if table is not None:
            with pa.ipc.new_stream(buffer := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            message = message | {"arrow_bytes": len(body := buffer.getvalue())}
        self._connection.sendall(json.dumps(message).encode() + b"\n")
        if len(body):
            self._connection.sendall(body)


def _receive(stream: IO[bytes]) -> tuple[Request, pa.Table | None]:
    if not (line := stream.readline()).endswith(b"\n"):
        raise ConnectionResetError
    message = json.loads(line)
    # A stream that is cut off between two batches would otherwise read as a shorter table.
    if len(data := stream.read(size := message.get("arrow_bytes", 0))) < size:
        raise ConnectionResetError
    return message, pa.ipc.open_stream(data).read_all() if size else None


def _request_in(line: bytes) -> Request | None:
    with suppress(ValueError):
        if isinstance(request := json.loads(line), dict) and "command" in request:
            return request
    return None


def _is_readable(connection: socket.socket, seconds: float) -> bool:
    # Unlike `select`, this takes a descriptor of any number.
    (poll := select.poll()).register(connection, select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def _shut(connection: socket.socket, how: int) -> None:
    with suppress(OSError):
        connection.shutdown(how)
