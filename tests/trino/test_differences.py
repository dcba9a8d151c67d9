"""What Trino answers of the corpus's expressions, it answers as DuckDB does, but for the differences in the docs."""

import re
from contextlib import closing

from cdc_engine.config.project import Project
from cdc_engine.sql import declared
from cdc_engine.warehouse.embedded import DuckDBWarehouse
from tests.support import warehouses
from tests.warehouse.sql.test_differences import HERE, SECTIONS, ZONE, answer

STATED = {
    *("floor(i)::text", "0.5::decimal(3, 3)::text", "date_trunc('YEAR', d)::text", "json_array(f)::text"),
    *("(n / 3)::decimal(12, 2)", "(f % 1000)::decimal(10, 2)", "try_cast(f as decimal(6, 2))"),
    *("(i, g) = (7, 'a')", "(i, ok) <> (100, null)", "(i, ok) in ((7, true), (100, null))", "(i, g) not in ((7, 'a'))"),
    *("try(1 + w::int)", "try_cast(w as int)", "try_cast(w as decimal(3, 1))"),
    *("try_cast('1_000' as int)", "try_cast('1e3' as int)", "try_cast('0x1F' as int)"),
    *("regexp_replace(s, '[^[:alpha:]]', '', 'g')", "regexp_replace(s, 'l*', '-', 'g')"),
    *("'2024-01-01 00:00:00.1234567'::timestamp", "upper(s)", "date_trunc('minute', tz)"),
}
FURTHER = ("'infinity'", "try_cast(s as json) is null", "try_cast(i * 70 as tinyint)", "substring(s, -5)")


def expressions():
    """No source gives a list, so the column `l` is left out."""
    lines = (re.sub("^[!~] ", "", line) for name in SECTIONS.keys() - {"postgres"} for line in SECTIONS[name])
    parts = (part for line in lines if not line.startswith(("select ", "with ")) for part in line.split(" ; "))
    return sorted({*FURTHER, *(part for part in parts if not re.search(r"\bl\b(?!\*)", part))})


def test_trino_answers_as_duckdb_does_or_refuses(monkeypatch):
    with closing(DuckDBWarehouse(None, ZONE)) as embedded, closing(warehouses.empty(ZONE)) as lake:
        monkeypatch.setattr(Project, "server", warehouses.cluster().url)
        ours, theirs = embedded.session(), lake.session()
        ours.run((HERE / "rows.sql").read_text())
        ours.run("alter table s.t drop l")
        with theirs.transaction(), theirs.expose(ours.read("from s.t")) as rows:
            theirs.run(f"create table s.t ({declared(ours.describe('from s.t'))})")
            theirs.run(f"insert into s.t select * from {rows}")
        is_equal = {}
        for expression in expressions():
            sql = f"select {expression} from s.t order by id"
            wanted, found = (answer(session, "duckdb", sql) for session in (ours, theirs))
            if isinstance(wanted, list) and isinstance(found, list):
                is_equal[expression] = found == wanted
    assert {expression for expression, equal in is_equal.items() if not equal} == STATED
    assert len(is_equal) > 300
    assert is_equal.keys() >= set(FURTHER)
