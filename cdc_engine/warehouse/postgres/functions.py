"""DuckDB's functions as PostgreSQL's own, in a schema on our search path. Its planner inlines most of them.

Where their meaning depends on the types, PostgreSQL's overloading decides, so the translation needs to know none.
Each entry is `signature: "type: body"`, and in a body `@name(` calls another, whatever a view's reader has for a path.
"""

import re
from itertools import product

SCHEMA = "_cdc_sql"
UNICODE = '"und-x-icu"'
UNITS = ("year", "month", "week", "day", "hour", "minute", "second", "millisecond", "microsecond")
PARTS = {
    **{part: part for part in (*UNITS, "quarter", "isodow", "isoyear", "epoch", "decade", "century")},
    "dayofweek": "dow",
    "dayofyear": "doy",
}

_TIMES = ("date", "timestamp", "timestamptz")
_INTEGERS = ("smallint", "integer", "bigint")
_EXACT, _FLOATS = (*_INTEGERS, "numeric"), ("real", "float8")
_EPOCH = "+ $1 / 1000000 * interval '1 second' + $1 % 1000000 * interval '1 microsecond'"
_SECONDS = {"hour": 3600, "minute": 60, "second": 1, "millisecond": 0.001, "microsecond": 0.000001}


def _wider(*types: str) -> str:
    return max(types, key=_EXACT.index)


def _rounded(value: str) -> str:
    """Halves go away from zero, where PostgreSQL takes a float's to the even number."""
    return f"(trunc({value}) + trunc(({value} - trunc({value})) * 2))"


_NUMBERS = {
    "isfinite(float8)": "boolean: abs($1) < 'infinity'",
    "isnan(float8)": "boolean: $1 = 'nan'",
    "signbit(float8)": "boolean: get_byte(float8send($1), 0) > 127",
    **{
        f"{name}({t}, integer)": f"{t}: CASE WHEN NOT abs($1) < 1e200 THEN $1 WHEN $2 < 0 "
        f"THEN {how('$1 / 10::float8 ^ -$2')} * 10::float8 ^ -$2 "
        f"ELSE {how('$1 * 10::float8 ^ $2')} / 10::float8 ^ $2 END"
        for t in _FLOATS
        for name, how in (("round", _rounded), ("trunc", "trunc({})".format))
    },
    "round(numeric, integer)": "numeric: pg_catalog.round($1, least($2, scale($1)))",
    **{f"round({t})": f"{t}: @round($1, 0)" for t in _FLOATS},
    **{f"{name}({t})": f"{t}: $1" for name, t in product(("round", "trunc"), _INTEGERS)},
    **{f"{name}({t}, integer)": f"{t}: {name}($1::numeric, $2)" for name, t in product(("round", "trunc"), _INTEGERS)},
    "divide(float8, float8)": "float8: CASE WHEN $2 = 0 THEN $1 * 'infinity'::float8 ELSE $1 / $2 END",
    "divide(interval, float8)": "interval: $1 / $2",
    **{
        signature: text
        for prefix, by in (("", "$2"), ("try_", "nullif($2, 0)"))
        for signature, text in {
            f"{prefix}whole_divide(float8, float8)": f"float8: $1 / {by}",
            f"{prefix}remainder(float8, float8)": "float8: coalesce($1 - trunc($1 / nullif($2, 0)) * $2, "
            "$1 * $2 * 'nan')",
            **{f"{prefix}remainder({a}, {b})": f"{_wider(a, b)}: $1 % {by}" for a, b in product(_EXACT, repeat=2)},
            **{
                f"{prefix}whole_divide({a}, {b})": f"{_wider(a, b)}: $1 / {by}"
                if _wider(a, b) != "numeric"
                # A sum of integers is numeric here, and only its scale tells it from a decimal.
                else f"numeric: CASE WHEN scale($1) + scale($2) = 0 THEN div($1, {by}) "
                f"ELSE ($1::float8 / {by}::float8)::text::numeric END"
                for a, b in product(_EXACT, repeat=2)
            },
        }.items()
    },
}

