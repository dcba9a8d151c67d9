"""What users have put on the warehouse stays, and `grants` gives them the star alone."""

import pytest
from psycopg.errors import InsufficientPrivilege

from cdc_engine import ConfigError, ModelError, WarehouseError
from tests.warehouse.team import table, view

COPY = {"m": table("select * from shop.t")}


@pytest.fixture
def analyst(shop, team):
    """A role with views on a loaded warehouse."""
    team.project(shop, models=COPY).snapshot()
    role = team.role("analyst")
    team.sql(f"""
        grant usage on schema star, shop, shop_history to {role};
        grant select on star.m, shop_history.t to {role}; grant select (id, v) on shop.t to {role}
    """)
    team.sql("create view report as select id, v from star.m; create view raw as select id, v from shop.t", role)
    return role


@pytest.mark.parametrize(
    "change",
    ["select 1", "alter table t add extra int", "alter table t alter id type bigint", "alter table t rename n to k"],
)
def test_grants_indexes_and_views_outlast_rebuilds_and_schema_changes(shop, team, analyst, change):
    guest = team.role("guest")
    team.sql(f"""
        grant {analyst} to {team.engine}; create index by_v on star.m (v);
        comment on table star.m is 'Ours'; comment on column star.m.v is 'The value';
        alter table star.m enable row level security; create policy few on star.m to {analyst} using (id < 3)
    """)
    team.sql(
        f"""create materialized view kept as select id from report join raw using (id);
        create unique index on kept (id);
        create view past with (security_barrier) as select id from shop_history.t; grant select on kept to {guest}""",
        analyst,
    )
    shop.sql(f"{change}; insert into t values (3, 'c')")
    pipeline = team.project(shop, models=COPY)
    pipeline.run(once=True)
    pipeline.rebuild()
    assert team.sql("select count(*) from star.m") == [(3,)]
    assert team.sql("table report order by id", analyst) == [(1, "a"), (2, "b")]
    assert team.sql("select count(*) from raw, past", analyst) == [(9,)]
    assert team.sql("table kept order by id", guest) == [(1,), (2,)]
    team.sql("refresh materialized view concurrently kept", analyst)
    assert team.has("star.by_v")
    assert team.sql("select obj_description(to_regclass('star.m')), col_description(to_regclass('star.m'), 2)") == [
        ("Ours", "The value")
    ]
    assert team.sql("select has_table_privilege('shop.t', 'select')", analyst) == [(False,)]


@pytest.mark.parametrize("is_member", [True, False])
def test_a_view_in_the_way_fails_that_model_alone_until_it_goes(shop, team, analyst, is_member):
    if is_member:
        team.sql(f"grant {analyst} to {team.engine}")
    pipeline = team.project(shop, models={"m": table("select id, n from shop.t"), "other": COPY["m"]})
    with pytest.raises(ModelError, match=r"view public\.report (would no longer work|of role .* is in the way)"):
        pipeline.run(once=True)
    assert team.sql("table report order by id", analyst) == [(1, "a"), (2, "b")]
    assert team.has("star.other")
    team.sql("drop view report")
    pipeline.run(once=True)
    assert team.sql("table star.m order by id", analyst) == [(1, 10), (2, 20)]


def test_a_view_on_a_column_that_the_source_drops_stops_the_run_and_loses_nothing(shop, team, analyst):
    team.sql(f"grant {analyst} to {team.engine}; drop view report")
    shop.sql("update t set n = 11 where id = 1")
    shop.sql("alter table t drop v")
    pipeline = team.project(shop, models=COPY)
    with pytest.raises(WarehouseError, match=r"(?s)view public\.raw would no longer work.*Change that view"):
        pipeline.run(once=True)
    assert team.sql("table raw order by id", analyst) == [(1, "a"), (2, "b")]
    team.sql("drop view raw")
    pipeline.run(once=True)
    assert team.sql("select n, v from shop_history.t where id = 1 order by n")[:2] == [(10, "a"), (11, "a")]


def test_a_model_that_a_view_reads_is_not_dropped(shop, team, analyst):
    team.sql(f"grant {analyst} to {team.engine}")
    with pytest.raises(WarehouseError, match=r"view public\.report would no longer work"):
        team.project(shop, models={"other": COPY["m"]}).run(once=True)
    assert len(team.sql("table report", analyst)) == 2


def test_another_role_s_views_allow_what_keeps_their_columns(shop, team, analyst):
    team.project(shop, models=COPY | {"w": view("select id from shop.t")}).run(once=True)
    team.sql("create view on_view as table star.w")
    pipeline = team.project(shop, models=COPY | {"w": view("select id + 1 as id from shop.t")})
    pipeline.rebuild()
    assert team.sql("table on_view order by id") == [(2,), (3,)]
    team.sql("drop view report")
    shop.sql("alter table t add extra int")
    pipeline.run(once=True)
    assert len(team.sql("table raw", analyst)) == 2


def test_a_table_that_the_engine_did_not_make_is_neither_replaced_nor_dropped(shop, team):
    team.project(shop, models=COPY).snapshot()
    team.sql(
        """create table star.mine as select 7 as id; create table shop.u as table star.mine;
        drop table star.m; create table star.m as table star.mine""",
        team.engine,
    )
    with pytest.raises(ModelError, match=r"star\.mine exists, and the engine did not make it"):
        team.project(shop, models={"mine": table("select id from shop.t")}).run(once=True)
    shop.sql("create table u (id int primary key)")
    with pytest.raises(WarehouseError, match=r"(?s)shop\.u exists, and the engine did not make it.*Rename"):
        team.project(shop).run(once=True)
    assert team.sql("select * from star.mine, star.m, shop.u") == [(7, 7, 7)]


def test_grants_give_the_star_and_nothing_else_until_they_are_taken_out(shop, team):
    early, late = team.role("early"), team.role("late")
    team.project(shop, models=COPY, grants=[early]).snapshot()
    assert len(team.sql("table star.m", early)) == 2
    models = {"m": table("select id from shop.t"), "w": view("select n / 4 as q from shop.t"), "new": COPY["m"]}
    team.project(shop, models=models, grants=[early, late]).run(once=True)
    for role in (early, late):
        assert team.sql("select max(q), count(*) from star.m, star.w, star.new", role) == [(5, 8)]
    for refused in (
        "table shop.t",
        "table shop_history.t",
        "table _shop_live.t",
        "table _cdc.rejects",
        "truncate star.m",
    ):
        with pytest.raises(InsufficientPrivilege):
            team.sql(refused, early)

    pipeline = team.project(shop, models=models | {"m": COPY["m"]}, grants=[late])
    pipeline.run(once=True)
    assert len(team.sql("table star.m", late)) == 2
    held = (
        f"select has_schema_privilege('{early}', 'star', 'usage'), has_table_privilege('{early}', 'star.m', 'select')"
    )
    assert team.sql(held) == [(False, False)]
    with pytest.raises(ConfigError, match="no such role"):
        team.project(shop, models=models, grants=["nobody_at_all"]).run(once=True)
