"""Function calls. One that is not named here is refused, since PostgreSQL's of that name may mean something else."""

import json
from collections.abc import Callable

from sqlglot import exp

from cdc_engine.warehouse.postgres import functions, patterns
from cdc_engine.warehouse.postgres.spelling import has_hole, only_duckdb, spelt, text_of

_ALIKE = {
    *("abs", "acos", "asin", "atan", "atan2", "cbrt", "cos", "degrees", "pi", "radians", "sin", "tan"),
    *("nullif", "greatest", "least", "grouping", "row", "now", "random", "gen_random_uuid", "isfinite", "isnan"),
    *("ascii", "bit_length", "octet_length", "md5", "ltrim", "rtrim", "replace", "reverse", "translate"),
    *("strpos", "starts_with", "ends_with", "contains", "signbit", "make_date", "make_time", "make_timestamptz"),
    *("last_day", "round", "trunc", "row_number", "rank", "dense_rank", "percent_rank", "cume_dist", "ntile"),
    *("first_value", "last_value", "nth_value", "lag", "lead", "epoch_us", "epoch_ms", "time_bucket"),
    *functions.PARTS,
}
_OTHER_NAMES = {
    "arg_max": "argmax max_by",
    "arg_min": "argmin min_by",
    "avg": "mean",
    "ceil": "ceiling",
    "coalesce": "ifnull",
    "contains": "list_contains array_contains list_has array_has",
    "count_if": "countif",
    "date_diff": "datediff",
    "date_part": "datepart",
    "date_trunc": "datetrunc",
    "day": "dayofmonth",
    "dayofweek": "weekday",
    "ends_with": "suffix",
    "first": "arbitrary",
    "gen_random_uuid": "uuid",
    "json_extract": "json_extract_path",
    "json_extract_string": "json_extract_path_text",
    "length": "len char_length character_length array_length",
    "list": "array_agg",
    "list_extract": "array_extract list_element",
    "list_slice": "array_slice",
    "log": "log10",
    "lower": "lcase",
    "now": "get_current_timestamp",
    "power": "pow",
    "quantile_cont": "percentile_cont",
    "quantile_disc": "percentile_disc quantile",
    "regexp_split": "regexp_split_to_array string_split_regex str_split_regex",
    "starts_with": "prefix",
    "stddev_samp": "stddev",
    "string_agg": "group_concat listagg",
    "string_split": "str_split split string_to_array",
    "strpos": "instr",
    "substring": "substr",
    "upper": "ucase",
    "var_samp": "variance",
    "week": "weekofyear",
}
_SYNONYMS = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}
_INT, _FLOAT, _JSON = "CAST($2 AS INT)", "CAST($1 AS FLOAT8)", "CAST($1 AS JSONB)"
_IF_RANKED = "CASE WHEN ($2) IS NOT NULL THEN $1 END ORDER BY $2"
_FORMS = {
    "coalesce": "COALESCE($*)",
    "if/3": "CASE WHEN $1 THEN $2 ELSE $3 END",
    "hash": "hash_record_extended(ROW($*), 0)",
    **{f"{name}/1": f"{name}({_FLOAT})" for name in ("sqrt", "exp", "ln", "log")},
    "log/2": f"(log(CAST($2 AS FLOAT8)) / log({_FLOAT}))",
    "log2/1": f"(ln({_FLOAT}) / ln(CAST(2 AS FLOAT8)))",
    "power/2": f"power({_FLOAT}, CAST($2 AS FLOAT8))",
    "sign/1": "CAST(sign($1) AS INT)",
    "ceil/1": "ceil($1)",
    "floor/1": "floor($1)",
    "mod/2": "remainder($1, $2)",
    "isinf/1": f"(abs({_FLOAT}) = 'infinity')",
    "length/1": "length_of($1)",
    "strlen/1": "octet_length($1)",
    "lower/1": '(lower_of($1) COLLATE "C")',
    "upper/1": '(upper_of($1) COLLATE "C")',
    "trim/1": "btrim($1, $spaces)",
    "trim/2": "btrim($1, $2)",
    **{f"{name}/1": f"{name}($1, $spaces)" for name in ("ltrim", "rtrim")},
    "chr/1": '(chr(CAST($1 AS INT)) COLLATE "C")',
    **{f"{name}/2": f"{name}($1, {_INT})" for name in ("left", "right", "repeat")},
    **{f"{name}/3": f"{name}($1, {_INT}, $3)" for name in ("lpad", "rpad")},
    "substring/2": f"substring_of($1, {_INT}, 1 << 30)",
    "substring/3": f"substring_of($1, {_INT}, CAST($3 AS INT))",
    "split_part/3": "part_of($1, $2, CAST($3 AS INT))",
    "sha256/1": "sha256_of($1)",
    "string_split/2": "split_of($1, $2)",
    "array_to_string/2": "list_text($1, $2)",
    "length/2": "length_of($1)",
    "list_value": "ARRAY[$*]",
    "list_extract/2": f"element_of($1, {_INT})",
    "list_slice/3": f"slice_of($1, {_INT}, CAST($3 AS INT))",
    "list_sort/1": "sorted_list($1)",
    "monthname/1": '(monthname($1) COLLATE "C")',
    "dayname/1": '(dayname($1) COLLATE "C")',
    "today/0": "CURRENT_DATE",
    "date/1": "CAST($1 AS DATE)",
    "date_add/2": "(($1) + ($2))",
    "age/2": "age($1, $2)",
    "to_timestamp/1": f"to_timestamp({_FLOAT})",
    "make_timestamp/1": "make_timestamp($1)",
    "make_timestamp/6": "(make_date($1, $2, $3) + make_time($4, $5, $6))",
    **{f"to_{unit}s/1": f"(($1) * INTERVAL '1 {unit}')" for unit in functions.UNITS},
    "json/1": _JSON,
    "json_valid/1": "CASE WHEN ($1) IS NOT NULL THEN try_cast(as_text($1), CAST(NULL AS JSONB)) IS NOT NULL END",
    "json_array_length/1": f"json_length({_JSON})",
    # Aggregates
    "count/0": "count(*)$over",
    "count_star/0": "count(*)$over",
    **{
        f"{name}/1": f"{name}($1$order)$over"
        for name in ("count", "sum", "min", "max", "bool_and", "bool_or", "bit_and", "bit_or", "count_if", "any_value")
    },
    **{f"{n}/1": f"CAST({n}($1)$over AS FLOAT8)" for n in ("stddev_samp", "stddev_pop", "var_samp", "var_pop")},
    **{f"{name}/2": f"{name}($1, $2)$over" for name in ("covar_pop", "covar_samp")},
    "product/1": "product($1)$over",
    "avg/1": "divide(sum($1)$over, NULLIF(count($1)$over, 0))",
    "list/1": "array_agg($1$order)$over",
    "string_agg/1": "string_agg($1, ','$order)$over",
    "string_agg/2": "string_agg($1, $2$order)$over",
    "last/1": "last($1$order)$over",
    "first/1": "last($1$order)$over",
    "median/1": "median_of(array_agg($1)$over)",
    "quantile_cont/2": "quantile_of(array_agg($1)$over, $2)",
    "quantile_disc/2": "percentile_disc($2) WITHIN GROUP (ORDER BY $1)$over",
    "arg_max/2": f"any_value({_IF_RANKED} DESC)$over",
    "arg_min/2": f"any_value({_IF_RANKED})$over",
    "arg_max_null/2": f"last({_IF_RANKED} NULLS FIRST)$over",
    "arg_min_null/2": f"last({_IF_RANKED} DESC)$over",
}
_IGNORING_NULLS = {"first_value": "any_value($1)$over", "last_value": "last_known($1)$over"}
_SPACES = r"U&' \00A0\1680\2000\2001\2002\2003\2004\2005\2006\2007\2008\2009\200A\202F\205F\3000'"
_PART_NAMES = {"dow": "dayofweek", "doy": "dayofyear", "min": "minute", "sec": "second", "mon": "month"}


