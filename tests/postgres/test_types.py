"""Values arrive exactly, and the same by snapshot and by log. The server is the oracle."""

from decimal import Decimal

import pytest

from cdc_postgres.relations import Relations
from tests.support.checks import assert_equal, versions
from tests.support.projects import rows

TEXT = ("v::text", "v::text")
EPOCH = (
    "case when isfinite(v) then ((v::date - date '1970-01-01')::numeric * 86400000000"
    " + extract(epoch from v::timestamp::time) * 1000000)::numeric(30)::text else v::text end",
    "case when isfinite(v) then epoch_us(v)::text else v::text end",
)
TIMES = [
    "2024-02-29 23:59:59.999999",
    "0001-01-01",
    "0044-03-15 12:00:00.5 BC",
    "12345-06-07 08:09",
    "1969-12-31 23:59:59.1",
]
INFINITIES = ["infinity", "-infinity"]
STRINGS = ["\ufeffmark", "", " ", '"', "'", "a,b", "a\nb\r\nc\r", "\\.", "\n\\.\n", "\\N", "NULL", "é😀\t\x01"]
DOCUMENTS = ["null", '""', '{"a": 9007199254740995, "a": [1.10, 1e400]}', '"\\ud83d\\ude00"', "[" * 1500 + "]" * 1500]

# By type: values, then an expression for the source and one for the warehouse, which must agree.
CASES = {
    "int2": (["-32768", "32767"], *TEXT),
    "int4": (["-2147483648", "2147483647"], *TEXT),
    "int8": (["-9223372036854775808", "9223372036854775807"], *TEXT),
    "oid": (["4294967295"], *TEXT),
    "bool": (["t", "f"], "v", "v"),
    "float4": (["NaN", "-0", "0.1", "1e-45", "3.4028235e38", *INFINITIES], "v::float8", "v::double"),
    "float8": (["NaN", "-0", "0.1", "5e-324", "1.7976931348623157e308", *INFINITIES], "v", "v"),
    "numeric(12,2)": (["-9999999999.99", "0", "0.01"], "v", "v"),
    "numeric(38,0)": (["9" * 38], "v", "v"),
    "numeric(38,38)": (["0." + "9" * 38], "v", "v"),
    "numeric(65,30)": (["9" * 35 + "." + "9" * 30, "NaN"], *TEXT),
    "numeric": (["0", "-100", "1.500", "0.000001", "1e20", "-0.5"], "v", "v"),
    "money": (["-92233720368547758.08", "92233720368547758.07", "0", "-0.01"], "v::numeric", "v"),
    "text": (STRINGS, "v", "v"),
    "char(3)": (["a"], "v", "v"),
    "bytea": (["", "\\x00ff5c27"], "v", "v"),
    "date": (
        ["2024-02-29", "4713-01-01 BC", "0001-02-29 BC", "5874897-12-31", *INFINITIES],
        "case when isfinite(v) then (v - date '1970-01-01')::text else v::text end",
        "case when isfinite(v) then (v - date '1970-01-01')::text else v::text end",
    ),
    "timestamp": (TIMES + INFINITIES, *EPOCH),
    "timestamptz": (["2024-06-01 12:00+05:45", *TIMES, *INFINITIES], *EPOCH),
    "time": (["00:00", "23:59:59.999999", "24:00"], *TEXT),
    "timetz": (["12:00+05:45"], *TEXT),
    "interval": (
        [
            "0",
            "1 mon",
            "1 day",
            "30 days",
            "-1 year -2 mons +3 days -04:05:06.000007",
            "-0.5 s",
            "178000000 years",
            "2147483647 hours",
            "-1 day 100 hours",
        ],
        "array[extract(year from v), extract(month from v), extract(day from v), extract(hour from v),"
        " extract(minute from v), extract(microseconds from v)]::int8[]",
        "[year(v), month(v), day(v), hour(v), minute(v), microsecond(v)]",
    ),
    "uuid": (["00000000-0000-0000-0000-000000000000", "ffffffff-ffff-ffff-ffff-fffffffffffe"], *TEXT),
    "json": ([*DOCUMENTS, ' {"a" : "\\u0000"}\n'], *TEXT),
    "jsonb": (DOCUMENTS, *TEXT),
    "text[]": (["{}", '{{a,NULL},{"b,c",""}}'], *TEXT),
    "mood": (["so so"], *TEXT),
    "price": (["1.25"], "v::numeric", "v"),
    "int4range": (["empty", "[1,5)"], *TEXT),
    "point": (["(0.1,2)"], *TEXT),
    "bit(3)": (["101"], *TEXT),
}
ODD_SETTINGS = {
    "DateStyle": "German",
    "IntervalStyle": "iso_8601",
    "TimeZone": "'Asia/Kathmandu'",
    "extra_float_digits": "-10",
    "bytea_output": "escape",
    "client_encoding": "LATIN1",
    "default_transaction_read_only": "on",
    "default_transaction_isolation": "serializable",
    "standard_conforming_strings": "off",
    "quote_all_identifiers": "on",
}


