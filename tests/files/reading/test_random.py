"""Seeded: sound files against the standard library, and damaged ones against crashes."""

import csv
import gzip
import io
import json
import random
import time
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal

import pytest

from cdc_engine.extracts import Unreadable
from tests.files.reading.test_bytes import zipped
from tests.files.reading.test_parquet import parquet
from tests.files.reading.test_workbooks import rewritten, workbook

TYPES = {"id": "BIGINT", "amount": "DECIMAL(18,3)", "at": "TIMESTAMP"}
NAMES = ["id", "v", "amount", "at"]
PIECES = [*"ab7,;|\"'\\é😀\t", " x", "\n", "\r\n", '""', ', "at": ', "null"]


def random_row(rng, number):
    text = "".join(rng.choices(PIECES, k=rng.randrange(6))).strip(" ") or None
    amount = Decimal(rng.randrange(-(size := 10 ** rng.randrange(1, 18)), size)).scaleb(-3)
    at = datetime(1900, 1, 1) + timedelta(seconds=rng.randrange(10**10), microseconds=rng.choice([0, 1, 500_000]))
    return number, text, rng.choice([amount, amount, None]), at


@pytest.mark.parametrize("seed", range(30))
def test_what_the_csv_module_writes_is_read_back(read, block_size, seed):
    rng = random.Random(seed)
    block_size(rng.choice([7, 60, 400]))
    delimiter, mark = rng.choice(",;|\t"), rng.choice(".,")
    day = rng.choice(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"])
    quoting, end = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n"])
    writer = csv.writer(file := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator=end)
    writer.writerow(NAMES)
    sound, bad = {}, {}
    for row in (random_row(rng, number) for number in range(40)):
        start = file.getvalue()
        amount = "" if row[2] is None else format(row[2], rng.choice([",f", "f"]))
        cells = [*row[:2], amount.translate({ord("."): mark, ord(","): ",."[mark == ","]}), f"{row[3]:{day} %T.%f}"]
        is_bad = rng.random() < 0.1
        writer.writerow([*cells[:3], "soon"] if is_bad else cells)
        if is_bad:
            bad[start.count("\n") + 1] = row[0], file.getvalue()[len(start) :].removesuffix(end)
        else:
            sound[start.count("\n") + 1] = row
    found = read(file.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])), types=TYPES)
    assert dict(zip(found.lines, found.rows, strict=True)) == sound
    assert {line: raw for line, _, raw in found.rejects} == {line: raw for line, (_, raw) in bad.items()}
    assert (found.keys, found.without_key) == ({key for key, _ in bad.values()}, None)


@pytest.mark.parametrize("seed", range(8))
def test_what_the_json_module_writes_is_read_back(read, block_size, seed):
    rng = random.Random(seed)
    block_size(rng.choice([60, 1000]))
    rows = [random_row(rng, number) for number in range(40)]
    style = {"separators": rng.choice([(",", ":"), (", ", ": ")]), "ensure_ascii": seed % 2, "default": str}
    lines = [json.dumps(dict(zip(NAMES, row, strict=True)), sort_keys=row[0] % 9 == 8, **style) for row in rows]
    assert read("\n".join(lines), types=TYPES).rows == rows


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(data) + 1)
        new = rng.choice([rng.randbytes(1), bytes([rng.choice(b'"\n\r,\0 9-.e{[\\')]), data[start // 2 :][:9], b""])
        data[start : start + rng.choice([len(new), len(new), 0, 1])] = new
    return bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


CSV = 'id,v,amount,at\n1,"Zoë, ""A""\nb",1.5,2024-01-13 10:00:00\n2,x,-2e1,13/01/2024\n3,,"1,234.5",2 Mar 2024\n'
JSON = '{"id":1,"v":"Zo\\u00eb","amount":1.5,"at":"2024-01-13"}\n{"id":2,"v":[{"a":1}],"amount":2e1,"at":null}\n' * 2
SHEET = [NAMES, [1, "Zoë", 1.5, datetime(2024, 1, 13)], [2, True, "#N/A", timedelta(1)]]
SAMPLES = {
    "csv": (CSV.encode, {}),
    "keyless": (CSV.encode, {"key": "", "types": {}}),
    "long delimiter": (CSV.replace(",", "||").encode, {"delimiter": "||"}),
    "utf-16": (lambda: CSV.encode("utf-16"), {}),
    "gzip": (lambda: gzip.compress(CSV.encode(), mtime=0), {}),
    "zip": (lambda: zipped(CSV), {}),
    "fixed": ("1Zoë1.5\n2Elm -2\n3Ash   \n".encode, {"widths": {"id": 1, "v": 3, "amount": 3}}),
    "bytes": ("1Zë1.5\n2Elm -2\n".encode, {"widths": {"id": 1, "v": 3, "amount": 3}, "width_unit": "bytes"}),
    "jsonl": (JSON.encode, {}),
    "array": (f"[{','.join(JSON.split())}]".encode, {}),
    "parquet": (lambda: parquet([{"a": ["Zoë"], "b": datetime(2024, 1, 1)}] * 3, compression="none"), {}),
    "workbook": (lambda: workbook(SHEET), {}),
    "sheet": (lambda: workbook(SHEET), {}),
}
ROUNDS = 100


@pytest.mark.parametrize("form", SAMPLES)
def test_damage_gives_only_rejects_or_a_held_file(read, block_size, form):
    rng, (make, options), survived = random.Random(form), SAMPLES[form], 0
    sample = make()
    for _ in range(ROUNDS):
        block_size(rng.choice([30, 1000]))
        data = rewritten(sample, lambda xml: mutated(rng, xml)) if form == "sheet" else mutated(rng, sample)
        with suppress(Unreadable):
            found = read(data, **{"types": TYPES} | options)
            lines = found.lines + found.rejected
            assert len(set(lines)) == len(lines), data
            assert found.keys or found.without_key or not found.rejects, data
            survived += 1
    assert survived


@pytest.mark.parametrize("line", ['a","b\n', '1,"\n', '1,"a""\n', "1,a\r2,b\n"])
def test_no_quotes_take_quadratic_time(read, line):
    start = time.process_time()
    found = read("id,v\n" + line * 10_000)
    assert found.rows or found.rejects
    assert time.process_time() - start < 5
