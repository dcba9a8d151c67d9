"""Dimensions: each member's versions, derived from the states that it passed through.

A change at valid time T drops every state from T on and evaluates them again, so a late change gives what a
rebuild would. A member's states are read back from its versions, or from a private table if those hide any.
"""

from cdc_engine.sql import (
    BEGINNING,
    agree,
    declared,
    listed,
    matching,
    quote,
    refs,
    same_as_previous,
    same_key,
    same_values,
    timestamp,
)
from cdc_engine.transform.compiler.expressions import AT
from cdc_engine.transform.compiler.model import UNKNOWN_KEY, Model, Select
from cdc_engine.transform.incremental.steps import never_null
from cdc_engine.transform.kinds import frozen, members, states
from cdc_engine.transform.kinds.star import Star
from cdc_engine.transform.kinds.states import INSTANT, STATE, State

FIRST_START = BEGINNING + 1
"""Where a build starts unless history was pruned: the members of a first load have their first state just before."""


def states_table(name: str) -> str:
    return quote("_cdc_states", name)


def build(star: Star, model: Model, select: Select, *, stepwise: bool) -> None:
    session, stored = star.session, states_table(model.name)
    start = frozen.first_start(session, model)
    found = states.evaluate(star, model, select, start, None, stepwise=stepwise)
    assert found is not None
    found = frozen.before(session, model, found, start)
    session.run("CREATE SCHEMA IF NOT EXISTS _cdc_states")
    session.run(f"CREATE OR REPLACE TABLE {stored} ({declared((*model.columns, INSTANT, STATE))})")
    members.create_key_map(star, model)
    versions = members.with_surrogates(star, model, _versions(model, found))
    star.create(model, f"({members.unknown_member(model)}) UNION ALL BY NAME FROM {versions}")
    _store_states(star, model, found, model.table)


def update(star: Star, model: Model, select: Select, start: int, *, stepwise: bool) -> None:
    """Absorb changes whose earliest valid time is `start`."""
    session, stored, key = star.session, states_table(model.name), listed(model.key)
    rewound, _ = session.scratch(f"""
        SELECT {key} FROM {stored} WHERE {AT} >= {2 * start - 1}
        UNION SELECT {key} FROM {model.table} WHERE valid_from >= {timestamp(start)}
    """)
    if not (found := states.evaluate(star, model, select, start, rewound, stepwise=stepwise)):
        return
    same_member = matching(refs(model.key, "s"), refs(model.key, "t"), never_null(session, found, refs(model.key)))
    held, _ = session.scratch(f"FROM {model.table} AS s SEMI JOIN {found} AS t ON {same_key(model.key, 's', 't')}")
    private, _ = session.scratch(f"FROM {stored} AS s SEMI JOIN {found} AS t ON {same_member}")
    session.run(f"DELETE FROM {stored} AS s USING {private} AS t WHERE {same_member}")
    earlier = _states(model, private, held, same_member)
    history = f"(FROM ({earlier}) WHERE {AT} < {2 * start - 1} UNION ALL FROM {found})"

    new = members.with_surrogates(star, model, _versions(model, history), held)
    _store_states(star, model, history, new)
    surrogate = quote(model.surrogate.name)
    # A placeholder stays until its member arrives, and then hands it its key.
    old = f"{held} WHERE NOT is_inferred OR {surrogate} IN (SELECT {surrogate} FROM {new})"
    star.merge(model.name, model.table, model.stored, [model.surrogate], old, new)


def all_states(model: Model) -> str:
    versions = f"(FROM {model.table} WHERE {quote(model.surrogate.name)} <> {UNKNOWN_KEY})"
    return _states(model, states_table(model.name), versions, same_key(model.key, "s", "t"))


def _states(model: Model, private: str, versions: str, same_member: str) -> str:
    return f"FROM {private} UNION ALL FROM ({_shown(model, versions)}) AS s ANTI JOIN {private} AS t ON {same_member}"


def _shown(model: Model, versions: str) -> str:
    """The states that the versions stand for, if nothing else happened to their members."""
    return f"""
        SELECT {listed(model.columns)}, greatest(2 * epoch_us(valid_from), {2 * FIRST_START - 1}) AS {AT},
            CAST(if(is_deleted, {State.ABSENT}, {State.PRESENT}) AS {STATE.type}) AS {STATE.name}
        FROM {versions} WHERE NOT is_inferred
    """


