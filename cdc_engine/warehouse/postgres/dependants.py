"""Takes tables and views away from their readers for a change of columns, and puts the views on them back."""

from collections.abc import Sequence
from itertools import count

import psycopg.errors
import structlog

from cdc_engine.errors import WarehouseError
from cdc_engine.sql import literal
from cdc_engine.warehouse.adapter import WarehouseAway
from cdc_engine.warehouse.postgres import catalog
from cdc_engine.warehouse.postgres.catalog import Described
from cdc_engine.warehouse.postgres.connection import Connection

log = structlog.get_logger()

FIRST_WAIT_MS, LONGEST_WAIT_MS = 50, 500
"""While we wait for a lock, new readers queue behind us, so we wait this long at a time."""
_WARN_AT_TRY = 10
_HOLDS_UP_A_READER = """
    SELECT 1 FROM pg_locks
    WHERE NOT granted AND mode = 'AccessShareLock' AND pg_backend_pid() = ANY(pg_blocking_pids(pid))
"""


class InTheWay(WarehouseError):
    """Something of a user's would be lost."""


def lock(connection: Connection, family: Sequence[Described]) -> None:
    """All or none, since a reader that has one of them may be waiting for another."""
    # LOCK would refuse a materialized view, and take a plain one along with all that it reads.
    locks = "; ".join(f"ALTER TABLE {each.name} OWNER TO {each.owner}" for each in reversed(family))
    for tries in count(1):
        wait = min(FIRST_WAIT_MS * tries, LONGEST_WAIT_MS)
        failure = connection.attempt(f"SET LOCAL lock_timeout = {wait}; {locks}; SET LOCAL lock_timeout = 0")
        if not failure:
            return
        if not isinstance(failure, psycopg.errors.LockNotAvailable):
            raise connection.meaning(failure)
        if tries == _WARN_AT_TRY:
            log.warning("waiting for readers to finish, to change the columns", of=family[0].name)
        connection.execute("SELECT pg_sleep(0.5)")
        # Only a rollback gives up the locks that this transaction took earlier.
        if connection.rows(_HOLDS_UP_A_READER):
            raise WarehouseAway(f"The readers of {family[0].name} were let go first.", "Run again. Nothing is lost.")


def drop(connection: Connection, family: Sequence[Described], *, views_only: bool = False) -> list[Described]:
    """Returns the views that went along with the named ones."""
    for view in (view for view in family if not view.is_in_reach):
        raise InTheWay(
            f"{family[0].name} has to be made anew, and the view {view.name} of role {view.owner} is in the way.",
            "Drop that view for now, or make the engine's role a member of that role.",
        )
    lock(connection, family)
    for each in (each for each in reversed(family) if not (views_only and each.is_named)):
        forget = f"DELETE FROM {catalog.MADE} WHERE relation = {literal(each.name)}::regclass"
        connection.execute(f"{forget}; DROP {each.kind} {each.name}")
    return [each for each in family if not each.is_named]


def restore(connection: Connection, views: Sequence[Described], *, is_trial: bool = False) -> None:
    for view in views:
        is_stored = view.kind == "MATERIALIZED VIEW"
        script = f"CREATE {view.kind} {view.name}{view.definition}{' WITH NO DATA' * is_stored}"
        script += f"; ALTER {view.kind} {view.name} OWNER TO {view.owner}"
        # Unlike CREATE, this runs the view's query with its owner's rights.
        script += f"; REFRESH {view.kind} {view.name}" * (view.needs_refresh and not is_trial)
        failure = connection.attempt(script)
        if failure and not view.is_ours:
            cause = connection.meaning(failure).problem
            raise InTheWay(f"The view {view.name} would no longer work: {cause}.", "Change that view, or drop it.")
        # The transformer makes a model's view anew, or reports it. Until then, those on it cannot be judged.
        if failure and is_trial:
            return
        if not (failure or is_trial):
            catalog.refit(connection, view, view.name)
            if view.is_ours:
                catalog.register(connection, view.name)
