"""A statement with stand-ins for its scratch tables, integers and times.

Translating takes far longer than a small statement runs, and each batch has much the same statements as the last.
"""

import re
from collections.abc import Mapping
from typing import NamedTuple

_SMALL, _LARGE = 1_987_000_000, 1_987_000_000_000
"""The stand-ins for integers count on from these, so that each has the type of what it stands for."""
_TOKEN = re.compile(
    r"""TIMESTAMPTZ\ '(?P<time>[-+:.T\d]+)' | \b[eE]'(?:\\.|[^'\\])*' | '[^']*' | "[^"]*"
    | --[^\n]* | /\*[\s\S]*?\*/ | (\$\w*\$)[\s\S]*?\2
    | \b(?i:DECIMAL|NUMERIC|INTERVAL|BY|ON)[ (]+\d+(?:,\s*\d+)*
    | \b(?P<scratch>_cdc_scratch_\d+)\b | (?<![\w.])(?<![\d.][eE][-+])(?P<integer>\d{1,18})(?![\w.])""",
    re.VERBOSE,
)
_STAND_IN = re.compile(r"_cdc_slot_\d+\b|1987\d{6}(?:\d{3})?\b|_cdc_time_\d+\b")


class Template(NamedTuple):
    text: str
    values: Mapping[str, str]
    """What each stand-in stands for."""

    def fill(self, translated: str) -> str:
        return _STAND_IN.sub(lambda found: self.values[found[0]], translated) if self.values else translated

    def survives_in(self, translated: str) -> bool:
        """Not if the translation has worked out something from a value."""
        return set(_STAND_IN.findall(translated)) == self.values.keys()


def template_of(statement: str) -> Template:
    values: dict[str, str] = {}
    given: dict[str, str] = {}

    def stand_in(found: re.Match[str]) -> str:
        if not (kind := found.lastgroup):
            return found[0]
        new = f"_cdc_slot_{len(values)}" if kind == "scratch" else f"_cdc_time_{len(values)}"
        if kind == "integer":
            new = str((_SMALL if int(found[0]) < 1 << 31 else _LARGE) + len(values))
        # Equal values share one, so that an expression still matches its copy in GROUP BY.
        name = given.setdefault(found[0], new)
        values[name] = found[kind]
        return f"TIMESTAMPTZ '{name}'" if kind == "time" else name

    if _STAND_IN.search(statement):
        return Template(statement, {})
    return Template(_TOKEN.sub(stand_in, statement), values)
