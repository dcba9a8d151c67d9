"""What the server must be set to, and the user must be allowed, for the log to be exact."""

from collections.abc import Callable, Iterator, Sequence

import pymysql
from pymysql.constants import ER

from cdc_engine.changes import TableSchema
from cdc_engine.connector import Finding
from cdc_mysql.links import links_of
from cdc_mysql.log import Log
from cdc_mysql.names import name_of, quoted, quoted_table
from cdc_mysql.server import DENIED, MISSING, code

SHORTEST_RETENTION = 3 * 86_400
"""Seconds. A stop over a weekend should not lose the log."""
_NEEDED = {
    "binlog_format": ("ROW", "so changes may be logged as statements"),
    "binlog_row_image": ("FULL", "so the log leaves out columns"),
    "binlog_row_metadata": ("FULL", "so the log does not name its columns"),
    "binlog_row_value_options": ("", "so the log has only parts of JSON values"),
    "binlog_order_commits": ("ON", "so no read can be matched to a point in the log"),
}
_OTHERS = ("log_bin", "binlog_storage_engine", "log_slave_updates", "log_replica_updates", "wsrep_on")


def settings(log: Log) -> Iterator[Finding]:
    """Those without which the log is of no use."""
    source, is_mariadb = log.server.source, log.server.is_mariadb
    values = log.variables(*_NEEDED, *_OTHERS)
    if values["log_bin"] != "ON":
        remedy = "Add `log_bin` to the server's configuration file and restart it, or use `capture: compare`."
        yield Finding(f"Source {source} keeps no binary log.", remedy)
    elif values.get("binlog_storage_engine"):
        remedy = "Remove `binlog_storage_engine` from the server's configuration file, or use `capture: trigger`."
        yield Finding(f"Source {source} keeps its binary log in InnoDB, in a form that cannot be read.", remedy)
    for name, (needed, consequence) in _NEEDED.items():
        if values.get(name, needed) != needed:
            yield Finding(
                f"Source {source} has {name} = {values[name]}, {consequence}.",
                "Set it" + ", in the configuration file too" * is_mariadb + ", and have the application reconnect.",
                (assignment(log, name, f"'{needed}'"),),
            )
    name = "log_replica_updates" if "log_replica_updates" in values else "log_slave_updates"
    if values["log_bin"] == "ON" and values[name] != "ON" and _may_apply_changes(log, values):
        remedy = f"Add `{name}` to the server's configuration file, and restart it."
        yield Finding(f"Source {source} has {name} = OFF, so it does not log what it replicates.", remedy)


def filters(log: Log, tables: Sequence[TableSchema]) -> Iterator[Finding]:
    ((_, _, only, ignored, *_),) = log.connection.rows(log.show_end)
    only, ignored = log.fold(only), log.fold(ignored)
    names = {name for table in tables for name in (name_of(table), *(link.parent for link in links_of(table)))}
    databases = {name.database for name in names}
    left_out = databases - set(only.split(",")) if only else databases & set(ignored.split(","))
    remedy = "Correct binlog_do_db or binlog_ignore_db in the server's configuration file, and restart it."
    for database in sorted(left_out):
        yield Finding(f"Source {log.server.source} does not log changes to the database {database}.", remedy)
    if (only or ignored) and not left_out:
        yield Finding(
            f"Source {log.server.source} does not log DDL, such as TRUNCATE, that is run from a database it filters.",
            "Remove binlog_do_db and binlog_ignore_db, or have clients USE a table's database for its DDL.",
            is_error=False,
        )


def log_rights(log: Log) -> Iterator[Finding]:
    user = f"The user of source {log.server.source}"
    if _is_denied(log.end):
        right = "BINLOG MONITOR" if log.server.is_mariadb else "REPLICATION CLIENT"
        yield grant(log, f"{user} may not ask where the log ends.", f"{right}, REPLICATION SLAVE", "*.*")
    elif _is_denied(lambda: log.dump(log.end()).close()):
        yield grant(log, f"{user} may not read the log.", "REPLICATION SLAVE", "*.*")


def table_rights(log: Log, tables: Sequence[TableSchema]) -> Iterator[Finding]:
    for table in tables:
        name = quoted_table(table)
        if not may_read(log, name):
            problem = f"The user of source {log.server.source} may not read {table.name}."
            yield grant(log, problem, "SELECT", name)._replace(table=table.name)


def may_read(log: Log, table: str) -> bool:
    """True too if the user may know that there is no such table."""
    return not _is_denied(lambda: log.connection.rows(f"SELECT * FROM {table} LIMIT 0"))


def database_denial(log: Log) -> Finding:
    database = log.server.database or ""
    problem = f"The user of source {log.server.source} may not use the database {database}, or there is none."
    denial = grant(log, problem, "SELECT", f"{quoted(database)}.*")
    return denial._replace(remedy="Correct the database in the source's url, or grant it.")


def advice(log: Log) -> Iterator[Finding]:
    source = log.server.source
    values = log.variables("binlog_expire_logs_seconds", "gtid_mode")
    if 0 < (seconds := int(values["binlog_expire_logs_seconds"])) < SHORTEST_RETENTION:
        yield Finding(
            f"Source {source} keeps its log for only {seconds / 3600:.3g} hours.",
            "After a longer stop, every table is read again and the changes in between are lost. Keep it for a week.",
            (assignment(log, "binlog_expire_logs_seconds", "604800"),),
            is_error=False,
        )
    if values.get("gtid_mode", "ON") != "ON":
        problem = f"Source {source} has no GTIDs, so capture cannot carry on from a replica."
        yield Finding(problem, "If you may fail over, set gtid_mode to ON.", is_error=False)


def grant(log: Log, problem: str, rights: str, objects: str) -> Finding:
    user, _, host = log.connection.value("SELECT current_user()").rpartition("@")
    return Finding(problem, "Grant it.", (f"GRANT {rights} ON {objects} TO {quoted(user)}@{quoted(host)}",))


def assignment(log: Log, name: str, value: str) -> str:
    return f"SET {'GLOBAL' if log.server.is_mariadb else 'PERSIST'} {name} = {value}"


def _may_apply_changes(log: Log, values: dict[str, str]) -> bool:
    """On MariaDB the setting is off by default, so there it matters only on a replica."""
    if not log.server.is_mariadb or values.get("wsrep_on") == "ON":
        return True
    return log.variables("Slaves_running", kind="STATUS")["Slaves_running"] != "0"


def _is_denied(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except pymysql.Error as error:
        if code(error) in (*DENIED, ER.ACCESS_DENIED_ERROR):
            return True
        if code(error) not in (*MISSING, ER.WRONG_DB_NAME, ER.WRONG_TABLE_NAME, ER.TOO_LONG_IDENT):
            raise
    return False
