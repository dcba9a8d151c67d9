"""`cdc init` keeps secrets to itself, overwrites nothing, and leaves nothing behind when it fails."""

import json
import shlex
import subprocess

import jsonschema
import pytest
import yaml

from cdc_engine import CdcError, ConfigError, Pipeline, init_project
from tests.init.stars import sqlite
from tests.init.test_capture import as_user
from tests.support.projects import CDC

SCRIPT = "create table customers (id integer primary key, name text); insert into customers values (1, 'Ash')"


def contents(folder):
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mode) for path in folder.rglob("*")}


def test_the_commands_that_it_names_work_and_the_password_is_in_one_private_file(source, tmp_path):
    source.sql(f"""
        create role {source.name} login superuser password 'hush''${{x}}\\#';
        create table customers (id int primary key, name text, password_hash text);
        create table orders (id int primary key, customer_id int references customers, placed_at date, total numeric);
        insert into customers values (1, 'Ash', 'x'); insert into orders values (1, 1, '2024-01-01', 7.25);
    """)
    result = source.cdc("init", as_user(source, "hush'${x}\\%23"), "-c", "my shop/cdc.yaml")
    assert result.returncode == 0, result.stderr
    assert "customers.password_hash" in result.stdout
    folder = tmp_path / "my shop"
    assert [path.name for path, found in contents(folder).items() if found and b"hush" in found[0]] == [".env"]
    assert (folder / ".env").stat().st_mode & 0o777 == 0o600
    assert ".env" in (folder / ".gitignore").read_text().split()
    text = (folder / "cdc.yaml").read_text()
    assert text.startswith("# yaml-language-server: $schema=cdc.schema.json\n")
    jsonschema.validate(yaml.safe_load(text), json.loads((folder / "cdc.schema.json").read_text()))

    results = [source.cdc(*shlex.split(line)[1:]) for line in result.stdout.partition("Next:\n")[2].splitlines()]
    assert [each.returncode for each in results] == [0, 0, 0]
    assert "7.25" in results[-1].stdout
    assert "hush" not in "".join(each.stdout + each.stderr for each in (result, *results))


@pytest.mark.parametrize("taken", ["cdc.yaml", "models/dim_customer.sql", "models"])
def test_nothing_is_overwritten_or_left_behind(taken, tmp_path):
    database = sqlite(tmp_path, f"{SCRIPT}; create table sessions (token text primary key)")
    (tmp_path / taken).parent.mkdir(exist_ok=True)
    for name in (taken, ".env", ".gitignore"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(ConfigError, match=taken):
        init_project(database, tmp_path)
    assert contents(tmp_path) == before


def test_what_is_there_keeps_its_meaning(source, tmp_path, monkeypatch):
    source.sql("create table customers (id int primary key)")
    monkeypatch.setenv("SHOP_URL_2", "another")
    (tmp_path / ".env").write_text("SHOP_URL=mine")
    (tmp_path / ".gitignore").write_text("*.pyc")
    (tmp_path / "warehouse.duckdb").write_text("another's")
    started = init_project(source.url, tmp_path, source="shop")
    project = Pipeline.from_file(started.config).project
    assert project.sources["shop"].url.get_secret_value() == source.url
    assert project.warehouse.name == "warehouse_2.duckdb"
    assert (tmp_path / ".env").read_text().startswith("SHOP_URL=mine\n")
    assert (tmp_path / ".env").stat().st_mode & 0o777 == 0o600
    assert (tmp_path / ".gitignore").read_text().split() == [
        "*.pyc",
        ".env",
        "warehouse_2.duckdb*",
        "backups/",
        "export/",
    ]


def test_a_relative_path_starts_where_the_command_was_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sqlite(tmp_path, SCRIPT).rename("100% main?.db")
    started = init_project("100% main?.db", "deep/cdc.yaml")
    monkeypatch.chdir("/")
    pipeline = Pipeline.from_file(tmp_path / started.config)
    pipeline.run(once=True)
    assert pipeline.query("select name from star.dim_customer where customer_id = 1").to_pylist() == [{"name": "Ash"}]
    assert not (tmp_path / "deep" / ".env").exists()


def test_bad_input_is_told_without_the_password(source, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "one.csv").write_text("id\n1\n")
    before = contents(tmp_path)
    for given, problem in {
        as_user(source, "hush"): "authentication failed",
        as_user(source, "hush@hush/x"): "not a valid PostgreSQL URL",
        as_user(source, "hush").replace("://", ":/"): "neither a URL nor a folder",
        as_user(source, "hush").replace("postgresql", "postgress"): "Did you mean postgresql",
        source.url: "no table that can be read",
        source.url.rpartition("/")[0]: "end it with /database",
        f"sqlite:///{tmp_path}/missing.db": "no SQLite file",
        tmp_path / "empty": "no file of data",
        tmp_path / "one.csv": "Give the folder",
        "": "neither a URL nor a folder",
    }.items():
        with pytest.raises(CdcError, match=problem) as caught:
            init_project(given, tmp_path / "new" / "cdc.yaml")
        assert "hush" not in str(caught.value)
    assert contents(tmp_path) == before


def test_bad_usage_exits_with_2(tmp_path):
    command = [*CDC, "init", str(sqlite(tmp_path, SCRIPT)), "--table", "customer"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert "Did you mean `customers`?" in result.stderr


def cdc(folder, *arguments):
    return subprocess.run([*CDC, *arguments], cwd=folder, capture_output=True, text=True)


def test_the_project_and_the_environment_may_come_before_the_command(tmp_path):
    assert cdc(tmp_path, "-c", "acme", "init", str(sqlite(tmp_path, SCRIPT))).returncode == 0
    assert "Nothing is loaded" in cdc(tmp_path, "--config=acme", "status").stdout
    assert "no acme/cdc.prod.yaml" in cdc(tmp_path, "-c", "acme", "--env", "prod", "query", "select 1").stderr
    assert cdc(tmp_path, "-c", "acme").returncode == 2


def test_the_list_of_commands_cuts_no_description_off(tmp_path):
    listed = cdc(tmp_path, "--help").stdout.partition("Commands:")[2]
    assert "how to capture each, and a star." in " ".join(listed.split())
    assert "..." not in listed


def test_rejects_are_not_written_as_csv_under_another_formats_name(tmp_path):
    result = cdc(tmp_path, "rejects", "-o", "rejects.parquet")
    assert (result.returncode, "Name a .csv or .json file" in result.stderr) == (2, True)
