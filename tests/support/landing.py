"""A project with no server: source `erp` is the folder `landing`, and its table is `t`."""

import subprocess
from datetime import UTC, datetime

import pytest
import yaml

from cdc_engine import Pipeline
from cdc_engine.errors import SourceError
from tests.support import warehouses
from tests.support.checks import assert_ledger_adds_up
from tests.support.projects import CDC, rows


def day(number):
    return datetime(2024, 1, number, tzinfo=UTC)


def csv(*lines, header="id,v"):
    return "".join(f"{line}\n" for line in [header, *lines])


def numbered(count, value="a"):
    return csv(*(f"{number},{value}" for number in range(count)))


class Landing:
    def __init__(self, folder):
        self.folder, self.path = folder, folder / "landing"
        self.path.mkdir(parents=True)

    def project(self, top=None, source=None, **options):
        """`options` are the table's, where None removes a default; `top` and `source` are other keys."""
        table = {"files": "t*", "key": "id"} | options
        source = {"path": "landing", "settle": "1ms", "tables": {"t": table}} | (source or {})
        config = {"name": "files", "sources": {"erp": source}} | warehouses.setting(self.folder) | (top or {})
        (self.folder / "cdc.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
        self.pipeline = Pipeline.from_file(self.folder)
        return self.pipeline

    def dated(self, **options):
        """Files are called as in t_20240131.csv."""
        return self.project(**{"dated": "t_%Y%m%d*"} | options)

    def put(self, name, content):
        """A number stands for that day of January 2024."""
        path = self.path / (f"t_202401{name:02}.csv" if isinstance(name, int) else name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def load(self, name, content):
        self.put(name, content)
        self.run()

    def run(self):
        self.pipeline.run(once=True)
        assert_ledger_adds_up(self.pipeline)

    def hold(self, name, content, because):
        """Deliver a file that must be held."""
        self.put(name, content)
        with pytest.raises(SourceError, match=f"is held: .*{because}"):
            self.run()

    def doubted(self):
        return [(file["name"], file["state"]) for file in self.pipeline.status()["files"]]

    def batches(self):
        return self.rows(
            "select rows_read, rows_applied, rows_unchanged, rows_rejected from _cdc.batches order by batch_id"
        )

    def files(self):
        return sorted(path.relative_to(self.path).as_posix() for path in self.path.rglob("*") if path.is_file())

    @staticmethod
    def use_small_parts(_):
        """For `tests.behaviour.crashing`. A file is never read in parts."""

    def rows(self, sql="from erp.t order by all", **moments):
        return rows(self.pipeline, sql, **moments)

    def timeline(self, columns="id, v", **moments):
        """The believed versions, with the days of the month on which they start and end."""
        days = "day(_valid_from), day(_valid_to)"
        return self.rows(
            f"select {columns}, {days} from erp_history.t where _recorded_to is null order by all", **moments
        )

    def rejects(self):
        return [(row["origin"], row["reason"], row["raw"]) for row in self.pipeline.rejects().to_pylist()]

    def cdc(self, *arguments):
        return subprocess.run([*CDC, *arguments], cwd=self.folder, capture_output=True, text=True, timeout=240)
