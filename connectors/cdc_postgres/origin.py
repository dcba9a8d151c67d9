"""Which log a position belongs to, and whether the server still has that history."""

from contextlib import closing, suppress
from typing import NamedTuple

from psycopg import errors

from cdc_engine.changes import Position
from cdc_engine.connector import Finding, SourceSpec
from cdc_postgres.lsn import parse_lsn
from cdc_postgres.server import Connection, Server

_CHECKPOINT_BYTES = 256
"""A position can lie just past the record of a shutdown checkpoint, which is shorter than this."""
COMMIT_STAMP = slice(10, 26)
_LAST_COMMIT = f"""
    SELECT lpad(to_hex((confirmed_flush_lsn - '0/0')::bigint), 16, '0'), (
        SELECT max(encode(substr(data, {COMMIT_STAMP.start + 1}, 16), 'hex') COLLATE "C")
        FROM pg_logical_slot_peek_binary_changes(
            slot_name, %(offset)s, NULL, 'proto_version', '1', 'publication_names', quote_ident(%(publication)s))
        WHERE get_byte(data, 0) = ascii('C') AND lsn <= %(offset)s::pg_lsn
    )
    FROM pg_replication_slots
    WHERE slot_name = %(slot)s AND database = current_database() AND confirmed_flush_lsn < %(offset)s::pg_lsn
        AND NOT active AND wal_status <> 'lost'
"""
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
    last_commit: str = ""
    """The end position and the time of the last transaction read, in hex, as its commit message has them."""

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
    elif _was_rewound(server, connection, then, now, parse_lsn(position.offset)) or (
        now.started != then.started and _has_other_commits(connection, spec, position)
    ):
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


def _has_other_commits(connection: Connection, spec: SourceSpec, position: Position) -> bool:
    """A slot falls behind the checkpoint in a restart and in a restore, but only a restart replays what we read."""
    names = {"slot": spec.object_name, "publication": spec.publication or spec.object_name}
    read = Origin.of(position).last_commit
    # A slot that cannot be read is a lost log, which is dealt with as such.
    with suppress(errors.UndefinedObject, errors.ObjectNotInPrerequisiteState):
        for confirmed, found in connection.execute(_LAST_COMMIT, names | {"offset": position.offset}).fetchall():
            return bool(found != (read if read[:16] > confirmed else None))
    return False


def _forks(server: Server, timeline: str) -> dict[int, int]:
    """For each earlier timeline, where this one's history leaves it."""
    with closing(server.connect(replication=True)) as walsender:
        result = walsender.execute(f"TIMELINE_HISTORY {int(timeline, 16)}".encode()).pgresult
        history = (result and result.get_value(0, 1)) or b""
    entries = [line.split() for line in history.decode(errors="replace").splitlines() if line[:1].isdigit()]
    return {int(number): parse_lsn(lsn) for number, lsn, *_ in entries}
