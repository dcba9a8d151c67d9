"""Values arrive exactly and under native types. What PostgreSQL cannot hold goes to the rejects."""

import json
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from itertools import permutations

import pyarrow as pa
import pytest

from cdc_engine.warehouse.postgres import PostgresWarehouse, copying
from tests.postgres.test_types import CASES, ODD_SETTINGS
from tests.sqlite.source import COMPARED, STAMPED, SQLiteSource
from tests.support import warehouses
from tests.support.landing import Landing
from tests.support.mysql import only_mysql
from tests.support.projects import rows

WHOLE = [pa.int8(), pa.int16(), pa.int32(), pa.int64()]
EDGES = {
    pa.bool_(): [True, False],
    **{type_: [-(2 ** (type_.bit_width - 1)), 2 ** (type_.bit_width - 1) - 1] for type_ in WHOLE},
    **{type_: [0, 2**type_.bit_width - 1] for type_ in (pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64())},
    pa.float32(): [0.5, float("-inf")],
    pa.float64(): [5e-324, 1.7976931348623157e308, float("inf")],
    **{
        pa.decimal128(digits, scale): [
            Decimal(f"{whole}e-{scale}") for whole in (0, 1, -1, "9" * digits, "-" + "9" * digits)
        ]
        for digits, scale in ((1, 0), (1, 1), (4, 4), (5, 1), (9, 5), (38, 0), (38, 19), (38, 38))
    },
    **{type_: ["", "\\N", "é😀"] for type_ in (pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string()))},
    **{type_: [b"", b"\0\xff"] for type_ in (pa.binary(), pa.large_binary())},
    pa.binary(2): [b"\0\0"],
    pa.date32(): [date.min, date(1999, 12, 31), date.max],
    pa.time64("us"): [time.min, time.max],
    pa.time32("s"): [time(1, 2, 3)],
    pa.duration("us"): [timedelta(microseconds=-1), timedelta(hours=838)],
    pa.timestamp("us"): [datetime.min, datetime.max],
    pa.timestamp("s", "Asia/Kathmandu"): [datetime(1969, 12, 31, 23, tzinfo=UTC)],
    pa.null(): [],
}
AS_TEXT = {"numeric(65,30)", "char(3)", "timetz", "text[]", "mood", "int4range", "point", "bit(3)"}
STORED_AS = dict.fromkeys(AS_TEXT, "text") | {"oid": "int8", "json": "jsonb", "price": "numeric", "money": "numeric"}
SHOWN_AS = {"json": "v::jsonb::text", "numeric": "trim_scale(v)", "char(3)": "concat(v)", "money": "v::numeric::text"}
TYPE_OF = (
    "select atttypid::regtype::text from pg_attribute where attrelid = '{}'::regclass and attnum > 0 order by attnum"
)


def test_binary_copy_is_exact_at_the_edges_of_every_arrow_type(team, monkeypatch, subtests):
    monkeypatch.setattr(copying, "SLICE_ROWS", 3)
    with closing(PostgresWarehouse(team.url, "UTC")) as warehouse, closing(warehouse.session()) as session:
        for type_, edges in EDGES.items():
            values = [None, *edges, None, *edges]
            whole = pa.array(values, type_)
            for column in (pa.chunked_array([whole[:0], whole[1:], whole]), whole[:0], pa.nulls(2, type_)):
                data = pa.table({"v": column, "n": pa.array(range(len(column)), pa.int32())})
                with subtests.test(str(type_)), session.expose(data) as name:
                    assert [
                        value for (value,) in session.rows(f"SELECT v FROM {name} ORDER BY n")
                    ] == column.to_pylist()


