"""Fits a source's table options to its tables: a `Shape` for each, or all the reasons why not."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from cdc_engine.changes import NUMBER, Column, TableSchema, is_exact_number
from cdc_engine.config.project import Project, Table, is_pattern
from cdc_engine.config.tombstones import Tombstones, together
from cdc_engine.connector import Finding
from cdc_engine.errors import QueryError, suggest
from cdc_engine.shaping.condition import Condition
from cdc_engine.shaping.hashing import Hasher
from cdc_engine.shaping.shape import Shape
from cdc_engine.shaping.sieve import Sieve
from cdc_engine.shaping.workbench import Workbench

_RAW = "unshaped"
_NO_OPTIONS = Table.model_construct()
_TIMES = ("DATE", "TIMESTAMP", "TIMESTAMPTZ")


def unshaped(schema: TableSchema) -> TableSchema:
    """The table as its connector described it."""
    return TableSchema.from_json(schema.details[_RAW]) if _RAW in schema.details else schema


def forgetting(schema: TableSchema, tombstones: Tombstones) -> TableSchema:
    """A table's shape under these tombstones, given its shape under fewer. With that it needs no second read."""
    if not tombstones:
        return schema
    raw = unshaped(schema)
    blanked = {column.name: column.id or column.name for column in tombstones.blanked(raw)}
    gone = {name: "" for name, _ in tombstones.columns if name.lower() not in map(str.lower, blanked)}
    return replace(
        schema,
        details=schema.details if _RAW in schema.details else _wrapping(raw),
        is_filtered=schema.is_filtered or bool(tombstones.keys),
        concealed={**gone, **schema.concealed, **blanked},
    )


def _wrapping(raw: TableSchema) -> dict[str, Any]:
    return {_RAW: json.loads(json.dumps(asdict(raw))), "schema": raw.namespace}


class Options:
    def __init__(self, project: Project, source: str) -> None:
        self._project, self._source, self._config = project, source, project.sources[source]
        self._hasher = Hasher(project.hash_key.get_secret_value() if project.hash_key else "")
        self._workbench = Workbench(project.timezone)
        self._is_plain = not any(options.shapes for options in self._config.tables.values())

    def fit(self, raw: TableSchema) -> tuple[Shape | None, list[Finding]]:
        """No shape for a table that needs none, or for one with problems."""
        entries = [] if self._is_plain else self._config.entries(raw.name, raw.namespace)
        options = self._config.tables[entries[0]] if entries else _NO_OPTIONS
        if options.used_cursor and raw.is_followed:
            # This is the table as it was staged, and its log is being drained before the polls take over.
            options = options.model_copy(update={"capture": raw.capture})
        notices = tuple(self._overridden(raw, options, entries[1:]))
        target = f"{self._source}.{raw.name}"
        forgotten = self._project.forgotten_as(self._source, raw)
        tombstones = together(forgotten.values())
        if not (options.shapes or notices or tombstones):
            return None, []
        problems = list(_problems(target, raw, options, any(map(is_pattern, entries[:1]))))
        problems += _needed_but_forgotten(target, raw, options, tombstones)
        condition = None
        if options.where:
            try:
                condition = Condition(target, options.where, self._project.dialect, raw.columns, self._workbench)
            except QueryError as error:
                problems.append(Finding(f"The `where` of {target} is refused: {error.problem}.", error.remedy))
        if problems:
            return None, problems
        schema = replace(self._schema(raw, options, condition), notices=raw.notices + notices)
        hashed, keyed = _named(raw, options.hash), replace(raw, key=schema.key)
        sieve = Sieve(keyed, forgotten, hashed, self._hasher, self._workbench) if tombstones.keys else None
        blanked = frozenset(column.name for column in tombstones.blanked(raw))
        return Shape(raw, forgetting(schema, tombstones), hashed, self._hasher, condition, sieve, blanked), []

    def unmatched(self, tables: Sequence[TableSchema]) -> Iterator[Finding]:
        """The columns under a pattern that none of its tables has."""
        for entry, options in self._config.tables.items():
            if not (is_pattern(entry) and options.shapes):
                continue
            own = [table for table in tables if entry in self._config.entries(table.name, table.namespace)]
            known = [column.name for table in own for column in table.columns]
            yield from _missing(f"{self._source}.{entry}", _where_present(options), known) if own else ()

    def close(self) -> None:
        self._hasher.close()
        self._workbench.close()

    def _schema(self, raw: TableSchema, options: Table, condition: Condition | None) -> TableSchema:
        excluded, hashed = _named(raw, options.exclude), _named(raw, options.hash)
        # Under an id of its own, a hashed column is never taken for the one that held other values.
        columns = tuple(
            Column(c.name, "VARCHAR", f"{c.id or c.name}#{self._hasher.fingerprint}") if c in hashed else c
            for c in raw.columns
            if c not in excluded
        )
        key = _key(raw, options)
        details = _wrapping(raw)
        if condition:
            # Only a digest, because the condition may spell out a value of an excluded column.
            details["where"] = hashlib.sha256(f"{self._project.timezone} {condition.sql}".encode()).hexdigest()
        found = {column.name.lower(): column for column in excluded + hashed}
        concealed = {name: "" for name in options.exclude + options.hash if name.lower() not in found}
        return replace(
            raw,
            columns=columns,
            key=key,
            details=details,
            key_is_declared=raw.key_is_declared or set(key) != set(raw.key),
            is_filtered=condition is not None,
            keeps_deleted=options.deletes == "ignore",
            valid_time=next((column.name for column in _named(raw, [options.valid_time or ""])), None),
            cursor=next((column.name for column in _named(raw, [options.used_cursor or ""])), None),
            concealed=concealed | {column.name: column.id or column.name for column in found.values()},
        )

    def _overridden(self, raw: TableSchema, options: Table, others: Sequence[str]) -> Iterator[str]:
        hidden = _named(raw, options.exclude + options.hash)
        for entry in others:
            other = self._config.tables[entry]
            if shown := [c.name for c in _named(raw, other.exclude + other.hash) if c not in hidden]:
                yield (
                    f"{self._source}.{raw.name} takes its options from another entry than `{entry}`, so these are "
                    f"staged as they are: {', '.join(shown)}"
                )


