"""DuckDB's functions as PostgreSQL's own, in a schema on our search path. Its planner inlines them.

Where their meaning depends on the types, PostgreSQL's overloading decides, so the translation needs to know none.
"""

from itertools import product

SCHEMA = "_cdc_sql"

_TIMES = ("date", "timestamp", "timestamptz")
_INTEGERS = ("smallint", "integer", "bigint")
_PARTS = {
    **{part: part for part in ("year", "quarter", "month", "week", "day", "hour", "minute", "isodow", "isoyear")},
    "dayofweek": "dow",
    "dayofyear": "doy",
    "dayofmonth": "day",
    "weekofyear": "week",
}
_EPOCH = "+ $1 / 1000000 * interval '1 second' + $1 % 1000000 * interval '1 microsecond'"

_FUNCTIONS = {
    **{
        f"{name}({t})": f"bigint: CASE WHEN isfinite($1) THEN extract({part} FROM $1) END"
        for (name, part), t in product(_PARTS.items(), _TIMES)
    },
    **{f"second({t})": "bigint: floor(extract(second FROM $1))" for t in _TIMES[1:]},
    **{f"monthname({t})": "text: to_char($1, 'FMMonth')" for t in _TIMES},
    **{f"dayname({t})": "text: to_char($1, 'FMDay')" for t in _TIMES},
    **{f"epoch_us({t})": "bigint: CASE WHEN isfinite($1) THEN extract(epoch FROM $1) * 1000000 END" for t in _TIMES},
    "date_trunc(text, date)": "timestamp: pg_catalog.date_trunc($1, $2::timestamp)",
    "make_timestamp(bigint)": f"timestamp: timestamp 'epoch' {_EPOCH}",
    "make_timestamptz(bigint)": f"timestamptz: (timestamp 'epoch' {_EPOCH}) AT TIME ZONE 'UTC'",
    "make_date(bigint, bigint, bigint)": "date: pg_catalog.make_date($1::int, $2::int, $3::int)",
    "isfinite(float8)": "boolean: abs($1) < 'infinity'",
    "isnan(float8)": "boolean: $1 = 'nan'",
    "signbit(float8)": "boolean: get_byte(float8send($1), 0) > 127",
    "round(float8, integer)": "float8: sign($1) * floor(abs($1) * 10 ^ $2 + 0.5) / 10 ^ $2",
    "divide(float8, float8)": "float8: CASE WHEN $2 = 0 THEN sign($1) * 'infinity'::float8 ELSE $1 / $2 END",
    "divide(interval, float8)": "interval: $1 / $2",
    "whole_divide(float8, float8)": "float8: $1 / $2",
    **{f"whole_divide({a}, {b})": f"{a}: $1 / $2" for a, b in product(_INTEGERS, repeat=2)},
    **{
        f"whole_divide({a}, {b})": "numeric: CASE WHEN scale($1) + scale($2) = 0 THEN div($1, $2) ELSE $1 / $2 END"
        for a, b in product((*_INTEGERS, "numeric"), repeat=2)
        if "numeric" in (a, b)
    },
    "fitted(numeric, integer, integer)": "numeric: CASE WHEN abs(round($1, $3)) < 10::numeric ^ ($2 - $3) THEN $1 END",
    "from_hex_digits(text)": "bigint: ('x' || lpad($1, 16, '0'))::bit(64)",
    "sha256_of(text)": "text: encode(pg_catalog.sha256(convert_to($1, 'UTF8')), 'hex')",
    "ends_with(text, text)": "boolean: right($1, length($2)) = $2",
    "contains(text, text)": "boolean: strpos($1, $2) > 0",
    "regexp_full_match(text, text)": "boolean: $1 ~ ('^(?:' || $2 || ')$')",
    "regexp_extract(text, text, integer DEFAULT 0)": "text: CASE WHEN $1 IS NOT NULL "
    "THEN coalesce((regexp_match($1, '(' || $2 || ')'))[$3 + 1], '') END",
    **{
        f"{name}_of({t}, {t})": f"{t}: {name}($1, $2)"
        for name, t in product(("least", "greatest"), ("boolean", "uuid"))
    },
    "add_flag(bigint, boolean)": "bigint: coalesce($1 + $2::int, $2::int, $1)",
    "first_of(anyelement, anyelement)": "anyelement: coalesce($1, $2)",
}
_AGGREGATES = {
    **{f"min({t})": f"sfunc = least_of, stype = {t}" for t in ("boolean", "uuid")},
    **{f"max({t})": f"sfunc = greatest_of, stype = {t}" for t in ("boolean", "uuid")},
    "sum(boolean)": "sfunc = add_flag, stype = bigint",
    "count_if(boolean)": "sfunc = add_flag, stype = bigint",
    "any_value(anyelement)": "sfunc = first_of, stype = anyelement",
}
_TRY_CAST = f"""
    CREATE OR REPLACE FUNCTION {SCHEMA}.try_cast(value anyelement, INOUT result anycompatible)
    LANGUAGE plpgsql STABLE AS $$
    BEGIN result := value; EXCEPTION WHEN data_exception THEN result := NULL; END $$
"""

NAMES = {signature.partition("(")[0].upper() for signature in (*_FUNCTIONS, *_AGGREGATES)} - {"MIN", "MAX", "SUM"}


def definitions() -> list[str]:
    statements = [_TRY_CAST]
    for signature, text in _FUNCTIONS.items():
        type_, _, body = text.partition(": ")
        statements.append(f"""
            CREATE OR REPLACE FUNCTION {SCHEMA}.{signature} RETURNS {type_} LANGUAGE sql STABLE PARALLEL SAFE
            AS $$ SELECT {body if type_ == "anyelement" else f"CAST({body} AS {type_})"} $$
        """)
    return statements + [f"CREATE OR REPLACE AGGREGATE {SCHEMA}.{name} ({how})" for name, how in _AGGREGATES.items()]