def call(name: str, *given: exp.Expr, is_windowed: bool = False) -> exp.Expr:
    arguments, order, is_distinct, skips_nulls = _taken_apart(list(given))
    written, name = name, _SYNONYMS.get(name, name)
    form = _FORMS.get(f"{name}/{len(arguments)}") or _FORMS.get(name) or (f"{name}($*)" if name in _ALIKE else "")
    if skips_nulls and name != "any_value" and not (form := _IGNORING_NULLS.get(name, "")):
        raise only_duckdb(f"{written} with IGNORE NULLS")
    if name.startswith("quantile_") and order and not order.expressions[0].args.get("desc"):
        order = None
    elif name == "first" and is_windowed:
        form = "first_value($1)$over"
    elif name == "first" and not order:
        form = "(array_agg($1)$over)[1]"
    elif name == "first" and order:
        for term in order.expressions:
            term.set("desc", not term.args.get("desc"))
            term.set("nulls_first", not term.args.get("nulls_first"))
    if (order and "$order" not in form) or (is_distinct and ("($1" not in form or "$over" not in form)):
        raise only_duckdb(f"{written} with DISTINCT or ORDER BY")
    if name in _BUILT and len(arguments) in _BUILT[name][1]:
        return _BUILT[name][0](*arguments)
    if not form:
        raise only_duckdb(f"the function {written} with {len(arguments)} argument{'s' * (len(arguments) != 1)}")
    if name in ("lag", "lead", "nth_value", "ntile", "round", "trunc") and arguments[name != "ntile" :]:
        arguments[name != "ntile"] = spelt("CAST($1 AS INT)", arguments[name != "ntile"])
    # PostgreSQL would merge lists into one of more dimensions.
    if ("array_agg" in form or name == "list_value") and arguments and not is_distinct:
        if has_hole(arguments[0], "ARRAY["):
            raise only_duckdb("a list of lists")
        arguments[0] = spelt("not_a_list($1)", arguments[0]) if arguments[0].find(exp.Column) else arguments[0]
    if name == "string_agg":
        for term in order.expressions if order and is_distinct else ():
            term.set("this", spelt("sortable_text($1)", term.this))
        arguments[0] = spelt("sortable_text($1)" if order and is_distinct else "as_text($1)", arguments[0])
    form = form.replace("($1", "(DISTINCT $1") if is_distinct else form
    return spelt(form.replace("$spaces", _SPACES), *arguments, order=order)


