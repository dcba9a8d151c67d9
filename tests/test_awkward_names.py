"""Awkward names and values, from a PostgreSQL source through every command that builds SQL, CSV or a page."""

import csv
import json
import re
from collections import Counter
from datetime import UTC, datetime

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from cdc_engine.cli.main import app
from cdc_engine.errors import CdcError
from cdc_engine.sql import literal, quote
from tests.support.projects import eventually, rows
from tests.web.support import samples, serving

ALIASES = ["c", "s", "l", "w", "t", "v", "r", "k", "ask", "rowid", "select", "place", "copies", "old", "new", "row"]
SIGNS = ["a\"b'c`d", "\\", "%s %(x)s 5%", "{x} {}", "$1 $$", "?", ":name", "a.b", ";-- /*", "<script>", "=1+1"]
SPACES = ["two\nlines", " ends ", "ends", "Ünï 東😀", "É"]
VALUES = [*SIGNS, *SPACES, "two lines", "", "NULL", "\\N", "a,b", "\t", "\r\n", "\\.", "' or ''='", "\\'"]
AT = "at %s\"'\\"
TABLES = {
    # name: how it is captured, its key, a column that changes, and its other columns
    'It\'s "x" \\ %s {y} $1 :z': ({}, " k=\"'\\%s\n", "{v} $1 ?'\\", [*SIGNS, *SPACES]),
    "a.b;--\n<script>É ": ({"capture": "compare"}, "c", "s", [*ALIASES[2:], *SIGNS]),
    "ask": ({"capture": "timestamp", "cursor": AT}, "É", "ß", ALIASES),
    "=select %(x)s\\'": ({"capture": "trigger"}, "%s'\\", '$$ :x"', [*SIGNS, "new", "old"]),
}


class Table:
    def __init__(self, source, pipeline, number, name):
        self.source, self.pipeline, self.name, self.target = source, pipeline, name, f"shop.{name}"
        _, self.key, self.value, self.others = TABLES[name]
        self.own, self.staged, self.k, self.v = quote(name), quote("shop", name), quote(self.key), quote(self.value)
        self.dimension, self.fact = f"dim_{number}", f"fact_{number}"

    def create(self):
        others = ", ".join(f"{quote(name)} text default {literal(name)}" for name in self.others)
        self.source.sql(f"""
            create table {self.own} ({self.k} text primary key, {self.v} text, {others}, {quote(AT)} timestamptz);
            insert into {self.own} ({self.k}, {self.v}, {quote(AT)})
            values {", ".join(f"({literal(text)}, {literal(text)}, now())" for text in VALUES)}
        """)

    def models(self):
        select = f"select * from {self.staged}"
        reference = {"member": {"dimension": self.dimension, "by": [self.key], "at": "current"}}
        return {
            self.dimension: {"kind": "dimension", "key": [self.key], "track": [self.value], "sql": select},
            self.fact: {"kind": "fact", "key": [self.key], "dimensions": reference, "sql": select},
        }

    def change(self):
        self.source.sql(f"update {self.own} set {self.v} = {self.v} || '''\\', {quote(AT)} = now()")

    def alter(self):
        *kept, dropped, renamed = self.others
        self.others = [*kept, f"{renamed}'%s\\"]
        self.source.sql(f"""
            alter table {self.own} drop {quote(dropped)};
            alter table {self.own} rename {quote(renamed)} to {quote(self.others[-1])}
        """)

    def expected(self):
        return self.source.sql(f"select * from {self.own}")

    def assert_equal(self, without=()):
        expected = [row for row in self.expected() if row[0] not in without]
        assert self.pipeline.query(f"from {self.staged}").column_names == [self.key, self.value, *self.others, AT]
        assert Counter(rows(self.pipeline, f"from {self.staged}")) == Counter(expected)
        joined = f"""
            select _f.{self.k}, _d.{self.v} from star.{self.fact} as _f
            join star.{self.dimension} as _d on _f.member = _d."{self.dimension[4:]}_key"
        """
        assert Counter(rows(self.pipeline, joined)) == Counter(row[:2] for row in expected)


def defused(text):
    return f"'{text}" if re.match(r"[=\t\r]", text) else text


