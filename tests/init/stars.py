"""Takes a source through init, check and run, and holds the star against the tables that it came from."""

import re
import sqlite3
from contextlib import closing

import yaml

from cdc_engine import Pipeline, init_project
from cdc_engine.sql import quote
from tests.support.projects import rows


class Project:
    """Its source is called `shop`."""

    def __init__(self, origin, folder, **options):
        self.started = init_project(origin, folder / "project", **{"source": "shop"} | options)
        self.folder, self.text = folder / "project", self.started.config.read_text()
        self.comments = " ".join(line.strip()[2:].strip() for line in self.text.splitlines() if line.strip()[:1] == "#")
        config = yaml.safe_load(self.text)
        self.tables, self.models = config["sources"]["shop"]["tables"], config.get("models", {})
        self.pipeline = Pipeline.from_file(self.started.config)

    def run(self):
        report = self.pipeline.check()
        assert report.passed, report
        assert all(re.match("incremental|covers", plan) for plan in report.plans.values()), report.plans
        self.pipeline.run(once=True)
        return self

    def rows(self, sql):
        return rows(self.pipeline, sql)

    def assert_sound(self, *, has_orphans=False):
        """Each model has its table's rows once, and each key leads to the member that its columns name."""
        assert self.rows("select target, reason from _cdc.rejects where starts_with(target, 'star.')") == []
        models, faults = self.pipeline.project.models, []
        for name, model in models.items():
            if model.kind == "calendar":
                continue
            (table,) = re.findall(r"(?m)^from (.*)$", model.sql)
            real = "where is_current and not (is_inferred or is_deleted) and #1 <> -1" * (model.kind == "dimension")
            own_rows, all_rows = f"select count(*) from star.{name} {real}", f"select count(*) from {table}"
            faults.append(f"select '{name}' where ({own_rows}) <> ({all_rows})")
            for role, reference in model.dimensions.items():
                target = models[reference.dimension]
                key = quote(f"{reference.dimension.removeprefix('dim_')}_key")
                own = [f"f.{quote(column)}" for column in reference.by]
                pairs = zip(own, target.key, strict=True) if target.key else ()
                agree = " and ".join(f"{a} = d.{quote(b)}" for a, b in pairs) or f"{own[0]}::date = d.date"
                agree += " and not d.is_inferred" * (bool(target.key) and not has_orphans)
                is_null = " or ".join(f"{column} is null" for column in own)
                faults.append(f"""
                    select '{name}.{role}' from star.{name} f
                    left join star.{reference.dimension} d on d.{key} = f.{quote(role)}
                    where (case when {is_null} then d.{key} = -1 else {agree} end) is not true
                """)
        assert self.rows(" union ".join(faults)) == []


def sqlite(folder, script):
    with closing(sqlite3.connect(path := folder / "shop.db")) as connection:
        connection.executescript(script)
    return path
