"""Writes cdc.yaml, with comments. Whatever came from the source stays text in it."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import wrap
from typing import Any

import yaml

from cdc_engine.init.draft import Draft, Entry, Model

SCHEMA = "cdc.schema.json"
WIDTH = 116
_PLAIN = re.compile(r"(?!(?i:null|true|false|yes|no|on|off|y|n)$)[^\W\d][\w.%*/-]*|\d+[smhd]")
_ON_MODELS = (
    "Proposed from the keys. Each SELECT is in models/<name>.sql, and has exactly the rows of the table that it starts "
    "from. A change to a column under `track` opens a new version, and `at` picks the version of a fact's time."
)


class Variable(str):
    """The name of one in the environment."""


def project_file(top: Mapping[str, Any], source: Entry, draft: Draft, models: Sequence[Model]) -> str:
    lines = [f"# yaml-language-server: $schema={SCHEMA}", "# Try it with `cdc check`, and then `cdc run`."]
    lines += _pairs(top, 0)
    lines += [
        "timezone: UTC  # for date keys, and for times that have no zone",
        "",
        "sources:",
        f"  {_text(source.name)}:",
    ]
    lines += [*_comments(source.comments, 4), *_pairs(source.options, 4), *_comments(draft.comments, 4), "    tables:"]
    for table in draft.tables:
        lines += _entry(table, 6)
    if draft.left_out:
        lines += _comments(["Left out:", *(f"- {reason}" for reason in draft.left_out)], 6)
    if models:
        lines += ["", *_comments([_ON_MODELS], 0), "models:"]
    for index, model in enumerate(models):
        lines += [""] * bool(index) + list(_entry(model, 2, is_block=bool(model.sql)))
    return "\n".join(lines) + "\n"


def printable(text: str) -> str:
    """A line break would end a comment, and a terminal would obey an escape."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def _entry(entry: Entry, indent: int, *, is_block: bool = False) -> Iterator[str]:
    yield from _comments(entry.comments, indent)
    if is_block or len(entry.options) > 3:
        yield f"{' ' * indent}{_text(entry.name)}:"
        yield from _pairs(entry.options, indent + 2)
    else:
        yield from _pairs({entry.name: entry.options}, indent)


def _pairs(options: Mapping[str, Any], indent: int) -> Iterator[str]:
    for name, value in options.items():
        start, flow = f"{' ' * indent}{_text(name)}:", _flow(value)
        is_long = len(start) + len(flow) >= WIDTH
        if isinstance(value, dict) and (is_long or all(isinstance(each, dict) for each in value.values())):
            yield start
            yield from _pairs(value, indent + 2)
        elif isinstance(value, list) and is_long:
            yield start
            yield from (f"{' ' * indent}  - {_flow(item)}" for item in value)
        else:
            yield f"{start} {flow}"


def _flow(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_text(name)}: {_flow(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return _flow(value[0]) if len(value) == 1 else f"[{', '.join(map(_flow, value))}]"
    if isinstance(value, Variable):
        return f"${{{value}}}"
    # The loader fills in variables in values, and not in keys.
    return _text(value.replace("${", "$${"))


def _text(text: str) -> str:
    if _PLAIN.fullmatch(text):
        return text
    return yaml.safe_dump(str(text), default_style='"', allow_unicode=True, width=sys.maxsize).rstrip("\n")


def _comments(comments: Iterable[str], indent: int) -> Iterator[str]:
    for comment in comments:
        start = " " * indent + "# "
        rest = start + "  " * comment.startswith("- ")
        yield from wrap(
            printable(comment),
            WIDTH,
            initial_indent=start,
            subsequent_indent=rest,
            break_long_words=False,
            break_on_hyphens=False,
        )
