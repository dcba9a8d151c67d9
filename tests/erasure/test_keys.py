"""Keys of every type are found in staging, in rejects and in what comes later."""

import pytest

from cdc_engine import ConfigError
from tests.support.projects import rows

KEYS = {
    "uuid": ("A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "b0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    "text": ('o\'n, "é" \\ =', "b"),
    "char(5)": ("ab   ", "b"),
    "date": ("2024-02-29", "2024-03-01"),
    "timestamp": ("2024-02-29 10:00:00.120", "2024-02-29 10:00:00"),
    "timestamptz": ("2024-02-29 10:00:00.5+02", "2024-02-29 10:00:00+00"),
    "time": ("10:00:00.5", "10:00:00"),
    "numeric": ("12.50", "12.51"),
    "numeric(30, 2)": ("1234567890123456789012.50", "1234567890123456789012.51"),
    "bigint": ("9007199254740993", "9007199254740992"),
    "float8": ("1e20", "0.1"),
    "boolean": ("true", "false"),
    "bytea": ("\\x01", "\\x02"),
    "inet": ("10.0.0.1", "10.0.0.2"),
}


@pytest.mark.slow
def test_every_type_as_a_part(source):
    columns = ", ".join(f"k{number} {type_}" for number, type_ in enumerate(KEYS))
    key = ", ".join(f"k{number}" for number in range(len(KEYS)))
    source.sql(f"create table t ({columns}, v text, odd numeric(5, 2), primary key ({key}))")
    gone, kept = zip(*KEYS.values(), strict=True)
    for values, v in ((gone, "gone"), (kept, "kept")):
        source.sql(f"insert into t values ({', '.join(f'%s::{type_}' for type_ in KEYS)}, %s, 'NaN')", [*values, v])
    pipeline = source.project(timezone="Asia/Tokyo")
    pipeline.run(once=True)
    erased = pipeline.forget("shop.t", keys=",".join('"{}"'.format(value.replace('"', '""')) for value in gone))
    assert (erased["current_rows"], erased["rejects"]) == (1, 1)
    source.sql("update t set v = v || '!'")
    pipeline.run(once=True)
    assert rows(pipeline, "select v from shop.t") == [("kept!",)]
    assert pipeline.verify()["equal"]


def test_a_key_that_would_miss_its_row_is_refused(source):
    source.sql("create table t (k char(5) primary key, v text); insert into t values ('ab', 'x')")
    pipeline = source.project()
    pipeline.run(once=True)
    for key, message in [("ab", "but it has `ab   `"), ("v=x", "v is not part of the key")]:
        with pytest.raises(ConfigError, match=message):
            pipeline.forget("shop.t", keys=key)
    assert pipeline.forget("shop.t", keys="ab   ")["current_rows"] == 1


def test_a_forgotten_column_cannot_become_the_key(source):
    source.sql("create table t (id int primary key, mail text); insert into t values (1, 'a'), (2, 'b')")
    pipeline = source.project()
    pipeline.run(once=True)
    pipeline.forget("shop.t", columns="mail")
    source.sql("alter table t drop constraint t_pkey, add primary key (mail)")
    with pytest.raises(ConfigError, match="was forgotten, so it cannot be in its key"):
        pipeline.run(once=True)
    assert rows(pipeline, "select id from shop.t order by 1") == [(1,), (2,)]
