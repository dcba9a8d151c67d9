"""DuckDB's functions in Trino's SQL, with a, b and c for the arguments. Any other is refused, not guessed at."""

_INSTANT = (
    "IF(typeof(a) LIKE '%zone', CAST(a AS TIMESTAMP(6) WITH TIME ZONE), with_timezone(CAST(a AS TIMESTAMP(6)), 'UTC'))"
)
_SPACES = r"U&' \00A0\1680\2000\2001\2002\2003\2004\2005\2006\2007\2008\2009\200A\202F\205F\3000'"
_START = "IF(b < 0, length(a) + b + 1, b)"
_FROM_MICROS = "from_unixtime_nanos(CAST(a AS DECIMAL(30, 0)) * 1000)"

ALIKE = {
    *("count", "sum", "min", "max", "bool_and", "bool_or", "any_value", "array_agg", "grouping"),
    *("stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop"),
    *("row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile", "lag", "lead"),
    *("first_value", "last_value", "nth_value", "coalesce", "nullif", "abs", "sign", "floor", "ceil", "ceiling"),
    *("round", "sqrt", "exp", "power", "pow", "lower", "upper", "length", "starts_with", "strpos"),
    *("chr", "year", "quarter", "month", "week", "day", "hour", "minute", "second", "date_trunc", "now"),
}
AGGREGATES = {
    "avg(a)": "avg(CAST(a AS DOUBLE))",
    "count_if(a)": "sum(CAST(a AS INTEGER))",
    "list(a)": "array_agg(a)",
    "arg_max_null(a, b)": "max_by(a, b)",
    "arg_min_null(a, b)": "min_by(a, b)",
    **dict.fromkeys(("arg_max(a, b)", "max_by(a, b)"), "max_by(a, CASE WHEN a IS NOT NULL THEN b END)"),
    **dict.fromkeys(("arg_min(a, b)", "min_by(a, b)"), "min_by(a, CASE WHEN a IS NOT NULL THEN b END)"),
}
"""These may be followed by FILTER or OVER."""
SCALARS = {
    "epoch_us(a)": f"CAST(to_unixtime(date_trunc('second', {_INSTANT})) AS BIGINT) * 1000000"
    f" + CAST(substr(CAST(CAST({_INSTANT} AS TIME(6)) AS VARCHAR), 10) AS BIGINT)",
    "make_timestamptz(a)": f"CAST({_FROM_MICROS} AS TIMESTAMP(6) WITH TIME ZONE)",
    "make_timestamp(a)": f"CAST(at_timezone({_FROM_MICROS}, 'UTC') AS TIMESTAMP(6))",
    "make_date(a, b, c)": "CAST(lpad(CAST(a AS VARCHAR), 4, '0') || '-' || CAST(b AS VARCHAR) || '-' "
    "|| CAST(c AS VARCHAR) AS DATE)",
    "monthname(a)": "date_format(CAST(a AS TIMESTAMP(6)), '%M')",
    "dayname(a)": "date_format(CAST(a AS TIMESTAMP(6)), '%W')",
    "isoyear(a)": "year_of_week(a)",
    "isodow(a)": "day_of_week(a)",
    **dict.fromkeys(("dayofweek(a)", "dow(a)"), "day_of_week(a) % 7"),
    **dict.fromkeys(("dayofyear(a)", "doy(a)"), "day_of_year(a)"),
    "isfinite(a)": "CAST(a AS VARCHAR) NOT IN ('NaN', 'Infinity', '-Infinity')",
    "signbit(a)": "1e0 / a < 0",
    "replace(a, b, c)": "IF(b = '' AND c IS NOT NULL, a, replace(a, b, c))",
    **{f"{name}(a)": f"{name}(a, {_SPACES})" for name in ("trim", "ltrim", "rtrim")},
    **{f"{name}(a, b)": f"{name}(a, b)" for name in ("trim", "ltrim", "rtrim")},
    **dict.fromkeys(("substr(a, b)", "substring(a, b)"), f"substr(a, greatest({_START}, 1))"),
    **dict.fromkeys(
        ("substr(a, b, c)", "substring(a, b, c)"),
        f"substr(a, greatest({_START} + least(c, 0), 1), abs(c) + least({_START} + least(c, 0) - 1, 0))",
    ),
    "ifnull(a, b)": "coalesce(a, b)",
    "left(a, b)": "substr(a, 1, CASE WHEN b < 0 THEN length(a) + b ELSE b END)",
    "ends_with(a, b)": "starts_with(reverse(a), reverse(b))",
    "contains(a, b)": "strpos(a, b) > 0",
    "split_part(a, b, c)": "CASE WHEN a IS NOT NULL THEN coalesce(split_part(a, b, c), '') END",
    "regexp_matches(a, b)": "regexp_like(a, b)",
    "regexp_full_match(a, b)": "regexp_like(a, '^(?:' || b || ')\\z')",
    "regexp_extract(a, b)": "CASE WHEN a IS NOT NULL THEN coalesce(regexp_extract(a, b), '') END",
    "regexp_extract(a, b, c)": "CASE WHEN a IS NOT NULL THEN coalesce(regexp_extract(a, b, c), '') END",
    "sha256(a)": "lower(to_hex(sha256(to_utf8(a))))",
    "md5(a)": "lower(to_hex(md5(to_utf8(a))))",
}
