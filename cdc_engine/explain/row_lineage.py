"""The source versions that some rows of a model are made of."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from cdc_engine.changes import Column
from cdc_engine.errors import ConfigError, QueryError
from cdc_engine.explain.attempts import Attempts
from cdc_engine.explain.catalog import Catalog, Subject
from cdc_engine.explain.keys import Key, exactly, key_values
from cdc_engine.explain.moments import Moment
from cdc_engine.explain.outline import is_float
from cdc_engine.explain.past import pasts
from cdc_engine.explain.timelines import holds_at
from cdc_engine.explain.tracer import Reached, Tracer, by_table, projected
from cdc_engine.sql import agree, as_json, listed, literal, quote, refs, typed, union_all
from cdc_engine.staging import past
from cdc_engine.staging.tables import StagedTable
from cdc_engine.transform.compiler.expressions import AT
from cdc_engine.transform.compiler.inputs import no_rows

_COLUMNS = (
    *(Column(name, "VARCHAR") for name in ("table", "key", "row")),
    *(Column(name, "TIMESTAMPTZ") for name in ("valid_from", "valid_to")),
    Column("batch_id", "BIGINT"),
    Column("recorded_at", "TIMESTAMPTZ"),
    Column("position", "VARCHAR"),
)


@dataclass(frozen=True)
class RowLineage:
    subject: str
    count: int
    """How many of its rows have the key."""
    sources: dict[str, int]
    """How many versions of each staged table are behind the rows."""
    notes: list[str]
    rows: pa.Table
    versions: pa.Table


def row_lineage(catalog: Catalog, attempts: Attempts, name: str, key: Key, limit: int | None) -> RowLineage:
    session, (subject, column) = catalog.session, catalog.with_column(name)
    # A model that lags has the rows of its own last batch.
    record = catalog.records.get(subject.model.name) if subject.model else None
    is_behind = record and record.built and 0 < record.batch_id < catalog.latest.id
    moment = Moment(past.batch_by_id(session, record.batch_id) if record and is_behind else catalog.latest)
    tracer = Tracer(catalog, pasts(catalog, [moment], subject.select.inputs, attempts), attempts.is_lenient)
    own = subject.model.key if subject.model and subject.model.spec.kind == "dimension" else subject.key or ()
    values = key_values(subject.name, subject.columns, own, key)
    condition = " AND ".join(_is_equal(catalog, part, value) for part, value in values.items())
    query = f"SELECT * FROM ({tracer.sides[0].sql(subject.select.present)}) WHERE {condition}"
    rows, count = session.scratch(query)

    if table := None if subject.model else subject.select.inputs[0].staged:
        queries = [_shown(table, [f"SELECT * FROM ({moment.believed(table)}) WHERE {condition}"])]
    else:
        by = subject.key or [part for part in values if not is_float(part.type)]
        columns = [own for own in subject.columns if column in (None, own) or own in by]
        queries = _trace(tracer, attempts, subject, columns, by, rows)
    versions, sources = session.scratch(union_all([no_rows(_COLUMNS), *queries]))
    if not count and not sources:
        described = ", ".join(f"{part.name} = {value}" for part, value in values.items())
        remedy = "If a check refused it, `cdc rejects` lists it. If it is gone, `cdc diff` tells why."
        raise QueryError(f"{subject.name} has no row with {described}.", remedy)
    first = "" if limit is None else f"LIMIT {limit}"
    return RowLineage(
        f"{subject.name}.{column.name}" if column else subject.name,
        count,
        dict(session.rows(f'SELECT "table", count(*) FROM {versions} GROUP BY 1 ORDER BY 1')),
        catalog.notes,
        session.read(f"SELECT {typed(subject.columns)} FROM {rows} ORDER BY {listed(subject.key or values)} {first}"),
        session.read(f"""
            SELECT {typed(_COLUMNS)} FROM (
                SELECT *, row_number() OVER (PARTITION BY "table" ORDER BY length("key"), "key", valid_from, "row")
                    AS place
                FROM {versions} ORDER BY place, "table" {first}
            ) ORDER BY "table", place
        """),
    )


def _trace(
    tracer: Tracer, attempts: Attempts, subject: Subject, columns: list[Column], by: Sequence[Column], rows: str
) -> list[str]:
    """For each staged table, a query for its versions behind these columns of `rows`."""
    if not attempts.can_trace:
        raise QueryError(f"The rows of {subject.name} cannot be traced.", "Leave out --key to see its source columns.")
    with attempts.tracing():
        reached = list(tracer.rows(subject.name, projected(subject.select, refs(columns)), columns, by, rows))
    moment = tracer.sides[0].moment
    return [_shown(table, [_versions(moment, table, each) for each in own]) for table, own in by_table(reached)]


def _is_equal(catalog: Catalog, column: Column, text: str) -> str:
    name, is_null = quote(column.name), text.upper() == "NULL"
    if column.type == "VARCHAR":
        return f"({name} = {literal(text)}{f' OR {name} IS NULL' * is_null})"
    if is_null:
        return f"{name} IS NULL"
    value = catalog.scrap.value(f"SELECT CAST({exactly(literal(text), column.type)} AS VARCHAR)")
    if value is None:
        raise ConfigError(f"`{text}` cannot be a value of {column.name}, which is {column.type}.", "Correct --key.")
    return f"{name} = CAST({literal(value)} AS {column.type})"


def _versions(moment: Moment, table: StagedTable, found: Reached) -> str:
    scan = found.scan
    if found.rows is None:
        return moment.believed(table)
    by = table.key if table.schema.key and scan.input.has_timeline else scan.columns
    same = agree(refs(by, "v"), refs(by, "r"), "=" if by == table.key else "IS NOT DISTINCT FROM")
    if not scan.input.has_timeline:
        return f"SELECT * FROM ({moment.history(table)}) AS v SEMI JOIN {found.rows} AS r ON {same}"
    when = "_valid_to IS NULL" if found.until is None else holds_at(f"r.{AT}")
    return f"SELECT * FROM ({moment.believed(table)}) AS v SEMI JOIN {found.rows} AS r ON {same} AND {when}"


def _shown(table: StagedTable, queries: Sequence[str]) -> str:
    key = as_json(table.key) if table.schema.key else "NULL"
    values = f"{key}, {as_json(table.columns)}, _valid_from, _valid_to, _batch_id, _recorded_from, _position"
    # Equal rows of a table without a key each count, but a row that is reached by two ways counts once.
    copy = "1" if table.schema.key else f"row_number() OVER (PARTITION BY {listed(table.history_columns)})"
    distinct = " UNION ".join(f"SELECT *, {copy} AS _cdc_copy FROM ({query})" for query in queries)
    return f"SELECT {literal(table.target)}, {values} FROM ({distinct})"
