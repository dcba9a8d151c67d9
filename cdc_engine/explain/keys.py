"""A row's key, as a person gives it."""

import re
from collections.abc import Mapping, Sequence

from cdc_engine.changes import NUMBER, Column, is_exact_number
from cdc_engine.errors import ConfigError
from cdc_engine.transform.compiler.parse import folded

Key = Sequence[str] | Mapping[str, str]
_FIELD = re.compile(r'(?:^|,)(?:"((?:[^"]|"")*)"(?![^,])|([^,]*))')


def key_values(name: str, columns: Sequence[Column], own: Sequence[Column], key: Key) -> dict[Column, str]:
    """Values are given in the key's order, or as `column=value`. One text may hold several, with commas."""
    known = {folded(column.name): column for column in columns}
    if isinstance(key, Mapping):
        if key and all(folded(name) in known for name in key):
            return {known[folded(name)]: value for name, value in key.items()}
    else:
        split = _fields(key[0]) if len(key) == 1 else key
        if values := _named(split, known) or _named(key, known):
            return values
        for given in (key, split):
            if own and len(given) == len(own):
                return dict(zip(own, given, strict=True))
    names = ", ".join(part.name for part in own)
    problem = f"The key of {name} is ({names})." if own else f"{name} has no key."
    remedy = f"Give {'a value for each part, or ' * bool(own)}--key COLUMN=VALUE. Its columns are: {', '.join(known)}."
    raise ConfigError(problem, remedy)


def exactly(text: str, type_: str) -> str:
    """SQL for the value of the expression `text`. It is NULL where a cast would fail, or round 1.5 to the key 2."""
    if type_ == NUMBER:
        return rf"CASE WHEN regexp_full_match({text}, '-?(0|[1-9]\d*)(\.\d+)?') THEN {text} END"
    value = f"TRY_CAST({text} AS {type_})"
    if is_exact_number(type_):
        return f"CASE WHEN TRY_CAST({text} AS DOUBLE) = CAST({value} AS DOUBLE) THEN {value} END"
    return value


def _fields(text: str) -> list[str]:
    """As in CSV, but a line end is a character like any other."""
    return [quoted.replace('""', '"') or bare for quoted, bare in _FIELD.findall(text)]


def _named(texts: Sequence[str], known: Mapping[str, Column]) -> dict[Column, str]:
    """Empty unless each text starts with a column. Its name may have `=` in it, or spaces at its ends."""
    values: dict[Column, str] = {}
    for text in texts:
        cuts = [(folded(text[:at]), text[at + 1 :]) for at, sign in enumerate(text) if sign == "="]
        cuts += [(name.strip(), value) for name, value in cuts]
        if not (found := [(known[name], value) for name, value in cuts if name in known]):
            return {}
        values.update(found[:1])
    return values
