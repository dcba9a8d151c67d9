"""Encodings and compression."""

import bz2
import gzip
import io
import lzma
import zipfile

import pyarrow as pa
import pytest

from cdc_engine.extracts import Unreadable
from cdc_files import content

SAMPLE = "id,v\n" + "".join(f"{n},{n * n}\n" for n in range(500))


def zipped(data, names=("t.csv",)):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, data)
    return file.getvalue()


PACKERS = [gzip.compress, bz2.compress, lzma.compress, zipped, lambda data: pa.compress(data, "zstd", asbytes=True)]


def listing(values):
    return "id,v\r\n" + "".join(f"{n},{value}\r\n" for n, value in enumerate(values))


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_mark_settles_the_encoding(read, encoding):
    found = read(("\ufeff" + listing(["Zoë", "😀"])).encode(encoding), encoding="cp1252")
    assert (found.names, found.rows) == (["id", "v"], [("0", "Zoë"), ("1", "😀")])


@pytest.mark.parametrize("declared", [None, "utf-16"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf16_without_a_mark(read, encoding, declared):
    assert read(listing(["Zoë"]).encode(encoding), encoding=declared).rows == [("0", "Zoë")]


@pytest.mark.usefixtures("any_blocks")
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "Zoë Köln"),
        ("cp1252", "Åsa naïve"),
        ("cp1252", "Ålesund Tromsø Bodø"),
        ("cp1252", "Niccolò città però"),
        ("cp1252", "£5 €7 25°C m² “so”"),
        ("cp1250", "Łódź Kraków Gdańsk Poznań"),
        ("cp1250", "Dvořák Plzeň České Budějovice"),
        ("cp1251", "Москва Иванов"),
        ("cp1254", "İstanbul Şişli Ağr\u0131"),
        ("cp932", "東京 山田太郎 さくら"),
    ],
)
def test_code_pages_are_told(read, encoding, text):
    assert [v for _, v in read(listing(text.split()).encode(encoding)).rows] == text.split()


@pytest.mark.parametrize(("encoding", "word"), [("cp1250", "Łódź"), ("cp932", "東京")])
def test_too_little_text_asks_for_the_encoding(read, encoding, word):
    data = listing([word]).encode(encoding)
    with pytest.raises(Unreadable, match="`encoding`"):
        read(data)
    assert read(data, encoding=encoding).rows == [("0", word)]


def test_a_broken_line_in_utf8_is_rejected(read):
    found = read("id,v\n1,Zoë\n2,Köln\n4,Þór\n5,é\n".encode() + b"3,Zo\xeb\n\xeb,x\n")
    assert (len(found.rows), found.keys, found.without_key) == (4, {"3"}, 7)
    assert found.rejects[0][2] == r"3,Zo\xeb"


def test_utf16_that_is_cut_in_a_character(read):
    with pytest.raises(Unreadable, match="cut off"):
        read(SAMPLE.encode("utf-16")[:-1])


@pytest.mark.parametrize("pack", PACKERS)
def test_compression_changes_neither_rows_nor_digest(read, pack):
    found = read(pack(SAMPLE.encode()))
    assert found.rows[-1] == ("499", "249001")
    assert found == read(SAMPLE)


@pytest.mark.parametrize("pack", PACKERS)
@pytest.mark.parametrize("lost", [1, 9, 300])
def test_a_truncated_archive_is_held(read, pack, lost):
    with pytest.raises(Unreadable, match="cut off"):
        read(pack(SAMPLE.encode())[:-lost])


@pytest.mark.parametrize("pack", [pack for pack in PACKERS if pack is not zipped])
def test_joined_archives_are_read_to_the_end(read, pack):
    assert read(pack(b"id\n1\n") + pack(b"2\n")).rows == [("1",), ("2",)]


def test_a_zip_must_hold_one_file(read):
    assert read(zipped("id\n1\n", ["t.csv", "__MACOSX/._t.csv"])).rows == [("1",)]
    with pytest.raises(Unreadable, match="2 files"):
        read(zipped("id\n1\n", ["a.csv", "b.csv"]))


def test_expansion_is_bounded(read, monkeypatch):
    monkeypatch.setattr(content, "ALWAYS_ALLOWED", 1000)
    with pytest.raises(Unreadable, match="expands"):
        read(bz2.compress(b"\n" * (5 << 20)))
