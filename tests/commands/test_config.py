"""Loading `cdc.yaml`."""

import pytest

from cdc_engine import ConfigError
from cdc_engine.config.loader import load_project

BASE = "name: acme\nsources:\n  shop:\n    url: postgresql://u:hunter2@localhost/db\n    tables: [t]\n"


@pytest.fixture
def load(tmp_path):
    def write_and_load(text):
        (tmp_path / "cdc.yaml").write_text(text)
        return load_project(tmp_path / "cdc.yaml")

    return write_and_load


def test_paths_start_at_the_project_file(load, tmp_path):
    (tmp_path / "models").mkdir()
    (tmp_path / "models" / "m.sql").write_text("select 1")
    project = load(BASE + "models: {m: {kind: view}}")
    assert (project.warehouse, project.models["m"].sql) == (tmp_path / "warehouse.duckdb", "select 1")
    assert "hunter2" not in repr(project)


def test_variables_are_values_and_never_yaml(load, monkeypatch):
    monkeypatch.setenv("CDC_TEST_SET", "a: #b ${X}")
    monkeypatch.setenv("CDC_TEST_EMPTY", "")
    tables = '["${CDC_TEST_SET}", "${CDC_TEST_EMPTY:-x}", "${CDC_TEST_UNSET:-y}", "$${z}", no, 007]'
    project = load(BASE.replace("[t]", tables))
    assert list(project.sources["shop"].tables) == ["a: #b ${X}", "x", "y", "${z}", "no", "007"]


def test_a_table_has_the_schedule_of_its_own_entry_before_that_of_a_pattern(load):
    source = load(
        BASE.replace("[t]", '{"?": {every: 1h}, "*": {every: 2h}, t: {every: 5s}, "a[1]": {every: 6s}}')
    ).sources["shop"]
    assert [source.options(name, None).every for name in ("t", "u", "other", "a[1]")] == ["5s", "1h", "2h", "6s"]


