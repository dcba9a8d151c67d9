"""Reads the replication stream in gulps, and cuts it into batches at transaction boundaries.

Transactions arrive whole and in commit order. A position is where a commit ends, or where a keepalive
between transactions says that the server has got to: every commit before it has been sent, and
starting from it sends every commit after. Nothing but a committed position is ever acknowledged.
"""

import select
import struct
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress

import numpy as np
import psycopg
from psycopg import errors, pq, sql

from cdc_engine.batching import BACKLOG_WAIT, Batcher
from cdc_engine.buffers import integers
from cdc_engine.changes import ChangeBatch, Position
from cdc_engine.connector import SourceSpec
from cdc_postgres.lsn import EPOCH, format_lsn, parse_lsn
from cdc_postgres.messages import BEGIN, COMMIT, Messages
from cdc_postgres.origin import COMMIT_STAMP, Origin
from cdc_postgres.pgoutput import Decoder
from cdc_postgres.server import Server
from cdc_postgres.slot import once_released

GULP_MESSAGES, GULP_BYTES = 32_768, 8 << 20
GULP_PAUSE, BACKLOG_PAUSE = 0.02, 0.06
"""The server makes a system call per message. While we sleep, the kernel joins them for both of us."""
FEEDBACK_INTERVAL = 0.5

_DATA, _KEEPALIVE = b"wk"
_DATA_HEADER = 25