def _taken_apart(arguments: list[exp.Expr]) -> tuple[list[exp.Expr], exp.Order | None, bool, bool]:
    """The parser hangs ORDER BY and IGNORE NULLS on the last argument, and DISTINCT around them all."""
    order, is_distinct, skips_nulls = None, False, False
    while arguments and isinstance(
        last := arguments[-1], exp.Order | exp.IgnoreNulls | exp.RespectNulls | exp.Distinct
    ):
        order = exp.Order(expressions=last.expressions) if isinstance(last, exp.Order) else order
        is_distinct |= isinstance(last, exp.Distinct)
        skips_nulls |= isinstance(last, exp.IgnoreNulls)
        arguments[-1:] = last.expressions if isinstance(last, exp.Distinct) else [last.this]
    return arguments, order, is_distinct, skips_nulls


def _part(node: exp.Expr) -> str:
    name = text_of(node, "a date part").lower().removesuffix("s")
    name = _PART_NAMES.get(name) or _SYNONYMS.get(name, name)
    if name not in functions.PARTS:
        raise only_duckdb(f"the date part {node.name}")
    return name


def _unit(node: exp.Expr) -> str:
    if (name := _part(node)) not in (*functions.UNITS, "quarter"):
        raise only_duckdb(f"the unit {node.name}")
    return name


