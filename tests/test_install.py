"""Installed outside the checkout, the `cdc` command replicates pgbench while pgbench runs, and loads files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.checks import is_streaming
from tests.support.projects import eventually

ROOT = Path(__file__).parent.parent
MODELS = {
    "dim_branch": {"kind": "dimension", "key": "bid", "sql": "select bid, bbalance from shop.pgbench_branches"},
    "dim_teller": {
        "kind": "dimension",
        "key": "tid",
        "track": "tbalance",
        "sql": "select tid, tbalance from shop.pgbench_tellers",
    },
    "fact_balance": {
        "kind": "fact",
        "key": "aid",
        "dimensions": {"branch_key": {"dimension": "dim_branch", "by": "bid"}},
        "sql": "select aid, bid, abalance from shop.pgbench_accounts",
    },
    "turnover": {
        "kind": "table",
        "key": "tid",
        "sql": "select tid, count(*) as moves, sum(delta) as delta from shop.pgbench_history group by tid",
    },
}
STAR = """select
    (select sum(abalance) from star.fact_balance join star.dim_branch using (branch_key)) as accounts,
    (select sum(tbalance) from star.dim_teller where is_current) as tellers,
    (select sum(bbalance) from star.dim_branch) as branches, sum(delta) as history, sum(moves) as moves
    from star.turnover
"""
SOURCE = """select (select sum(abalance) from pgbench_accounts), (select sum(tbalance) from pgbench_tellers),
    (select sum(bbalance) from pgbench_branches), sum(delta), count(*) from pgbench_history
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(copy):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", copy / "dist", copy)
    return next((copy / "dist").glob("*.whl"))


def git_url(copy):
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    run("git", *identity, "commit", "--message", "Copy", cwd=copy)
    return f"git+{copy.as_uri()}"


def install(package, folder):
    copy, venv = folder / "copy", folder / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "dist"))
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package(copy))
    shutil.rmtree(copy)
    return venv / "bin" / "cdc"


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("package", "identity", "capture"), [(wheel, "default", "compare"), (git_url, "full", "log")])
def test_the_installed_command_replicates_and_loads(postgres, source, tmp_path_factory, package, identity, capture):
    cdc = install(package, tmp_path_factory.mktemp("install"))
    pgbench = [postgres.programs / "pgbench", source.url]
    run(pgbench[0], "--initialize", pgbench[1], env=postgres.environment)
    source.sql(f"alter table pgbench_history replica identity {identity}")
    source.project(models=MODELS)

    def ask(*arguments):
        return json.loads(run(cdc, *arguments, cwd=source.folder))

    def moves():
        return source.sql(SOURCE)[0][-1]

    load = [pgbench[0], "--no-vacuum", "--client=2", "--rate=200", "--time=600", pgbench[1]]
    with subprocess.Popen(load, env=postgres.environment) as workload:
        try:
            eventually(moves)
            with subprocess.Popen([cdc, "run"], cwd=source.folder) as replicator:
                try:
                    eventually(lambda: is_streaming(source), 120)
                    goal = moves() + 400
                    eventually(lambda: moves() > goal)
                    assert ask("status", "--json")["running"]
                finally:
                    replicator.terminate()
            assert replicator.returncode == 0
            assert workload.poll() is None
        finally:
            workload.terminate()
    eventually(lambda: not source.sql("select 1 from pg_stat_activity where application_name = 'pgbench'"))
    run(cdc, "run", "--once", cwd=source.folder)

    (totals,) = ask("query", STAR, "--format", "json")
    assert [tuple(totals.values())] == source.sql(SOURCE)
    assert {table["name"]: table["capture"] for table in ask("status", "--json")["tables"]} == {
        "shop.pgbench_accounts": "log",
        "shop.pgbench_branches": "log",
        "shop.pgbench_history": capture,
        "shop.pgbench_tellers": "log",
    }

    extracts = shutil.copytree(
        ROOT / "config/extracts", source.folder / "extracts", ignore=shutil.ignore_patterns("*.duckdb*")
    )
    run(cdc, "run", "--once", cwd=extracts)
    assert run(cdc, "query", "select sum(amount) from star.fact_sales", "--format", "csv", cwd=extracts).endswith(
        "\n477.05\n"
    )
    # Remote folders are imported only on demand.
    run(cdc.with_name("python"), "-c", "import cdc_files.remote, cdc_files.sftp", cwd=extracts)
