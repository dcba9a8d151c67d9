"""A table as the log describes it when it changes, which may differ from what the catalog says today.

mysql-replication's own parser is not used: it blanks ENUM labels that are not UTF-8, and knows neither
VECTOR nor MariaDB's compressed columns.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from pymysqlreplication.constants import FIELD_TYPE as T

from cdc_mysql.binlog.events import Damaged
from cdc_mysql.cursor import Cursor
from cdc_mysql.names import Name
from cdc_mysql.values.numbers import decimal_groups

VECTOR, BLOB_COMPRESSED, VARCHAR_COMPRESSED = 242, 140, 141
INTEGERS = {T.TINY: 1, T.SHORT: 2, T.INT24: 3, T.LONG: 4, T.LONGLONG: 8}
STRINGS = (T.STRING, T.VARCHAR, T.BLOB, BLOB_COMPRESSED, VARCHAR_COMPRESSED)
_FRACTIONAL = {T.TIME2: 3, T.TIMESTAMP2: 4, T.DATETIME2: 5}
_SIGNEDNESS, _DEFAULT_CHARSET, _CHARSETS, _NAMES, _SET_LABELS, _ENUM_LABELS = range(1, 7)
_DEFAULT_LABEL_CHARSET, _LABEL_CHARSETS = 10, 11


@dataclass
class Field:
    kind: int
    size: int
    """The bytes of a value, or of the length before it."""
    is_counted: bool = False
    precision: int = 0
    """A decimal's digits, a BIT's bits, or a CHAR's bytes."""
    scale: int = 0
    name: str = ""
    is_unsigned: bool = False
    has_negative_zero: bool = True
    """MariaDB can store one, but prints it as 0."""
    collation: int = 0
    labels: list[bytes] = field(default_factory=list)


class _Unsupported(Exception):
    pass


def parse_name(body: bytes) -> Name:
    return _name(Cursor(body))


def parse_fields(body: bytes, *, is_mariadb: bool) -> list[Field] | None:
    """None if the map does not say enough to read the table's rows."""
    _name(cursor := Cursor(body))
    kinds, metadata = cursor.counted(), Cursor(cursor.counted())
    try:
        fields = [_field(kind, metadata) for kind in kinds]
    except _Unsupported:
        return None
    if any(each.is_counted and not 1 <= each.size <= 4 for each in fields):
        raise Damaged("a table map is malformed")
    cursor.take((len(fields) + 7) // 8)
    optional = {}
    while cursor:
        tag = cursor.number(1)
        optional[tag] = Cursor(cursor.counted())
    if _NAMES not in optional:
        return None

    def of_kind(*wanted: int) -> list[Field]:
        return [each for each in fields if each.kind in wanted]

    for each in fields:
        each.name = optional[_NAMES].counted().decode()
    signs = optional[_SIGNEDNESS].rest() if _SIGNEDNESS in optional else b""
    for index, each in enumerate(of_kind(*INTEGERS, T.NEWDECIMAL, T.FLOAT, T.DOUBLE, T.YEAR)):
        each.is_unsigned = bool(signs[index // 8] & 0x80 >> index % 8)
        each.has_negative_zero = not is_mariadb
    texts = of_kind(*STRINGS, T.GEOMETRY if is_mariadb else VECTOR)
    _collate(texts, optional.get(_DEFAULT_CHARSET), optional.get(_CHARSETS))
    _collate(of_kind(T.ENUM, T.SET), optional.get(_DEFAULT_LABEL_CHARSET), optional.get(_LABEL_CHARSETS))
    for kind, tag in ((T.ENUM, _ENUM_LABELS), (T.SET, _SET_LABELS)):
        for each in of_kind(kind):
            each.labels = [optional[tag].counted() for _ in range(optional[tag].packed())]
    return fields


def _name(cursor: Cursor) -> Name:
    """The body is taken from after the table's id and the flags."""
    database, table = (cursor.take(cursor.number(1) + 1)[:-1].decode() for _ in range(2))
    return Name(database, table)


def _field(kind: int, metadata: Cursor) -> Field:
    if size := (INTEGERS | {T.YEAR: 1, T.DATE: 3}).get(kind):
        return Field(kind, size)
    if kind in (T.FLOAT, T.DOUBLE):
        return Field(kind, metadata.number(1))
    if kind in (T.BLOB, T.GEOMETRY, T.JSON, VECTOR, BLOB_COMPRESSED):
        return Field(kind, metadata.number(1), is_counted=True)
    if kind in (T.VARCHAR, VARCHAR_COMPRESSED):
        return Field(kind, 1 + (metadata.number(2) > 255), is_counted=True)
    if kind in _FRACTIONAL:
        scale = metadata.number(1)
        return Field(kind, _FRACTIONAL[kind] + (scale + 1) // 2, scale=scale)
    if kind not in (T.NEWDECIMAL, T.BIT, T.STRING):
        raise _Unsupported
    first, second = metadata.take(2)
    if kind == T.NEWDECIMAL:
        return Field(kind, sum(size for _, size in decimal_groups(first, second)), precision=first, scale=second)
    if kind == T.BIT:
        return Field(kind, second + (first > 0), precision=8 * second + first)
    if first in (T.ENUM, T.SET):
        return Field(first, second)
    # Two more bits of a CHAR's length are kept, inverted, in its kind.
    length = (first & 0x30 ^ 0x30) << 4 | second
    return Field(kind, 1 + (length > 255), is_counted=True, precision=length)


def _collate(fields: list[Field], by_default: Cursor | None, by_column: Cursor | None) -> None:
    if by_default:
        default, exceptions = by_default.packed(), dict(_pairs(by_default, by_default.packed))
        for index, each in enumerate(fields):
            each.collation = exceptions.get(index, default)
    elif by_column:
        for each in fields:
            each.collation = by_column.packed()


def _pairs(cursor: Cursor, read: Callable[[], int]) -> Iterator[tuple[int, int]]:
    while cursor:
        yield read(), read()
