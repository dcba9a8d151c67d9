"""Pieces of SQL in the engine's working dialect, which is DuckDB's.

Names and values from outside reach a statement only through `quote` and `literal`.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

from cdc_engine.changes import NUMBER, Column

DIALECT = "duckdb"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


def micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def moment(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


BEGINNING = micros(datetime(1900, 1, 1, tzinfo=UTC))
"""When the rows of a first load, and each dimension member's first version, start to be valid."""


def quote(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def literal(value: str | int | None) -> str:
    if isinstance(value, str):
        return "'" + value.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"
    return "NULL" if value is None else str(int(value))


def timestamp(micros: int) -> str:
    return f"TIMESTAMPTZ '{moment(micros).isoformat()}'"


def refs(columns: Iterable[Column], alias: str = "") -> list[str]:
    prefix = f"{alias}." if alias else ""
    return [prefix + quote(column.name) for column in columns]


def listed(columns: Iterable[Column], alias: str = "") -> str:
    return ", ".join(refs(columns, alias))


def declared(columns: Iterable[Column]) -> str:
    return ", ".join(f"{quote(column.name)} {column.type}" for column in columns)


def typed(columns: Iterable[Column]) -> str:
    return ", ".join(f"CAST({quote(column.name)} AS {column.type}) AS {quote(column.name)}" for column in columns)


def exact(columns: Iterable[Column], alias: str = "") -> list[str]:
    """Expressions that all agree on two rows only if the rows hold the very same values."""
    expressions = []
    for column in columns:
        (ref,) = refs([column], alias)
        expressions.append(ref)
        # SQL takes 1 month for 30 days, and -0 for 0.
        if column.type in ("FLOAT", "DOUBLE"):
            expressions.append(f"({ref} = 0 AND signbit({ref}))")
        elif any(part in column.type for part in ("INTERVAL", "FLOAT", "DOUBLE")):
            expressions.append(f"CAST({ref} AS VARCHAR)")
    return expressions


def agree(left: Sequence[str], right: Sequence[str], operator: str = "IS NOT DISTINCT FROM") -> str:
    """A condition that pairs of expressions are equal, by default with NULL equal to NULL."""
    return " AND ".join(f"({a} {operator} {b})" for a, b in zip(left, right, strict=True)) or "TRUE"


def matching(left: Sequence[str], right: Sequence[str], never_null: Sequence[bool]) -> str:
    """As `agree`, given where one side has no NULL. There it uses `=`, as an index needs."""
    pairs = zip(left, right, never_null, strict=True)
    return " AND ".join(agree([a], [b], "=") if is_sure else agree([a], [b]) for a, b, is_sure in pairs) or "TRUE"


def same_key(key: Sequence[Column], left: str, right: str) -> str:
    """For keys that cannot be NULL."""
    return agree(refs(key, left), refs(key, right), "=")


def same_values(columns: Sequence[Column], left: str, right: str) -> str:
    return agree(exact(columns, left), exact(columns, right))


def same_as_previous(columns: Sequence[Column], window: str) -> str:
    values = exact(columns)
    return agree(values, [f"lag({value}) OVER {window}" for value in values])


def without_scale(text: str) -> str:
    """A decimal's text, the same at whatever scale it was stored."""
    return rf"regexp_replace({text}, '(\.\d*[1-9])0*$|\.0*$', '\1')"


def key_text(key: Sequence[Column], alias: str = "") -> str:
    """A key as text that stays the same when a type widens or the time zone changes."""
    parts = []
    for part, ref in zip(key, refs(key, alias), strict=True):
        text = f"CAST({ref} AS VARCHAR)"
        if part.type in ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ"):
            text = f"CASE WHEN isfinite({ref}) THEN CAST(epoch_us({ref}) AS VARCHAR) ELSE {text} END"
        parts.append(without_scale(text) if "DECIMAL" in part.type or part.type == NUMBER else text)
    return parts[0] if len(parts) == 1 else f"CAST(json_array({', '.join(parts)}) AS VARCHAR)"


def as_json(columns: Sequence[Column]) -> str:
    pairs = ", ".join(f"{literal(column.name)}, {quote(column.name)}" for column in columns)
    return f"CAST(json_object({pairs}) AS VARCHAR)"


def union_all(queries: Iterable[str]) -> str:
    return " UNION ALL ".join(f"({query})" for query in queries)