def _store_states(star: Star, model: Model, history: str, versions: str) -> None:
    """Keep all states of each member whose versions hide one: an arrival, a reject or an overwritten value."""
    # A version has its tracked values from the state that opens it, so they need no comparing.
    compared = [column for column in (*model.columns, INSTANT, STATE) if column not in model.tracked]
    hidden, count = star.session.scratch(f"""
        SELECT {listed(model.key)} FROM {history} AS s
        ANTI JOIN ({_shown(model, versions)}) AS v ON {same_values(compared, "s", "v")}
    """)
    if count:
        theirs = f"FROM {history} AS s SEMI JOIN {hidden} AS h ON {agree(refs(model.key, 's'), refs(model.key, 'h'))}"
        star.session.run(f"INSERT INTO {states_table(model.name)} {_essential(model, theirs)}")


def _in_order(model: Model) -> str:
    return f"WINDOW w AS (PARTITION BY {listed(model.key)} ORDER BY {AT})"


def _essential(model: Model, query: str) -> str:
    """Without the states that only set type 1 columns which a later state overwrites."""
    watched = same_as_previous((*model.tracked, *model.previous, STATE), "w")
    return f"""
        SELECT * FROM ({query}) {_in_order(model)}
        QUALIFY NOT ({watched}) OR lead({STATE.name}) OVER w IS DISTINCT FROM {STATE.name}
    """


def _versions(model: Model, table: str) -> str:
    """A rejected state is passed over: the member stays as it last was."""
    key, in_order, is_present = listed(model.key), _in_order(model), f"{STATE.name} = {State.PRESENT}"
    accepted = f"(SELECT * FROM {table} WHERE {STATE.name} <> {State.REJECTED})"
    if model.tracked:
        kept_values = (
            f"CASE WHEN {is_present} THEN {ref} ELSE lag({ref}) OVER w END AS {ref}" for ref in refs(model.tracked)
        )
        openings = f"""
            SELECT {key}, {AT}, NOT ({is_present}) AS is_deleted, {", ".join(kept_values)} FROM {accepted} {in_order}
            QUALIFY {STATE.name} <> lag({STATE.name}, 1, {State.ABSENT}) OVER w
                OR ({is_present} AND NOT ({same_as_previous(model.tracked, "w")}))
        """
    else:
        openings = (
            f"SELECT {key}, 0 AS {AT}, NOT arg_max({is_present}, {AT}) AS is_deleted FROM {accepted} GROUP BY {key}"
        )

    versioned = (*model.key, *model.tracked)
    values = [f"{'o' if column in versioned else 'm'}.{quote(column.name)}" for column in model.columns]
    overwritten = ""
    if not model.tracked or model.previous or len(versioned) < len(model.columns):
        overwritten = f"JOIN ({_overwritten(model, table)}) AS m ON {same_key(model.key, 'o', 'm')}"
    previous = [f"m.{quote(f'previous_{column.name}')}" for column in model.previous]
    return f"""
        SELECT {", ".join(values + previous)}, o.valid_from, o.valid_to, o.valid_to IS NULL AS is_current,
            o.is_deleted, FALSE AS is_inferred
        FROM (
            SELECT *, make_timestamptz(lead({AT}) OVER w // 2) AS valid_to, CASE WHEN lag({AT}) OVER w IS NULL
                THEN {timestamp(BEGINNING)} ELSE make_timestamptz({AT} // 2) END AS valid_from
            FROM ({openings}) {in_order}
        ) AS o {overwritten}
    """


def _overwritten(model: Model, table: str) -> str:
    """Each member's last values, and for type 3 columns the value before the last change."""
    present = f"SELECT * FROM {table} WHERE {STATE.name} = {State.PRESENT}"
    values = [f"max({AT}) AS {AT}"]
    steps = []
    for index, column in enumerate(model.previous):
        changed = f"NOT ({same_as_previous([column], 'w')}) AS _cdc_changed_{index}"
        steps += [f"lag({quote(column.name)}) OVER w AS _cdc_before_{index}", changed]
        last_change = f"arg_max_null(_cdc_before_{index}, {AT}) FILTER (WHERE _cdc_changed_{index})"
        values.append(f"{last_change} AS {quote(f'previous_{column.name}')}")
    return f"""
        FROM ({present}) JOIN (
            SELECT {", ".join([listed(model.key), *values])}
            FROM (SELECT {", ".join(["*", *steps])} FROM ({present}) {_in_order(model)}) GROUP BY {listed(model.key)}
        ) USING ({listed(model.key)}, {AT})
    """
