"""How far back the history reaches, once `cdc prune` has rolled versions off."""

from typing import NamedTuple

from cdc_engine.sql import BEGINNING, literal, timestamp
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


class Horizon(NamedTuple):
    cutoff: int = BEGINNING
    """The earliest valid time that may be asked about."""
    complete_from: int = BEGINNING
    """When the last of the removed versions ended."""
    batch_id: int = 0
    """The earliest batch whose knowledge is whole."""


def of(session: Session, *targets: str) -> Horizon:
    """The latest among these tables, or among all."""
    own = f"target IN ({', '.join(map(literal, targets))})" if targets else "TRUE"
    (found,) = session.rows(
        f"SELECT epoch_us(max(cutoff)), epoch_us(max(complete_from)), max(batch_id) FROM _cdc.pruned WHERE {own}"
    )
    return Horizon() if found[0] is None else Horizon(*found)


def outdated(cutoff: int) -> str:
    """A condition on the ended versions."""
    return f"(_valid_to <= {timestamp(cutoff)} OR _recorded_to <= {timestamp(cutoff)})"


def move(session: Session, table: StagedTable, cutoff: int) -> int:
    """Remove the versions that were over by `cutoff`, and return how many."""
    at = timestamp(cutoff)
    # Before a version's end was known, it was believed to last beyond the cutoff.
    ((ended, closed),) = session.rows(f"""
        SELECT epoch_us(max(_valid_to) FILTER (WHERE _recorded_to IS NULL)), max(_closed_batch_id)
        FROM {table.ended} WHERE _valid_to <= {at}
    """)
    then = session.value(f"SELECT max(batch_id) FROM _cdc.batches WHERE recorded_at <= {at}")
    # What dimensions keep of the time before the cutoff includes whatever came late.
    late = (
        session.value(f"SELECT max(_batch_id) FROM {t} WHERE _valid_from <= {at}") for t in (table.live, table.ended)
    )
    moved = (cutoff, BEGINNING if ended is None else ended, max(filter(None, [closed, then, *late]), default=0))
    new = Horizon(*map(max, of(session, table.target), moved))
    row = literal(table.target), timestamp(new.cutoff), timestamp(new.complete_from), str(new.batch_id)
    session.run(f"DELETE FROM _cdc.pruned WHERE target = {literal(table.target)}")
    session.run(f"INSERT INTO _cdc.pruned VALUES ({', '.join(row)})")
    return session.run(f"DELETE FROM {table.ended} WHERE {outdated(cutoff)}")
