"""What a column or a table probably is, by its name and type. All names here are in snake case.

A wrong guess makes a proposal less apt, and never changes which rows it has.
"""

import re

from cdc_engine.init.words import singular, snake

_TIMES = ("DATE", "TIMESTAMP")
_WHOLE = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL\(\d+,0\)")
_NUMBERS = re.compile(r"U?(SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL.*|NUMBER|FLOAT|DOUBLE")


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|_)(?:{'|'.join(' '.join(patterns).split())})(?:_|$)")


def _last_word(*patterns: str) -> re.Pattern[str]:
    return re.compile(rf"(?:^|_)(?:{'|'.join(' '.join(patterns).split())})$")


ID = re.compile(r"^(id|fk)_|(^|_)(id|uuid|guid|code|no|nr|num|number|ref|fk|pk|sku)$|key$|(?<![ai])id$|number$")
TIME = re.compile(r"(^|_)(date|datetime|timestamp)$|_at$|ed_on$|(order|ship|invoice|sale)date$")
MODIFIED = _words("updated? modified changed lastupdated? lastmodified modifieddate edited mtime")
CREATED = _words("created? creation inserted added createdate")
LIFE = _words(
    r"birth\w* dob born hired? hiredate joined founded established launch\w* released? registered registration",
    r"signup signed_up since valid effective expir\w+ deleted archived last retired discontinued terminat\w+",
    "verified confirmed",
)
"""Of times that describe a thing, rather than something that happened to others."""
LATER = _words(r"due required? return\w* ship\w* deliver\w* commit\w* receipt\w* end\w* closed cancel\w* paid")
NO_MEASURE = _words("lat latitude lon lng longitude year month position rank sort seq sequence version zip active")
MONEY = _words(r"\w*price \w*amount \w*cost total subtotal revenue balance fee salary tax discount freight limit")
SUM = _words(r"\w*total \w*amount")
LABEL = re.compile(r"^((first|last|full|given|family|display|company|user|short)_?name|name|title|label|surname)$")
GROUPING = _words(
    "city town state province region country territory district segment mktsegment tier status category type",
    "class group brand department division level grade channel rating plan role active discontinued",
)
"""Of the attributes that reports group by, whose history therefore matters."""
EVENT = _last_word(
    "order sale invoice payment purchase transaction transfer shipment delivery return refund rental booking",
    "reservation visit event log charge receipt movement reading measurement claim trade trip click loan",
    "bill appointment encounter deposit withdrawal review vote",
    "ticket incident complaint flight enroll?ment submission admission inspection",
)
LINE = re.compile(r"(?<!air)(?<!pipe)(line|.item|detail|.position)$")
THING = _last_word(
    "customer client user account person employee staff member product store shop supplier vendor address",
    "location warehouse site branch company organi[sz]ation tenant device vehicle patient policy contract project",
    "doctor student teacher driver agent author seller merchant partner variant",
    "aircraft vessel machine equipment asset meter sensor building room course passenger guest instructor",
)
KIND = _last_word("type kind model make category class brand")
"""Of tables that only classify others."""
ATTACHED = _last_word("attachment upload file image photo")
JOURNAL = _last_word("change update edit revision transition history log")
"""Of tables whose rows are changes to others."""
SETTLED = _words("resolved solved closed")
"""Of the time at which a case ended."""
PERSONAL = re.compile(r"^((first|last|given|family)_?name|surname)$")
PLACE = _last_word("address city town state province district territory region country nation location")

_SECRET = re.compile(
    r"passw(or)?d|passphrase|passcode|(^|_)(pwd\w*|secrets?|salt|credentials?|cv[vc]2?|t?otp|ssn)(_|$)"
    r"|(^|_)(pass|pw|pin)(_hash|_digest)?$|token(_hash|_digest)?$|social_security"
    r"|(api|access|private|secret|encryption|signing|auth|session|license|ssh)_?key(_hash|_digest)?$"
    r"|(card|cc)_?(number|num|no)$|credit_?card$|(recovery|backup|security)_(codes?|answer)$"
    r"|(passport|driv(ers?|ing)_?licen[cs]e)(_?(number|num|no))?$"
)
_ABOUT_A_SECRET = re.compile(r"^(is|has|needs|must)_|_(id|at|on|date|count|type|length|required|enabled|attempts)$")


def is_time(type_: str) -> bool:
    return type_.startswith(_TIMES)


def is_number(type_: str) -> bool:
    """A TINYINT is as likely a flag."""
    return bool(_NUMBERS.fullmatch(type_))


def fits(type_: str, key_type: str) -> bool:
    """Whether a column can be compared with a key as it is."""
    return type_ == key_type or bool(_WHOLE.fullmatch(type_) and _WHOLE.fullmatch(key_type))


def is_secret(column: str, type_: str = "VARCHAR") -> bool:
    can_hold_one = not is_time(type_) and type_ not in ("BOOLEAN", "TINYINT", "DOUBLE", "FLOAT")
    return can_hold_one and bool(_SECRET.search(snake(column))) and not _ABOUT_A_SECRET.search(snake(column))


def subject(table: str) -> str:
    """What a table is about: `tblOrderLines` is about `order_lines`."""
    return re.sub(r"^(tbl|dim|fact|fct)_", "", snake(table)) or "table"


def entity(table: str) -> str:
    return singular(subject(table))
