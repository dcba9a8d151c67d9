"""What the user needs to make triggers. They run with its rights, so it must also keep them."""

import re
from collections.abc import Iterator, Sequence

from cdc_engine.changes import TableSchema
from cdc_engine.connector import Finding
from cdc_mysql.checks import assignment, grant, may_read
from cdc_mysql.log import Log
from cdc_mysql.names import QUOTED, quoted
from cdc_mysql.triggers.objects import TRANSACTIONS, Objects

_ON_LOG = ("CREATE", "DROP", "SELECT", "INSERT", "UPDATE", "DELETE")
_NAME = rf"\*|{QUOTED}"
_GRANT = re.compile(rf"GRANT (.+?) ON ({_NAME})\.({_NAME}) TO ")


def lacking(log: Log, objects: Objects, tables: Sequence[TableSchema]) -> Iterator[Finding]:
    source, grants = log.server.source, _Grants(log)
    user = f"The user of source {source}"
    if missing := [right for right in _ON_LOG if not grants.has(right, objects.database, objects.log_name)]:
        # A right on a table that does not exist yet can only be granted along with CREATE.
        rights = ", ".join(dict.fromkeys(["CREATE", *missing]))
        yield grant(log, f"{user} may not make and use the trigger log.", rights, objects.log)
    is_automatic = log.connection.value("SELECT @@automatic_sp_privileges")
    on_routines = ["CREATE ROUTINE"] if is_automatic else ["CREATE ROUTINE", "ALTER ROUTINE", "EXECUTE"]
    if missing := [right for right in on_routines if not grants.has(right, objects.database)]:
        problem = f"{user} may not make the procedure that the triggers call."
        yield grant(log, problem, ", ".join(missing), f"{quoted(objects.database)}.*")
    for table in tables:
        if not grants.has("TRIGGER", *(name := (table.details["schema"], table.details["name"]))):
            yield grant(log, f"{user} may not make triggers on {table.name}.", "TRIGGER", quoted(*name))
    ((is_trusted, lock_mode),) = log.connection.rows(
        "SELECT @@log_bin_trust_function_creators OR NOT @@log_bin, @@innodb_autoinc_lock_mode"
    )
    if not (is_trusted or grants.has("SUPER")):
        yield Finding(
            f"Source {source} keeps a binary log, and so lets only users with SUPER make triggers.",
            "Lift that rule" + ", in the configuration file too" * log.server.is_mariadb + ".",
            (assignment(log, "log_bin_trust_function_creators", "ON"),),
        )
    if not lock_mode:
        yield Finding(
            f"Source {source} has innodb_autoinc_lock_mode = 0, so writers would take turns at the trigger log.",
            "Set it to 1 or 2 in the server's configuration file, and restart it.",
        )
    yield from _for_whole_transactions(log)


def _for_whole_transactions(log: Log) -> Iterator[Finding]:
    problem = f"The triggers of source {log.server.source} cannot tell transactions apart, so each row counts as one."
    if not log.connection.value("SELECT @@log_bin" if log.server.is_mariadb else "SELECT @@performance_schema"):
        setting = "log_bin" if log.server.is_mariadb else "performance_schema"
        yield Finding(problem, f"Turn on `{setting}` in the server's configuration file.", is_error=False)
    elif not (log.server.is_mariadb or may_read(log, TRANSACTIONS)):
        yield grant(log, problem, "SELECT", TRANSACTIONS)._replace(is_error=False)


class _Grants:
    """Unlike information_schema, SHOW GRANTS includes those of the active roles."""

    def __init__(self, log: Log) -> None:
        self._fold = log.fold
        found = (_GRANT.match(text) for (text,) in log.connection.rows("SHOW GRANTS"))
        self._grants = [(each[1].split(", "), each[2], each[3]) for each in found if each]

    def has(self, right: str, database: str = "", table: str = "") -> bool:
        """Without a database, on the whole server."""
        return any(
            {right, "ALL PRIVILEGES"}.intersection(rights) and self._covers(on_database, on_table, database, table)
            for rights, on_database, on_table in self._grants
        )

    def _covers(self, on_database: str, on_table: str, database: str, table: str) -> bool:
        if on_table != "*":
            return self._fold(f"{on_database}.{on_table}") == self._fold(quoted(database, table))
        wildcards = {"%": ".*", "_": "."}
        pattern = re.sub(r"\\?.", lambda part: wildcards.get(part[0], re.escape(part[0][-1])), self._fold(on_database))
        return on_database == "*" or bool(database and re.fullmatch(pattern, self._fold(quoted(database))))
