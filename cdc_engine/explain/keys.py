"""A row's key, as a person gives it."""

import csv
from collections.abc import Mapping, Sequence

from cdc_engine.changes import Column
from cdc_engine.errors import ConfigError
from cdc_engine.transform.compiler.parse import folded

Key = Sequence[str] | Mapping[str, str]


def key_values(name: str, columns: Sequence[Column], own: Sequence[Column], key: Key) -> dict[Column, str]:
    """Values are given in the key's order, or as `column=value`. One text may hold several, with commas."""
    known = {folded(column.name): column for column in columns}
    texts = [f"{name}={value}" for name, value in key.items()] if isinstance(key, Mapping) else list(key)

    def named(texts: Sequence[str]) -> dict[Column, str] | None:
        parts = [text.partition("=") for text in texts]
        is_named = parts and all(sign and folded(name.strip()) in known for name, sign, _ in parts)
        return {known[folded(name.strip())]: value for name, _, value in parts} if is_named else None

    split = next(csv.reader([texts[0].replace("\n", " ")]), []) if len(texts) == 1 else texts
    if values := named(split) or named(texts):
        return values
    for given in (texts, split):
        if own and len(given) == len(own) and not isinstance(key, Mapping):
            return dict(zip(own, given, strict=True))
    names = ", ".join(part.name for part in own)
    problem = f"The key of {name} is ({names})." if own else f"{name} has no key."
    remedy = f"Give {'a value for each part, or ' * bool(own)}--key COLUMN=VALUE. Its columns are: {', '.join(known)}."
    raise ConfigError(problem, remedy)