@pytest.mark.slow
def test_every_postgres_type_is_exact_whatever_the_warehouse_s_settings(source, team, subtests):
    source.sql("create type mood as enum ('so so'); create domain price as numeric(5,2)")
    cases = {type_: [v for v in values if "\\u0000" not in v] for type_, (values, *_) in CASES.items()}
    with source.connect() as connection:
        for number, (type_, values) in enumerate(cases.items()):
            connection.execute(f"create table t{number} (v {type_}, id serial primary key)")
            connection.cursor().executemany(f"insert into t{number} values (%s)", [[v] for v in [*values, None]])
    for setting, value in (ODD_SETTINGS | {"default_transaction_read_only": "off"}).items():
        team.sql(f"alter role {team.engine} set {setting} = {value}")
    pipeline = team.project(source)
    pipeline.snapshot()
    source.sql("; ".join(f"insert into t{n} select v, id + 100 from t{n}" for n in range(len(cases))))
    pipeline.run(once=True)
    with source.connect() as theirs, team.connect() as ours:
        theirs.execute("set timezone = 'UTC'")
        for number, type_ in enumerate(cases):
            with subtests.test(type_):
                native = STORED_AS.get(type_, type_)
                assert ours.execute(f"select pg_typeof(v) = '{native}'::regtype from shop.t{number}").fetchone()[0]
                shown = SHOWN_AS.get(type_, "v::text")
                query = f"select {shown} from {{}}t{number} order by id"
                assert ours.execute(query.format("shop.")).fetchall() == theirs.execute(query.format("")).fetchall()
    assert not team.sql("table _cdc.rejects")


@pytest.mark.slow
def test_a_column_of_any_type_can_become_one_of_any_other(source, team):
    samples = {
        "int8": "1",
        "bool": "t",
        "jsonb": "1",
        "date": "2024-01-01",
        "bytea": "1",
        "interval": "1",
        "uuid": None,
    }
    pairs = list(enumerate(permutations(samples, 2)))
    source.sql(f"create table t (id int primary key, {', '.join(f'c{n} {old}' for n, (old, _) in pairs)})")
    source.sql(f"insert into t values (1{', %s' * len(pairs)})", [samples[old] for _, (old, _) in pairs])
    pipeline = team.project(source)
    pipeline.snapshot()
    source.sql(f"alter table t {', '.join(f'alter c{n} type {new} using null' for n, (_, new) in pairs)}")
    pipeline.run(once=True)
    assert team.sql(TYPE_OF.format("shop.t")) == source.sql(TYPE_OF.format("t"))
    assert team.sql("table shop.t") == source.sql("table t")


MYSQL = {
    "tinyint": ("-128", "smallint", "-128"),
    "tinyint unsigned": ("255", "smallint", "255"),
    "smallint unsigned": ("65535", "integer", "65535"),
    "int unsigned": ("4294967295", "bigint", "4294967295"),
    "bigint unsigned": (str(2**64 - 1), "numeric", str(2**64 - 1)),
    "bit(64)": (str(2**64 - 1), "numeric", str(2**64 - 1)),
    "year": ("2155", "smallint", "2155"),
    "decimal(38,30)": ("-1e-30", "numeric", "-0." + "0" * 29 + "1"),
    "decimal(65,0)": ("9" * 65, "text", "9" * 65),
    "float": ("0.1", "real", "0.1"),
    "double": ("5e-324", "double precision", "5e-324"),
    "date": ("'0000-01-01'", "date", "0001-01-01 BC"),
    "datetime(6)": ("'9999-12-31 23:59:59.999999'", "timestamp without time zone", "9999-12-31 23:59:59.999999"),
    "timestamp(1)": ("from_unixtime(1.5)", "timestamp with time zone", "1970-01-01 00:00:01.5+00"),
    "time(6)": ("'-838:59:58.999999'", "interval", "-838:59:58.999999"),
    "varchar(5) charset latin1": ("'€\\\\'", "text", "€\\"),
    "binary(3)": ("x'005c'", "bytea", "\\x005c00"),
    "enum('a', 'é')": ("2", "text", "é"),
    "set('a', 'b')": ("3", "text", "a,b"),
    "json": ("json_object('a', 9007199254740995)", "jsonb", '{"a": 9007199254740995}'),
}


