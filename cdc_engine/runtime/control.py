"""The local socket through which other commands reach the process that holds the warehouse.

A request is a line of JSON. A reply is a line of JSON and, for a query, an Arrow stream after it.
"""

import json
import os
import select
import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from cdc_engine import errors
from cdc_engine.errors import CdcError, Interrupted

Request = dict[str, Any]
Answer = Callable[[Request], Any]


@contextmanager
def serving(answer: Answer, interrupt: Callable[[], None]) -> Iterator[Path]:
    """Yields the socket's path. `interrupt` must make answers that are under way end."""

    class Handler(socketserver.StreamRequestHandler):
        timeout = 60

        def handle(self) -> None:
            with suppress(OSError, json.JSONDecodeError, Interrupted):
                _reply(self.wfile, answer, json.loads(self.rfile.readline()))

    # Only its owner can enter this folder. A socket beside the warehouse might have too long a path.
    with tempfile.TemporaryDirectory(prefix="cdc-") as folder:
        path = Path(folder, "control.sock")
        with socketserver.ThreadingUnixStreamServer(os.fspath(path), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.02], name="cdc-control", daemon=True).start()
            try:
                yield path
            finally:
                server.shutdown()
                interrupt()


def ask(path: Path, request: Request, stopping: threading.Event | None) -> Any:
    """Raises OSError if nobody answers there."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.fspath(path))
        connection.sendall(json.dumps(request).encode() + b"\n")
        while stopping and not select.select([connection], [], [], 0.1)[0]:
            if stopping.is_set():
                raise Interrupted("Stopped waiting.", "The replicator goes on with the work.")
        with connection.makefile("rb") as stream:
            if not (line := stream.readline()).endswith(b"\n"):
                raise ConnectionResetError
            reply = json.loads(line)
            if "error" in reply:
                raise getattr(errors, reply["error"], CdcError)(reply["problem"], reply["remedy"])
            if "value" in reply:
                return reply["value"]
            # A stream that is cut off between two batches would otherwise read as a shorter table.
            if len(data := stream.read(reply["arrow_bytes"])) < reply["arrow_bytes"]:
                raise ConnectionResetError
            return pa.ipc.open_stream(data).read_all()


def remove_abandoned(path: Path) -> None:
    """Clear away the socket of a process that was killed."""
    with suppress(OSError):
        if path.is_socket():
            path.unlink()
            path.parent.rmdir()


def _reply(stream: Any, answer: Answer, request: Request) -> None:
    body = b""
    try:
        result = answer(request)
    except Interrupted:
        raise
    except CdcError as error:
        head: Request = {"error": type(error).__name__, "problem": error.problem, "remedy": error.remedy}
    else:
        head = {"value": result}
        if isinstance(result, pa.Table):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, result.schema) as writer:
                writer.write_table(result)
            body = sink.getvalue()
            head = {"arrow_bytes": len(body)}
    stream.write(json.dumps(head).encode() + b"\n")
    stream.write(body)
