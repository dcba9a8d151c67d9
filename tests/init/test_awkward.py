"""Whatever the names and the keys, a model has each of its table's rows once."""

import os
import random

import pytest

from cdc_engine.sql import quote
from tests.init.stars import Project, sqlite

NAMES = [
    *("order", "Group", "select", "user", "date", "Unit Price", "unit_price", "UnitPrice", "valid_from", "is_current"),
    *("customer_key", "customer_id", "date_key", "name", "Name 2", "name_1", "title", "status", "city", "2nd", "名前"),
    *('say "hi"', "it's", "${HOME}", "a*b", "x.y", "line\nbreak", "# no", "a: b", "-- c", "%", "null", "current_date"),
    *("occurrence", "versions_at", "cdc_row", "_private", "true", "at", "[x]", "Größe", "left", "values", "interval"),
]
TABLES = [*NAMES, "customers", "orders", "order_lines", "payments", "dim_date", "products", "star", "shop"]
VALUES = {"int": "{n}", "text": "'v{n}'", "numeric(8,2)": "{n}.5", "date": "'2024-01-0{n}'", "blob": "x'0{n}'"}


def random_script(chance):
    """Keys are plain, composite or missing, and foreign keys go anywhere: in circles, and to what is not unique."""
    tables = {}
    for name in {name.lower(): name for name in chance.sample(TABLES, 7)}.values():
        types = {name: chance.choice(list(VALUES)) for name in chance.sample(NAMES, 5)}
        tables[quote(name)] = {quote(column): type_ for column, type_ in ({"id": "int"} | types).items()}
    keys = {name: list(columns)[: chance.choice([0, 1, 1, 1, 2])] for name, columns in tables.items()}
    script = []
    for name, columns in tables.items():
        parts = [f"{column} {type_}" for column, type_ in columns.items()]
        constraints = [f"primary key ({', '.join(keys[name])})"] if keys[name] else []
        constraints.append(f"unique ({list(columns)[2]})")
        values = [VALUES[type_] for type_ in columns.values()]
        for link, parent in enumerate(chance.choices(list(tables), k=chance.randint(0, 3))):
            theirs = chance.choice([keys[parent] or ['"id"']] * 3 + [[column] for column in list(tables[parent])[2:4]])
            own = [quote(f"{chance.choice(NAMES)}{link}{n}_id") for n in range(len(theirs))]
            parts += [f"{column} {tables[parent][other]}" for column, other in zip(own, theirs, strict=True)]
            values += [VALUES[tables[parent][other]].replace("{n}", "{m}") for other in theirs]
            constraints.append(f"foreign key ({', '.join(own)}) references {parent} ({', '.join(theirs)})")
        script.append(f"create table {name} ({', '.join(parts + constraints)})")
        for n in range(1, 6):
            row = [
                value.format(n=n if at < 3 else n % 2 + 1, m=chance.randint(1, 6)) for at, value in enumerate(values)
            ]
            row[3:] = ["null" if chance.random() < 0.15 else value for value in row[3:]]
            script.append(f"insert into {name} values ({', '.join(row)})")
    return ";\n".join(script)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CDC_SEEDS", "4"))))
def test_a_random_schema(seed, tmp_path):
    project = Project(sqlite(tmp_path, random_script(random.Random(seed))), tmp_path).run()
    assert len(project.tables) >= 6
    assert project.models
    project.assert_sound(has_orphans=True)


def test_columns_give_way_to_the_stars_own_and_keep_their_values(tmp_path):
    script = """
        create table regions (id integer primary key, name text);
        create table customers (
            id integer primary key, name text, customer_key text, valid_from text, region_name text, _op text,
            region_id references REGIONS
        );
        create table sales (customer_id references customers, customer_key text, sold_on date, amount int);
        insert into regions values (1, 'North');
        insert into customers values (1, 'Ash', 'k', 'v', 'own', 'o', 1);
        insert into sales values (1, 'f', '2024-01-01', 5), (1, 'f', '2024-01-01', 5), (1, null, null, 7);
    """
    project = Project(sqlite(tmp_path, script), tmp_path).run()
    assert project.tables["customers"]["exclude"] == "_op"
    assert project.rows("""
        select sale_customer_key, d.source_customer_key, customer_valid_from, region_name, source_region_name, amount
        from star.fact_sales f join star.dim_customer d using (customer_key) order by amount
    """) == [("f", "k", "v", "own", "North", 5)] * 2 + [(None, "k", "v", "own", "North", 7)]