def _regex(pattern: exp.Expr, options: exp.Expr | None, *, picks: bool = False) -> str:
    letters = text_of(options, "an option") if options else ""
    return patterns.regex(text_of(pattern, "a regular expression"), letters, picks=picks)


def _subject(text: exp.Expr, pattern: str) -> exp.Expr:
    """In the C collation, \\w is ASCII as in RE2, but only ASCII letters have a case."""
    collation = functions.UNICODE if pattern.startswith("(?i)") else '"C"'
    return spelt(f"(CAST($1 AS TEXT) COLLATE {collation})", text)


def _wrapped(pattern: str, before: str, after: str) -> str:
    return "(?i)" * pattern.startswith("(?i)") + before + pattern.removeprefix("(?i)") + after


def _matches(text: exp.Expr, pattern: exp.Expr, options: exp.Expr | None = None, *, whole: bool = False) -> exp.Expr:
    regex = _regex(pattern, options)
    return spelt("coalesce($1 ~ $2)", _subject(text, regex), _wrapped(regex, "^(?:", ")$") if whole else regex)


def _extract(
    text: exp.Expr, pattern: exp.Expr, group: exp.Expr | None = None, options: exp.Expr | None = None
) -> exp.Expr:
    regex = _wrapped(_regex(pattern, options, picks=True), "(", ")")
    return spelt("group_of($1, $2, $3)", _subject(text, regex), regex, group or exp.Literal.number(0))


def _extract_all(text: exp.Expr, pattern: exp.Expr, group: exp.Expr | None = None) -> exp.Expr:
    regex = _wrapped(_regex(pattern, None, picks=True), "(", ")")
    return spelt("groups_of($1, $2, $3)", _subject(text, regex), regex, group or exp.Literal.number(0))


def _replace(text: exp.Expr, pattern: exp.Expr, by: exp.Expr, options: exp.Expr | None = None) -> exp.Expr:
    regex, flags = _regex(pattern, options, picks=True), "g" if options and "g" in options.name else ""
    if flags and not (by.is_string and not by.name):
        patterns.refuse_empty_matches(pattern.name)
    new = patterns.replacement(by.name) if by.is_string else by
    return spelt("regexp_replace($*)", _subject(text, regex), regex, new, flags)


def _split(text: exp.Expr, pattern: exp.Expr) -> exp.Expr:
    regex = _regex(pattern, None, picks=True)
    patterns.refuse_empty_matches(pattern.name)
    return spelt("regexp_split_to_array($*)", _subject(text, regex), regex)


def _in_c(build: Callable[..., exp.Expr]) -> Callable[..., exp.Expr]:
    return lambda *arguments: spelt('($1 COLLATE "C")', build(*arguments))


def _strftime(time: exp.Expr, format_: exp.Expr) -> exp.Expr:
    time, format_ = (format_, time) if time.is_string else (time, format_)
    return spelt("formatted($*)", time, patterns.to_char_format(text_of(format_, "a format")))


def _strptime(text: exp.Expr, format_: exp.Expr, *, tries: bool = False) -> exp.Expr:
    return spelt(f"parsed_time($*, {tries})", text, *patterns.time_pattern(text_of(format_, "a format")))


def _concat(*parts: exp.Expr, name: str = "concat") -> exp.Expr:
    texts = (spelt("as_text(not_a_list($1))" if part.find(exp.Column) else "as_text($1)", part) for part in parts)
    return spelt(f"{name}($*)", *texts)


def _json_at(value: exp.Expr, path: exp.Expr) -> exp.Expr:
    is_index = isinstance(path, exp.Literal | exp.Neg) and path.is_int
    steps = [path.sql()] if is_index else patterns.json_steps(text_of(path, "a JSON path"))
    if path.is_string and steps == [path.name]:
        # In a path, a key of digits would also pick an array's item.
        return spelt(f"({_JSON} -> $2 #> '{{}}')", value, path)
    return spelt(f"({_JSON} #> CAST($2 AS TEXT[]))", value, spelt("ARRAY[$*]", *steps))


