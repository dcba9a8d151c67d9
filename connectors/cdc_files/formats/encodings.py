"""Tells the encoding of a text file."""

import codecs
import re

from cdc_engine.extracts import Unreadable

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_CODE_PAGES = [f"cp{number}" for number in (1250, 1251, 1252, 1253, 1254, 1255, 1256, 1257, 874, 932, 949)]
_SURE, _LIKELY, _LEAD = 0.09, 0.015, 3.5
"""chardet takes many a short Western text for something else. Unless it is sure, it must lead cp1252 by far."""
_NOT_WESTERN = r"[^\x00-\x7f]{4}|[a-zA-Z][£¥¯¹³¾¿Ÿ]+[a-z]|[£¥¯][a-zó]{2}"


def by_start(start: bytes, declared: str | None) -> str | None:
    """A byte-order mark outranks what is declared. None if it may be UTF-8 or any code page."""
    if marked := next((name for mark, name in _MARKS.items() if start.startswith(mark)), None):
        return marked
    even, odd = start[::2].count(0), start[1::2].count(0)
    order = "be" if even > odd else "le"
    if declared:
        return {"utf-8-sig": "utf-8", "utf-16": f"utf-16-{order}", "utf-32": "utf-32-le"}.get(declared, declared)
    return f"utf-16-{order}" if abs(even - odd) * 8 > len(start) else None


def by_words(data: bytes) -> str:
    if is_utf8(data):
        return "utf-8"
    words = [word for word in re.findall(rb"[@-\xff]+", data) if not word.isascii()][:10_000]
    # Text in a code page is hardly ever valid UTF-8, so a few broken lines do not outvote the rest.
    if 2 * sum(map(is_utf8, words)) >= len(words):
        return "utf-8"
    import chardet

    sample = b" ".join(dict.fromkeys(words)) + b"\n"
    found = chardet.detect_all(sample, ignore_threshold=True, include_encodings=[*_CODE_PAGES, "gb18030", "big5"])
    scores = {codecs.lookup(name).name: guess["confidence"] for guess in found[::-1] if (name := guess["encoding"])}
    best = max(scores, key=scores.__getitem__, default="cp1252")
    is_near = best in ("cp1250", "cp1254")
    if scores.get(best, 0) >= (min(_SURE, max(_LIKELY, _LEAD * scores.get("cp1252", 0))) if is_near else _SURE):
        return best
    if re.search(_NOT_WESTERN, sample.decode("cp1252", "replace")):
        raise Unreadable("it is not UTF-8, and has too little text to tell its code page", "Set `encoding`.")
    return "cp1252"


def is_utf8(data: bytes) -> bool:
    try:
        return data.isascii() or bool(data.decode())
    except UnicodeDecodeError:
        return False
