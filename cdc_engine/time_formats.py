"""Formats such as `%d.%m.%Y`, as regular expressions that both Python and Arrow take."""

import re

_NUMBERS = "mdHIMS"
_OTHERS = {
    "Y": r"\d{4}",
    "y": r"\d\d",
    "b": "[a-z]{3,9}",
    "B": "[a-z]{3,9}",
    "f": r"\d+",
    "p": "[ap]m",
    "z": r"z|utc|[+-]\d\d(?::?\d\d)?",
}


def expression(format_: str, *, wildcards: bool = False) -> str:
    """Each directive is a group of its own name. It is meant to match in any case. Raises ValueError."""
    parts, result = re.findall("(?s)%.?|.", format_), []
    for before, part, after in zip(["", *parts], parts, [*parts[1:], ""], strict=False):
        name = part[1:]
        if not part.startswith("%") or name == "%":
            result.append({"*": "[^/]*?", "?": "[^/]"}[part] if wildcards and part in "*?" else _literal(part[0]))
        elif not (name and (name in _NUMBERS or name in _OTHERS)) or parts.count(part) > 1:
            raise ValueError(f"expected each of %{', %'.join([*_OTHERS, *_NUMBERS])} at most once, and no other")
        else:
            # With nothing between two numbers, only their length tells them apart.
            digits = r"\d\d" if "%" in (before[:1], after[:1]) else r"\d\d?"
            result.append(f"(?P<{name}>{_OTHERS.get(name, digits)})")
    return "".join(result)


def _literal(character: str) -> str:
    return "\\" + character if character in r"\.+*?()|[]{}^$" else character
