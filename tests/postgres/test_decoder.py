"""The decoder on hand-built pgoutput: whole, cut short and mutated. CDC_MUTATIONS sets the length of the campaign."""

import os
import random
import struct
import tracemalloc

import numpy as np
import pytest

from cdc_engine.changes import NUMBER, Column, Op, Position, TableSchema
from cdc_engine.errors import SourceError
from cdc_postgres.lsn import EPOCH
from cdc_postgres.messages import Messages
from cdc_postgres.pgoutput import Decoder

MUTATIONS = int(os.environ.get("CDC_MUTATIONS", "1000"))
UNCHANGED = object()
COLUMNS = {
    "id": ("INTEGER", "1"),
    "body": ("VARCHAR", "é"),
    "day": ("DATE", "0044-03-15 BC"),
    "at": ("TIMESTAMPTZ", "12345-01-01 10:00:00+00"),
    "data": ("BLOB", "\\x00ff"),
    "price": ("DECIMAL(5,2)", "1.25"),
    "cash": ("DECIMAL(19,2)", "-$1,234.50"),
    "span": ("INTERVAL", "-1 mons +1 day"),
    "weight": ("DOUBLE", "1e-05"),
    "ratio": (NUMBER, "0.5"),
    "document": ("JSON", '"\\ud83d\\ude00"'),
}
TABLE = TableSchema(
    "t",
    tuple(Column(name, type_) for name, (type_, _) in COLUMNS.items()),
    ("id",),
    id="7",
    details={"identity": "d", "types": [[25, -1]] * len(COLUMNS)},
)
OID = struct.pack(">I", 7)


def cell(value):
    if value is None or value is UNCHANGED:
        return b"n" if value is None else b"u"
    return b"t" + struct.pack(">I", len(value.encode())) + value.encode()


def row(**values):
    cells = (cell(values.get(name, sample)) for name, (_, sample) in COLUMNS.items())
    return struct.pack(">H", len(COLUMNS)) + b"".join(cells)


def relation(names=tuple(COLUMNS)):
    columns = (bytes([name == "id"]) + name.encode() + b"\0" + struct.pack(">Ii", 25, -1) for name in names)
    return b"R" + OID + b"public\0t\0d" + struct.pack(">H", len(names)) + b"".join(columns)


BEGIN = b"B" + struct.pack(">qqI", 0x1_0000_00A0, 5, 1)
COMMIT = b"C" + struct.pack(">Bqqq", 0, 0x1_0000_00A0, 0x1_0000_00B0, 5)
INSERT = b"I" + OID + b"N" + row()
LOG = [
    BEGIN,
    relation(),
    INSERT,
    b"U" + OID + b"N" + row(body=UNCHANGED),
    b"U" + OID + b"K" + row(body=None) + b"N" + row(id="2", body=""),
    b"D" + OID + b"K" + row(id="2", body=None),
    b"T" + struct.pack(">IB", 1, 0) + OID,
    COMMIT,
]


def decode(log):
    sizes = np.array([len(message) for message in log])
    ends = np.cumsum(sizes)
    messages = Messages(np.frombuffer(b"".join(log), np.uint8), ends - sizes, ends)
    return Decoder("shop", [TABLE]).decode(messages, Position("00000001/000000B0", ""), 0)


def test_each_kind_of_message_becomes_its_changes():
    batch = decode(LOG)
    changes = batch.tables["t"]
    assert list(changes.ops) == [Op.INSERT, Op.UPDATE, Op.DELETE, Op.MOVE, Op.DELETE, Op.TRUNCATE]
    assert changes.rows.values["id"].to_pylist() == [1, 1, 1, 2, 2, None]
    assert changes.rows.values["body"].to_pylist() == ["é", None, None, "", None, None]
    assert list(np.flatnonzero(changes.absent["body"])) == [1]
    assert (list(batch.commit_times), batch.commit_positions.to_pylist()) == ([EPOCH + 5], ["00000001/000000A0"])


def test_a_table_that_changes_shape_is_lost_from_the_start_of_that_transaction():
    batch = decode([BEGIN, relation(), INSERT, COMMIT, BEGIN, INSERT, relation(["id"]), COMMIT])
    assert (batch.lost, len(batch.tables["t"].ops)) == ({"t"}, 1)


@pytest.mark.parametrize(
    "log",
    [
        [INSERT],
        [BEGIN, b"Z", COMMIT],
        [BEGIN, b"I" + OID + b"N" + row(id=UNCHANGED), COMMIT],
        [BEGIN, b"I" + OID + b"N" + row(data="\\x00  ff"), COMMIT],
        [BEGIN, b"T" + struct.pack(">IB", 2, 0) + OID, COMMIT],
        [BEGIN, b"C" + INSERT[1:], COMMIT],
    ],
)
def test_what_cannot_be_understood_is_an_error(log):
    with pytest.raises(SourceError, match="cannot be decoded"):
        decode(log)


@pytest.mark.parametrize("index", [0, 2, 3, 4, 5, 6, 7])
def test_a_message_that_is_cut_short_is_an_error(index):
    for size in range(1, len(LOG[index])):
        with pytest.raises(SourceError):
            decode([*LOG[:index], LOG[index][:size], *LOG[index + 1 :]])


def test_an_error_quotes_no_value():
    with pytest.raises(SourceError) as raised:
        decode([BEGIN, b"I" + OID + b"N" + row(day="secret-01-01 BC"), COMMIT])
    assert "secret" not in str(raised.value)


def mutate(log, chance):
    message = chance.choice(log)
    at = chance.randrange(len(message) + 1)
    match chance.randrange(6):
        case 0:
            message[at : at + 4] = struct.pack(">I", chance.choice([0, 1, 2**31 - 1, 2**31, 2**32 - 1]))
        case 1:
            message[at : at + chance.randrange(9)] = chance.randbytes(chance.randrange(9))
        case 2:
            log.insert(chance.randrange(len(log)), bytearray(message))
        case 3:
            # Sound framing, so that the damage reaches the conversion of values.
            name = chance.choice(list(COLUMNS))
            text = list(COLUMNS[name][1])
            text[chance.randrange(len(text))] = chance.choice(["", "9" * 40, "e999999999", "infinity", *' -.:\\"$é'])
            message[:] = b"I" + OID + b"N" + row(**{name: "".join(text)})
        case _:
            message[at : at + 1] = [chance.choice([0, 255, *b"9-tnuNKOBCRIUDT", chance.randrange(256)])]


def test_a_mutated_log_gives_an_error_or_well_formed_arrays_in_little_memory():
    errors = 0
    for seed in range(MUTATIONS):
        chance, log = random.Random(seed), [bytearray(message) for message in LOG]
        for _ in range(chance.choice([1, 1, 2, 4])):
            mutate(log, chance)
        tracemalloc.start()
        try:
            for changes in decode(log).tables.values():
                changes.rows.values.validate(full=True)
                assert changes.rows.values.nbytes < 1 << 20, seed
        except SourceError:
            errors += 1
        finally:
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
        assert peak < 64 << 20, seed
    assert 0 < errors < MUTATIONS
