"""Says through which stretch of valid time each member of a dimension has to be followed, and at which instants.

A query for spans selects the natural key, `SINCE` and `UNTIL`, which are inclusive and in microseconds.
"""

from collections.abc import Sequence

from cdc_engine.explain.past import Past
from cdc_engine.explain.timelines import SIDE, instant
from cdc_engine.sql import BEGINNING, agree, listed, quote, refs, same_key, union_all
from cdc_engine.transform.compiler.expressions import AT
from cdc_engine.transform.compiler.model import Model, Reference
from cdc_engine.transform.compiler.relations import Expressions, Relation, scans
from cdc_engine.transform.incremental.affected import affected
from cdc_engine.transform.incremental.history import ValidTime, earliest_change
from cdc_engine.transform.incremental.steps import Steps
from cdc_engine.transform.kinds.dimension import FIRST_START, states_table
from cdc_engine.transform.kinds.states import STATE, State
from cdc_engine.warehouse.adapter import Session

SINCE, UNTIL = "_cdc_since", "_cdc_until"
_FOREVER = 2**61


def lifelong(dimension: Model, members: str) -> str:
    return f"SELECT {listed(dimension.key)}, {BEGINNING} AS {SINCE}, {_FOREVER} AS {UNTIL} FROM {members}"


def of_stuck(dimension: Model, members: str, sides: Sequence[Past]) -> str:
    """For those of `members` that are gone at some moment, or have had a row rejected."""
    key = listed(dimension.key)
    stuck = f"""
        SELECT {key} FROM {dimension.table} WHERE is_deleted AND is_current
        UNION SELECT {key} FROM {states_table(dimension.name)} WHERE {STATE.name} = {State.REJECTED}
    """
    anywhere = union_all(side.sql(stuck) for side in sides)
    return lifelong(dimension, f"{members} AS m SEMI JOIN ({anywhere}) AS s ON {same_key(dimension.key, 'm', 's')}")


def of_versions(dimension: Model, versions: str, *, with_ends: bool) -> str:
    """All but a version's end is settled when it opens."""
    until = f"coalesce(epoch_us(valid_to), {_FOREVER})" if with_ends else "epoch_us(valid_from)"
    return f"SELECT {listed(dimension.key)}, epoch_us(valid_from) AS {SINCE}, {until} AS {UNTIL} FROM {versions}"


def of_rekeyed(fact: Model, reference: Reference, dimension: Model, rows: str, sides: Sequence[Past]) -> str:
    """For the members whose history gave a fact's rows another key, or one that the other moment does not know."""
    role, surrogate = quote(reference.role.name), quote(dimension.surrogate.name)
    pairs = zip(refs(reference.by), dimension.key, strict=True)
    member = ", ".join(f"CAST({ref} AS {part.type}) AS {quote(part.name)}" for ref, part in pairs)
    time = f"epoch_us(CAST({quote(reference.at.name)} AS TIMESTAMPTZ))" if reference.at else "NULL"
    span = f"SELECT {member}, {BEGINNING} AS {SINCE}, coalesce({time}, {_FOREVER}) AS {UNTIL}"
    same = listed(dict.fromkeys([*fact.key, *reference.by, *filter(None, [reference.at])]))
    queries = [f"{span} FROM {rows} GROUP BY {same} HAVING min({role}) <> max({role})"]
    for number, other in enumerate(reversed(sides)):
        versions = other.sql(f"(SELECT {surrogate} FROM {dimension.table}) AS d")
        unknown = f"SELECT * FROM {rows} AS f ANTI JOIN {versions} ON f.{role} = d.{surrogate}"
        queries.append(f"{span} FROM ({unknown}) WHERE {SIDE} = {number}")
    return union_all(queries)


def instants(
    session: Session, sides: Sequence[Past], dimension: Model, spans: str, relation: Relation, key: Expressions
) -> list[str]:
    """Queries for the members of the table `spans`, each with the instants at which `relation` may change it."""
    start, member = _start(session, sides, relation), listed(dimension.key, "s")

    def within(time: str) -> str:
        # Two moments can differ in a version because of any earlier change. Alone, it ends before its last instant.
        return f"{time} <= {UNTIL}" if len(sides) == 2 else f"{time} >= {SINCE} AND {time} < {UNTIL}"

    queries = [f"SELECT {member}, {instant(str(start))} FROM {spans} AS s WHERE {within(str(start))}"]
    for side in sides:
        sandbox, time = side.sandbox.as_session, f"c.{AT} // 2"
        steps = Steps(sandbox, ValidTime(sandbox, scans(relation), max(start, FIRST_START)))
        if changes := affected(steps, relation, key):
            is_theirs = agree(refs(dimension.key, "s"), [f"c.{value}" for value in changes.values], "=")
            queries.append(f"""
                SELECT {member}, {instant(time)} FROM {spans} AS s JOIN {changes.table} AS c ON {is_theirs}
                WHERE {within(time)}
            """)
    return queries


def _start(session: Session, sides: Sequence[Past], relation: Relation) -> int:
    """A valid time before which two moments agree on the relation's inputs."""
    inputs, first = [scan.input for scan in scans(relation)], sides[0].moment
    staged = [input_.staged for input_ in inputs if input_.staged and input_.has_timeline]
    is_loaded_later = any(table.first_load and table.first_load.batch_id > first.known.id for table in staged)
    if len(sides) == 1 or len(staged) < len(inputs) or is_loaded_later:
        return BEGINNING
    start = earliest_change(session, staged, first.known.id) if first.as_of is None else first.as_of
    return max(first.known.recorded_at if start is None else start, BEGINNING)
