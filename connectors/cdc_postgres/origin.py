"""Which log a position belongs to, and whether the server still has that history."""

from contextlib import closing
from typing import NamedTuple

from cdc_engine.changes import Position
from cdc_engine.connector import Finding, SourceSpec
from cdc_postgres.lsn import parse_lsn
from cdc_postgres.server import Connection, Server

_CHECKPOINT_BYTES = 256
"""A position can lie just past the record of a shutdown checkpoint, which is shorter than this."""
_ORIGIN = """
    SELECT system_identifier::text, d.oid::text, left(pg_walfile_name(pg_current_wal_insert_lsn()), 8),
        extract(epoch FROM pg_postmaster_start_time())::text,
        coalesce((SELECT oid::text FROM pg_publication WHERE pubname = %s), '')
    FROM pg_control_system(), pg_database d WHERE datname = current_database()
"""


class Origin(NamedTuple):
    """What `Position.server` holds."""

    system: str
    database: str = ""
    timeline: str = ""
    started: str = ""
    publication: str = ""
    """The administrator's, if there is one. A slot cannot be read across the time when it was missing."""

    @classmethod
    def of(cls, position: Position) -> "Origin":
        return cls(*position.server.split("/"))

    @classmethod
    def current(cls, connection: Connection, spec: SourceSpec) -> "Origin":
        return cls(*connection.execute(_ORIGIN, [spec.publication]).fetchall()[0])

    def is_same_database(self, other: "Origin") -> bool:
        return (self.system, self.database) == (other.system, other.database)

    def __str__(self) -> str:
        return "/".join(self)


def divergence(server: Server, connection: Connection, spec: SourceSpec, position: Position) -> list[Finding]:
    then, now = Origin.of(position), Origin.current(connection, spec)
    if not now.is_same_database(then):
        cause = "it is another one"
    elif _was_rewound(server, connection, then, now, parse_lsn(position.offset)):
        cause = "it was restored from an older backup, or promoted before it had every change"
    else:
        return []
    return [
        Finding(
            f"Source {spec.name} is not the database that this warehouse has followed: {cause}.",
            f"Correct the source's url. To accept the database as it is, run `cdc snapshot --adopt {spec.name}`, "
            "which records the differences.",
        )
    ]


def _was_rewound(server: Server, connection: Connection, then: Origin, now: Origin, offset: int) -> bool:
    query = "SELECT pg_current_wal_insert_lsn()::text, checkpoint_lsn::text FROM pg_control_checkpoint()"
    end, checkpoint = map(parse_lsn, connection.execute(query).fetchall()[0])
    if offset > end:
        return True
    if not then.timeline:
        return False
    if now.timeline != then.timeline:
        return now.timeline < then.timeline or offset > _forks(server, now.timeline).get(int(then.timeline, 16), 0)
    # A server that stops or recovers puts a checkpoint at the end of its log, which cannot be before what we read.
    return now.started != then.started and checkpoint + _CHECKPOINT_BYTES < offset


def _forks(server: Server, timeline: str) -> dict[int, int]:
    """For each earlier timeline, where this one's history leaves it."""
    with closing(server.connect(replication=True)) as walsender:
        result = walsender.execute(f"TIMELINE_HISTORY {int(timeline, 16)}".encode()).pgresult
        history = (result and result.get_value(0, 1)) or b""
    entries = [line.split() for line in history.decode(errors="replace").splitlines() if line[:1].isdigit()]
    return {int(number): parse_lsn(lsn) for number, lsn, *_ in entries}
