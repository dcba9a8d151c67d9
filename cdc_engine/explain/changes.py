"""The changes of a staged table between two moments, found by comparing the two timelines of each key."""

from collections.abc import Sequence

from cdc_engine.changes import Column
from cdc_engine.explain.moments import Moment
from cdc_engine.explain.timelines import PAIR, SIGN, valid_time
from cdc_engine.explain.tracer import Reached, by_table
from cdc_engine.sql import agree, as_json, exact, listed, literal, refs, same_key, same_values, union_all
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform.compiler.inputs import no_rows
from cdc_engine.warehouse.adapter import Session

COLUMNS = (
    *(Column(name, "VARCHAR") for name in ("table", "key", "change", "old", "new")),
    Column("valid_time", "TIMESTAMPTZ"),
    Column("batch_id", "BIGINT"),
    Column("recorded_at", "TIMESTAMPTZ"),
    Column("position", "VARCHAR"),
)


def changes_behind(session: Session, reached: Sequence[Reached], old: Moment, new: Moment) -> str:
    """A table of `COLUMNS`."""
    queries = [no_rows(COLUMNS)]
    for table, own in by_table(reached):
        events = (_keyed if table.schema.key else _keyless)(session, table, own, old, new)
        target = literal(table.target)
        # Nothing is left of a deleted row to hold a position, so its batch has to say where the delete was.
        queries.append(f"""
            SELECT {target}, e._cdc_key, e._cdc_change, e._cdc_old, e._cdc_new, e._cdc_time, e._cdc_batch,
                b.recorded_at, coalesce(e._cdc_position, f.name, b."position")
            FROM ({events}) AS e
            LEFT JOIN (FROM _cdc.batches WHERE target = {target}) AS b ON b.batch_id = e._cdc_batch
            LEFT JOIN (
                SELECT batch_id, min(name) AS name FROM _cdc.files WHERE target = {target} GROUP BY batch_id
            ) AS f ON f.batch_id = e._cdc_batch
        """)
    return session.scratch(union_all(queries))[0]


def _differing(found: Reached, by: Sequence[Column]) -> str:
    """The values of `by` in the rows that are not at both moments alike."""
    alike = ", ".join([*exact(found.scan.columns), PAIR])
    return f"SELECT DISTINCT {listed(by)} FROM {found.rows} GROUP BY {alike} HAVING sum({SIGN}) <> 0"


def _keyed(session: Session, table: StagedTable, reached: Sequence[Reached], old: Moment, new: Moment) -> str:
    key = listed(table.key)
    wanted = [session.scratch(_keys(table, found, old))[0] for found in reached]
    keys, _ = session.scratch(" UNION ".join(f"SELECT {key} FROM {each}" for each in wanted))

    def versions(query: str) -> str:
        return f"SELECT * FROM ({query}) AS v SEMI JOIN {keys} AS k ON {same_key(table.key, 'v', 'k')}"

    was, _ = session.scratch(versions(old.believed(table)))
    known, _ = session.scratch(versions(new.history(table)))
    # A correction stores a version again with another end, which is no news of that version.
    first = f"min(CASE WHEN _batch_id > {old.known.id} THEN _batch_id END)"
    now, _ = session.scratch(f"""
        SELECT * REPLACE (
            coalesce({first} OVER (PARTITION BY {", ".join(exact(table.columns))}, _valid_from), _batch_id) AS _batch_id
        ) FROM {known} QUALIFY _recorded_to IS NULL
    """)
    turns = union_all(
        f"SELECT {key}, {time} AS _cdc_time, {side} AS _cdc_side FROM {timeline} WHERE {time} IS NOT NULL"
        for side, timeline in enumerate((was, now))
        for time in ("_valid_from", "_valid_to")
    )
    points, _ = session.scratch(f"""
        SELECT *, least(
            max(CASE WHEN _cdc_was THEN _cdc_time END) OVER w, max(CASE WHEN _cdc_is THEN _cdc_time END) OVER w
        ) AS _cdc_recent FROM (
            SELECT {key}, _cdc_time, min(_cdc_side) = 0 AS _cdc_was, max(_cdc_side) = 1 AS _cdc_is FROM ({turns})
            GROUP BY {key}, _cdc_time
        ) WINDOW w AS (PARTITION BY {key})
    """)
    retracted = f"""(
        SELECT {listed(table.key, "v")}, v._valid_from, max(b.batch_id) AS _cdc_batch FROM {known} AS v
        JOIN _cdc.batches AS b ON b.recorded_at = v._recorded_to GROUP BY {listed(table.key, "v")}, v._valid_from
    )"""
    bounds = " ".join(
        f"LEFT JOIN {each} AS w{number} ON {same_key(table.key, 'p', f'w{number}')}"
        for number, each in enumerate(wanted)
    )
    bears = " OR ".join(_bears(table, found, f"w{number}") for number, found in enumerate(reached))

    def events(which: str, before: str, after: str, change: str, batch: str, position: str) -> str:
        return f"""
            SELECT p._cdc_key, {change} AS _cdc_change, o._cdc_row AS _cdc_old, n._cdc_row AS _cdc_new, p._cdc_time,
                {batch} AS _cdc_batch, {position} AS _cdc_position
            FROM (SELECT *, {as_json(table.key)} AS _cdc_key FROM {points} WHERE {which}) AS p {bounds}
            LEFT JOIN {before} AND {same_key(table.key, "p", "o")}
            LEFT JOIN {after} AND {same_key(table.key, "p", "n")}
            LEFT JOIN {retracted} AS r ON r._valid_from = p._cdc_time AND {same_key(table.key, "p", "r")}
            WHERE {bears}
        """

    was, now = (f"(SELECT *, {as_json(table.columns)} AS _cdc_row FROM {timeline})" for timeline in (was, now))
    replaced, begun = f"{was} AS o ON o._valid_from = p._cdc_time", f"{now} AS n ON n._valid_from = p._cdc_time"
    spanning = f"{now} AS n ON n._valid_from < p._cdc_time AND (n._valid_to IS NULL OR n._valid_to > p._cdc_time)"
    ended = f"{now} AS o ON o._valid_to = p._cdc_time"
    kind = "CASE WHEN o._valid_from IS NULL THEN 'insert' WHEN n._valid_from IS NULL THEN 'delete' ELSE 'update' END"
    fresh = events("NOT _cdc_was", ended, begun, kind, "coalesce(n._batch_id, o._closed_batch_id)", "n._position")
    is_both, fix = "_cdc_was AND _cdc_is", "'correction'"
    restated = events(is_both, replaced, begun, fix, "coalesce(n._batch_id, r._cdc_batch)", "n._position")
    withdrawn = events("NOT _cdc_is", replaced, spanning, fix, "coalesce(r._cdc_batch, n._batch_id)", "NULL")
    return union_all([fresh, restated, withdrawn])


