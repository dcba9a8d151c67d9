"""`cdc prune` rolls staged versions off, and dimensions do not notice."""

from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from random import Random

import pytest

from cdc_engine import ConfigError, ModelError
from cdc_engine.erasure import prune
from cdc_engine.erasure.readers import with_dependants
from cdc_engine.sql import micros
from tests.support import warehouses
from tests.support.landing import Landing, csv
from tests.support.projects import eventually, rows
from tests.support.rig import Rig
from tests.transform.oracle import Oracle
from tests.transform.random_changes import SOURCES, START, RandomSource
from tests.transform.random_models import random_models
from tests.transform.shop import CUSTOMER, STAR, Shop, day, table

VERSIONS = (
    "select id, name, city, month(valid_from), is_deleted from star.dim_customer where id > 0 order by id, valid_from"
)


def prune_before(rig, time):
    graph = rig.transformer._graph
    return rig.transformer.rewrite(partial(prune.carry_out, project=graph.config, graph=graph, cutoff=time))


@pytest.fixture
def shop():
    """Ada moved in March and in August, Bo left in April, and all before June is pruned."""
    with closing(Shop()) as shop:
        shop.open(STAR)
        shop.change("update shop.customers set city = 'Bern' where id = 1", at="03-01")
        shop.change("delete from shop.customers where id = 2", at="04-01")
        shop.commit("update shop.customers set city = 'Riga' where id = 1", at="08-01")
        assert prune_before(shop, micros(day("06-01")))["versions"]["shop.customers"] == 2
        yield shop


HISTORY = [
    (1, "Ada", "Oslo", 1, False),
    (1, "Ada", "Bern", 3, False),
    (1, "Ada", "Riga", 8, False),
    (2, "Bo", "Rome", 1, False),
    (2, "Bo", "Rome", 4, True),
]


def test_dimensions_and_facts_are_the_same_after_a_rebuild(shop):
    assert shop.rows("select city from shop_history.customers order by 1") == [("Bern",), ("Riga",)]
    assert shop.rows(VERSIONS) == HISTORY
    before = [shop.text(f"from star.{name}") for name in STAR]
    prune_before(shop, micros(day("09-01")))
    prune_before(shop, micros(day("02-01")))
    shop.update(rebuild=list(STAR))
    assert [shop.text(f"from star.{name}") for name in STAR] == before


def test_an_edit_reaches_back_as_far_as_the_value_was_the_same(shop):
    sql = "select id, name, upper(city) as city, tier from shop.customers"
    shop.start({"dim_customer": CUSTOMER | {"sql": sql, "track": ["city", "tier"]}})
    shop.update()
    assert shop.rows(
        "select city, tier, month(valid_from) from star.dim_customer where id = 1 order by valid_from"
    ) == [
        ("Oslo", "gold", 1),
        ("BERN", "gold", 3),
        ("RIGA", "gold", 8),
    ]


def test_the_history_outlasts_a_wrong_key_and_an_absence_from_the_project(shop):
    shop.start({"dim_customer": CUSTOMER | {"key": "name"}})
    assert "no longer its key" in shop.update()["dim_customer"].cause
    for models in ({}, STAR):
        shop.start(models)
        shop.update()
    assert shop.rows(VERSIONS) == HISTORY


def test_a_change_from_before_the_cutoff_takes_effect_at_it():
    sql = "select id, region from shop.customers join crm.cities using (city)"
    with closing(Shop()) as shop:
        shop.open({"dim": {"kind": "dimension", "key": "id", "track": "region", "sql": sql}})
        prune_before(shop, micros(day("06-01")))
        shop.change("update crm.cities set region = 'cold' where city = 'Oslo'", at="02-01")
        query = "select region, month(valid_from) from star.dim where id = 1 order by valid_from"
        assert shop.rows(query) == [("north", 1), ("cold", 6)]
        assert not shop.transformer.verify()["dim"].rows


def test_a_model_of_history_loses_the_versions_and_a_failed_one_stops_the_prune():
    with closing(Shop()) as shop:
        shop.open(
            {
                "n": table(
                    "select id, count(*) as n, max(tier::int) t from shop_history.customers where id = 3 group by 1"
                )
            }
        )
        shop.change("insert into shop.customers values (3, 'Cy', 'Oslo', '1')", at="02-01")
        shop.change("update shop.customers set tier = '2' where id = 3", at="03-01")
        assert prune_before(shop, micros(day("04-01")))["shortened"] == ["n"]
        assert shop.rows("select n from star.n") == [(1,)]
        shop.commit("update shop.customers set tier = 'x' where id = 3", at="05-01")
        with pytest.raises(ModelError, match="Nothing was pruned, since model n"):
            prune_before(shop, micros(day("06-01")))
        assert shop.rows("select count(*) from shop_history.customers where id = 3") == [(2,)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8 if warehouses.KIND == "duckdb" else 2))