def _json(brackets: str, parts: list[tuple[str, exp.Expr]]) -> exp.Expr:
    """From text without spaces, where PostgreSQL's own functions would add them, and take at most 100 values."""
    items = (spelt("$1 || coalesce(json_of($2), 'null')", prefix, _typed(value)) for prefix, value in parts)
    listed = spelt("array_to_string(CAST(ARRAY[$*] AS TEXT[]), ',')", *items)
    return spelt(BUILT_JSON, spelt("($1 || $2 || $3)", brackets[0], listed, brackets[1]))


def _typed(value: exp.Expr) -> exp.Expr:
    if isinstance(value, exp.Anonymous) and value.name == BUILT_JSON:
        return spelt("CAST($1 AS JSON)", *value.expressions)
    return spelt("CAST($1 AS TEXT)", value) if value.is_string or isinstance(value, exp.Null) else value


def _json_object(*arguments: exp.Expr) -> exp.Expr:
    keys = (json.dumps(text_of(key, "a JSON key"), ensure_ascii=False) for key in arguments[::2])
    return _json("{}", [(f"{key}:", value) for key, value in zip(keys, arguments[1::2], strict=True)])


BUILT_JSON = "CAST(($1) AS JSONB)"
"""Its argument is the very text that DuckDB would give."""
_ANY = range(1 << 16)
_BUILT: dict[str, tuple[Callable[..., exp.Expr], range]] = {
    "concat": (_in_c(_concat), _ANY),
    "concat_ws": (_in_c(lambda *parts: _concat(*parts, name="concat_ws")), _ANY),
    "regexp_matches": (_matches, range(2, 4)),
    "regexp_full_match": (lambda *arguments: _matches(*arguments, whole=True), range(2, 4)),
    "regexp_extract": (_in_c(_extract), range(2, 5)),
    "regexp_extract_all": (_in_c(_extract_all), range(2, 4)),
    "regexp_replace": (_in_c(_replace), range(3, 5)),
    "regexp_split": (_in_c(_split), range(2, 3)),
    "date_part": (lambda part, time: spelt(f"{_part(part)}($1)", time), range(2, 3)),
    "date_trunc": (lambda part, time: spelt("date_trunc($*)", _unit(part), time), range(2, 3)),
    "date_diff": (lambda part, *times: spelt(f"{_unit(part)}s_between($*)", *times), range(3, 4)),
    "timezone": (lambda zone, time: in_zone(time, zone), range(2, 3)),
    "strftime": (_in_c(_strftime), range(2, 3)),
    "strptime": (_strptime, range(2, 3)),
    "try_strptime": (lambda text, format_: _strptime(text, format_, tries=True), range(2, 3)),
    "json_extract": (_json_at, range(2, 3)),
    "json_extract_string": (_in_c(lambda *arguments: spelt("json_text($1)", _json_at(*arguments))), range(2, 3)),
    "json_array_length": (lambda *arguments: spelt("json_length($1)", _json_at(*arguments)), range(2, 3)),
    "to_json": (lambda value: spelt(BUILT_JSON, spelt("json_of($1)", _typed(value))), range(1, 2)),
    "json_array": (lambda *items: _json("[]", [("", item) for item in items]), _ANY),
    "json_object": (_json_object, _ANY[::2]),
}


def in_zone(time: exp.Expr, zone: exp.Expr) -> exp.Expr:
    # To PostgreSQL, CET has no summer time, and +02 is west of Greenwich.
    if zone.is_string and "/" not in zone.name and zone.name.upper() not in ("UTC", "GMT"):
        raise only_duckdb(f"the time zone {zone.name}", "Name it like Europe/Paris.")
    return spelt("timezone($*)", zone, time)