def test_an_entry_covers_only_the_tables_of_its_schema_and_one_with_from_only_its_name(load):
    source = load(BASE.replace("[t]", '{"*": , "a.*": , "b.*": , a.t: , v: {from: c.t}}')).sources["shop"]
    assert source.entries("t", "a") == ["a.t", "a.*", "*"]
    assert source.entries("t", "b") == source.entries("u", "b") == ["b.*", "*"]
    assert source.entries("v", "c") == ["v", "*"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: name: the key is required"),
        ("- a", "line 1: expected a map"),
        (BASE + "name: again", "line 6: name: the key appears twice"),
        (BASE + "batch:\n  max_row: 5", "(?s)line 7: batch.max_row: unknown key.*`max_rows`"),
        (BASE + "batch: {max_wait: 5}", "line 6: batch.max_wait: expected a duration"),
        (BASE + "batch: {max_rows: 0}", "line 6: batch.max_rows"),
        (BASE + "timezone: Mars", "line 6: timezone"),
        (BASE + "dialect: nope", "line 6: dialect"),
        (BASE + "warehouse: oracle://u:hunter2@localhost/db", "line 6: warehouse: this version does not support"),
        (BASE + "warehouse: ~nobody_at_all/w.duckdb", "line 6: warehouse"),
        (BASE + "warehouse: shop.duckdb", "taken by the warehouse file"),
        (BASE + "hash_key: [hunter2]", "line 6: hash_key: expected"),
        (BASE.replace("[t]", "{t: {hash: a}}"), "line 5: .*hash: there is no `hash_key`"),
        (BASE.replace("[t]", "{t: {hash: a}}") + "hash_key: ''", "line 5: .*hash: there is no `hash_key`"),
        (BASE.replace("[t]", "{t: {hash: a, exclude: A}}") + "hash_key: hunter2", "line 5: .*`a` is excluded too"),
        (BASE.replace("[t]", "{t: {valid_time: a, exclude: a}}"), "line 5: .*valid_time: `a` is excluded"),
        (BASE.replace("[t]", "{t: {deletes: keep}}"), "line 5: .*deletes: expected 'apply' or 'ignore'"),
        (BASE + "models: {m: {kind: fact}}", "line 6: models.m.key: a fact needs a key"),
        (BASE + "models: {m: {kind: view}}", "m.sql"),
        (BASE + "x: &x [*x]", "refers to itself"),
        (BASE.replace("[t]", "{t: {cursor: a}}"), "line 5: .*cursor: there is no `capture`"),
        (BASE.replace("[t]", "{t: {files: a}}"), "line 5: .*files: the key is for a folder of files"),
        (BASE.replace("[t]", "{t: {capture: timestamp}}"), "line 5: .*needs a `cursor`"),
        (BASE.replace("[t]", "{t: {capture: window, cursor: a}}"), "line 5: .*there is no `window`"),
        (BASE.replace("[t]", "{t: {capture: timestamp, cursor: a, exclude: A}}"), "line 5: .*is excluded or hashed"),
        (BASE.replace("[t]", "{t: {capture: poll}}"), "line 5: .*capture: expected 'log', 'trigger'"),
        (BASE.replace("[t]", "{t: {every: often}}"), "line 5: .*every: expected a duration"),
        (BASE.replace("[t]", "*"), "line 5: not valid YAML"),
        (BASE.replace("/db", "/db: x"), "line 4: not valid YAML"),
        (BASE.replace("url: ", "url:"), "not valid YAML"),
        (BASE.replace("url: ", "url:").replace("    tables: [t]\n", ""), "line 3: sources.shop: expected a map"),
        ("name: a\nsources:\n  shop: {url:postgresql://u:hunter2@localhost/db, tables: t}", "line 3: .*unknown key"),
        (BASE.replace("acme", "${CDC_TEST_UNSET}"), "line 1: name: the environment variable CDC_TEST_UNSET"),
    ],
)
def test_a_fault_is_named_with_its_line_and_without_secrets(load, text, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        load(text)
    assert "hunter2" not in str(refusal.value)


def test_an_overlay_merges_maps_replaces_lists_and_removes_nulls(tmp_path):
    base = BASE.replace("[t]", "{t: {exclude: [a, b], key: id}, u: , v: }") + "timezone: ${CDC_TEST_UNSET}\nschema: s"
    (tmp_path / "cdc.yaml").write_text(base)
    overlay = "timezone: Asia/Tokyo\nschema: null\nsources: {shop: {tables: {t: {exclude: [c]}, u: null, w: }}}"
    (tmp_path / "cdc.prod.yaml").write_text(overlay)
    project = load_project(tmp_path, "prod")
    tables = project.sources["shop"].tables
    assert (list(tables), tables["t"].exclude, tables["t"].key) == (["t", "v", "w"], ("c",), ("id",))
    assert (project.timezone, project.star, project.object_name("shop")) == ("Asia/Tokyo", "star", "cdc_acme_prod_shop")


@pytest.mark.parametrize(
    ("env", "overlay", "message"),
    [
        ("prod", "\nbatch: {max_row: 5}", r"cdc.prod.yaml, line 2: batch.max_row: unknown key"),
        ("prod", "name: null", r"name: the key is required"),
        ("prod", "- a", r"cdc.prod.yaml, line 1: expected a map"),
        ("prod", "name: " + "a" * 50, "over 63 characters"),
        ("prud", "", r"(?s)There is no .*cdc.prud.yaml.*Did you mean `prod`"),
        ("../x", "", "cannot be the name of an environment"),
    ],
)
def test_a_fault_in_an_overlay_is_named(tmp_path, env, overlay, message):
    (tmp_path / "cdc.yaml").write_text(BASE)
    (tmp_path / "cdc.prod.yaml").write_text(overlay)
    with pytest.raises(ConfigError, match=message):
        load_project(tmp_path, env)


def test_variables_come_from_the_environment_and_then_from_the_file_of_secrets(load, tmp_path, monkeypatch):
    monkeypatch.setenv("CDC_TEST_A", "outer")
    (tmp_path / ".env").write_text("CDC_TEST_A=inner\nexport CDC_TEST_B='p#${w}'\n")
    assert list(load(BASE.replace("[t]", '["${CDC_TEST_A}", "${CDC_TEST_B}"]')).sources["shop"].tables) == [
        "outer",
        "p#${w}",
    ]
