"""Random projects and changes. CDC_SEEDS=100 runs more seeds, and CDC_SEEDS=37:38 just one."""

import json
import os
import re
from collections import Counter
from contextlib import closing, suppress
from random import Random

import duckdb
import pytest
import yaml

from tests.explain.asking import OnRig, batch, keys_in, went_and_came
from tests.support import warehouses
from tests.support.landing import Landing, csv, day
from tests.support.rig import Rig
from tests.transform.oracle import Oracle
from tests.transform.random_changes import SOURCES, START, RandomSource, key_of
from tests.transform.random_models import random_models
from tests.transform.random_selects import NUMBER, TEXT, RandomSelect, Relation

SEEDS = range(*map(int, os.environ.get("CDC_SEEDS", "3" if warehouses.KIND == "duckdb" else "1").split(":")))
SCHEMAS = {f"{source}.{schema.name}": schema for source, schemas in SOURCES.items() for schema in schemas}


def loaded(rig, random):
    sources = [RandomSource(random, name) for name in SOURCES]
    for source in sources:
        rig.load(source.name, [(s, source.state[s.name]) for s in source.schemas], START * 1_000_000)
    return sources


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_diff_is_the_difference_between_what_the_star_held_at_two_batches(seed):
    random = Random(seed)
    with closing(Rig()) as rig, closing(Oracle()) as oracle:
        sources = loaded(rig, random)
        for source in sources:
            oracle.learn(source.name, None, source.state)
        specs = {"days": {"kind": "calendar"}} | {m.name: m.spec for m in random_models(random, oracle.accepts)}
        print(f"seed {seed}\n{yaml.safe_dump(specs, sort_keys=False, default_flow_style=None, width=10_000)}")
        rig.start(specs)
        names, held = [*(f"star.{name}" for name in specs), *SCHEMAS, "shop_history.orders"], {}
        for _ in range(5):
            # Each source has its own clock, so whichever is fed less often delivers the past.
            for source in random.choices(sources, [5, 2], k=random.choice([1, 2])):
                rig.write(source.name, [source.transaction() for _ in range(random.choice([1, 2, 4]))])
            rig.update()
            held[batch(rig)] = {name: Counter(rig.rows(f"from {name}")) for name in names}

        pipeline = OnRig(rig, specs)
        for name in names:
            start, end = sorted(random.sample(list(held), 2))
            found, old, new = pipeline.diff(name, start, end), held[start][name], held[end][name]
            assert went_and_came(found) == (old - new, new - old), (name, start, end)
            assert all(start < number <= end for number in found.changes["batch_id"].to_pylist()), (name, start, end)
            assert found.equal == (not found.changes), (name, start, end)
            assert not [note for note in found.notes if "may bear" not in note], (name, start, end)
        assert {name: Counter(rig.rows(f"from {name}")) for name in names} == held[batch(rig)]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[: max(1, len(SEEDS) // 2)])
def test_files_that_come_late_or_are_restated_are_explained_on_both_axes(seed, tmp_path):
    random, landing = Random(seed), Landing(tmp_path)
    dimension = {"kind": "dimension", "key": "id", "track": "v", "previous": "w", "sql": "from erp.t"}
    pipeline, held = landing.dated(top={"models": {"dim_t": dimension}}), {}
    queries = ["from erp.t", "select id, v, valid_from, valid_to, is_deleted, t_key from star.dim_t", "from star.dim_t"]
    for number in range(7):
        lines = [f"{key},{random.choice('aab')},{random.choice('xxy')}" for key in range(5) if random.random() < 0.85]
        landing.load(random.randint(1, 5) * 5, csv(*lines, f"9,{number},", header="id,v,w"))
        held[landing.rows("select max(batch_id) from _cdc.batches")[0][0]] = {
            sql: Counter(landing.rows(sql)) for sql in queries
        }
    for sql in queries * 2:
        start, end = sorted(random.sample(list(held), 2))
        found, old, new = pipeline.diff(sql, start, end), held[start][sql], held[end][sql]
        assert (went_and_came(found), found.notes) == ((old - new, new - old), []), (sql, start, end)
        members = {f"t {(row['new'] or row['old'])['id']}" for row in found.rows.to_pylist()}
        assert {*keys_in(found.changes)} == members, (sql, start, end)
        assert all(start < number <= end for number in found.changes["batch_id"].to_pylist()), (sql, start, end)
    old, new = (Counter(landing.rows("from erp.t", as_of=day(number))) for number in (11, 21))
    found = pipeline.diff("erp.t", day(11), day(21), valid_time=True)
    assert went_and_came(found) == (old - new, new - old)
    assert {*keys_in(found.changes)} == {f"t {row[0]}" for row in (old - new) + (new - old)}


def state_of(sources):
    return {f"{source.name}.{name}": rows for source in sources for name, rows in source.state.items()}


def answer(plain, sql, state):
    for name, rows in state.items():
        values = ", ".join(str(row).replace("None", "NULL") for row in rows)
        plain.execute(f"delete from {name}" + f"; insert into {name} values {values}" * bool(rows))
    return Counter(plain.execute(sql).fetchall())


def with_key_from(state, other, name, key):
    def own(row):
        return key_of(SCHEMAS[name], row) == key

    return state | {name: [row for row in state[name] if not own(row)] + list(filter(own, other[name]))}


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_a_change_without_which_a_query_would_not_differ_is_listed(seed):
    random = Random(seed)
    with closing(Rig()) as rig, duckdb.connect() as plain:
        sources, tables = loaded(rig, random), []
        for name, schema in SCHEMAS.items():
            declared = ", ".join(f"{column.name} {column.type}" for column in schema.columns)
            plain.execute(f"create schema if not exists {name.partition('.')[0]}; create table {name} ({declared})")
            types = {column.name: TEXT if column.type == "VARCHAR" else NUMBER for column in schema.columns}
            tables.append(Relation(name, types, list(schema.key)))
        start, old = batch(rig), state_of(sources)
        for source in sources:
            rig.write(source.name, [source.transaction() for _ in range(4 if source.name == "shop" else 1)])
        new, pipeline, checked = state_of(sources), OnRig(rig, {}), 0
        changed = {(name, key_of(SCHEMAS[name], row)) for name in old for row in {*old[name]} ^ {*new[name]}}

        while checked < 8:
            sql, before = RandomSelect(random, tables).compose().sql, None
            with suppress(duckdb.Error):
                before, after = answer(plain, sql, old), answer(plain, sql, new)
            if before is None or before == after:
                continue
            print(sql)
            found, checked = pipeline.diff(sql, start), checked + 1
            assert went_and_came(found) == (before - after, after - before)
            assert not [note for note in found.notes if "may bear" not in note]
            listed = {(c["table"], tuple(json.loads(c["key"] or "{}").values())) for c in found.changes.to_pylist()}
            for name, key in changed - listed:
                alone = answer(plain, sql, with_key_from(old, new, name, key))
                without = answer(plain, sql, with_key_from(new, old, name, key))
                # It takes away no row that went while it is needed for it, nor brings one that came.
                assert not (before - alone) & (before - after) & (without - after), (name, key)
                assert not (alone - before) & (after - before) & (after - without), (name, key)
            # A row is not made of those that merely keep others out.
            if after and checked % 2 and not re.search("ANTI|EXCEPT|NOT EXISTS|NOT IN", sql):
                assert_traced(OnRig(rig, {"v": {"kind": "view", "sql": sql}}), plain, sql, new, min(after, key=repr))


def assert_traced(pipeline, plain, sql, state, row):
    """A source row without which `row` would not be there is among its versions."""
    names = [name for name, *_ in plain.execute(f"describe {sql}").fetchall()]
    found = pipeline.row_lineage("v", dict(zip(names, row, strict=True)))
    listed = {(v["table"], tuple(json.loads(v["row"]).values())) for v in found.versions.to_pylist()}
    for name, rows in state.items():
        for own in (own for own in {*rows} if (name, own) not in listed):
            assert row in answer(plain, sql, state | {name: [other for other in rows if other != own]}), (name, own)
    assert any("intricate" in node["how"] for node in pipeline.lineage("v")["nodes"].values()) == ("RECURSIVE" in sql)
