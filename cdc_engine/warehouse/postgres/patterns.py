"""The small languages inside string arguments: regular expressions, time formats and JSON paths."""

import re
import warnings
from contextlib import suppress
from itertools import combinations

from cdc_engine.warehouse.postgres.spelling import only_duckdb

_REGEX_TOKEN = re.compile(r"\\.|\[\^?\]?(?:\[:\w+:\]|\\.|[^\]])*\]|\(\?(?:P?<\w+>|.)|(?:[*+?]|\{[\d,]+\})\??|.", re.S)
_REGEX_WORDS = {r"\b": r"\y", r"\B": r"\Y", r"\z": r"\Z", r"\s": r"[\t\n\f\r ]", r"\S": r"[^\t\n\f\r ]"}
_REGEX_WORDS |= {r"\w": "[0-9A-Z_a-z]", r"\W": "[^0-9A-Z_a-z]", r"\d": "[0-9]", r"\D": "[^0-9]"}
_TO_CHAR = {
    "Y": "YYYY",
    "y": "YY",
    "m": "MM",
    "-m": "FMMM",
    "d": "DD",
    "-d": "FMDD",
    "j": "DDD",
    "G": "IYYY",
    "V": "IW",
    "H": "HH24",
    "-H": "FMHH24",
    "I": "HH12",
    "-I": "FMHH12",
    "M": "MI",
    "S": "SS",
    "f": "US",
    "g": "MS",
    "p": "AM",
    "a": "Dy",
    "A": "FMDay",
    "b": "Mon",
    "B": "FMMonth",
    "u": "ID",
    "%": '"%"',
}
_FIELDS = {"Y": r"\d{1,4}", "f": r"\d{1,6}", "b": "[A-Za-z]{3}", "B": "[A-Za-z]+"} | dict.fromkeys("ymdHMS", r"\d\d?")
_JSON_STEP = re.compile(r'\.(?:"([^"\\]*)"|([^.\["*]+))|\[#?(-?\d+)\]')


def regex(pattern: str, options: str = "", *, picks: bool = False) -> str:
    """RE2's syntax as PostgreSQL's. `picks` says that it matters which of several matches is taken."""
    if pattern.startswith("(?i)"):
        pattern, options = pattern[4:], options + "i"
    if unknown := set(options) - set("cigs"):
        raise only_duckdb(f"the regular expression option {min(unknown)}")
    tokens = _REGEX_TOKEN.findall(pattern)
    if picks and _is_ambiguous(tokens):
        raise only_duckdb(
            f"the regular expression {pattern}",
            "PostgreSQL takes the longest match: put longer alternatives first, and use [^x]* for .*?x.",
        )
    words = _REGEX_WORDS | ({} if "s" in options else {".": r"[^\n]"})
    return "(?i)" * ("i" in options) + "".join(words.get(token) or _regex_token(token) for token in tokens)


def _regex_token(token: str) -> str:
    if token.startswith("(?") and token.endswith(">"):
        return "("
    has_odd_escape = any(letter.isalnum() and letter not in "AdDwWsSnrtfv" for letter in re.findall(r"\\(.)", token))
    if has_odd_escape or (token.startswith("(?") and token != "(?:"):
        raise only_duckdb(f"{token} in a regular expression")
    return token


def _is_ambiguous(tokens: list[str]) -> bool:
    """RE2 prefers what is written first, and PostgreSQL makes a whole pattern either greedy or lazy."""
    is_lazy = {len(token) > 1 and token.endswith("?") for token in tokens if token[0] in "*+?{"}
    groups, closed = [[""]], []
    for token in tokens:
        if token.startswith("("):
            groups.append([""])
        elif token == ")" and groups[1:]:
            closed.append(groups.pop())
            groups[-1][-1] += f"({'|'.join(closed[-1])})"
        elif token == "|":
            groups[-1].append("")
        else:
            groups[-1][-1] += token
    pairs = (pair for branches in (*groups, *closed) for pair in combinations(branches, 2))
    return len(is_lazy) > 1 or any(later.startswith(earlier) for earlier, later in pairs)


def refuse_empty_matches(pattern: str) -> None:
    """The engines disagree on whether one may follow another match."""
    with suppress(re.error), warnings.catch_warnings(action="ignore"):
        if re.fullmatch(pattern, ""):
            raise only_duckdb(f"the regular expression {pattern}, which matches empty text,", "Use + for *.")


def replacement(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: r"\&" if found[1] == "0" else found[0], text)


def to_char_format(format_: str) -> str:
    def piece(found: re.Match[str]) -> str:
        if found[1] is None:
            return '"' + re.sub(r'["\\]', r"\\\g<0>", found[0]) + '"'
        if found[1] not in _TO_CHAR:
            raise only_duckdb(f"{found[0]} in strftime")
        # The empty text keeps two fields from reading as a third.
        return _TO_CHAR[found[1]] + '""'

    return re.sub(r"%(-?.)|[^%]+", piece, format_, flags=re.S)


def time_pattern(format_: str) -> tuple[str, str]:
    """A regular expression, and the letter of each of its groups. `to_timestamp` would accept nearly any text."""
    pattern, letters = "", ""
    for letter, text in re.findall(r"%-?(.)|(\s+|.)", format_):
        if letter and letter not in _FIELDS:
            raise only_duckdb(f"%{letter} in strptime")
        pattern += f"({_FIELDS[letter]})" if letter else r"\s+" if text.isspace() else re.escape(text)
        letters += letter
    return rf"^\s*{pattern}\s*$", letters


def json_steps(path: str) -> list[str]:
    if path.startswith("/"):
        return [step.replace("~1", "/").replace("~0", "~") for step in path.split("/")[1:]]
    if not path.startswith("$"):
        return [path]
    if _JSON_STEP.sub("", path[1:]):
        raise only_duckdb(f"the JSON path {path}", "Name one value, without wildcards.")
    return ["".join(step) for step in _JSON_STEP.findall(path[1:])]
