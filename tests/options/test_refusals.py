"""Options that do not fit their table."""

from contextlib import closing

import pytest

from cdc_engine import ConfigError
from cdc_engine.runtime import sources

TABLES = "create table t (id int primary key, secret text, n int); create table u (id int primary key, v text)"


def connect(source, tables, **settings):
    source.sql(TABLES)
    return closing(sources.connect(source.project(tables, hash_key="k", **settings).project, "shop", "owner"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({option: "secrt"}, "Did you mean `secret`") for option in ("exclude", "hash", "key", "valid_time")),
        ({"where": "secrt = 'a'"}, "Did you mean `secret`"),
        ({"exclude": "id"}, "part of its key"),
        ({"valid_time": "n"}, "date or timestamp"),
        ({"key": "n"}, "capture: compare"),
        ({"where": "n >"}, "syntax error"),
        ({"where": "n + 1"}, "not true or false"),
        ({"where": "n > year(now())"}, "clock"),
        ({"where": "random() < 0.1"}, "chance"),
        ({"where": "n in (select 1)"}, "beyond the row"),
        ({"where": "n = max(n)"}, "beyond the row"),
        ({"where": "drop table t"}, "refused"),
    ],
)
def test_a_bad_option_is_a_configuration_error(source, options, message):
    with connect(source, {"t": options}) as connector, pytest.raises(ConfigError, match=message):
        connector.describe()


def test_check_finds_all_of_them_at_once(source):
    tables = {"t": {"exclude": ["id", "nope"], "where": "random() < 1"}, "*": {"hash": "never"}}
    with connect(source, tables) as connector:
        problems = " ".join(finding.problem for finding in connector.check(None)[0])
    assert all(word in problems for word in ("part of its key", "`nope`", "chance", "`never`"))


def test_under_a_pattern_a_column_is_hidden_wherever_it_is(source):
    with connect(source, {"*": {"exclude": "secret"}}) as connector:
        assert [[c.name for c in table.columns] for table in connector.describe()] == [["id", "n"], ["id", "v"]]


def test_an_entry_that_overrides_a_pattern_is_warned_about(source):
    with connect(source, {"*": {"exclude": "secret"}, "t": {}}) as connector:
        (notice,) = (notice for table in connector.describe() for notice in table.notices)
    assert notice.endswith("staged as they are: secret")
