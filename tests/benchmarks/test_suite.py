import json
import subprocess
import sys
from dataclasses import replace

import duckdb
import pytest

from benchmarks import tables, targets
from benchmarks.harness import AnyBench, Failed, Run
from benchmarks.peers import Field, Peer
from benchmarks.results import Absence, Figure, Outcome, Results
from benchmarks.workloads import WORKLOADS
from cdc_engine.errors import CdcError

TINY = 0.002


def bench(*arguments):
    return subprocess.run([sys.executable, "-m", "benchmarks", *arguments], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["oltp", "wide", "many", "mysql-bulk", "mysql-oltp", "pg-bulk", "file", "growth"])
def test_a_workload_passes_its_own_checks(name):
    outcome = WORKLOADS[name].run(TINY, 1, with_peers=False)
    assert outcome.absences == []
    assert list(outcome.select("time"))


@pytest.mark.slow
def test_results_gather_as_json_and_tables(tmp_path):
    for name in ("bulk", "snapshot"):
        done = bench(name, "--size", "tiny", "--no-peers", "--out", tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    stored = json.loads((tmp_path / "results.json").read_text())
    assert list(stored["workloads"]) == ["bulk", "snapshot"]
    assert stored["workloads"]["bulk"]["versions"].keys() >= {"cdc-engine", "duckdb", "PostgreSQL"}
    assert "cores" in stored["machine"]["processor"]
    assert "| cdc, with a star |" in (tmp_path / "results.md").read_text()


@pytest.mark.slow
def test_a_wrong_warehouse_gives_no_figure(monkeypatch):
    honest = AnyBench.cdc

    def spoiling(bench, *arguments):
        run = honest(bench, *arguments)
        with duckdb.connect(bench.folder / "warehouse.duckdb") as warehouse:
            warehouse.execute("update _shop_live.orders set qty = qty + 1 where id = 7")
        return run

    monkeypatch.setattr(AnyBench, "cdc", spoiling)
    outcome = WORKLOADS["snapshot"].run(TINY, 1, with_peers=False)
    assert outcome.figures == []
    assert "The result is wrong" in tables.of_outcome(outcome)


@pytest.mark.parametrize("arguments", [["bulky"], ["--scale", "0"], ["--scale", "nan"], ["--repeats", "0"]])
def test_a_mistaken_argument_is_refused_before_any_work(arguments):
    done = bench(*arguments)
    assert done.returncode == 2
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("content", ["{", "[]", '{"machine": {}, "workloads": {}}'])
def test_results_that_cannot_be_added_to_are_left_alone(tmp_path, content):
    (tmp_path / "results.json").write_text(content)
    done = bench("bulk", "--out", tmp_path)
    assert (done.returncode, (tmp_path / "results.json").read_text()) == (2, content)
    assert "choose another --out" in done.stderr


def test_a_server_that_does_not_start_is_reported_without_its_paths_and_passwords():
    def refuse():
        raise CdcError("/home/me/bin/mysqld failed on mysql://root:secret@host/shop", "Install it.")

    outcome = replace(WORKLOADS["bulk"], set_up=refuse).run(TINY, 1)
    assert outcome.absences == [Absence("cdc", "mysqld failed on <url> Install it.")]
    assert "| PostgreSQL log, bulk |  |  | not measured |" in targets.table(Results({}, {"bulk": outcome}))


def test_a_peer_that_goes_wrong_loses_its_earlier_figures_too():
    class Fickle(Peer):
        name, runs = "fickle", iter([Run(1, 1, "")])

        def run(self):
            if run := next(self.runs, None):
                return run
            raise Failed("Wrong.")

    field = Field([Fickle()])
    field.run()
    field.run()
    assert list(field.findings(work=1)) == [Absence("fickle", "Wrong.")]


def test_a_target_goes_by_the_fastest_peer_and_only_at_the_full_size(tmp_path):
    seconds = {"cdc": [4, 5, 9], "ingestr 1": [30], "PostgreSQL's own subscription": [9]}
    outcome = Outcome(1.0, {}, [Figure(subject, "time", "s", values) for subject, values in seconds.items()], [])
    Results({}, {"wide": outcome}).save(tmp_path / "results.json")
    results = Results.load(tmp_path / "results.json")
    assert "| 5 s | PostgreSQL's own subscription: 9 s | 1.80× | 2×, **missed** |" in targets.table(results)
    assert "missed" not in targets.table(Results({}, {"wide": replace(outcome, scale=0.1)}))
    assert "| cdc | 5 (4 to 9) |" in tables.of_outcome(outcome)
    targets.plot(results)["targets"].savefig(tmp_path / "targets.png")
