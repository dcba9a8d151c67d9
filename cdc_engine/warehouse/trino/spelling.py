"""Casts that depend on a value's type. Where we do not know it, Trino's `typeof` picks the branch."""

import re

_CLOCK = r"regexp_replace(CAST(a AS VARCHAR), '(?:(\.\d*[1-9])0*|\.0*)(?: .*)?$', '$1')"
_OFFSET = r"regexp_replace(regexp_replace(format('%tz', a), '(..)$', ':$1'), ':00$')"
_POWER = "CAST(split_part(_cdc_text, 'E', 2) AS INTEGER)"
_FLOAT = rf"""transform(ARRAY[CAST(a AS VARCHAR)], _cdc_text -> CASE
    WHEN strpos(_cdc_text, 'E') = 0 THEN replace(lower(_cdc_text), 'infinity', 'inf')
    WHEN _cdc_text = '-0E0' THEN '-0.0'
    WHEN {_POWER} BETWEEN -4 AND 15
        THEN regexp_replace(CAST(CAST(_cdc_text AS DECIMAL(38, 21)) AS VARCHAR), '(\.\d+?)0*$', '$1')
    ELSE regexp_replace(_cdc_text, '(\.0)?E.*') || format('e%+03d', {_POWER}) END)[1]"""
_IS_FLOAT = "typeof(a) IN ('double', 'real')"
_SPELLINGS = (
    ("DOUBLE|FLOAT", _IS_FLOAT, _FLOAT),
    ("TIMESTAMP.*(TZ|ZONE)", "typeof(a) LIKE 'timestamp%zone'", f"{_CLOCK} || {_OFFSET}"),
    ("TIME", "typeof(a) LIKE 'time%'", _CLOCK),
)


def as_text(type_: str) -> str:
    """The value `a` as DuckDB spells it. `type_` is empty if unknown."""
    if type_:
        return next((spelt for types, _, spelt in _SPELLINGS if re.match(types, type_)), "CAST(a AS VARCHAR)")
    return f"CASE {' '.join(f'WHEN {test} THEN {spelt}' for _, test, spelt in _SPELLINGS)} ELSE CAST(a AS VARCHAR) END"


def to_even(integer: str) -> str:
    """What to take off a cast of `a` to that type, since DuckDB rounds half a float to the even side."""
    number = "TRY_CAST(CAST(a AS VARCHAR) AS DOUBLE)"
    return f"CAST(IF({_IS_FLOAT} AND abs({number}) % 2 = 0.5, sign({number}), 0) AS {integer})"
