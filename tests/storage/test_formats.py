"""Every later version opens the kept warehouses, and no version touches a newer one."""

import json
import tarfile

import duckdb
import pytest

from cdc_engine import Pipeline
from cdc_engine.errors import ConfigError, WarehouseError
from cdc_engine.warehouse.format import FORMAT
from tests.sqlite.source import SQLiteSource
from tests.storage.make import HERE, answers, deliver
from tests.support.checks import assert_ledger_adds_up
from tests.support.projects import rows

pytestmark = pytest.mark.duckdb_only
every_format = pytest.mark.parametrize("number", range(1, FORMAT + 1))


def unpacked(number, folder):
    with tarfile.open(HERE / f"format-{number}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return Pipeline.from_file(folder)


@every_format
def test_a_kept_warehouse_is_whole_and_a_run_finds_nothing_to_change(number, tmp_path):
    pipeline, recorded = unpacked(number, tmp_path), json.loads((tmp_path / "answers.json").read_text())
    assert answers(pipeline, [question for question, _ in recorded]) == recorded
    with pytest.raises(ConfigError, match="prune"):
        pipeline.query("from erp.stock", as_of="2024-01-02")

    pipeline.run(once=True)
    assert pipeline.verify()["equal"]
    public = [entry for entry in recorded if entry[0][0] != "_cdc.batches"]
    assert answers(pipeline, [question for question, _ in public]) == public


@every_format
def test_a_kept_warehouse_carries_on(number, tmp_path):
    pipeline, shop = unpacked(number, tmp_path), SQLiteSource(tmp_path, journal="delete")
    members = "select customer_key, customer_id, city from star.dim_customer where customer_key > 0 order by all"
    before = rows(pipeline, members)
    shop.sql("update customers set city = 'Graz', at = '2024-01-08 00:00:00' where id in (2, 3)")
    shop.sql("insert into orders values (7, 2, '2024-01-09 12:00:00', 7)")
    shop.sql("delete from orders where id = 6")
    shop.sql("insert into visits values ('home')")
    deliver(tmp_path, 7, "a,7", "b,2", "c,3")
    pipeline.run(once=True)

    assert rows(pipeline, "select id, city from shop.customers order by id") == [(1, "Riga"), (2, "Graz")]
    assert rows(pipeline, "select count(*) from shop.visits where page = 'home'") == [(2,)]
    units = "select units from erp.stock where sku = 'a'"
    assert [rows(pipeline, units, as_of=f"2024-01-{day}") for day in ("06", "08", "11")] == [[(5,)], [(7,)], [(5,)]]
    sold = "select id, city from star.fact_orders join star.dim_customer using (customer_key) order by id"
    cities = [(1, "Oslo"), (2, "Köln"), (3, "Rome"), (5, "Riga"), (7, "Graz")]
    assert rows(pipeline, sold) == cities
    *kept, added = after = rows(pipeline, members)
    assert (kept, added[1:]) == ([member for member in before if member[1] != 9], (2, "Graz"))
    assert added[0] > before[-1][0]

    pipeline.rebuild()
    assert (rows(pipeline, members), rows(pipeline, sold)) == (after, cities)
    assert pipeline.verify()["equal"]
    assert_ledger_adds_up(pipeline)


NEWER = {
    "only stamped": "",
    "laid out otherwise": "alter table _cdc.warehouse rename id to uuid; alter table _cdc.forgotten drop kind",
    "left by a kill": "pragma disable_checkpoint_on_shutdown",
}


@pytest.mark.parametrize("how", NEWER)
def test_every_command_refuses_a_newer_warehouse_and_leaves_each_byte(tmp_path, how):
    pipeline = unpacked(FORMAT, tmp_path)
    backup, path = pipeline.backup(tmp_path / "old.backup"), pipeline.project.warehouse
    with duckdb.connect(path) as connection:
        connection.execute(f"update _cdc.warehouse set format = format + 1; {NEWER[how]}")

    def stored():
        return {file.name: file.read_bytes() for file in tmp_path.glob("warehouse*") if file.suffix != ".lock"}

    before = stored()
    commands = {
        "check": [],
        "snapshot": [],
        "run": [True],
        "rebuild": [],
        "verify": [True],
        "query": ["select 1"],
        "status": [],
        "rejects": [],
        "accept": ["fact_orders"],
        "diff": ["shop.orders", 1],
        "lineage": [],
        "row_lineage": ["fact_orders", 1],
        "export": [],
        "backup": [tmp_path / "new.backup"],
        "restore": [backup],
        "prune": ["1d"],
        "forget": ["shop.orders"],
        "teardown": [],
    }
    assert {*commands, "from_file", "stop"} == {name for name in dir(Pipeline) if not name.startswith("_")}
    for name, arguments in commands.items():
        with pytest.raises(WarehouseError, match="Upgrade cdc-engine"):
            getattr(pipeline, name)(*arguments, **{"to": tmp_path / "export"} if name == "export" else {})
        assert stored() == before, name
