from decimal import Decimal

import pytest

from cdc_engine.extracts import Ending, Unreadable

pytestmark = pytest.mark.usefixtures("any_blocks")


def test_numbers_keep_their_digits(read):
    content = '{"id":70000000000000000001,"v":1.10}\n{"id":70000000000000000002,"v":1.234}\n'
    assert read(content).rows == [("70000000000000000001", "1.10"), ("70000000000000000002", "1.234")]
    assert read(content, types={"v": "DECIMAL(9,3)"}, decimal=",").rows[1][1] == Decimal("1.234")


def test_a_boolean_is_no_number(read):
    assert read('{"id":1,"v":true}\n{"id":2,"v":"x"}\n{"id":3,"v":2}\n', types={"v": "DOUBLE"}).rejected == [1, 2]


def test_names_may_come_late_in_any_order_and_case(read):
    found = read('{"id": 1, "a": " x "}\n\n{"A":"","ID":2}\r\n{"id":3,"New":{"b":[1.50,null,true]}}')
    assert found.names == ["id", "a", "new"]
    assert found.rows == [("1", " x ", None), ("2", "", None), ("3", None, '{"b":[1.50,null,true]}')]
    assert (found.lines, found.ending) == ([1, 3, 4], Ending())


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ('{"id":2,"v":oops}', "2"),
        ('{"id":2,"v":1,"v":2}', "2"),
        ('{"id":2,"v":1,"V":2}', "2"),
        (r'{"id":2,"v":"\ud800"}', "2"),
        ('{"id":2,"v":' + "[" * 600 + "]" * 600 + "}", "2"),
        ('{"id":2,"v":' + "[" * 5000, "2"),
        ('{"id":2,"ID":3}', None),
        ('{"id":2,"v":1}{"id":3,"v":1}', None),
        ('{"id":2,"v":1{"id":3', None),
        ('{"id":null,"v":oops}', None),
        ('{"v":1}', None),
        ("[2]", None),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_line_names_its_key_or_says_that_it_cannot(read, line, key):
    found = read(f'{{"id":1,"v":1}}\n{line}\n{{"id":9,"v":1}}\n')
    assert (found.lines, [(number, raw) for number, _, raw in found.rejects]) == ([1, 3], [(2, line)])
    assert (found.keys, found.without_key) == (({key}, None) if key else (set(), 2))


def test_a_last_line_that_is_cut(read):
    assert read('{"id":1}\n{"id":2').ending == Ending(False, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("content", ['{ "id": "é" }\n', '[\n  {\n    "id": "é"\n  }\n]\n'])
def test_it_is_told_by_its_content(read, content, encoding):
    assert read(content.encode(encoding), "t.txt").rows == [("é",)]


def test_an_array_that_is_cut(read):
    with pytest.raises(Unreadable, match="cut off"):
        read('[{"id":1},\n{"id":2}')


@pytest.mark.parametrize("content", ['{"id":1}\n{"rows":1}\n', '[{"id":1},{"id":9}]'])
def test_a_footer(read, content):
    assert read(content, footer=1).rows == [("1",)]


def test_a_reason_does_not_trail_off(read):
    assert read('{"id":1}\n{"id":"2\n').rejects[0][1] == "the line is not valid JSON: Unterminated string"
