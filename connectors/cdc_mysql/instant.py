"""Opens a transaction that sees the tables as of a known point in the log, with no global lock.

A commit is logged before it becomes visible, so the end of the log is not that point. MariaDB tells it.
MySQL tells how many commits are under way. They become visible in the order of the log, so the transaction
sees all but that many at its end, and perhaps some of those. Replaying the doubtful ones by key does no harm.
But a change to a table without a key, or a cascade, cannot be replayed twice: then we try another instant.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import pymysql
from pymysql.constants import ER

from cdc_engine.changes import ChangeBatch, Op, Position, TableSchema
from cdc_engine.errors import TransientError
from cdc_mysql.binlog.events import Place
from cdc_mysql.binlog.files import file_number
from cdc_mysql.binlog.gtids import MySQLGtids
from cdc_mysql.connection import Connection
from cdc_mysql.log import Log, place_in
from cdc_mysql.names import quoted_table
from cdc_mysql.origin import Origin
from cdc_mysql.server import DENIED, code

PATIENCE, LOCKLESS = 30.0, 2.0
"""Seconds to try for in all, and before the tables without a key are locked for an instant."""
BEGIN = "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY"

Read = Callable[[Sequence[TableSchema], Position, Position], Iterator[ChangeBatch]]
"""The log's changes to some tables between two positions."""


class Instant(NamedTuple):
    place: Place
    end: Place
    """The transaction may also see some of those up to here."""
    gtids: Callable[[], str | None]
    """The transactions before it, which take some work to tell."""


def hold(log: Log, holder: Connection, tables: Sequence[TableSchema], read: Read) -> Instant:
    """The place is not before what the log had when this was called, which the engine may have read already."""
    earliest, began = log.end(), time.monotonic()
    keyless = [table for table in tables if not table.key]
    while (waited := time.monotonic() - began) < PATIENCE:
        if log.server.is_mariadb:
            instant = _on_mariadb(log, holder, earliest)
        else:
            instant, earliest = _on_mysql(log, holder, tables, read, earliest, keyless if waited > LOCKLESS else [])
        if instant:
            return instant
        time.sleep(min(waited / 20, 0.1))
    raise TransientError(
        f"Source {log.server.source} had commits under way for all of {PATIENCE:.0f}s{log.server.oldest()}.",
        "See whether a commit waits for a replica. If a table without a key is always being written, "
        "give it a primary key, or grant LOCK TABLES on its database.",
    )


def _on_mariadb(log: Log, holder: Connection, earliest: Place) -> Instant | None:
    status = dict(holder.results(BEGIN, "SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'")[1])
    file, byte = status["Binlog_snapshot_file"], int(status["Binlog_snapshot_position"])
    if (place := Place(file_number(file), byte)) < earliest:
        return None
    return Instant(place, place, lambda: log.connection.value(f"SELECT binlog_gtid_pos({holder.escape(file)}, {byte})"))


def _on_mysql(
    log: Log,
    holder: Connection,
    tables: Sequence[TableSchema],
    read: Read,
    earliest: Place,
    lock: Sequence[TableSchema],
) -> tuple[Instant | None, Place]:
    """Also returns the earliest place for a next try."""
    with _locked(log, lock):
        before, ((owned,),), ((_, anonymous),), _, ((mode, executed),), after = holder.results(
            log.show_end,
            "SELECT @@global.gtid_owned",
            "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'",
            BEGIN,
            "SELECT @@gtid_mode, @@global.gtid_executed",
            log.show_end,
        )
    place, end, under_way = place_in(before), place_in(after), owned.count("#") + int(anonymous)
    origin = Origin(log.identity, gtids="")
    if under_way or place != end:
        delicate = [table for table in tables if not table.key or table.foreign_keys]
        begun, last_delicate = _survey(read(delicate, origin.at(earliest), origin.at(end)), delicate)
        logged = sorted(offset for offset in begun if str(earliest) <= offset < str(place))
        if len(logged) < under_way:
            return None, earliest
        place = Place.of(logged[-under_way]) if under_way else place
        if last_delicate >= str(place):
            return None, place

    def gtids() -> str | None:
        *_, last = read([], origin.at(place), origin.at(end))
        later = Origin.of(last.position).gtids if last.position and mode == "ON" else None
        return None if later is None else str(MySQLGtids.parse(executed).minus(MySQLGtids.parse(later)))

    return Instant(place, end, gtids), place


def _survey(batches: Iterator[ChangeBatch], tables: Sequence[TableSchema]) -> tuple[set[str], str]:
    """Where the transactions begin, and the last that could not be replayed twice."""
    begun, last, is_lost, keyed = set[str](), "", False, {table.name for table in tables if table.key}
    for batch in batches:
        offsets = batch.commit_positions.to_pylist()
        begun.update(offsets)
        for name, changes in batch.tables.items():
            delicate = changes.transactions[(changes.ops >= Op.CASCADE_DELETE) | (name not in keyed)]
            last = max([last, *(offsets[index] for index in delicate[-1:])])
        is_lost |= bool(batch.lost)
    # A table that is lost shows no more changes, so nothing after that is known to be harmless.
    return begun, max(begun) if is_lost else last


@contextmanager
def _locked(log: Log, tables: Sequence[TableSchema]) -> Iterator[None]:
    """MySQL lets writers pass a read lock that is still waiting, so they are held up for one round trip only."""
    if not tables:
        yield
        return
    locks = ", ".join(f"{quoted_table(table)} READ" for table in tables)
    with closing(log.connect()) as locker:
        try:
            locker.results("SET lock_wait_timeout = 1", f"LOCK TABLES {locks}")
        except pymysql.Error as error:
            if code(error) not in (*DENIED, ER.LOCK_WAIT_TIMEOUT, ER.LOCK_DEADLOCK):
                raise
        yield
