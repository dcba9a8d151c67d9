"""Random models and random changes, in random batches: after every round the star equals the oracle's.

CDC_SEEDS=500 runs more seeds, and CDC_SEEDS=137:138 just one.
"""

import json
import os
from collections import Counter
from contextlib import closing
from random import Random

import pytest
import yaml

from cdc_engine.transform.incremental import history
from tests.support import warehouses
from tests.support.rig import Rig
from tests.transform.oracle import Oracle, days_covering
from tests.transform.random_changes import SOURCES, START, RandomSource
from tests.transform.random_models import random_models

SEEDS = range(*map(int, os.environ.get("CDC_SEEDS", "30" if warehouses.KIND == "duckdb" else "5").split(":")))
ROUNDS = 6


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_the_star_equals_the_oracle_after_every_round(seed, monkeypatch):
    if seed % 3 == 0:
        # These histories are too short to reach the ASOF joins by themselves.
        monkeypatch.setattr(history, "FEW_VERSIONS", 0)
    random = Random(seed)
    with closing(Rig()) as rig, closing(Oracle()) as oracle:
        sources = [RandomSource(random, name) for name in SOURCES]
        for source in sources:
            rig.load(source.name, [(s, source.state[s.name]) for s in source.schemas], START * 1_000_000)
            oracle.learn(source.name, None, source.state)
        models = random_models(random, oracle.accepts)
        specs = {"days": {"kind": "calendar"}} | {model.name: model.spec for model in models}
        print(f"seed {seed}\n{yaml.safe_dump(specs, sort_keys=False, default_flow_style=None, width=10_000)}")

        surrogates = {}
        for number in range(ROUNDS):
            # Each source has its own clock, so whichever is fed less often delivers the past.
            for source in random.choices(sources, [5, 2], k=random.choice([1, 1, 2, 3] if number else [0, 0, 2])):
                rig.write(source.name, [_transaction(source, oracle) for _ in range(random.choice([1, 1, 2, 4]))])
            if not number or random.random() < 0.1:
                rig.start(specs)
            records = rig.update(rebuild=[random.choice(list(specs))] if random.random() < 0.1 else [])
            _assert_no_fallback_hides_a_fault(rig, models, records)
            _remember_surrogates(rig, models, surrogates)
            _assert_equal(rig, models, *oracle.expected(lambda *version: surrogates.get(version)))


def _transaction(source, oracle):
    transaction = source.transaction()
    oracle.learn(source.name, transaction.time, source.state)
    return transaction


def _assert_no_fallback_hides_a_fault(rig, models, records):
    assert not rig.logged("round rolled back")
    assert {record.state for record in records.values()} == {"current"}
    recomputed = {entry["model"] for entry in rig.logged("model recomputed")}
    for model in (model for model in models if model.spec["kind"] != "view"):
        plan = records[model.name].built.plan
        assert plan.startswith("incremental") or not model.planned, (model.name, plan, rig.logged("planning failed"))
        assert "recomputed" not in plan or not model.tied, f"{model.name}: {plan}"
        assert "recomputed" in plan or model.name not in recomputed, f"{model.name}: {plan}"


def _remember_surrogates(rig, models, surrogates):
    for model in (model for model in models if model.spec["kind"] == "dimension"):
        name = model.name
        versions = f"SELECT {name}_key, valid_from, {', '.join(model.spec['key'])} FROM star.{name}"
        for key, valid_from, *member in rig.rows(versions):
            assert surrogates.setdefault((name, tuple(member), valid_from), key) == key, f"{name}: a key changed"
    given = [(name, key) for (name, _, _), key in surrogates.items()]
    assert len(given) == len(set(given)), "a key was reused"


def _assert_equal(rig, models, rows, rejects):
    days = []
    for model in models:
        found, wanted = Counter(rig.rows(f"FROM star.{model.name}")), Counter(rows[model.name])
        assert found == wanted, f"{model.name} has extra {found - wanted} and lacks {wanted - found}"

        raw = rig.rows(f"SELECT raw FROM _cdc.rejects WHERE target = 'star.{model.name}'")
        # JSON spells times in its own way, and they follow from the other columns.
        is_kept = [name not in ("happened_at", "due") for name in json.loads(raw[0][0])] if raw else []
        found = Counter(_kept(json.loads(text).values(), is_kept) for (text,) in raw)
        assert found == Counter(_kept(row, is_kept) for row in rejects[model.name]), f"{model.name}: rejects"
        if model.spec["kind"] == "fact":
            days += [row[-3] for row in rows[model.name]]
    assert [key for (key,) in rig.rows("SELECT days_key FROM star.days ORDER BY 1")] == days_covering(days)


def _kept(row, is_kept):
    return tuple(value for value, kept in zip(row, is_kept, strict=False) if kept)
