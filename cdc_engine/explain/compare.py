"""The rows of a subject that differ between two moments, as multisets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.errors import ConfigError
from cdc_engine.explain.catalog import Catalog, Subject
from cdc_engine.explain.outline import Outline, aggregates, is_float
from cdc_engine.explain.past import Past
from cdc_engine.sql import agree, exact, listed, quote, refs, same_key, same_values, typed
from cdc_engine.transform.verify import FLOAT_TOLERANCE

_NUMBERS = ("INT", "DECIMAL", "FLOAT", "DOUBLE")


@dataclass(frozen=True)
class Comparison:
    rows: str
    """A table of `change`, `copies`, and the subject's columns as `o0`, `o1`… before and `n0`, `n1`… after."""
    key: tuple[Column, ...] | None


def compare(catalog: Catalog, subject: Subject, sides: Sequence[Past], key: tuple[Column, ...] | None) -> Comparison:
    session, columns = catalog.session, subject.columns
    queries = [f"SELECT {typed(columns)} FROM ({query}) AS q({listed(columns)})" for query in _queries(subject, sides)]
    if queries[0] == queries[1]:
        queries = [f"{query} WHERE FALSE" for query in queries]
    tables = [f"({query})" for query in queries]
    if key is not None or subject.key is None:
        tables = [session.scratch(query)[0] for query in queries]
        key = _choose_key(catalog, subject, tables, key)
    else:
        key = subject.key
    net, _ = session.scratch(f"""
        SELECT {listed(columns)}, CAST(sum(_cdc_sign) AS BIGINT) AS _cdc_copies
        FROM (SELECT *, -1 AS _cdc_sign FROM {tables[0]} UNION ALL SELECT *, 1 FROM {tables[1]}) AS t
        GROUP BY {", ".join(exact(columns, "t"))} HAVING sum(_cdc_sign) <> 0
    """)
    went, came = (f"(SELECT * FROM {net} WHERE _cdc_copies {sign} 0)" for sign in "<>")
    same = "FALSE" if key is None else agree(refs(key, "o"), refs(key, "n"))

    def select(change: str, *shown: str) -> str:
        values = (
            f"{f'{side}.{quote(column.name)}' if side in shown else f'CAST(NULL AS {column.type})'} AS {side}{index}"
            for side in "on"
            for index, column in enumerate(columns)
        )
        return f"SELECT '{change}' AS change, abs({shown[0]}._cdc_copies) AS copies, {', '.join(values)}"

    pairs, is_noise = f"FROM {went} AS o JOIN {came} AS n ON {same}", _is_noise(catalog, subject)
    if is_noise != "FALSE" and (count := session.value(f"SELECT count(*) {pairs} WHERE {is_noise}")):
        catalog.note(f"Rows that differ only by the rounding of added floats are left out: {count:,}.")
    rows, _ = session.scratch(f"""
        {select("changed", "o", "n")} {pairs} WHERE ({is_noise}) IS NOT TRUE
        UNION ALL {select("removed", "o")} FROM {went} AS o ANTI JOIN {came} AS n ON {same}
        UNION ALL {select("added", "n")} FROM {came} AS n ANTI JOIN {went} AS o ON {same}
    """)
    return Comparison(rows, key)


def _queries(subject: Subject, sides: Sequence[Past]) -> list[str]:
    queries = [side.sql(subject.select.present) for side in sides]
    table = subject.select.inputs[0].staged if subject.key and not subject.model else None
    if not table or queries[0] == queries[1]:
        return queries
    # Of a staged table, only the keys that were touched since can differ.
    touched = f"(SELECT {listed(table.key)} FROM ({sides[0].moment.touched_since(table)}))"
    return [f"FROM ({query}) AS v SEMI JOIN {touched} AS k ON {same_key(table.key, 'v', 'k')}" for query in queries]


def _choose_key(
    catalog: Catalog, subject: Subject, tables: Sequence[str], given: tuple[Column, ...] | None
) -> tuple[Column, ...] | None:
    def is_unique(key: Sequence[Column]) -> bool:
        groups = f"GROUP BY {listed(key)}" if key else ""
        twins = (f"SELECT count(*) FROM {table} {groups} HAVING count(*) > 1 LIMIT 1" for table in tables)
        return not any(map(catalog.session.rows, twins))

    if given is None:
        return next(filter(is_unique, _likely_keys(catalog, subject)), None)
    if not is_unique(given):
        raise ConfigError(
            f"Several rows of {subject.name} have the same {', '.join(part.name for part in given)}.",
            "Give --key columns that tell the rows apart, or leave it out.",
        )
    return given


def _likely_keys(catalog: Catalog, subject: Subject) -> Iterator[tuple[Column, ...]]:
    outline = Outline(subject.select.inputs, catalog.describe, catalog.identity)
    relation = outline.of(subject.select, subject.columns)
    for names in outline.keys(relation, likely=True):
        yield tuple(column for column, name in zip(subject.columns, relation.names, strict=False) if name in names)
    # A report's numbers are mostly its measures, and a grand total is the same row whatever it says.
    if (tree := subject.select.tree).find(exp.AggFunc):
        yield ()
        if tree.args.get("group") and len(tree.selects) == len(subject.columns):
            yield tuple(c for c, output in zip(subject.columns, tree.selects, strict=True) if not aggregates(output))
        yield tuple(c for c in subject.columns if c.type == "INTERVAL" or not any(n in c.type for n in _NUMBERS))


def _is_noise(catalog: Catalog, subject: Subject) -> str:
    """A condition that rows `o` and `n` differ only as two sums of the same floats can."""
    selects = [subject.select, *(model.select for model in catalog.needed(subject.select.inputs))]
    if not any(is_float(c.type) for c in subject.columns) or not any(s.tree.find(exp.AggFunc) for s in selects):
        return "FALSE"
    tests = []
    for column in subject.columns:
        test, name = same_values([column], "o", "n"), quote(column.name)
        if tolerance := FLOAT_TOLERANCE.get(column.type):
            test = f"({test} OR (isfinite(n.{name}) AND abs(o.{name} - n.{name}) <= {tolerance} * abs(n.{name})))"
        tests.append(test)
    return " AND ".join(tests)