@pytest.mark.slow
@only_mysql
def test_mysql_types_are_exact_and_native(binlog_source, team):
    given, types, texts = zip(*MYSQL.values(), strict=True)
    columns = ", ".join(f"c{n} {type_}" for n, type_ in enumerate(MYSQL))
    binlog_source.sql(f"set sql_mode = ''; create table t ({columns}, id serial primary key)")
    pipeline = team.project(binlog_source)
    for _ in range(2):
        binlog_source.sql(f"insert into t values ({', '.join(given)}, null)")
        pipeline.run(once=True)
    assert team.sql(TYPE_OF.format("shop.t"))[:-1] == [(type_,) for type_ in types]
    assert team.sql(f"select {', '.join(f'c{n}::text' for n in range(len(MYSQL)))} from shop.t") == [texts] * 2


@pytest.mark.parametrize("key", ["primary key", ""])
def test_json_that_jsonb_refuses_is_rejected_and_its_like_is_not(source, team, key):
    unfit = ['"\\u0000"', '{"\\\\\\u0000": 1}', "[1e131072]", "1e-16384"]
    fit = ['"\\\\u0000"', '"\\ud83d\\ude00"', "1e1000", '[",]", ": NaN", "1e999999"]']
    source.sql(f"create table t (id int {key}, v json); alter table t replica identity full")
    pipeline = team.project(source)
    for start in (0, 10):
        source.sql(
            "insert into t select n + %s, v::json from unnest(%s::text[]) with ordinality u(v, n)", [start, unfit + fit]
        )
        pipeline.run(once=True)
    assert team.sql("select v is null from shop.t order by id") == ([(True,)] * 4 + [(False,)] * 4) * 2
    assert {raw for (raw,) in team.sql("select raw from _cdc.rejects")} == set(unfit)
    source.sql("delete from t")
    pipeline.run(once=True)
    assert not team.sql("table shop.t")


@pytest.mark.parametrize("options", [COMPARED, STAMPED], ids=["compare", "timestamp"])
def test_nul_in_text_is_rejected_and_in_a_key_gets_a_stand_in(tmp_path, team, options):
    source = SQLiteSource(tmp_path)
    source.create("t", '"Id" text primary key not null, v text, at int')
    source.fill("t", [("a", "x\0y", 1), ("b\0", "kept", 1), ("c\0", "goes", 1)])
    pipeline = team.project(source, {"t": options})
    pipeline.snapshot()
    source.sql("delete from t where v = 'goes'")
    source.fill("t", [("d\0", "late", 0)])
    pipeline.run(once=True)
    assert team.sql('select "Id", v from shop.t order by 1') == [("a", None), ("b␀", "kept"), ("d␀", "late")]
    rejects = {json.loads(origin)["Id"]: raw for origin, raw in team.sql("select origin, raw from _cdc.rejects")}
    assert rejects == {"a": "x\\u0000y"} | {f"{key}␀": f"{key}\\u0000" for key in "bcd"}
    assert pipeline.verify()["tables"][0]["result"] == "equal"


def test_a_whole_decimal_divides_as_a_decimal_and_a_sum_of_integers_as_an_integer(source):
    source.sql("create table t (id bigint primary key, n numeric); insert into t values (7, 7)")
    sql = "select id, n / 2 as half, sum(id) / 2 as whole from shop.t group by id, n / 2"
    model = {"kind": "table", "key": "id", "sql": sql}
    pipeline = source.project(warehouse=warehouses.url_for(source.folder), dialect="postgres", models={"m": model})
    pipeline.run(once=True)
    assert rows(pipeline, sql) == rows(pipeline, "select * from star.m") == [(7, 3.5, 3)]


def test_a_files_row_with_nul_is_rejected_and_not_taken_for_a_delete(tmp_path):
    landing = Landing(tmp_path)
    landing.project(top={"warehouse": warehouses.url_for(tmp_path)}, dated="t_%Y%m%d*")
    others = "".join(f'{{"id": "k{number}", "v": "a"}}\n' for number in range(30))
    landing.load("t_20240101.jsonl", others + '{"id": "x", "v": "old"}\n')
    landing.load("t_20240102.jsonl", others + '{"id": "x", "v": "a\\u0000b"}\n{"id": "y\\u0000", "v": "c"}\n')
    assert landing.rows()[30:] == [("x", "old")]
    assert [(origin, raw) for origin, _, raw in landing.rejects()] == [
        ("t_20240102.jsonl:31", "a\\u0000b"),
        ("t_20240102.jsonl:32", "y\\u0000"),
    ]
