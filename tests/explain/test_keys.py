import pytest

from cdc_engine.changes import Column
from cdc_engine.explain.keys import key_values

K, ODD = Column("k", "VARCHAR"), Column(" a=b ", "VARCHAR")


@pytest.mark.parametrize(
    ("own", "key", "values"),
    [
        ([K], ["k=two\nlines"], {K: "two\nlines"}),
        ([K], ["a\rb"], {K: "a\rb"}),
        ([K], [" K =a,b=c"], {K: "a,b=c"}),
        ([K, ODD], ["x\n,y\r\n"], {K: "x\n", ODD: "y\r\n"}),
        ([K, ODD], [',"a,""b"""'], {K: "", ODD: 'a,"b"'}),
        ([K, ODD], ["k=1, a=b =2"], {K: "1", ODD: "2"}),
        ([K], {"k": "1,k=2"}, {K: "1,k=2"}),
    ],
)
def test_a_key_names_its_own_row_whatever_is_in_it(own, key, values):
    assert key_values("t", [K, ODD], own, key) == values
