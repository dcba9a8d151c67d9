"""Every query of the corpus gives on PostgreSQL just what it gives on DuckDB, or is refused."""

from contextlib import closing
from pathlib import Path
from uuid import uuid4

import pytest

from cdc_engine.config.project import Project
from cdc_engine.errors import QueryError
from cdc_engine.runtime.queries import prepared, stream_query
from cdc_engine.warehouse.embedded import DuckDBWarehouse
from cdc_engine.warehouse.pieces import joined
from cdc_engine.warehouse.postgres import PostgresWarehouse
from tests.support import warehouses

HERE, ZONE = Path(__file__).parent, "Europe/Oslo"


def sections():
    found = {}
    for line in (HERE / "corpus.txt").read_text().splitlines():
        if line.startswith("["):
            lines = found[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            lines.append(line)
    return found


SECTIONS = sections()


@pytest.fixture(scope="module")
def sessions():
    """The database sorts text for people, as most do, and unlike DuckDB."""
    name = f"w{uuid4().hex}"
    with warehouses.server().connect() as admin:
        has_icu = admin.info.server_version >= 150000
        admin.execute(f"create database {name} template template0" + " locale_provider icu icu_locale 'en'" * has_icu)
    with (
        closing(DuckDBWarehouse(None, ZONE)) as embedded,
        closing(PostgresWarehouse(warehouses.server().url(name), ZONE)) as server,
    ):
        server.claim([])
        both = embedded.session(), server.session()
        for session in both:
            session.run((HERE / "rows.sql").read_text())
        yield both


def answer(session, dialect, sql):
    project = Project.model_validate(
        {"name": "p", "dialect": dialect, "sources": {"s": {"url": "x://", "tables": "*"}}}
    )
    try:
        pieces, query = [], prepared(session, project, sql)
        with session.transaction(read_only=True):
            stream_query(session, project, query, None, None, pieces.append)
        table = joined(pieces)
    except QueryError as error:
        return f"refused: {error.problem}"
    # As text, in which NaN equals itself.
    return [
        (field.name, field.type, repr(column.to_pylist()))
        for field, column in zip(table.schema, table.columns, strict=True)
    ]


def differences(sessions, dialect, line):
    mark, text = (line[:2], line[2:]) if line.startswith(("! ", "~ ")) else ("", line)
    is_query, parts = text.startswith(("select ", "with ")), text.split(" ; ")
    if parts[1:] and mark:
        return [found for part in parts for found in differences(sessions, dialect, mark + part)]
    sql = text if is_query else f"select {', '.join(parts)} from s.t order by id"
    wanted, found = (answer(session, dialect, sql) for session in sessions)
    is_answered = isinstance(wanted, list), isinstance(found, list)
    if is_answered[1] != (mark == "! ") and (mark == "! " or (is_answered[0] and (found == wanted) != bool(mark))):
        return []
    if parts[1:]:
        return [each for part in parts for each in differences(sessions, dialect, part)] or [line]
    if all(is_answered) and not mark:
        wanted, found = [c for c in wanted if c not in found], [c for c in found if c not in wanted]
    return [f"{line}\n  DuckDB     {wanted}\n  PostgreSQL {found}"]


@pytest.mark.parametrize(
    "form",
    [
        "select l[{0}], s[-{0}], j->>{0}, round(n, {0}), i // {0}, d + interval {0} day from s.t order by id",
        "select id, g, i from s.t order by ok, {0} desc, 1 limit {0}",
        "select distinct on (ok, {0}) id > 3, g, i > 0, id from s.t order by id",
        "select n::decimal(12, {0}), f::float({0}0), regexp_extract(s, '(.)(.)(.{{{0}}})', {0}) from s.t order by id",
        "select /* it's */ j->>'$[{0}]', $$'$$, j->>'$.b.c[{0}]', {0}000000000 + 1 from s.t order by id",
    ],
)
def test_queries_that_differ_only_in_a_number_each_get_their_own_answer(sessions, form):
    for number in (1, 2, 3):
        assert not differences(sessions, "duckdb", form.format(number))


@pytest.mark.parametrize("section", SECTIONS)
def test_postgres_answers_as_duckdb_does_or_refuses(sessions, section):
    dialect = "postgres" if section == "postgres" else "duckdb"
    found = [each for line in SECTIONS[section] for each in differences(sessions, dialect, line)]
    if found:
        pytest.fail("\n".join(found), pytrace=False)
