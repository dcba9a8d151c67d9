"""What a statement in the log may have done to tables. Where that is in doubt, it is taken to have done more."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice, pairwise
from typing import NamedTuple

from cdc_engine.buffers import Offsets
from cdc_mysql.binlog.events import FLAGS, HEADER, LOAD_QUERY, USES_TEMPORARY_TABLE, Events
from cdc_mysql.cursor import Cursor
from cdc_mysql.names import Name
from cdc_mysql.values.charsets import Charsets

_FIXED, _LOAD_FIXED = 13, 26
_SQL_MODE, _CHARSET, _INVOKER, _DATABASES = 1, 4, 11, 12
_STATUS_SIZES = {0: 4, _SQL_MODE: 8, 3: 4, _CHARSET: 6, 7: 2, 8: 2, 9: 8, 10: 4}
_STATUS_TEXTS = (5, 6)
_NO_BACKSLASH_ESCAPES, _TOO_MANY = 1 << 20, 254

# What is inside /*!50100 ... */ is run, so only its opening counts as a comment.
_TOKEN = r"""
    /\*M?!\d* | /\*.*?\*/ | (?:--\s|\#)[^\n]* | '(?:{escape}[^'])*+'
    | `(?P<name>(?:``|[^`])*+)` | "(?P<quoted>(?:""|{escape}[^"])*+)" | (?P<word>[\w$\x80-\U0010ffff]+|[.,()])
"""
_TOKENS = {is_on: re.compile(_TOKEN.format(escape=r"\\.|" * is_on), re.VERBOSE | re.DOTALL) for is_on in (False, True)}
_HARMLESS = {"SAVEPOINT", "RELEASE", "GRANT", "REVOKE", "FLUSH", "OPTIMIZE", "INSTALL", "UNINSTALL", "SET", "XA"}
_DDL = {"CREATE", "ALTER", "DROP", "RENAME", "REPAIR", "TRUNCATE"}
_MODIFIERS = {"OR", "REPLACE", "IGNORE", "ONLINE", "LOCAL", "NO_WRITE_TO_BINLOG"}
_OPTIONAL = {"IF", "NOT", "EXISTS", "COLUMN"}
_NOT_COLUMNS = {"INDEX", "KEY", "PRIMARY", "FOREIGN", "CHECK", "CONSTRAINT", "PARTITION", "SYSTEM", "PERIOD"}
_LEAVES_ROWS = re.compile(
    r"(ADD (UNIQUE|FULLTEXT|SPATIAL|INDEX|KEY)|(DROP|ALTER|RENAME) (INDEX|KEY)|(EN|DIS)ABLE KEYS) .*"
    r"|ADD (PARTITION|CONSTRAINT \S+ UNIQUE) .*"
    r"|(ALGORITHM|LOCK|COMMENT|AUTO_INCREMENT|FORCE) (\S+ )?"
)


class Effect(NamedTuple):
    altered: frozenset[Name] = frozenset()
    """Tables whose rows or columns may have changed unseen."""
    written: frozenset[Name] = frozenset()
    """Likewise, in a way that foreign keys pass on."""
    databases: frozenset[str] | None = frozenset()
    """Any table in these may have been written. None stands for every database."""
    truncated: Name | None = None
    renamed: tuple[Name, Mapping[str, str | None]] | None = None
    dropped_indexes: frozenset[tuple[Name, str]] = frozenset()
    """In lower case. Without the index of its key, a table can hold two rows that staging takes for one."""


ANYTHING = Effect(databases=None)


class _Token(NamedTuple):
    text: str
    keyword: str
    """In upper case, and after a backtick if it was quoted."""


def text_starts(queries: Events) -> Offsets:
    fixed = _FIXED + (queries.kinds == LOAD_QUERY) * (_LOAD_FIXED - _FIXED)
    starts: Offsets = queries.starts + HEADER + fixed + queries.field(HEADER + 11, "<u2")
    return starts + queries.field(HEADER + 8, "u1") + 1


class Statements:
    """`fold` gives a database's or table's name the case in which the server compares it."""

    def __init__(self, charsets: Charsets, fold: Callable[[str], str]) -> None:
        self._charsets, self._fold = charsets, fold

    def effect(self, query: Events) -> Effect | None:
        """Of a single event, other than one that begins or ends a transaction."""
        cursor = Cursor(query.body(0))
        _, length, error, size = cursor.take(8), cursor.number(1), cursor.number(2), cursor.number(2)
        cursor.take(_LOAD_FIXED - _FIXED if query.kinds[0] == LOAD_QUERY else 0)
        status, database = _status(Cursor(cursor.take(size))), cursor.take(length + 1)[:-1].decode()
        raw, collation = cursor.rest(), int.from_bytes(status.get(_CHARSET, b"")[:2], "little")
        text = self._charsets.text(self._charsets.by_collation.get(collation, "").replace("binary", "") or "utf8", raw)
        has_escapes = not int.from_bytes(status.get(_SQL_MODE, b""), "little") & _NO_BACKSLASH_ESCAPES
        tokens = _tokens(text or raw.decode(errors="replace"), has_escapes)
        try:
            effect = self._effect(tokens, database, status.get(_DATABASES))
        except (IndexError, ValueError):
            # The server ran it, so it is a syntax that we do not know.
            return ANYTHING
        # It may have done only a part, or have meant a temporary table of the same name.
        if effect and (error or query.field(FLAGS, "<u2")[0] & USES_TEMPORARY_TABLE):
            altered = effect.altered | {effect.truncated or Name("", "")}
            return effect._replace(altered=altered, truncated=None, renamed=None)
        return effect

    def _effect(self, tokens: Iterator[_Token], database: str, databases: bytes | None) -> Effect | None:
        verb = next(tokens, _Token("", "")).keyword
        if verb == "SET" and next(tokens, _Token("", "")).keyword == "STATEMENT":
            next((token for token in tokens if token.keyword == "FOR"), None)
            verb = next(tokens, _Token("", "")).keyword
        if verb in _HARMLESS:
            return None
        rest = list(tokens if verb in _DDL else islice(tokens, 8))
        if verb not in _DDL or (verb == "CREATE" and _fills_table(rest)):
            return self._write(verb, rest, database, databases)
        if verb == "TRUNCATE":
            return Effect(truncated=self._name(_without(rest, {"TABLE"}), database))
        return self._definition(verb, rest, database)

    def _write(self, verb: str, tokens: list[_Token], database: str, databases: bytes | None) -> Effect | None:
        """Triggers, views and functions can lead it to any table. MySQL says at least in which databases."""
        if verb == "ANALYZE" and _without(tokens, _MODIFIERS)[0].keyword in ("TABLE", "TABLES"):
            return None
        if databases:
            return Effect(databases=frozenset(map(self._fold, databases.decode().split("\0"))))
        # Such as the housekeeping of Amazon RDS. The server's own tables have no triggers.
        target = _without(tokens, {"INTO", "FROM"})
        has_one_table = verb in ("INSERT", "REPLACE") or (verb == "DELETE" and _ends_or_filters(_after_name(target)))
        return None if has_one_table and self._name(target, database).database == "mysql" else ANYTHING

    def _definition(self, verb: str, tokens: list[_Token], database: str) -> Effect | None:
        kind, *rest = _without(tokens, _MODIFIERS)
        # If the table did not exist, then the statement that took it away has already had its effect.
        if verb == "CREATE" and rest[0].keyword == "IF":
            return None
        rest = _without(rest, _OPTIONAL)
        if kind.keyword in ("DATABASE", "SCHEMA") and (verb == "DROP" or tokens[0].keyword == "OR"):
            return Effect(databases=frozenset([self._fold(rest[0].text)]))
        if kind.keyword == "INDEX" and (verb == "DROP" or tokens[0].keyword == "OR"):
            on = [token.keyword for token in rest].index("ON")
            return _dropping(self._name(rest[on + 1 :], database), rest[:1])
        if kind.keyword not in ("TABLE", "TABLES"):
            return None
        if verb not in ("CREATE", "ALTER"):
            return Effect(frozenset(self._name(rest[at:], database) for at in _name_starts(rest)))

        table, renamed = self._name(rest, database), None
        names, keywords = {table}, {token.keyword for token in tokens}
        if verb == "ALTER":
            clauses = _clauses(_after_timeout(_after_name(rest)))
            spelt = ("".join(f"{token.keyword} " for token in clause) for clause in clauses)
            if "IGNORE" not in keywords and all(map(_LEAVES_ROWS.fullmatch, spelt)):
                dropping = (clause for clause in clauses if clause[0].keyword in ("DROP", "RENAME"))
                return _dropping(table, [_without(clause[2:], _OPTIONAL)[0] for clause in dropping])
            others = (at + 1 for at, token in enumerate(rest[:-1]) if token.keyword in ("RENAME", "TO", "AS", "TABLE"))
            names |= {self._name(rest[at : at + 3], database) for at in others}
            renamed = (table, columns) if (columns := dict(_renamed_columns(clauses))) else None
        has_foreign_keys = bool(keywords & {"FOREIGN", "REFERENCES", "CONSTRAINT"})
        return Effect(frozenset(names), frozenset([table] * has_foreign_keys), renamed=renamed)

    def _name(self, tokens: list[_Token], database: str) -> Name:
        if tokens[0].keyword == ".":
            raise ValueError("a name that begins with a dot")
        names = (tokens[0].text, tokens[2].text) if _is_qualified(tokens) else (database, tokens[0].text)
        return Name(*map(self._fold, names))


def _dropping(table: Name, indexes: list[_Token]) -> Effect | None:
    return Effect(dropped_indexes=frozenset((table, index.text.lower()) for index in indexes)) if indexes else None


def _status(cursor: Cursor) -> dict[int, bytes]:
    """The variables that we need come before any that we do not know."""
    status = {}
    while cursor:
        if (code := cursor.number(1)) in _STATUS_SIZES:
            status[code] = cursor.take(_STATUS_SIZES[code])
        elif code in (*_STATUS_TEXTS, _INVOKER):
            for _ in range(1 + (code == _INVOKER)):
                cursor.take(cursor.number(1))
        else:
            if code == _DATABASES and (count := cursor.number(1)) != _TOO_MANY:
                status[code] = b"\0".join(cursor.rest().split(b"\0")[:count])
            break
    return status


def _tokens(text: str, has_escapes: bool) -> Iterator[_Token]:
    for match in _TOKENS[has_escapes].finditer(text):
        if match["word"]:
            yield _Token(match["word"], match["word"].upper())
        elif match.lastgroup:
            name = match[match.lastgroup].replace(2 * match[0][0], match[0][0])
            yield _Token(name, f"`{name.upper()}")