def test_random_dimensions_are_as_if_nothing_were_pruned(seed):
    random = Random(seed)
    with closing(Rig()) as pruned, closing(Rig()) as whole, closing(Oracle()) as oracle:
        sources = [RandomSource(random, name) for name in SOURCES]
        for source in sources:
            oracle.learn(source.name, None, source.state)
            for rig in (pruned, whole):
                rig.load(source.name, [(s, source.state[s.name]) for s in source.schemas], START * 1_000_000)
        models = random_models(random, oracle.accepts)
        specs = {"days": {"kind": "calendar"}} | {model.name: model.spec for model in models}
        for rig in (pruned, whole):
            rig.start(specs)
        # One that reads a history table rightly loses what that loses.
        graph = pruned.transformer._graph
        shortened = with_dependants(graph, [name for name, spec in specs.items() if "_history" in spec.get("sql", "")])
        dimensions = [name for name, spec in specs.items() if spec["kind"] == "dimension" and name not in shortened]
        for _ in range(3):
            batches = {source.name: [source.transaction() for _ in range(4)] for source in sources}
            for rig in (pruned, whole):
                for name, batch in batches.items():
                    rig.write(name, batch)
                rig.update()
            prune_before(pruned, min(random.choice(batch).time for batch in batches.values()))
            if random.random() < 0.7:
                assert {record.state for record in pruned.update(rebuild=list(specs)).values()} == {"current"}
            for name in dimensions:
                query = f"select * exclude ({name}_key) from star.{name} where not is_inferred"
                assert sorted(pruned.rows(query), key=repr) == sorted(whole.rows(query), key=repr), name


def test_queries_and_files_from_before_the_cutoff_are_refused(tmp_path):
    landing = Landing(tmp_path)
    landing.dated()
    for number, value in [(1, "a"), (5, "b"), (9, "c")]:
        landing.load(number, csv(f"1,{value}"))
    shown = landing.cdc("prune", "--before", "2024-01-07")
    assert "erp.t         1" in shown.stdout
    assert shown.returncode == 2
    assert len(landing.timeline()) == 3
    assert "Removed 1 version" in landing.cdc("prune", "--before", "2024-01-07", "--yes").stdout
    assert landing.timeline() == [("1", "b", 5, 9), ("1", "c", 9, None)]
    assert landing.rows(as_of="2024-01-07") == landing.rows(known_at=2) == [("1", "b")]
    for moment in ({"as_of": "2024-01-06"}, {"known_at": 1}):
        with pytest.raises(ConfigError, match="was pruned"):
            landing.rows(**moment)
    for options in (["--from", "1"], ["--from", "2024-01-06", "--valid-time"]):
        assert "was pruned" in landing.cdc("diff", "erp.t", *options).stderr
    landing.pipeline.snapshot("erp.t")
    landing.load(8, csv("1,late"))
    landing.hold(3, csv("1,too late"), "the history of its date was pruned")
    assert landing.timeline() == [("1", "b", 5, 8), ("1", "c", 9, None), ("1", "late", 8, 9)]
    with pytest.raises(ConfigError, match="not between 1900 and now"):
        landing.pipeline.prune("2999-01-01")


def test_beside_a_replicator(source):
    source.sql("create table customers (id int primary key, name text, city text)")
    source.sql("insert into customers values (1, 'Ada', 'a')")
    pipeline = source.project(models={"dim_customer": CUSTOMER})
    pipeline.snapshot()
    cities = "select city from star.dim_customer where id = 1 order by valid_from"
    with source.running() as replicator:
        source.sql("update customers set city = 'b'")
        eventually(lambda: len(rows(pipeline, cities)) == 2)
        done = source.cdc("prune", "--before", datetime.now(UTC).isoformat(), "--yes")
        assert done.returncode == 0, done.stderr
        source.sql("update customers set city = 'c'")
        eventually(lambda: len(rows(pipeline, cities)) == 3)
        assert pipeline.verify()["equal"]
        changed = source.cdc("diff", "dim_customer", "--from", "2")
        assert (changed.returncode, "1 added" in changed.stdout) == (1, True), changed.stdout + changed.stderr
        assert replicator.poll() is None
    assert rows(pipeline, "select city from shop_history.customers order by 1") == [("b",), ("c",)]
