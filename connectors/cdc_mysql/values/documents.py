"""MySQL's binary JSON, as the very text that the server prints for it.

mysql-replication's own parser is not used: it drops bytes of binary values, and misreads some times.
"""

import base64
import re
import struct
from decimal import Decimal

from pymysqlreplication.constants import FIELD_TYPE as T
from pymysqlreplication.util.bytes import parse_decimal_from_bytes

from cdc_mysql.values.times import spelt, spelt_clock

_LARGE, _ARRAY = 1, 2
_LITERAL, _DOUBLE, _STRING, _OPAQUE = 4, 11, 12, 15
_MOST_GROWTH = 8
"""An escape takes six times its byte, and nothing takes more. Parts that overlap could double at each level."""
_LITERALS = (b"null", b"true", b"false")
_INTEGERS = {kind: struct.Struct(f"<{letter}").unpack_from for kind, letter in enumerate("hHiIqQ", 5)}
_NEEDS_ESCAPE = re.compile(rb'["\\\x00-\x1f]')
_ESCAPES = {bytes([byte]): b"\\u%04x" % byte for byte in range(32)} | {
    bytes([byte]): b"\\%c" % letter for byte, letter in zip(b'"\\\b\f\n\r\t', b'"\\bfnrt', strict=True)
}


def printed(document: bytes) -> bytes:
    """An empty document is what a NOT NULL column holds when it was given nothing."""
    return _value(document, document[0], 1) if document else b"null"


def _value(data: bytes, kind: int, at: int) -> bytes:
    if kind == _STRING:
        return _quoted(_counted(data, at))
    if kind in _INTEGERS:
        return b"%d" % _INTEGERS[kind](data, at)[0]
    if kind < _LITERAL:
        return _container(data, kind, at)
    if kind == _LITERAL:
        return _LITERALS[data[at]]
    if kind == _DOUBLE:
        return _double(struct.unpack_from("<d", data, at)[0]).encode()
    if kind == _OPAQUE:
        return _opaque(data[at], _counted(data, at + 1))
    raise ValueError("a JSON value of an unknown kind")


def _container(data: bytes, kind: int, base: int) -> bytes:
    word, size, last_inline = ("I", 4, 8) if kind & _LARGE else ("H", 2, 6)
    (count,) = struct.unpack_from(f"<{word}", data, base)
    entries = keys = base + 2 * size
    if not kind & _ARRAY:
        entries += count * (size + 2)
    values = [
        _value(data, inner, entries + n * (size + 1) + 1 if _LITERAL <= inner <= last_inline else base + offset)
        for n, (inner, offset) in enumerate(
            struct.iter_unpack(f"<B{word}", data[entries : entries + count * (size + 1)])
        )
    ]
    if kind & _ARRAY:
        text = b"[%b]" % b", ".join(values)
    else:
        spans = struct.iter_unpack(f"<{word}H", data[keys:entries])
        names = (_quoted(data[base + at : base + at + n]) for at, n in spans)
        text = b"{%b}" % b", ".join(map(b": ".join, zip(names, values, strict=True)))
    if len(text) > _MOST_GROWTH * len(data):
        raise ValueError("the parts of a JSON value overlap")
    return text


def _counted(data: bytes, at: int) -> bytes:
    length, shift = data[at] & 0x7F, 7
    while data[at] & 0x80:
        at += 1
        length, shift = length | (data[at] & 0x7F) << shift, shift + 7
    return data[at + 1 : at + 1 + length]


def _quoted(text: bytes) -> bytes:
    return b'"%b"' % _NEEDS_ESCAPE.sub(_escape, text)


def _escape(match: re.Match[bytes]) -> bytes:
    return _ESCAPES[match[0]]


def _double(number: float) -> str:
    """The shortest digits, as Python's, but with an exponent only below 1e-15, and for whole numbers from 1e15."""
    text = repr(number)
    if "e" not in text and (abs(number) < 1e15 or not text.endswith(".0")):
        return text
    exact = Decimal(text).normalize()
    return f"{exact:f}" if -15 <= exact.adjusted() < 0 else f"{exact:e}".replace("+", "")


def _opaque(kind: int, data: bytes) -> bytes:
    if kind == T.NEWDECIMAL:
        return f"{parse_decimal_from_bytes(data[2:], data[0], data[1]):f}".encode()
    if kind == T.VAR_STRING:
        return _quoted(data)
    if kind not in (T.DATE, T.TIME, T.DATETIME, T.TIMESTAMP):
        return b'"base64:type%d:%b"' % (kind, base64.encodebytes(data).rstrip().replace(b"\n", b"\\n"))
    (packed,) = struct.unpack("<q", data)
    bits, micros = divmod(abs(packed), 1 << 24)
    hours = bits >> 12 if kind == T.TIME else bits >> 12 & 31
    micros += (hours * 3600 + (bits >> 6 & 63) * 60 + (bits & 63)) * 1_000_000
    if kind == T.TIME:
        return f'"{"-" if packed < 0 else ""}{spelt_clock(micros, 6)}"'.encode()
    year, month = divmod(bits >> 22, 13)
    return f'"{spelt(year, month, bits >> 17 & 31, None if kind == T.DATE else micros, 6)}"'.encode()
