"""What was removed on purpose is no fault for an audit to find."""

from contextlib import closing

from tests.audits.test_models import TABLES, flagged, models
from tests.erasure.test_frozen import erase
from tests.support.landing import Landing, csv
from tests.transform.shop import Shop


def test_forgotten_rows_do_not_hold_and_empty_a_model():
    with closing(Shop()) as shop:
        shop.open(models(action="hold", sum={}), TABLES)
        assert erase(shop, "shop.sales", ["40", "41", "42"])["emptied"] == []
        assert shop.rows("select n from star.total") == [(47,)]
        assert flagged(shop) == [("2024-03-05", "rows", "accepted")]


def test_a_forgotten_column_has_no_sums_and_holds_no_file(tmp_path):
    landing = Landing(tmp_path)
    landing.dated(columns={"v": "int"}, audit={"sum": {"V": "10%"}, "action": "hold"})
    landing.load(1, csv("a,4711"))
    landing.pipeline.forget("erp.t", columns="v")
    landing.load(2, csv("a,4711"))
    assert landing.rows("select distinct measure from _cdc.audits") == [("rows",)]