def _keys(table: StagedTable, found: Reached, old: Moment) -> str:
    """The keys that differ, each with the last instant at which it was reached, as a valid time."""
    key = listed(table.key)
    if found.rows is None:
        return f"SELECT DISTINCT {key}, 0 AS _cdc_last FROM ({old.touched_since(table)})"
    return f"""
        SELECT {key}, max({valid_time()}) AS _cdc_last FROM {found.rows} AS v
        SEMI JOIN ({_differing(found, table.key)}) AS d ON {same_key(table.key, "v", "d")} GROUP BY {key}
    """


def _bears(table: StagedTable, found: Reached, keys: str) -> str:
    """Whether the step from version `o` to version `n`, at point `p`, is one of those that were reached."""
    is_plain = found.scan.input.has_timeline
    conditions = [f"{keys}._cdc_last IS NOT NULL"]
    conditions.append(f"NOT ({same_values(found.scan.columns if is_plain else table.columns, 'o', 'n')})")
    time = "epoch_us(p._cdc_time)"
    if found.rows and is_plain and found.until is None:
        # A correction of an earlier period does not show in a key's last row.
        conditions.append("p._cdc_time >= p._cdc_recent")
    elif found.rows and is_plain:
        ends_one = f"epoch_us(o._valid_from) <= {keys}._cdc_last AND {time} <= {found.until}"
        conditions.append(f"({time} <= {keys}._cdc_last OR ({ends_one}))")
    return f"({' AND '.join(conditions)})"


def _keyless(session: Session, table: StagedTable, reached: Sequence[Reached], old: Moment, new: Moment) -> str:
    """Rows without a key only come and go."""
    columns, conditions = listed(table.columns), []
    for found in reached:
        used = [column for column in found.scan.columns if column in table.columns]
        if found.rows is None or not used:
            conditions.append("TRUE")
        else:
            values, _ = session.scratch(_differing(found, used))
            conditions.append(f"EXISTS (SELECT 1 FROM {values} AS d WHERE {agree(refs(used, 'd'), refs(used, 'e'))})")
    turns = union_all(
        f"""SELECT {columns}, {time} AS _cdc_time, {sign * weight} AS _cdc_sign, {batch} AS _cdc_batch,
            {position} AS _cdc_position FROM ({moment.believed(table)}) WHERE {time} IS NOT NULL"""
        for moment, weight in ((old, -1), (new, 1))
        for time, sign, batch, position in (
            ("_valid_from", 1, "_batch_id", "_position"),
            ("_valid_to", -1, "_closed_batch_id", "CAST(NULL AS VARCHAR)"),
        )
    )
    net, _ = session.scratch(f"""
        SELECT {columns}, _cdc_time, CAST(sum(_cdc_sign) AS BIGINT) AS _cdc_copies, max(_cdc_batch) AS _cdc_batch,
            max(_cdc_position) AS _cdc_position
        FROM ({turns}) AS t GROUP BY {", ".join(exact(table.columns))}, _cdc_time HAVING sum(_cdc_sign) <> 0
    """)
    row = as_json(table.columns)
    return f"""
        SELECT CAST(NULL AS VARCHAR) AS _cdc_key,
            CASE WHEN _cdc_copies > 0 THEN 'insert' ELSE 'delete' END AS _cdc_change,
            CASE WHEN _cdc_copies < 0 THEN {row} END AS _cdc_old, CASE WHEN _cdc_copies > 0 THEN {row} END AS _cdc_new,
            _cdc_time, _cdc_batch, CASE WHEN _cdc_copies > 0 THEN _cdc_position END AS _cdc_position,
            unnest(range(abs(_cdc_copies))) AS _cdc_copy
        FROM {net} AS e WHERE {" OR ".join(conditions)}
    """