def _problems(target: str, raw: TableSchema, options: Table, by_pattern: bool) -> Iterator[Finding]:
    required = {"key": options.key, "cursor": tuple(filter(None, [options.used_cursor]))}
    required |= {} if by_pattern else _where_present(options)
    yield from _missing(target, required, [column.name for column in raw.columns])
    excluded, key = _named(raw, options.exclude), _key(raw, options)
    for column in excluded:
        if column.name in key:
            remedy = "Hash it instead, which keeps the rows apart."
            yield Finding(f"`exclude` of {target} names {column.name}, which is part of its key.", remedy)
    if len(excluded) == len(raw.columns):
        yield Finding(f"`exclude` of {target} leaves no column.", "Leave the table out of `tables`.")
    for column in _named(raw, [options.valid_time or ""]):
        if column.type not in _TIMES:
            problem = f"`valid_time` of {target} names {column.name}, which is {column.type}."
            yield Finding(problem, "Name a date or timestamp column.")
    yield from _cursor_problems(target, raw, options)
    # Of an old row, the log has only the key. So it shows neither a change of other columns, nor which row matched.
    is_followed = set(key) == set(raw.key) or (set(key) < set(raw.key) and not options.where)
    if raw.is_followed and raw.key and not is_followed:
        yield Finding(
            f"The log tells the rows of {target} apart by ({', '.join(raw.key)}), so it cannot follow "
            f"`key` ({', '.join(key)}).",
            "Remove `key`, or add `capture: compare`.",
        )


def _needed_but_forgotten(target: str, raw: TableSchema, options: Table, tombstones: Tombstones) -> Iterator[Finding]:
    """With NULL for a key, all rows would be taken for one."""
    needed = _named(raw, [*_key(raw, options), options.used_cursor or "", options.valid_time or ""])
    for column in (column for column in tombstones.blanked(raw) if column in needed):
        yield Finding(
            f"Column {column.name} of {target} was forgotten, so it cannot be in its key, `cursor` or `valid_time`.",
            "Use another column, or leave the table out of `tables`.",
        )


def _cursor_problems(target: str, raw: TableSchema, options: Table) -> Iterator[Finding]:
    for column in _named(raw, [options.used_cursor or ""]):
        problem = f"`cursor` of {target} names {column.name}, which is {column.type}."
        if options.capture == "window" and column.type not in _TIMES:
            yield Finding(problem, "Name a date or timestamp column.")
        elif not (column.type in (*_TIMES, "VARCHAR", NUMBER) or is_exact_number(column.type)):
            yield Finding(problem, "Name a column that holds a time, a date or a rising number.")
    if options.capture == "timestamp" and not _key(raw, options):
        yield Finding(
            f"{target} has no key, so `timestamp` could not tell a changed row from a new one.",
            "Name the columns that identify a row in `key`, or use `capture: compare`.",
        )


def _where_present(options: Table) -> dict[str, tuple[str, ...]]:
    """The options that, under a pattern, apply to the tables that have the column."""
    valid_time = (options.valid_time,) if options.valid_time else ()
    return {"exclude": options.exclude, "hash": options.hash, "valid_time": valid_time}


def _missing(target: str, wanted: dict[str, tuple[str, ...]], known: Sequence[str]) -> Iterator[Finding]:
    for option, names in wanted.items():
        for name in names:
            if name.lower() not in map(str.lower, known):
                remedy = suggest(name, known, "If it was renamed, give its new name. If it was dropped, remove it.")
                yield Finding(f"`{option}` of {target} names `{name}`, and there is no such column.", remedy)


def _key(raw: TableSchema, options: Table) -> tuple[str, ...]:
    return tuple(column.name for column in _named(raw, options.key)) or raw.key


def _named(raw: TableSchema, names: Iterable[str]) -> tuple[Column, ...]:
    wanted = {name.lower() for name in names}
    return tuple(column for column in raw.columns if column.name.lower() in wanted)
