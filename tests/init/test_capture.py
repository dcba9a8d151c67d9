"""Each table gets the best strategy that the server, the role and the table allow, and the project runs."""

import re

import pytest
from sqlalchemy.dialects import registry

from cdc_engine import ConfigError, init_project
from cdc_engine.demo.servers import Postgres
from cdc_engine.init import capture
from tests.init.stars import Project
from tests.support.projects import Source


def as_user(source, password="pw"):
    return re.sub("//[^@]*@", f"//{source.name}:{password}@", source.url)


def made_on(source):
    return source.sql("""
        select slot_name::text from pg_replication_slots where database = current_database()
        union all select pubname from pg_publication union all select tgname from pg_trigger where not tgisinternal
    """)


def test_schemas_partitions_and_tables_that_the_log_cannot_carry(source, tmp_path):
    source.sql("""
        create schema billing; create schema "Odd ${X}";
        create table customers (id int primary key, name text);
        create table billing.customers (id int primary key, name text, crm_id int references public.customers);
        create table "Odd ${X}"."line\nbreak" (id int primary key, "Name" text, name text, v int);
        create table billing.payments (id int, paid_on date, customer_id int, amount numeric, primary key (id, paid_on))
            partition by range (paid_on);
        create table billing.p1 partition of billing.payments for values from ('2024-01-01') to ('2025-01-01');
        alter table billing.p1 add foreign key (customer_id) references billing.customers;
        create table codes (code text not null unique, name text);
        create table whole (a int); alter table whole replica identity full;
        create table nothing (); create view names as select name from customers;
        insert into customers values (1, 'Ash'); insert into billing.customers values (7, 'Ash Ltd', 1);
        insert into billing.payments values (1, '2024-05-01', 7, 1.25);
    """)
    project = Project(source.url, tmp_path)
    assert made_on(source) == []
    assert project.tables == {
        "codes": {"key": "code", "capture": "compare"},
        "customers": None,
        "whole": None,
        "billing_customers": {"from": "billing.customers"},
        "payments": {"from": "billing.payments"},
        "line_break": {"from": "Odd $${X}.line\nbreak", "exclude": "name"},
    }
    assert "shop.nothing has no columns" in project.comments
    assert project.run().rows("""
        select name, crm_name, amount::text from star.fact_payments join star.dim_billing_customer d
        on d.billing_customer_key = customer_key
    """) == [("Ash Ltd", "Ash", "1.25")]


def test_a_role_gets_what_its_rights_allow(source, tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "MANY_ROWS", 100)
    role = source.name
    source.sql(f"""
        create role {role} login password 'pw';
        create table own (id int primary key); alter table own owner to {role};
        create table large (id int primary key, updated_at timestamptz); create index on large (updated_at);
        create table unindexed (id int primary key, updated_at timestamptz);
        insert into large select n, now() from generate_series(1, 200) n; insert into unindexed table large; analyze;
        create table closed (id int primary key);
        create table filtered (id int primary key); alter table filtered enable row level security;
        grant select on large, unindexed, filtered to {role};
    """)
    reader = Project(as_user(source), tmp_path / "reader").run()
    assert reader.tables == {
        "large": {"capture": "timestamp", "cursor": "updated_at"},
        "own": {"capture": "compare"},
        "unindexed": {"capture": "compare", "every": "1h"},
    }
    for words in (f'ALTER ROLE "{role}" REPLICATION', "may not read public.closed", "row-level security"):
        assert words in reader.comments
    assert reader.rows("select count(*) from shop.large") == [(200,)]

    source.sql(f"alter role {role} replication; grant create on database {source.name} to {role}")
    owner = Project(as_user(source), tmp_path / "owner").run()
    assert owner.started.tables == {"shop.large": "timestamp", "shop.own": "log", "shop.unindexed": "compare"}
    assert "does not own public.large" in owner.comments


def test_a_server_without_a_logical_log_is_polled(tmp_path):
    with Postgres(wal_level="replica", fsync="off") as server, Source(server, "plain", tmp_path) as source:
        source.sql("create table t (id int primary key); insert into t values (1)")
        project = Project(source.url, tmp_path).run()
    assert project.rows("from shop.t") == [(1,)]
    assert "ALTER SYSTEM SET wal_level = logical" in project.comments
    assert "wal_level = replica" in project.started.notes[0]


def test_a_second_project_does_not_take_the_first_ones_name(source, tmp_path):
    source.sql("create table t (id int primary key); create table u (id int primary key)")
    first = Project(source.url, tmp_path / "one").run()
    second = Project(source.url, tmp_path / "two", tables="u*").run()
    assert first.pipeline.project.name != second.pipeline.project.name
    assert second.started.tables == {"shop.u": "log"}
    with pytest.raises(ConfigError, match="Another warehouse"):
        init_project(source.url, tmp_path / "three", source="shop", name=first.pipeline.project.name)


def test_a_mysql_user_who_may_only_read(binlog_source, tmp_path):
    source, user = binlog_source, binlog_source.name
    source.sql(f"""
        create database {user}_common;
        create table {user}_common.countries (code char(2) primary key, name text);
        create table customers (
            id int unsigned primary key, name text, country char(2),
            foreign key (country) references {user}_common.countries (code)
        );
        create table staff (id int primary key, salary int);
        create user {user} identified by 'pw';
        grant select on customers to {user}; grant select (id) on staff to {user};
        grant select on {user}_common.* to {user};
        insert into {user}_common.countries values ('PT', 'Portugal'); insert into customers values (1, 'Ash', 'PT');
    """)
    project = Project(as_user(source), tmp_path).run()
    assert project.started.tables == {"shop.customers": "compare", "shop.countries": "compare"}
    assert "REPLICATION SLAVE" in project.comments
    assert "may not read all of" in project.comments
    assert project.rows("select country_name from star.dim_customer where customer_id = 1") == [("Portugal",)]


def test_any_other_database_is_outlined_by_reflection(source, tmp_path):
    registry.register("other", "sqlalchemy.dialects.postgresql.psycopg", "PGDialect_psycopg")
    source.sql("""
        create table items (id int primary key, code text not null unique, name text);
        create table sales (id int primary key, code text references items (code), sold_on date not null, n int);
        insert into items values (4, 'a', 'Axe'); insert into sales values (1, 'a', '2024-01-01', 2);
    """)
    project = Project(source.url.replace("postgresql", "other"), tmp_path).run()
    assert set(project.started.tables.values()) == {"compare"}
    assert project.rows("select name, n from star.fact_sales join star.dim_item using (item_key)") == [("Axe", 2)]
