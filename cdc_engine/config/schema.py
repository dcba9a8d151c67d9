"""The JSON Schema of `cdc.yaml`, for editors. The typed models give its shape, and this adds how people write it."""

from typing import Any

from cdc_engine.config.project import Project

Schema = dict[str, Any]

_TEXT: Schema = {"type": ["string", "number", "boolean"]}
_VARIABLE: Schema = {"type": "string", "pattern": r"\$\{"}
_TEXTS: Schema = {"anyOf": [_TEXT, {"type": "array", "items": {"anyOf": [_TEXT, {"type": "null"}]}}]}
_DURATION: Schema = {"type": "string", "pattern": r"^\d+(\.\d+)? ?(ms|s|m|h|d)$"}
_SHARE: Schema = {"type": "string", "pattern": r"^\d+(\.\d+)? ?%$"}


def _ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


def _map_of(*values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": {"anyOf": [*values, {"type": "null"}]}}


_AS_WRITTEN: dict[str, Schema] = {
    **dict.fromkeys(["max_wait", "window", "settle"], _DURATION),
    **dict.fromkeys(["rows", "max_deleted"], _SHARE),
    "sum": _map_of(_SHARE, _VARIABLE),
    "tables": {"anyOf": [_TEXTS, _map_of(_ref("Table"))]},
    "checks": _map_of(_TEXT, _ref("Check")),
    "format": {"type": "string", "examples": ["csv", "fixed", "excel", "parquet", "jsonl"]},
    "header": _TEXTS,
    "ops": _map_of(_TEXTS),
    "widths": {"type": ["object", "array"]},
}
"""The keys that are written otherwise than they are held."""

_MEANINGS = {
    "Project": {
        "name": "Objects made on a source are called cdc_<name>[_<env>]_<source>.",
        "warehouse": "A DuckDB file, or a postgresql:// or trino:// URL. Default: warehouse.duckdb.",
        "grants": "Roles that may read the star in a PostgreSQL warehouse.",
        "dialect": "The SQL that models, checks and queries are written in. Default: duckdb.",
        "timezone": "For date keys, schedules, and times without a zone. Default: UTC.",
        "schema": "The schema that holds the models. Default: star.",
        "batch": "Freshness against efficiency.",
        "hash_key": "The secret for the table option `hash`. Give it as ${CDC_HASH_KEY}.",
        "sources": "Databases and folders, by name.",
        "models": "Dimensions, facts, marts, views and calendars, by name.",
    },
    "Batch": {
        "max_wait": "How long a change may wait for others to share its commit, such as 200ms.",
        "max_rows": "About how many changes a batch holds.",
    },
    "Source": {
        "url": "postgresql://, mysql:// or any SQLAlchemy URL. Keep its password in a variable.",
        "publication": "On PostgreSQL, one that the DBA made. It is never altered or dropped.",
        "path": "A folder of files, or a URL such as sftp://user@host/folder.",
        "connection": "Options for a remote folder.",
        "settle": "How long a file must be unchanged before it is read. Default: 2s.",
        "tables": "Names and patterns, as a list or as a map to their options.",
    },
    "Table": {
        "capture": "How changes are found. Default: log.",
        "every": "The schedule of polls: a duration or a cron line.",
        "cursor": "The column that `timestamp` and `window` go by.",
        "window": "How far back rows can change, such as 40d.",
        "sweep": "The schedule on which deletes are looked for.",
        "from": "The source's table, if it is staged under another name.",
        "exclude": "Columns that are not staged.",
        "hash": "Columns that are staged as a keyed hash.",
        "where": "A condition on the row. One that stops matching is a delete.",
        "deletes": "`ignore` keeps the rows that the source purges.",
        "valid_time": "The column that says when a row became true.",
        "key": "The columns that identify a row.",
        "files": "The files' names, such as products_*.csv.",
        "dated": "The files' names with their date, such as products_%Y-%m-%d*.csv.",
        "columns": "Types by column. The others are text.",
        "mode": "Whether a file has all rows, flagged changes, or only new rows. Default: full.",
        "op_column": "The column with a delta's flags.",
        "ops": "The flags for insert, update and delete, if they are unusual.",
        "max_deleted": "A full file that would delete more is held. Default: 50%.",
        "archive": "The folder that loaded files are moved to.",
        "format": "Only where the file does not show it.",
        "delimiter": "The text between two fields.",
        "quote": "The character around fields.",
        "encoding": "Such as utf-8 or cp1252.",
        "header": "Whether there is one, its line from 1, or the names for a file without one.",
        "footer": "How many lines to pass over at the end.",
        "null_values": "Texts that stand for no value.",
        "date_format": "Such as %d/%m/%Y.",
        "decimal": "The decimal mark.",
        "widths": "Each column's width in a fixed-width file.",
        "width_unit": "What the widths count.",
        "sheet": "A workbook's sheet, by name or by number from 1.",
        "audit": "Sets each file's row count and sums against those of earlier files.",
    },
    "Model": {
        "kind": "What the model is.",
        "sql": "One SELECT. Default: models/<name>.sql.",
        "key": "The columns that identify a row, or a dimension's member.",
        "track": "Type 2 columns: a change opens a version.",
        "previous": "Type 3 columns: the earlier value is kept in previous_<column>.",
        "dimensions": "The fact's key columns, each with the dimension that it refers to.",
        "checks": "Conditions by name. A row for which one is false is rejected.",
        "every": "Recompute on this schedule, and at no other time.",
        "audit": "Sets each period's row count and sums against those of earlier periods.",
    },
    "Reference": {
        "dimension": "A dimension or a calendar.",
        "by": "The fact's columns that hold the natural key, or the date.",
        "at": "The fact's column whose time picks the version, or `current`.",
    },
    "Check": {"sql": "A condition on one row.", "action": "`warn` keeps the row."},
    "Audit": {
        "per": "The length of a model's periods, such as 1h, 1d, 1w or 1mo.",
        "by": "The column that puts a row into a period, if there are several dates.",
        "rows": "How far the row count may be from the usual one, such as 20%.",
        "sum": "The same for sums, by column.",
        "against": "The median of this many earlier periods or files is what is usual. Default: 7.",
        "action": "`hold` keeps the new rows out until they are corrected or accepted.",
    },
}


def json_schema() -> Schema:
    schema = Project.model_json_schema()
    for name, section in [("Project", schema), *schema["$defs"].items()]:
        section["properties"] = {
            key: {
                "description": _MEANINGS[name][key],
                "anyOf": [_AS_WRITTEN.get(key) or _as_written(held), _VARIABLE, {"type": "null"}],
            }
            for key, held in section["properties"].items()
        }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema | {"title": "cdc.yaml"}


def _as_written(held: Schema) -> Schema:
    """YAML takes `007` or `no` for other things than text, and one name does for a list of them."""
    if "anyOf" in held:
        return _as_written(held["anyOf"][0])
    if held.get("type") == "array":
        return _TEXTS
    if held.get("type") == "object":
        return _map_of(_as_written(held["additionalProperties"]))
    if held.get("type") == "string" and "enum" not in held:
        return _TEXT
    return {word: value for word, value in held.items() if word not in ("title", "default")}
