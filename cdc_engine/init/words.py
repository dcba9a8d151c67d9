"""Names as words: `InvoiceLines` is `invoice_lines`, and one of them is an `invoice_line`."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from itertools import chain, count

LONGEST = 56
"""With a number after it, a name still fits PostgreSQL's 63."""
_SINGULARS = {
    r"(?<![a-z])(series|species|news|sms|gps)$": r"\1",
    r"people$": "person",
    r"children$": "child",
    r"(movie|cookie)s$": r"\1",
    r"(?<=[a-z][^aeiou])ies$": "y",
    r"(ss|x|ch|sh|status|bus|campus|bonus|alias)es$": r"\1",
    r"(?<=[a-z][^sui])(?<!alia)s$": "",
}


@cache
def snake(name: str) -> str:
    """Empty for a name without letters or digits."""
    spaced = re.sub(r"(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", unicodedata.normalize("NFC", name))
    return "_".join(re.findall(r"[^\W_]+", spaced.lower()))


def identifier(name: str, otherwise: str) -> str:
    """As cdc.yaml wants the name of a project, a source or a model."""
    text = snake(unicodedata.normalize("NFKD", name.replace("ß", "ss")).encode("ascii", "ignore").decode())
    return text if text[:1].isalpha() else joined(otherwise, text)


@cache
def singular(name: str) -> str:
    return next((re.sub(end, new, name) for end, new in _SINGULARS.items() if re.search(end, name)), name)


def joined(prefix: str, name: str) -> str:
    """Without saying a thing twice: `home_city` and `city_name` give `home_city_name`."""
    first, second = (list(filter(None, part.split("_"))) for part in (prefix, name))
    shared = max(n for n in range(min(len(first), len(second)) + 1) if first[len(first) - n :] == second[:n])
    return "_".join(first + second[shared:])


class Namespace:
    """Hands out each name once, in whatever case."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {name.lower() for name in taken}

    def take(self, *wishes: str) -> str:
        """The first that is free, or else the first with a number."""
        short = [wish[:LONGEST] for wish in wishes if wish]
        name = next(n for n in chain(short, (f"{short[0]}_{n}" for n in count(2))) if n.lower() not in self._taken)
        self._taken.add(name.lower())
        return name