def test_a_key_that_is_unique_only_for_some_rows_is_not_joined(tmp_path):
    script = """
        create table plans (id integer primary key, code text, name text, is_live boolean);
        create unique index live on plans (code) where is_live;
        create table customers (id integer primary key, name text, plan text references plans (code));
        insert into plans values (1, 'a', 'Old', false), (2, 'a', 'New', true);
        insert into customers values (1, 'Ash', 'a');
    """
    project = Project(sqlite(tmp_path, script), tmp_path).run()
    assert project.rows("select name, plan from star.dim_customer where customer_key > 0") == [("Ash", "a")]


def test_a_secret_that_is_a_key_is_hashed_on_both_sides(tmp_path):
    script = """
        create table devices (token text primary key, name text, api_key text, token_count int, has_password boolean);
        create table visits (id integer primary key, device text references devices, visited_at timestamp not null);
        insert into devices values ('hush-1', 'Phone', 'hush-2', 3, true);
        insert into visits values (1, 'hush-1', '2024-01-01 10:00');
    """
    project = Project(sqlite(tmp_path, script), tmp_path).run()
    assert project.started.hidden == ["shop.devices.api_key", "shop.devices.token", "shop.visits.device"]
    assert project.rows("select name, token_count from star.fact_visits join star.dim_device using (device_key)") == [
        ("Phone", 3)
    ]
    assert "hush" not in str([project.rows(f"from shop_history.{table}") for table in project.tables])
    assert "hash_key: ${CDC_HASH_KEY}" in project.text


def test_a_name_with_a_wildcard_takes_no_other_table(tmp_path):
    script = """
        create table "a*" (id integer primary key); create table abc (id integer primary key);
        create table "x?" (id integer primary key); create table xy (id integer primary key);
        insert into "a*" values (1); insert into abc values (2);
    """
    project = Project(sqlite(tmp_path, script), tmp_path).run()
    assert project.rows("from shop.a") == [(1,)]
    assert set(project.tables) == {"a", "abc", "xy"}
    assert "x?: Its name, as a pattern, matches another table" in project.comments


def test_without_foreign_keys_or_types_of_time_names_are_gone_by(tmp_path):
    script = """
        create table customers (id integer primary key, name text, city text);
        create table stores (id text primary key, name text);
        create table orders (id integer primary key, customer_id int, store_id int, order_date text, total real);
        insert into customers values (1, 'Ash', 'Porto');
        insert into orders values (1, 1, 1, '2024-03-01 10:00', 5), (2, 1, 1, 'soon', 7);
    """
    project = Project(sqlite(tmp_path, script), tmp_path).run()
    assert "declares no foreign keys" in project.started.notes[0]
    assert list(project.models["fact_orders"]["dimensions"]) == ["customer_key", "order_date_key"]
    assert project.rows(
        "select city, order_date_key from star.fact_orders join star.dim_customer using (customer_key) order by total"
    ) == [("Porto", 20240301), ("Porto", -1)]


def test_odd_types_on_postgres_and_changes_to_a_fact_without_a_key(source, tmp_path):
    source.sql("""
        create type mood as enum ('good', 'bad');
        create table sensors (id uuid primary key, serial numeric unique, name text, type mood, tags text[], b bytea);
        create table readings (
            serial int references sensors (serial), taken_at timestamptz, value float8, extra jsonb, took interval
        );
        alter table readings replica identity full;
        insert into sensors values (gen_random_uuid(), 1, 'Roof', 'good', '{a}', 'x');
        insert into readings select 1, '2024-01-01', 'NaN', '{"a": 1}', '1 day' from generate_series(1, 3);
        insert into readings values (null, 'infinity', null, null, null);
    """)
    project = Project(source.url, tmp_path).run()
    source.sql("delete from readings where ctid = (select min(ctid) from readings); update sensors set type = 'bad'")
    assert project.run().rows("""
        select name, type, taken_date_key, occurrence from star.fact_readings join star.dim_sensor using (sensor_key)
        order by all
    """) == [("Roof", "good", 20240101, 1), ("Roof", "good", 20240101, 2), (None, None, -1, 1)]


def test_two_hundred_tables_that_all_refer_to_each_other(tmp_path):
    def table(n):
        own = "name text" if n < 120 else "sold_on date, amount int"
        links = "".join(f", r{step}_id int references t{(n + step) % 200}" for step in (1, 7, 50))
        return f"create table t{n} (id integer primary key, {own}{links});"

    project = Project(sqlite(tmp_path, "begin;" + "".join(map(table, range(200))) + "commit"), tmp_path)
    assert len(project.tables) == 200
    assert max(model.sql.count("left join") for model in project.pipeline.project.models.values()) == 12