def comparable(found):
    """NaN is not equal to itself, and -0 is equal to 0."""
    return [repr(value) if isinstance(value, float) else value for (value,) in found]


@pytest.mark.slow
@pytest.mark.duckdb_only  # PostgreSQL normalises JSON, so tests/warehouse has a test of its own.
def test_every_type_is_exact_by_snapshot_and_by_log_whatever_the_settings(source, subtests):
    source.sql("create type mood as enum ('so so'); create domain price as numeric(5,2)")
    with source.connect() as connection:
        connection.execute("set timezone = 'UTC'")
        for number, (type_, (values, _, _)) in enumerate(CASES.items()):
            connection.execute(f"create table t{number} (v {type_}, id serial primary key)")
            connection.execute(f"create table bag{number} (v {type_}); alter table bag{number} replica identity full")
            for value in [*values, None]:
                connection.execute(f"insert into t{number} values (%s)", [value])
            connection.execute(f"insert into bag{number} select v from t{number}")
        for setting, value in ODD_SETTINGS.items():
            connection.execute(f"alter database {source.name} set {setting} = {value}")
        pipeline = source.project()
        pipeline.snapshot()
        for number in range(len(CASES)):
            connection.execute(f"insert into t{number} select v, id + 100 from t{number}; update t{number} set v = v")
            connection.execute(f"delete from bag{number}")
        pipeline.run(once=True)

        for number, (type_, (_, theirs, ours)) in enumerate(CASES.items()):
            with subtests.test(type_):
                expected = connection.execute(f"select {theirs} from t{number} order by id")
                staged = rows(pipeline, f"select {ours} from shop_history.t{number} order by id")
                assert comparable(staged) == comparable(expected)
                assert rows(pipeline, f"select count(*) from shop.bag{number}") == [(0,)]
    assert not rows(pipeline, "from _cdc.rejects")


def test_a_scale_that_is_negative_or_above_the_precision_is_exact(source):
    (supported,) = source.sql("select current_setting('server_version_num')::int >= 150000")[0]
    types = ("numeric(3,-2)", "numeric(2,5)") if supported else ("numeric(5)", "numeric(5,5)")
    source.sql("create table t (id serial primary key, a {}, b {})".format(*types))
    pipeline = source.project()
    for _ in range(2):
        source.sql("insert into t (a, b) values (-99900, 0.00099)")
        pipeline.run(once=True)
    assert_equal(source, pipeline)


@pytest.mark.parametrize("max_rows", [2, 1000])
def test_an_unconstrained_numeric_widens_under_its_models(source, max_rows):
    source.sql("create table t (id int primary key, v numeric); insert into t values (1, 5)")
    models = {"copy": {"kind": "table", "key": "id", "sql": "select id, v from shop.t"}}
    pipeline = source.project(models=models, batch={"max_rows": max_rows})
    pipeline.snapshot()
    source.sql("update t set v = 6; insert into t select n, 10.0 ^ -n from generate_series(2, 8) n")
    source.sql("update t set v = 1.0000000001 where id = 1")
    pipeline.run(once=True)
    assert_equal(source, pipeline)
    assert rows(pipeline, "from star.copy order by id") == source.sql("select * from t order by id")


@pytest.mark.parametrize(
    ("type_", "value"),
    [
        ("numeric", "NaN"),
        ("numeric", "-Infinity"),
        ("numeric", format(Decimal("1e-40"), "f")),
        ("numeric", "9" * 39),
        ("numeric(5,2)", "NaN"),
        ("timestamp", "294276-12-31 00:00:00"),
        ("json", '"\\ud800"'),
    ],
)
def test_a_value_that_cannot_be_held_is_null_and_kept_in_rejects(source, type_, value):
    source.sql(f"create table t (id int primary key, v {type_})")
    pipeline = source.project()
    for key in (1, 2):
        source.sql("insert into t values (%s, %s)", [key, value])
        pipeline.run(once=True)
    assert versions(pipeline) == [(1, None, True), (2, None, True)]
    assert rows(pipeline, "select origin, raw from _cdc.rejects order by 1") == [
        ('{"id": "1"}', value),
        ('{"id": "2"}', value),
    ]
    assert pipeline.status()["tables"][0]["rejects"] == 2