_TEXTS = {
    "lower_of(text)": f"text: lower(translate($1, 'İΣ', 'iσ') COLLATE {UNICODE})",  # noqa: RUF001
    "upper_of(text)": f"text: upper(replace($1, 'ß', 'ẞ') COLLATE {UNICODE})",
    "length_of(text)": "bigint: length($1)",
    "length_of(anyarray)": "bigint: coalesce(array_length($1, 1), cardinality($1))",
    "substring_of(text, integer, integer)": "text: substr($1, least($3, 0) + CASE WHEN $2 < 0 "
    "THEN length($1) + $2 + 1 ELSE $2 END, abs($3))",
    "part_of(text, text, integer)": "text: CASE WHEN $2 <> '' AND $3 <> 0 THEN split_part($1, $2, $3) "
    "WHEN $1 || $2 || $3 IS NOT NULL THEN coalesce(@element_of(@split_of($1, $2), $3), '') END",
    "split_of(text, text)": "text[]: CASE WHEN $1 = '' AND $2 <> '' OR $2 IS NULL AND $1 IS NOT NULL THEN ARRAY[$1] "
    "ELSE string_to_array($1, nullif($2, '')) END",
    "from_hex_digits(text)": "bigint: ('x' || lpad($1, 16, '0'))::bit(64)",
    "sha256_of(text)": "text: encode(sha256(convert_to($1, 'UTF8')), 'hex')",
    "sha256_of(bytea)": "text: encode(sha256($1), 'hex')",
    "ends_with(text, text)": "boolean: right($1, length($2)) = $2",
    "contains(text, text)": "boolean: strpos($1, $2) > 0",
    "group_of(text, text, integer)": "text: CASE WHEN $1 IS NOT NULL "
    "THEN coalesce((regexp_match($1, $2))[$3 + 1], '') END",
    "groups_of(text, text, integer)": "text[]: CASE WHEN $1 IS NOT NULL "
    "THEN ARRAY(SELECT m[$3 + 1] FROM regexp_matches($1, $2, 'g') AS m) END",
    "sortable_text(text)": "text: $1",
}

_PLAIN = {"date": "$1::timestamp", "timestamp": "$1", "timestamptz": "$1", "interval": "$1"}
"""Left to itself, PostgreSQL would take a date for a time in the session's zone."""
_DATES = {
    **{
        f"{name}({t})": f"bigint: CASE WHEN isfinite($1) THEN trunc(extract({part} FROM {time})) END"
        for (name, part), (t, time) in product(PARTS.items(), _PLAIN.items())
    },
    **{f"epoch({t})": "float8: CASE WHEN isfinite($1) THEN extract(epoch FROM $1) END" for t in _PLAIN},
    **{f"{name}(time)": f"bigint: trunc(extract({name} FROM $1))" for name in _SECONDS},
    **{f"monthname({t})": "text: to_char($1, 'FMMonth')" for t in _TIMES},
    **{f"dayname({t})": "text: to_char($1, 'FMDay')" for t in _TIMES},
    **{
        f"formatted({t}, text)": f"text: CASE WHEN isfinite($1) THEN to_char({_PLAIN[t]}, $2) ELSE $1::text END"
        for t in _TIMES
    },
    **{f"epoch_us({t})": "bigint: CASE WHEN isfinite($1) THEN extract(epoch FROM $1) * 1000000 END" for t in _TIMES},
    **{f"epoch_ms({t})": "bigint: @epoch_us($1) * 0.001" for t in _TIMES},
    **{f"last_day({t})": "date: date_trunc('month', $1::timestamp) + interval '1 month -1 day'" for t in _TIMES},
    "date_trunc(text, date)": "timestamp: pg_catalog.date_trunc($1, $2::timestamp)",
    "date_trunc(text, timestamptz)": "timestamptz: CASE WHEN $1 ~ 'minute|second' THEN pg_catalog.date_trunc($1, $2) "
    "ELSE pg_catalog.date_trunc($1, $2::timestamp)::timestamptz END",
    # DuckDB counts the whole days by the calendar, so one may have 23 hours.
    "days_and_rest(timestamptz, timestamptz)": "interval: (SELECT days + "
    "(@epoch_us($1) - @epoch_us($2 + days)) * interval '1 microsecond' "
    "FROM pg_catalog.date_trunc('day', $1::timestamp - $2::timestamp) AS days)",
    "time_between(timestamptz, timestamptz)": "interval: CASE WHEN $1 < $2 THEN -@days_and_rest($2, $1) "
    "ELSE @days_and_rest($1, $2) END",
    "timezone(text, date)": "timestamptz: pg_catalog.timezone($1, $2::timestamp)",
    "make_timestamp(bigint)": f"timestamp: timestamp 'epoch' {_EPOCH}",
    "make_timestamptz(bigint)": f"timestamptz: (timestamp 'epoch' {_EPOCH}) AT TIME ZONE 'UTC'",
    "epoch_ms(bigint)": "timestamp: @make_timestamp($1 * 1000)",
    "make_date(bigint, bigint, bigint)": "date: pg_catalog.make_date($1::int, $2::int, $3::int)",
    "make_time(bigint, bigint, float8)": "time: pg_catalog.make_time($1::int, $2::int, $3)",
    **{
        f"time_bucket(interval, {t})": f"{t}: date_bin($1, {_PLAIN[t].replace('1', '2')}, '2000-01-03 00:00+00')"
        for t in _TIMES
    },
    **{
        f"{unit}s_between({t}, {t})": f"bigint: CASE WHEN isfinite($1) AND isfinite($2) THEN {body} END"
        for t in _TIMES
        for unit, body in {
            "year": "@year($2) - @year($1)",
            "quarter": "(@year($2) - @year($1)) * 4 + @quarter($2) - @quarter($1)",
            "month": "(@year($2) - @year($1)) * 12 + @month($2) - @month($1)",
            "week": "($2::date - $1::date) / 7",
            "day": "$2::date - $1::date",
            **{
                unit: " - ".join(
                    f"floor(extract(epoch FROM {'@' * (t != 'timestamp')}date_trunc('{unit}', {n})) / {size:f})"
                    for n in ("$2", "$1")
                )
                for unit, size in _SECONDS.items()
            },
        }.items()
    },
}

