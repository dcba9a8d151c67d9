"""Random files, in a random order and with restatements, against a timeline computed here in date order."""

import os
import random

import pytest

from tests.support.landing import csv

SEEDS = int(os.environ.get("CDC_FILE_SEEDS", "2"))
DAYS, KEYS = range(1, 7), range(1, 7)
MODELS = {
    "dim_t": {"kind": "dimension", "key": "id", "track": "v", "sql": "select id, v from erp.t"},
    "totals": {"kind": "table", "key": "v", "sql": "select v, count(*) as n from erp.t group by v"},
}


def random_file(rng, mode):
    """Its text, what it says of each key (a value, or None for gone), and the keys that its rejects may have."""
    keys, spared = rng.sample(KEYS, rng.randint(0, 6)), set()
    lines, says = [], dict.fromkeys(KEYS) if mode == "full" else {}
    for key in keys:
        value, fault = rng.randint(1, 2), rng.random()
        op = "" if mode == "full" else ",D" if rng.random() < 0.3 else ",U"
        if fault < 0.15:
            lines.append(rng.choice([f"{key},{value},x", f"{key},x"] if mode == "full" else [f"{key},x,U"]))
            spared.add(key)
        else:
            lines.append(f"{key},{value}{op}")
            says[key] = None if op == ",D" else value
    if rng.random() < 0.15:
        lines.append("?,1" + ("" if mode == "full" else ",U"))
        spared |= set(KEYS) - set(keys)
    text = csv(*lines, header="id,v" if mode == "full" else "id,v,op")
    return text, {key: value for key, value in says.items() if key not in spared}, spared


def timeline_of(files):
    versions, live = [], {}
    for day in sorted(files):
        for key, value in files[day].items():
            if key in live and live[key][1] != value:
                live.pop(key)[3] = day
            if value and key not in live:
                live[key] = [key, value, day, None]
                versions.append(live[key])
    return sorted(map(tuple, versions))


@pytest.mark.parametrize("modes", [["full"], ["delta"], ["full", "delta"]], ids="+".join)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_timeline_is_as_if_each_file_had_come_on_its_day(landing, modes, seed):
    rng, files, beliefs, seen = random.Random(seed), {}, {}, set()
    deliveries = [*DAYS, *rng.choices(DAYS, k=6)]
    rng.shuffle(deliveries)
    for day in deliveries:
        mode = rng.choice(modes)
        options = {"mode": "delta", "op_column": "op"} if mode == "delta" else {}
        pipeline = landing.dated(columns={"id": "int", "v": "int"}, top={"models": MODELS}, **options)
        text, says, spared = random_file(rng, mode)
        if (day, text) in seen:
            continue
        seen.add((day, text))
        # A file that stayed would be read again in the other mode.
        for path in landing.path.iterdir() if modes[1:] else ():
            path.unlink()
        landing.load(day, text)
        files[day] = {key: value for key, value in files.get(day, {}).items() if key in spared} | says
        assert landing.timeline() == timeline_of(files)
        beliefs[pipeline.status()["batch_id"]] = timeline_of(files)

    assert landing.rows() == [(key, value) for key, value, _, end in timeline_of(files) if end is None]
    for batch, belief in beliefs.items():
        assert landing.timeline(known_at=batch) == belief
    assert pipeline.verify()["equal"]


@pytest.mark.parametrize("mode", ["full", "append"])
@pytest.mark.parametrize("seed", range(SEEDS))
def test_so_it_is_without_a_key(landing, mode, seed):
    rng, files = random.Random(seed), {}
    landing.dated(key=None, mode=mode)
    for day in rng.choices(range(1, 6), k=8):
        files[day] = rng.choices("abc", k=rng.randint(1, 5))
        landing.load(day, "".join(f"{value}\n" for value in ["v", *files[day]]))
    for day in files:
        so_far = [files[day]] if mode == "full" else [files[other] for other in files if other <= day]
        expected = sorted((value,) for values in so_far for value in values)
        assert landing.rows(as_of=f"2024-01-{day:02}T12:00") == expected


@pytest.mark.parametrize("seed", range(SEEDS))
def test_an_appended_key_dates_from_the_earliest_file_that_has_it(landing, seed):
    rng, files = random.Random(seed), {}
    landing.dated(mode="append", columns={"id": "int"})
    for day in rng.choices(DAYS, k=9):
        files[day] = dict.fromkeys(rng.sample(KEYS, rng.randint(1, 4)), "a")
        landing.load(day, csv(*(f"{key},a" for key in files[day])))
        assert landing.timeline() == timeline_of(files)