class PostgresStream:
    def __init__(
        self,
        server: Server,
        spec: SourceSpec,
        decoder: Decoder,
        start: Position,
        until: Position | None,
    ) -> None:
        self._server, self._spec, self._origin = server, spec, Origin.of(start)
        self._decoder = decoder
        self._until = parse_lsn(until.offset) if until else None
        self._position = self._acknowledged = parse_lsn(start.offset)
        self._source_time = 0
        self._batcher = Batcher[Messages](spec)
        # The server stands still once the socket is full, so reading goes on while a batch is decoded.
        self._pool = ThreadPoolExecutor(1, "cdc-decode")
        self._decoding: Future[ChangeBatch] | None = None
        self._arrived = self._is_last = self.finished = False
        self._last_feedback = 0.0
        self._connection = server.connect(replication=True)
        self._pgconn = self._connection.pgconn
        self._readable = select.poll()
        self._readable.register(self._pgconn.socket, select.POLLIN)

    @once_released
    def start(self) -> None:
        name = self._spec.object_name
        # An identifier inside a string, in a grammar that knows no backslash escapes.
        publication = sql.Identifier(self._spec.publication or name).as_string().replace("'", "''")
        options = f"proto_version '1', publication_names '{publication}'"
        result = self._pgconn.exec_(
            f"START_REPLICATION SLOT {name} LOGICAL {format_lsn(self._position)} ({options})".encode()
        )
        if result.status != pq.ExecStatus.COPY_BOTH:
            raise errors.error_from_result(result)

    def read(self) -> ChangeBatch | None:
        with self._server.errors():
            self.keep_alive()
            has_enough = self._arrived or self._batcher.is_full
            data, sizes = (bytearray(), []) if has_enough else self._gulp()
        if sizes:
            self._absorb(np.frombuffer(data, np.uint8), np.array(sizes))
        pause = BACKLOG_PAUSE if self._batcher.is_behind else min(GULP_PAUSE, self._spec.max_wait)
        if has_enough or len(sizes) == self._gulp_size or len(data) >= GULP_BYTES:
            pause = 0
        self._decoding = self._decoding or self._decode_if_due()
        if self._decoding:
            return self._decoded(self._decoding, None if self._arrived or self._batcher.is_full else pause)
        if pause:
            time.sleep(pause)
            if not sizes:
                self._batcher.is_behind = False
                self._readable.poll(0 if self._batcher.has_commits else 100)
        return None

    def keep_alive(self) -> None:
        if time.monotonic() - self._last_feedback >= FEEDBACK_INTERVAL:
            with self._server.errors():
                self._send_feedback()

    def acknowledge(self, position: Position) -> None:
        self._acknowledged = parse_lsn(position.offset)

    def close(self) -> None:
        with suppress(psycopg.Error):
            if self._last_feedback:
                self._send_feedback()
                self._pgconn.put_copy_end()
                # The server has taken in the last acknowledgement once it ends its side of the stream.
                deadline = time.monotonic() + 1
                while time.monotonic() < deadline:
                    self._gulp()
                    self._readable.poll(50)
        self._connection.close()
        self._pool.shutdown()

    @property
    def _gulp_size(self) -> int:
        return min(GULP_MESSAGES, self._spec.max_rows)

    def _gulp(self) -> tuple[bytearray, list[int]]:
        data, sizes = bytearray(), list[int]()
        receive, wanted = self._pgconn.get_copy_data, self._gulp_size
        while len(sizes) < wanted and len(data) < GULP_BYTES:
            size, message = receive(1)
            while size > 0:
                data += message
                sizes.append(size)
                if len(sizes) == wanted:
                    return data, sizes
                size, message = receive(1)
            if size < 0:
                result = self._last_word()
                if result and result.status == pq.ExecStatus.FATAL_ERROR:
                    raise errors.error_from_result(result)
                raise psycopg.OperationalError("the server ended the replication stream")
            if not self._readable.poll(0):
                break
            self._pgconn.consume_input()
        return data, sizes

    def _last_word(self) -> pq.abc.PGresult | None:
        """libpq would wait for it without limit, and psycopg holds up every thread meanwhile."""
        while self._pgconn.is_busy():
            if not self._readable.poll(1000):
                return None
            self._pgconn.consume_input()
        return self._pgconn.get_result()

    def _absorb(self, data: np.ndarray, sizes: np.ndarray) -> None:
        ends = np.cumsum(sizes)
        starts = ends - sizes
        is_data = data[starts] == _DATA
        messages = Messages(data, starts[is_data] + _DATA_HEADER, ends[is_data])
        begins, commits = messages.of_kind(BEGIN), messages.of_kind(COMMIT)

        if self._until is not None and len(late := begins[messages.field(begins, 1, ">i8") >= self._until]):
            messages, commits, self._arrived = messages[: late[0]], commits[commits < late[0]], True
        cut = int(commits[-1]) + 1 if len(commits) else 0
        if cut:
            lsn, committed = (int(messages.field(commits[-1:], offset, ">i8")[0]) for offset in (10, 18))
            sent = int(messages.field(commits[-1:], -8, ">i8")[0])
            self._batcher.is_behind = sent - committed > BACKLOG_WAIT * 1e6
            self._position, self._source_time = lsn, committed + EPOCH
            stamp = data[messages.starts[commits[-1]] :][COMMIT_STAMP]
            self._origin = self._origin._replace(last_commit=stamp.tobytes().hex())
            self._batcher.add(messages[:cut], ends_at_commit=True)
        if cut < len(messages):
            self._batcher.add(messages[cut:], ends_at_commit=False)

        keepalives = starts[data[starts] == _KEEPALIVE][-1:]
        if len(keepalives) and not self._batcher.inside_transaction and not self._arrived:
            lsn, sent = (int(integers(data, keepalives + offset, ">i8")[0]) for offset in (1, 9))
            if lsn >= self._position:
                self._position, self._source_time = lsn, sent + EPOCH
        if self._until is not None and (self._arrived or self._position >= self._until):
            self._position, self._arrived = self._until, True

    def _decode_if_due(self) -> Future[ChangeBatch] | None:
        if not (due := self._batcher.take(is_last=self._arrived, knows_time=self._source_time > 0)):
            return None
        self._is_last = self._arrived
        position = Position(format_lsn(self._position), str(self._origin)) if due.ends_at_commit else None
        source_time = self._source_time
        return self._pool.submit(lambda: self._decoder.decode(Messages.join(due.runs), position, source_time))

    def _decoded(self, decoding: Future[ChangeBatch], patience: float | None) -> ChangeBatch | None:
        if wait([decoding], patience).not_done:
            return None
        self._decoding, self.finished = None, self._is_last
        return decoding.result()

    def _send_feedback(self) -> None:
        # Asking for a reply makes the server say how far it has got, even while it has nothing to send.
        lsn, now = self._acknowledged, time.time_ns() // 1000 - EPOCH
        self._pgconn.put_copy_data(struct.pack(">cqqqq?", b"r", lsn, lsn, lsn, now, True))
        self._pgconn.flush()
        self._last_feedback = time.monotonic()
