"""`cdc query`: formats, the two time axes, and what it refuses."""

import csv
import io
import json
import subprocess
from datetime import timedelta
from decimal import Decimal

import pytest

from cdc_engine import ConfigError, QueryError
from tests.support import warehouses
from tests.support.checks import is_streaming, replicating
from tests.support.projects import CDC, eventually, rows

# An expression, how it reads as text, and what it is in JSON.
VALUES = [
    ("9223372036854775807", "9223372036854775807", 9223372036854775807),
    ("sum(2)", "2", 2),
    ("-12345678901234567890.10", "-12345678901234567890.10", Decimal("-12345678901234567890.10")),
    ("0.5::decimal(3,3)", ".500", Decimal("0.5")),
    ("0.1::float", "0.1", Decimal("0.1")),
    ("'nan'::double", "nan", "nan"),
    ("true", "true", True),
    ("'é\"x,y'", 'é"x,y', 'é"x,y'),
    (r"'\xFF'::blob", r"\xFF", r"\xFF"),
    ("date 'infinity'", "infinity", "infinity"),
    ("timestamp '12345-01-01'", "12345-01-01 00:00:00", "12345-01-01 00:00:00"),
    ("timestamptz '2024-01-01 00:00+00'", "2024-01-01 09:00:00+09", "2024-01-01 09:00:00+09"),
    ("time '24:00'", "24:00:00", "24:00:00"),
    ("interval '1 month 2 days'", "1 month 2 days", "1 month 2 days"),
    ("uuid 'ffffffff-ffff-ffff-ffff-fffffffffffe'", *["ffffffff-ffff-ffff-ffff-fffffffffffe"] * 2),
    ("[1, null]", "[1, NULL]", [1, None]),
    ("['inf'::double]", "[inf]", ["Infinity"]),
]
# PostgreSQL refuses a STRUCT.
VALUES += [("{'a': 1}", "{'a': 1}", {"a": 1})] * (warehouses.KIND == "duckdb")
EVERY_TYPE = "select " + ", ".join(f"{expression} as c{n}" for n, (expression, _, _) in enumerate(VALUES))


@pytest.fixture
def pipeline(source):
    source.sql("create table t (id int primary key, v text); insert into t values (1, 'a')")
    models = {"copy": {"kind": "table", "key": "id", "sql": "select id, v from shop.t"}}
    pipeline = source.project(timezone="Asia/Tokyo", models=models)
    pipeline.snapshot()
    return pipeline


def printed(source, *arguments):
    done = source.cdc("query", *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.slow
def test_every_format_prints_every_type(source, pipeline):
    texts = [text for _, text, _ in VALUES]
    assert list(csv.reader(io.StringIO(printed(source, EVERY_TYPE, "--format", "csv"))))[1] == texts
    assert printed(source, EVERY_TYPE).splitlines()[2].split() == " ".join(texts).split()
    (found,) = json.loads(printed(source, EVERY_TYPE, "--format", "json"), parse_float=Decimal)
    assert list(found.values()) == [value for _, _, value in VALUES]


@pytest.mark.slow
def test_null_empty_and_repeated_names_stay_distinct(source, pipeline):
    query = "select null as a, '' as a, chr(10) as \"b,\""
    assert printed(source, query, "--format", "csv") == 'a,a,"b,"\n,"","\n"\n'
    assert json.loads(printed(source, query, "--format", "json")) == [{"a": None, "a_1": "", "b,": "\n"}]
    assert printed(source, query).splitlines()[2].split() == ["NULL", "\\n"]
    assert printed(source, "from shop.t where false", "--format", "json") == "[]\n"


def test_the_past_is_read_by_valid_time_and_by_what_was_known(source, pipeline):
    source.sql("update t set v = 'b'")
    pipeline.run(once=True)
    ((changed, recorded),) = rows(pipeline, "select _valid_from, _recorded_from from shop_history.t where v = 'b'")
    tick = timedelta(microseconds=1)
    for moments, value in [
        ({"as_of": changed}, "b"),
        ({"as_of": changed - tick}, "a"),
        ({"as_of": changed.replace(tzinfo=None) - tick}, "a"),
        ({"known_at": recorded}, "b"),
        ({"known_at": recorded - tick}, "a"),
        ({"as_of": changed, "known_at": 1}, "a"),
    ]:
        for query in (
            "select v from shop.t",
            "select shop.t.v from shop.t",
            'with t as (from "SHOP".T) select v from t',
            "select v from warehouse.shop.t",
        ):
            assert rows(pipeline, query, **moments) == [(value,)]
    assert (
        printed(source, "select v from shop.t", "--as-of", "2000-01-01", "--known-at", "2", "--format", "csv")
        == "v\na\n"
    )


def test_a_question_about_the_past_is_never_answered_for_the_present(pipeline):
    with pytest.raises(QueryError, match="is a model"):
        pipeline.query("from star.copy", as_of="2000-01-01")
    for moments in ({"as_of": "yesterday"}, {"known_at": 99}, {"known_at": "2000-01-01"}):
        with pytest.raises(ConfigError):
            pipeline.query("from shop.t", **moments)


def test_a_query_cannot_write_and_its_errors_are_the_same_beside_a_replicator(source, pipeline):
    def refusals():
        statements = [
            "delete from star.copy",
            "select 1; drop view shop.t",
            "commit; create table x (a int)",
            f"copy shop.t to '{source.folder}/out.csv'",
            "",
            "select nope from shop.t",
            "select '\udcff'",
            "select v::int from shop.t",
        ]
        found = []
        for statement in statements:
            with pytest.raises(QueryError) as refusal:
                pipeline.query(statement)
            found.append(str(refusal.value))
        return found

    alone = refusals()
    with replicating(pipeline):
        eventually(lambda: is_streaming(source))
        assert refusals() == alone
        assert printed(source, "from star.copy join shop.t using (id, v)", "--format", "csv") == "id,v\n1,a\n"


def test_a_closed_pipe_ends_the_output_quietly(source, pipeline):
    for query in ("select 1", "from range(100000)"):
        command = [*CDC, "query", query, "--format", "csv"]
        with subprocess.Popen(command, cwd=source.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            process.stdout.close()
            assert process.stderr.read() == b""


def test_a_name_without_its_schema_is_pointed_to(source):
    source.sql("create table orders (id int primary key)")
    source.project().snapshot()
    assert "Did you mean `shop.orders`?" in source.cdc("query", "from orders").stderr
