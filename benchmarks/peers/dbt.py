"""dbt on DuckDB. It is handed its source tables already loaded, so it pays nothing for capture."""

import json
import shutil
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import duckdb

from benchmarks.harness import Run, peer, timed
from benchmarks.peers import environment

VERSION = "1.11.17"
_PROFILE = "peer: {target: local, outputs: {local: {type: duckdb, path: dbt.duckdb, schema: star, threads: 2}}}"
_PROJECT = "{name: peer, profile: peer, flags: {send_anonymous_usage_stats: false}}"


class Dbt:
    """Runs a copy, in `folder`, of the models and snapshots in `project`. They are built in the schema `star`."""

    name = f"dbt {VERSION}"

    def __init__(self, project: Path, folder: Path) -> None:
        # The same DuckDB as ours, so that the comparison is not one of versions, and we can open its file.
        self._program = peer("dbt", f"dbt-core=={VERSION}", "dbt-duckdb==1.12.0", f"duckdb=={version('duckdb')}")
        self._folder = Path(shutil.copytree(project, folder))
        (folder / "profiles.yml").write_text(_PROFILE)
        (folder / "dbt_project.yml").write_text(_PROJECT)

    def connect(self) -> duckdb.DuckDBPyConnection:
        return duckdb.connect(self._folder / "dbt.duckdb")

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        with self.connect() as connection:
            return connection.execute(query).fetchall()

    def run(self, command: str) -> Run:
        settings = environment(self._folder) | {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
        return timed([self._program, "--no-version-check", command], self._folder, settings)

    def step_seconds(self) -> float:
        """From the start of the last run's first model to the end of its last, without dbt's start-up."""
        results = json.loads((self._folder / "target/run_results.json").read_text())["results"]
        times = [
            datetime.fromisoformat(stage[end])
            for result in results
            for stage in result["timing"]
            for end in ("started_at", "completed_at")
        ]
        return (max(times) - min(times)).total_seconds()
