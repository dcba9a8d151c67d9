"""A table of 100 columns of mixed types, a tenth of whose values are NULL. One row in 100 has a value out of line."""

from typing import NamedTuple


class Kind(NamedTuple):
    type: str
    value: str
    comparable: str = "{}"
    """Reads the same as text in PostgreSQL and DuckDB."""


_KINDS = (
    Kind("int", "random() * 1e6"),
    Kind("text", "left(md5(random()::text), 4 + id % 20)"),
    Kind("bigint", "random() * 1e15"),
    Kind("numeric(12, 2)", "random() * 1e4"),
    Kind("timestamptz", "now() - random() * interval '1 year'", "{} at time zone 'UTC'"),
    Kind("boolean", "random() < 0.5", "{}::int"),
    Kind("varchar(20)", "'code ' || id % 50"),
    Kind("date", "current_date - id % 3000"),
    Kind("double precision", "random() * 1000", "floor({} * 1024)::bigint"),
    Kind("smallint", "random() * 100"),
    Kind("text", "'some words about number ' || id"),
    Kind("uuid", "md5(random()::text)::uuid"),
)
_JSON = Kind("jsonb", "jsonb_build_object('id', id, 'tags', array['a', 'b'], 'score', id % 7)", "({}::json ->> 'id')")
_COLUMNS = {f"c{n}": _JSON if n >= 96 else _KINDS[n % len(_KINDS)] for n in range(98)}
_LONG = "(select string_agg(md5(id || '/' || n), '') from generate_series(1, 250) n)"

TABLE = f"""
    create table wide (id bigint primary key, {", ".join(f"{name} {kind.type}" for name, kind in _COLUMNS.items())},
        document text)
"""
INSERT = f"""
    insert into wide select id, {", ".join(f"case when random() < 0.9 then {k.value} end" for k in _COLUMNS.values())},
        case when id % 100 = 0 then {_LONG} end
    from generate_series({{first}}, {{last}}) id
"""
UPDATE = "update wide set c0 = coalesce(c0, 0) + 1, c1 = 'changed', c4 = clock_timestamp()"

_COMPARABLE = ["id", "document", *(kind.comparable.format(name) for name, kind in _COLUMNS.items())]
# A function takes at most 100 arguments.
CHECKED = tuple(f"concat_ws('|', {', '.join(_COMPARABLE[start::2])})" for start in (0, 1))
