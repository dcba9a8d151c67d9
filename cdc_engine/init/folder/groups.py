"""Sorts files into tables by their names, and finds the dates in those."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cdc_engine.config.project import Table
from cdc_engine.extracts import Listed, Unreadable
from cdc_engine.files import doubts
from cdc_engine.files.names import Names, in_name_order
from cdc_engine.init.words import Namespace, identifier

_DATA = re.compile(
    r"(?is)(.+?)(\.(?:[cpt]sv|tab|txt|dat|jsonl?|ndjson|parquet|pq|xls[xmb]?|ods|zip))(\.(gz|bz2|xz|zst|zip))?"
)
_NOT_DATA = re.compile(
    r"(?i)(^|/)(\.|~|(readme|licen[sc]e|requirements|cdc\.schema)[^/]*$|(archived?|done|processed|__macosx)/)"
)
_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(tember)?|oct(ober)?|nov(ember)?|dec(ember)?"
)
_PIECE = rf"(\d+|(?<![a-z])({_MONTHS})(?=[-_. ]?\d))"
_VARYING = re.compile(rf"(?i){_PIECE}([-_./: T]?{_PIECE})*")
_COPY = re.compile(r" ?\(\d+\)$")
_GAP = r"[-_./ ]?"
_YEAR, _NAME = r"(?P<Y>(?:19|20)\d\d)", "(?P<b>[a-z]{3})|(?P<B>[a-z]{4,9})"
_DAYS = (
    rf"{_YEAR}{_GAP}(?P<m>\d\d){_GAP}(?P<d>\d\d)(?:[-_ T]?(?P<H>\d\d)[-_.:]?(?P<M>\d\d)(?:[-_.:]?(?P<S>\d\d))?)?",
    rf"(?P<d>\d\d){_GAP}(?P<m>\d\d){_GAP}{_YEAR}",
    rf"(?P<m>\d\d)[-_/ ]?(?P<d>\d\d)[-_/ ]?{_YEAR}",
    rf"(?P<d>\d\d?){_GAP}(?:{_NAME}){_GAP}{_YEAR}",
)
_PERIODS = (rf"{_YEAR}{_GAP}(?P<m>\d\d)", rf"(?:{_NAME}){_GAP}{_YEAR}", rf"(?P<m>\d\d)[-_. ]{_YEAR}", _YEAR)


class Group(NamedTuple):
    title: str
    """The path of its files, without what varies."""
    files: list[Listed]
    """In the order in which they will load."""
    options: dict[str, str]
    """`files`, `dated` or both."""
    comment: str | None = None


def is_data(name: str) -> bool:
    return bool(_DATA.fullmatch(name)) and not _NOT_DATA.search(name) and Names(Table(files="**"), "UTC").takes(name)


def groups(files: Sequence[Listed], listing: Sequence[Listed]) -> Iterator[Group]:
    """Names that differ only in their numbers and dates make one table. It takes no other file of the `listing`."""
    alike = defaultdict(list)
    for file in sorted(files, key=lambda file: in_name_order(file.name)):
        stem, extension = _parts(file.name)
        shape = _VARYING.sub("\0", stem).lower()
        alike[shape, "" if "\0" in shape else extension.lower()].append(file)
    for own in alike.values():
        group = _group(own, listing)
        yield from [group] if group else map(alone, own)


def alone(file: Listed) -> Group:
    return Group(_parts(file.name)[0], [file], {"files": file.name.replace("*", "?")})


def titles(found: Sequence[Group]) -> list[str]:
    """A table is called after its files, and after their folder too where that tells it from another."""
    short = [identifier(group.title.rpartition("/")[2], "table") for group in found]
    names = Namespace()
    return [
        names.take(identifier(group.title, "table") if short.count(own) > 1 else own)
        for group, own in zip(found, short, strict=True)
    ]


def _group(files: list[Listed], listing: Sequence[Listed]) -> Group | None:
    stems, extensions = zip(*(_parts(file.name) for file in files), strict=True)
    # `address2` is a name, where `address_2` is one of several.
    if not files[1:] and not re.search(r"(^|[\W_])\d|\d{4}", stems[0]):
        return None
    ending = extensions[0] if len(set(map(str.lower, extensions))) == 1 else ".*"
    ending = "*" * any(_COPY.search(file.name.rpartition(".")[0]) for file in files) + ending
    stem = stems[0].replace("*", "?")
    patterns = [_VARYING.sub(lambda part: re.sub("[^/]+", "*", part[0]), stem) + ending]
    patterns.append(_VARYING.sub(lambda part: re.sub("[^-_./ ]", "?", part[0]), stem) + ending)
    if not (pattern := next((each for each in patterns if _takes({"files": each}, listing) == set(files)), None)):
        return None
    *folders, base = (_VARYING.sub("", part) for part in stems[0].split("/"))
    is_generic = re.fullmatch(r"(?i)\W*(part|data|export|extract|file)?[\W_]*", base)
    title = "/".join(filter(None, folders if is_generic and any(folders) else [*folders, base]))
    for spellings in (_DAYS, _PERIODS):
        if fitting := [fit for each in _formats(stem, spellings) if (fit := _dates(each + ending, files))]:
            (dated, dates), *others = fitting
            if any(other != dates for _, other in others):
                comment = "The names do not show whether the day or the month is first. Say so in `dated`."
                return Group(title, files, {"files": pattern}, comment)
            if len(set(dates.values())) < len(files):
                return Group(title, files, {"files": pattern}, "There is no `dated`, as several files share a date.")
            options = {"dated": dated}
            options = options if _takes(options, listing) == set(files) else {"files": pattern} | options
            return Group(title, sorted(files, key=dates.__getitem__), options)
    return Group(title, files, {"files": pattern})


def _parts(name: str) -> tuple[str, str]:
    found = _DATA.fullmatch(name)
    assert found
    return _COPY.sub("", found[1]), found[2]


def _formats(stem: str, spellings: Sequence[str]) -> Iterator[str]:
    """Each way to see a date in the name. Its other numbers may be anything."""

    def loose(text: str) -> str:
        return re.sub(r"\d+", "*", text.replace("%", "%%"))

    for spelling in spellings:
        if found := re.search(rf"(?i)(?<!\d){spelling}(?!\d)", stem):
            pieces, end = [], 0
            for name in sorted((name for name, text in found.groupdict().items() if text), key=found.start):
                pieces += [loose(stem[end : found.start(name)]), f"%{name}"]
                end = found.end(name)
            yield "".join(pieces) + loose(stem[end:])


def _dates(dated: str, files: Sequence[Listed]) -> tuple[str, dict[Listed, int]] | None:
    names = Names(Table(dated=dated), "UTC")
    try:
        dates = {file: names.date_of(file.name) or 0 for file in files}
        doubts.of_date(max(dates.values()))
    except (Unreadable, doubts.Doubtful):
        return None
    return dated, dates


def _takes(options: dict[str, str], listing: Sequence[Listed]) -> set[Listed]:
    names = Names(Table.model_validate(options), "UTC")
    return {file for file in listing if names.takes(file.name)}