def printed(table, *arguments):
    return CliRunner().invoke(app, [*arguments, "-c", str(table.source.folder)], catch_exceptions=False).stdout


def explain(table, first):
    pipeline = table.pipeline
    assert set(rows(pipeline, f"select {table.v} from {table.staged}", known_at=first)) == {(v,) for v in VALUES}
    for subject in (table.target, table.fact):
        found = json.loads(printed(table, "diff", subject, "--from", str(first), "--json"))
        assert (found["changed"], found["sources"]) == (len(VALUES), {table.target: len(VALUES)})
    nodes = pipeline.lineage(table.fact)["nodes"]
    for name in (table.key, table.value, *table.others):
        assert nodes[f"star.{table.fact}.{name}"]["sources"] == [f"{table.target}.{name}"]
    found = pipeline.row_lineage(table.fact, f"{table.key}=two\nlines")
    assert [json.loads(each) for each in found.versions["key"].to_pylist()] == [{table.key: "two\nlines"}]


def export(table):
    folder, expected = table.source.folder / "export", table.expected()
    (path,) = table.pipeline.export(table.target, to=folder)
    assert path.parent == folder
    assert Counter(tuple(row.values()) for row in pq.read_table(path).to_pylist()) == Counter(expected)
    (path,) = table.pipeline.export(table.target, to=folder, format="csv")
    with path.open(newline="") as file:
        header, *lines = csv.reader(file)
    assert header == [defused(name) for name in (table.key, table.value, *table.others, AT)]
    assert sorted(line[:-1] for line in lines) == sorted(list(map(defused, row[:-1])) for row in expected)


def watch(pipeline, targets):
    with serving(pipeline, stuck_after=60) as served:
        eventually(lambda: {table["name"] for table in json.loads(served.get("/page.json").text)["tables"]} == targets)
        eventually(
            lambda: {key[1] for key in samples(served.get("/metrics").text) if key[0] == "cdc_table_rows"} == targets
        )
        assert len(pipeline.status()["tables"]) == len(targets)


@pytest.mark.slow
def test_awkward_names_and_values_pass_through_every_command(source):
    def tables_of(pipeline):
        return [Table(source, pipeline, number, name) for number, name in enumerate(TABLES)]

    models = {name: model for table in tables_of(None) for name, model in table.models().items()}
    pipeline = source.project({name: options for name, (options, *_) in TABLES.items()}, models=models)
    tables = tables_of(pipeline)
    for table in tables:
        table.create()
    assert pipeline.check().passed
    pipeline.snapshot()
    ((first,),) = rows(pipeline, "select max(batch_id) from _cdc.batches")
    for table in tables:
        table.change()
    pipeline.run(once=True)
    for table in tables:
        table.assert_equal()
        explain(table, first)
        export(table)

    for table in tables:
        table.alter()
    pipeline.snapshot([table.target for table in tables])
    watch(pipeline, {table.target for table in tables})
    backup = pipeline.backup(source.folder / "copy.backup")
    pipeline.prune(datetime.now(UTC))
    gone = ["two\nlines", " ends ", "a,b", "\\'", SIGNS[0]]
    for table in tables:
        assert pipeline.forget(table.target, keys=gone)["current_rows"] == len(gone)
    pipeline.restore(backup)
    for table in tables:
        table.change()
    pipeline.run(once=True)
    for table in tables:
        table.assert_equal(without=gone)
    for table, name in ((tables[0], " ends "), (tables[2], "rowid")):
        assert pipeline.forget(table.target, columns=name)["columns"] == [name]
    assert pipeline.verify()["equal"]
    assert pipeline.teardown()


@pytest.mark.parametrize(
    "tables",
    [
        't (id int primary key, "V" int, v int)',
        't (id int primary key, "É" int, "é" int)',
        't (id int primary key); create table "T" (id int primary key)',
        '"é" (id int primary key); create table "É" (id int primary key)',
    ],
)
def test_names_that_the_warehouse_cannot_tell_apart_are_refused(source, tables):
    source.sql(f"create table {tables}")
    with pytest.raises(CdcError, match=r"but for case|would both be staged"):
        source.project().snapshot()