@pytest.mark.parametrize("capture", ["log", "trigger", "compare"])
def test_an_interval_of_one_day_is_not_taken_for_infinity(source, capture):
    source.sql("create table t (id serial primary key, v interval)")
    pipeline = source.project({"t": {"capture": capture}})
    for _ in range(2):
        source.sql("insert into t (v) values ('1 day')")
        pipeline.run(once=True)
    assert rows(pipeline, "select day(v) from shop.t") == [(1,), (1,)]


@pytest.mark.parametrize(("capture", "digits"), [("log", 0), ("trigger", 2), ("compare", 3)])
def test_money_has_the_fractional_digits_of_its_currency(source, monkeypatch, capture, digits):
    # A server need have no locale but C, where there are two.
    monkeypatch.setattr(Relations, "money_scale", digits)
    source.sql("create domain due as money; create table t (id money primary key, v due)")
    pipeline = source.project({"t": {"capture": capture}})
    for key in ("0.01", "0.02"):
        source.sql("insert into t values (%s, '-1234.56')", [key])
        pipeline.run(once=True)
    assert rows(pipeline, "select sum(id), sum(v) from shop.t") == [
        (Decimal(3).scaleb(-digits), Decimal(-246912).scaleb(-digits))
    ]


@pytest.mark.parametrize("capture", ["trigger", "compare"])
def test_a_stored_generated_column_is_kept_where_the_log_is_not_used(source, capture):
    source.sql("create table t (id int primary key, twice int generated always as (id * 2) stored)")
    pipeline = source.project({"t": {"capture": capture}})
    for change in ("insert into t values (1), (2)", "update t set id = 3 where id = 2"):
        source.sql(change)
        pipeline.run(once=True)
        assert_equal(source, pipeline)


def test_values_that_sql_takes_for_equal_are_still_changes(source):
    source.sql("create table t (id int primary key, f float8, i interval); insert into t values (1, 0, '1 mon')")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("update t set f = '-0'")
    source.sql("update t set i = '30 days'")
    pipeline.run(once=True)
    signs_and_days = "select signbit(f), day(i), _valid_to is null from shop_history.t order by _valid_from"
    assert rows(pipeline, signs_and_days) == [(False, 0, False), (True, 0, False), (True, 30, True)]


@pytest.mark.parametrize("identity", ["default", "full"])
def test_a_generated_column_is_right_or_left_out_with_a_notice(source, identity):
    source.sql("create table t (id int primary key, twice int generated always as (id * 2) stored, v text)")
    source.sql(f"alter table t replica identity {identity}; insert into t (id, v) values (1, 'a')")
    pipeline = source.project()
    is_sent = source.sql("select current_setting('server_version_num')::int >= 180000")[0][0]
    assert ("generated column twice is left out" in str(pipeline.check().sources)) != is_sent
    pipeline.snapshot()
    source.sql("update t set id = 2")
    pipeline.run(once=True)
    assert rows(pipeline, "from shop.t") == [(2, 4, "a") if is_sent else (2, "a")]


def test_no_generated_column_in_a_full_identity_makes_updates_fail(source):
    kind = "virtual" if source.sql("select current_setting('server_version_num')::int >= 180000")[0][0] else "stored"
    source.sql(f"create table t (id int, twice int generated always as (id * 2) {kind})")
    source.sql("alter table t replica identity full; insert into t values (1)")
    pipeline = source.project()
    pipeline.snapshot()
    source.sql("update t set id = 2")
    pipeline.run(once=True)
    assert rows(pipeline, "from shop.t") == [(2,)]


@pytest.mark.parametrize("key", ["primary key", ""])
def test_awkward_names_are_kept(source, key):
    table = '"Order ""x"" 100%s.é\'"'
    columns = ['"a ""b"".c"', '"%s {x}"', "c", "l", "w", "rowid", '"*"', '"Ünï"', "_absent_1", "_run"]
    source.sql(f"""
        create table {table} ("select" int {key}, {", ".join(f"{name} numeric" for name in columns)}, "it's" text);
        alter table {table} alter "it's" set storage external, replica identity {"default" if key else "full"};
        insert into {table} values (1, {", ".join("1" for _ in columns)}, repeat('x', 5000))
    """)
    pipeline = source.project()
    pipeline.snapshot()
    source.sql(f'update {table} set "select" = 2, "%s {{x}}" = 2.5, "*" = 0.5')
    pipeline.run(once=True)
    assert rows(pipeline, f"from shop.{table}") == source.sql(f"select * from {table}")
    assert rows(pipeline, f'select "select" from shop.{table}', known_at=1) == [(1,)]
