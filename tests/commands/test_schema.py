"""The JSON Schema for editors."""

import json
import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from cdc_engine.config.schema import json_schema

ROOT = Path(__file__).parents[2]
BASE = "name: a\nsources:\n  s:\n    url: ${URL}\n    tables: "


def faults(project):
    return [error.message for error in Draft202012Validator(json_schema()).iter_errors(project)]


def test_the_published_schema_is_current():
    """`cdc schema > config/cdc.schema.json` renews it."""
    Draft202012Validator.check_schema(json_schema())
    assert json.loads((ROOT / "config/cdc.schema.json").read_text()) == json_schema()


def test_every_example_and_every_project_in_the_manual_fits():
    texts = [path.read_text() for path in (*ROOT.glob("config/*/cdc.yaml"), *ROOT.glob("cdc_engine/demo/*/cdc.yaml"))]
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        texts += re.findall(r"(?s)```yaml\n((?:name|sources|models):.*?)```", page.read_text())
    assert len(texts) > 6
    for text in texts:
        assert faults({"name": "a"} | yaml.safe_load(text)) == [], text


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ("t", True),
        ("[t, 007]", True),
        ("{t: , u: {key: id, exclude: [a, b], window: 40d, capture: '${HOW}'}}", True),
        ("[t]\nbatch: {max_rows: '${ROWS}'}", True),
        ("{t: {kee: id}}", False),
        ("{t: {capture: poll}}", False),
        ("{t: {window: 40}}", False),
        ("[t]\nmodels: {m: {key: id}}", False),
        ("[t]\nmodels: {m: {kind: fact, audit: {rows: 20}}}", False),
    ],
)
def test_it_takes_what_people_write_and_marks_mistakes(text, fits):
    assert (not faults(yaml.safe_load(BASE + text))) == fits