def _without(tokens: list[_Token], keywords: set[str]) -> list[_Token]:
    """Less those at the front that are among the keywords."""
    return tokens[next((at for at, token in enumerate(tokens) if token.keyword not in keywords), len(tokens)) :]


def _fills_table(tokens: list[_Token]) -> bool:
    """CREATE TABLE ... SELECT, whose functions may write anywhere. Logged as rows, it has no SELECT."""
    is_table = _without(tokens, {*_MODIFIERS, "TEMPORARY"})[0].keyword == "TABLE"
    return is_table and any(token.keyword == "SELECT" for token in tokens)


def _is_qualified(tokens: list[_Token]) -> bool:
    return len(tokens) > 2 and tokens[1].keyword == "."


def _after_name(tokens: list[_Token]) -> list[_Token]:
    return tokens[3 if _is_qualified(tokens) else 1 :]


def _after_timeout(tokens: list[_Token]) -> list[_Token]:
    return tokens[2:] if tokens and tokens[0].keyword == "WAIT" else _without(tokens, {"NOWAIT"})


def _ends_or_filters(tokens: list[_Token]) -> bool:
    return not tokens or tokens[0].keyword == "WHERE"


def _name_starts(tokens: list[_Token]) -> list[int]:
    return [0, *(at + 1 for at, pair in enumerate(pairwise(tokens)) if "." not in (pair[0].keyword, pair[1].keyword))]


def _clauses(tokens: list[_Token]) -> list[list[_Token]]:
    """The parts between commas, without what is in brackets."""
    clauses, depth = [list[_Token]()], 0
    for token in tokens:
        if token.keyword in "()":
            depth += 1 if token.keyword == "(" else -1
        elif not depth and token.keyword == ",":
            clauses.append([])
        elif not depth:
            clauses[-1].append(token)
    return [clause for clause in clauses if clause]


def _renamed_columns(clauses: list[list[_Token]]) -> Iterator[tuple[str, str | None]]:
    for verb, *rest in clauses:
        names = _without(rest, _OPTIONAL)
        if verb.keyword == "CHANGE" and names[1:]:
            yield names[0].text.lower(), names[1].text
        elif verb.keyword == "RENAME" and rest and rest[0].keyword == "COLUMN":
            yield names[0].text.lower(), names[2].text
        elif verb.keyword == "DROP" and names and names[0].keyword not in _NOT_COLUMNS:
            yield names[0].text.lower(), None