_FROM_END = "CASE WHEN {0} < 0 THEN @length_of($1)::int + {0} + 1 ELSE {0} END".format
_LISTS = {
    "element_of(anyarray, integer)": f"anyelement: $1[{_FROM_END('$2')}]",
    "element_of(text, integer)": f"text: substr($1, {_FROM_END('$2')}, 1)",
    "slice_of(anyarray, integer, integer)": f"anyarray: $1[{_FROM_END('$2')} : {_FROM_END('$3')}]",
    "slice_of(text, integer, integer)": f"text: substr(left($1, greatest({_FROM_END('$3')}, 0)), {_FROM_END('$2')})",
    "contains(anycompatiblearray, anycompatible)": "boolean: CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL "
    "THEN array_position($1, $2) IS NOT NULL END",
    "list_text(anyarray, text)": "text: CASE WHEN cardinality($1) = 0 THEN '' "
    "ELSE (SELECT string_agg(@as_text(x), coalesce($2, ',')) FROM unnest($1) AS x) END",
    "not_a_list(anynonarray)": "anynonarray: $1",
    **{f"joined({t}, {t})": f"{t}: $1 || $2" for t in ("text", "bytea")},
    "joined(anycompatiblearray, anycompatiblearray)": "anycompatiblearray: "
    "CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN $1 || $2 END",
    "sorted_list(anyarray)": "anyarray: CASE WHEN $1 IS NOT NULL THEN ARRAY(SELECT unnest($1) ORDER BY 1) END",
    **{
        f"quantile_of({t}[], float8)": "float8: "
        "(SELECT percentile_cont($2) WITHIN GROUP (ORDER BY x) FROM unnest($1) AS x)"
        for t in (*_INTEGERS, *_FLOATS)
    },
    # Of decimals, DuckDB keeps the scale.
    "quantile_of(numeric[], float8)": "numeric: (SELECT trunc((percentile_cont($2) WITHIN GROUP (ORDER BY x))"
    "::numeric, coalesce(nullif(max(scale(x)), 0), 15)) FROM unnest($1) AS x)",
    **{f"median_of({t}[])": f"{t if t == 'numeric' else 'float8'}: @quantile_of($1, 0.5)" for t in (*_EXACT, *_FLOATS)},
    **{
        f"{name}_of({t}, {t}, {step})": f"SETOF {t}: x FROM generate_series($1, $2, $3) AS x{rest}"
        for t, step in (("bigint", "bigint DEFAULT 1"), ("timestamp", "interval"), ("timestamptz", "interval"))
        for name, rest in (("generate_series", ""), ("range", " WHERE x <> $2"))
    },
    **{
        f"{name}_of(date, date, interval)": f"SETOF timestamp: @{name}_of($1::timestamp, $2::timestamp, $3)"
        for name in ("generate_series", "range")
    },
    "generate_series_of(bigint)": "SETOF bigint: generate_series(0, $1)",
    "range_of(bigint)": "SETOF bigint: generate_series(0, $1 - 1)",
}

_SCALARS = (*_EXACT, "text", "boolean", "uuid", *_TIMES, "time", "timetz", "json", "jsonb")
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,\s](?:[^,]*[^,\s])?""".replace("'", "''")
_CASTS = {
    **{f"as_text({t})": "text: $1" for t in _SCALARS},
    **{
        f"as_text({t})": r"text: CASE WHEN $1 = 0 THEN $1::text || '.0' WHEN abs($1) >= 0.0001 AND abs($1) < 1e16 "
        r"THEN regexp_replace($1::text::numeric::text, '^-?\d+$', '\&.0') "
        "ELSE replace(lower($1::text COLLATE \"C\"), 'infinity', 'inf') END"
        for t in _FLOATS
    },
    "as_text(interval)": r"text: regexp_replace(replace(replace($1::text, 'mon', 'month'), '+', ''), "
    r"'(-1 [a-z]+)s', '\1', 'g')",
    "as_text(bytea)": "text: CASE WHEN $1 IS NOT NULL THEN array_to_string(ARRAY(SELECT CASE WHEN b BETWEEN 32 AND 126 "
    r"AND b NOT IN (34, 39, 92) THEN chr(b) ELSE '\x' || upper(lpad(to_hex(b), 2, '0')) END "
    "FROM generate_series(1, length($1)) AS i, get_byte($1, i - 1) AS b ORDER BY i), '') END",
    "item_text(text)": r"""text: CASE WHEN $1 ~* '^$|^null$|^\s|\s$|[][{}(),:="'']' """
    r"THEN '''' || regexp_replace($1, '[''\\]', '\\\&', 'g') || '''' ELSE coalesce($1, 'NULL') END",
    "as_text(anyarray)": "text: CASE WHEN array_ndims($1) > 1 THEN translate(replace($1::text, ',', ', '), '{}', '[]') "
    "WHEN $1 IS NOT NULL "
    "THEN '[' || array_to_string(ARRAY(SELECT @item_text(@as_text(x)) FROM unnest($1) AS x), ', ') || ']' END",
    **{f"piece_of({t})": "text: @as_text($1)" for t in (*_SCALARS, *_FLOATS, "interval")},
    **{f"piece_of({t})": f"{t}: $1" for t in ("bytea", "anyarray")},
    "as_list(anyarray)": "anyarray: $1",
    "as_list(text)": r"text[]: CASE WHEN $1 !~ '^\s*\[.*\]\s*$' THEN $1::text[] WHEN $1 IS NOT NULL THEN ARRAY("
    r"""SELECT CASE WHEN m[1] ~ '^[''"]' THEN regexp_replace(substr(m[1], 2, length(m[1]) - 2), '\\(.)', '\1', 'g') """
    rf"WHEN upper(m[1]) <> 'NULL' THEN m[1] END "
    rf"FROM regexp_matches(substring($1 FROM '\[(.*)\]'), '{_ITEM}', 'g') m) END",
    "as_list(jsonb)": "text[]: CASE WHEN $1 <> 'null' THEN ARRAY(SELECT jsonb_array_elements_text($1)) END",
    "as_bytes(bytea)": "bytea: $1",
    "as_bytes(text)": r"bytea: CASE WHEN $1 ~ '^(\\x..)*$' THEN decode(replace($1, '\x', ''), 'hex') ELSE ("
    r"SELECT string_agg(coalesce(decode(m[1], 'hex'), convert_to(m[2], 'UTF8')), '') "
    r"FROM regexp_matches($1, '\\x(..)|([^\\]+)', 'g') AS m) END",
    # PostgreSQL would first round a float to 15 digits, or to 6.
    **{
        f"at_scale({t}, integer)": f"numeric: {_rounded('$1 * 10::float8 ^ $2')}::text::numeric "
        "* ('1e' || -$2)::numeric"
        for t in _FLOATS
    },
    **{f"at_scale({t}, integer)": f"{t}: $1" for t in (*_EXACT, "text")},
    "at_scale(boolean, integer)": "integer: $1",
    "at_scale(jsonb, integer)": "text: $1 #>> '{}'",
    "fitted(numeric, integer, integer)": "numeric: CASE WHEN abs(round($1, $3)) < 10::numeric ^ ($2 - $3) THEN $1 END",
    "in_range(anyelement, bigint, bigint)": "anyelement: CASE WHEN $1 NOT BETWEEN $2 AND $3 "
    "THEN @out_of_range($1) ELSE $1 END",
    "if_between(anyelement, numeric, numeric)": "anyelement: CASE WHEN $1 BETWEEN $2 AND $3 THEN $1 END",
}

_JSON = {
    "compact(jsonb)": r"""text: regexp_replace($1::text, '("(?:[^"\\]|\\.)*")| ', '\1', 'g')""",
    "json_text(jsonb)": "text: CASE WHEN jsonb_typeof($1) IN ('object', 'array') THEN @compact($1) "
    "ELSE $1 #>> '{}' END",
    "json_length(jsonb)": "bigint: CASE WHEN jsonb_typeof($1) = 'array' THEN jsonb_array_length($1) "
    "WHEN $1 IS NOT NULL THEN 0 END",
    **{f"json_of({t})": "text: to_json($1)" for t in (*_EXACT, "text", "boolean", "json", "anyarray")},
    **{
        f"json_of({t})": "text: to_json(@as_text($1))" for t in (*_TIMES, "time", "timetz", "interval", "uuid", "bytea")
    },
    **{f"json_of({t})": "text: CASE WHEN @isfinite($1) THEN @as_text($1) ELSE to_json($1)::text END" for t in _FLOATS},
    "json_of(jsonb)": "text: @compact($1)",
}

_STEPS = {
    **{
        f"{n}_of({t}, {t})": f"{t}: {n}($1, $2)"
        for n, t in product(("least", "greatest"), ("boolean", "uuid", "bytea"))
    },
    "add_flag(bigint, boolean)": "bigint: coalesce($1 + $2::int, $2::int, $1)",
    "first_of(anyelement, anyelement)": "anyelement: coalesce($1, $2)",
    "last_of(anyelement, anyelement)": "anyelement: $2",
    "last_known_of(anyelement, anyelement)": "anyelement: coalesce($2, $1)",
    "multiply(float8, float8)": "float8: coalesce($1 * $2, $2, $1)",
    "add_float(float8, real)": "float8: coalesce($1 + $2, $2, $1)",
}
_AGGREGATES = {
    **{f"min({t})": f"least_of, stype = {t}" for t in ("boolean", "uuid", "bytea")},
    **{f"max({t})": f"greatest_of, stype = {t}" for t in ("boolean", "uuid", "bytea")},
    "sum(boolean)": "add_flag, stype = bigint",
    "product(float8)": "multiply, stype = float8",
    "sum(real)": "add_float, stype = float8",
    "count_if(boolean)": "add_flag, stype = bigint",
    "any_value(anyelement)": "first_of, stype = anyelement",
    "last(anyelement)": "last_of, stype = anyelement",
    "last_known(anyelement)": "last_known_of, stype = anyelement",
}

_PROCEDURES = {
    "out_of_range(INOUT value anyelement)": """
        BEGIN RAISE numeric_value_out_of_range USING MESSAGE = value || ' is out of range for the type'; END
    """,
    # PostgreSQL reads `on` as a boolean and `today` as a date, but not 1.5 as an integer.
    "try_cast(value anyelement, INOUT result anycompatible)": r"""
        DECLARE
            given text := pg_typeof(value); wanted text := pg_typeof(result); word text;
            is_number boolean := wanted ~ '^(smallint|integer|bigint|numeric|real|double precision)$';
        BEGIN
            word := CASE WHEN given = 'jsonb' AND wanted <> given THEN to_jsonb(value) #>> '{}' ELSE value::text END;
            IF given = 'boolean' AND is_number THEN result := word::boolean::int;
            ELSIF given NOT IN ('text', 'jsonb') AND wanted = 'boolean' AND given <> wanted THEN
                result := word::float8 <> 0;
            ELSIF given NOT IN ('text', 'jsonb') THEN result := value;
            ELSIF is_number THEN
                word := regexp_replace(word, '(\d)_(?=\d)', '\1', 'g');
                IF wanted ~ 'int' THEN result := word::numeric; ELSE result := word; END IF;
            ELSIF wanted = 'boolean' AND word !~* '^(t|f|y|n|0|1|true|false|yes|no)$' THEN result := NULL;
            ELSIF wanted ~ '^(date|timestamp)' AND word !~* '^\s*(\d{3,}([-/ ])\d\d?\2\d\d?(\D|$)|-?infinity|epoch)'
                THEN result := NULL;
            ELSE result := word;
            END IF;
        EXCEPTION WHEN data_exception OR feature_not_supported THEN result := NULL;
        END
    """,
    "parsed_time(value text, pattern text, letters text, tries boolean, OUT result timestamp)": """
        DECLARE
            f jsonb := jsonb_object(string_to_array(letters, NULL), regexp_match(value, pattern));
        BEGIN
            IF value IS NULL THEN RETURN; END IF;
            IF f IS NULL OR (f->>'H')::int > 23 OR (f->>'S')::int > 59 THEN RAISE invalid_datetime_format; END IF;
            result := pg_catalog.make_timestamp(
                coalesce((f->>'Y')::int, ((f->>'y')::int + 31) % 100 + 1969, 1900),
                coalesce((f->>'m')::int, extract(month FROM coalesce(
                    to_date(f->>'b', 'Mon'), to_date(f->>'B', 'FMMonth')))::int, 1),
                coalesce((f->>'d')::int, 1), coalesce((f->>'H')::int, 0), coalesce((f->>'M')::int, 0),
                concat(coalesce(f->>'S', '0'), '.', f->>'f')::float8);
        EXCEPTION WHEN data_exception THEN
            IF NOT tries THEN RAISE invalid_datetime_format USING MESSAGE = format('strptime cannot read %L', value);
            END IF;
        END
    """,
}


def definitions(schema: str = SCHEMA) -> list[str]:
    create, statements = f"CREATE OR REPLACE FUNCTION {schema}.", ["SET LOCAL check_function_bodies = off"]
    for signature, text in (_NUMBERS | _TEXTS | _DATES | _LISTS | _CASTS | _JSON | _STEPS).items():
        type_, _, body = re.sub(r"@(?=\w+\()", f"{schema}.", text).partition(": ")
        body = body if type_.startswith(("any", "SETOF")) else f"CAST({body} AS {type_})"
        statements.append(
            f"{create}{signature} RETURNS {type_} LANGUAGE sql STABLE PARALLEL SAFE AS $f$SELECT {body}$f$"
        )
    statements += [f"{create}{name} LANGUAGE plpgsql STABLE AS $f${body}$f$" for name, body in _PROCEDURES.items()]
    for name, how in _AGGREGATES.items():
        statements.append(f"CREATE OR REPLACE AGGREGATE {schema}.{name} (sfunc = {schema}.{how})")
    minus = f"{schema}.- (function = {schema}.time_between, leftarg = timestamptz, rightarg = timestamptz)"
    return [*statements, f"DO $f$BEGIN CREATE OPERATOR {minus}; EXCEPTION WHEN duplicate_function THEN END$f$"]
