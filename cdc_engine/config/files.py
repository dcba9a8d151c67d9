"""The options of a table that comes as files."""

import codecs
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from cdc_engine.changes import is_number
from cdc_engine.config.audit import Audit
from cdc_engine.config.section import BadKey, Section
from cdc_engine.extracts import Format, plain
from cdc_engine.time_formats import expression

_TYPES = {
    "VARCHAR": "text varchar string",
    "TINYINT": "tinyint",
    "SMALLINT": "smallint int2",
    "INTEGER": "integer int int4",
    "BIGINT": "bigint int8 long",
    "DECIMAL(38,0)": "hugeint",
    "DOUBLE": "double doubleprecision float float8 real",
    "BOOLEAN": "boolean bool",
    "DATE": "date",
    "TIME": "time",
    "TIMESTAMP": "timestamp datetime timestampwithouttimezone",
    "TIMESTAMPTZ": "timestamptz timestampwithtimezone",
    "UUID": "uuid",
}
_OPS = {
    "insert": ("i", "insert", "a", "add", "c", "create", "+"),
    "update": ("u", "update", "m", "modify", "upsert"),
    "delete": ("d", "delete", "remove", "-"),
}
_FORMATS = {
    "csv": "tsv delimited text",
    "fixed": "fixedwidth fwf",
    "excel": "xlsx xls xlsb ods",
    "jsonl": "json ndjson jsonlines",
}
_OTHER_TOOLS = {
    r"skip(leading|first|header)?(rows?|lines?)?|header(rows?|lines?)|(first|start)(row|line)": (
        "Give the header's line, from 1, as in `header: 3`."
    ),
    r"skip(footer|trailer|last|trailing)(rows?|lines?)?|trailer(rows?|lines?)?": (
        "Give the number of lines to pass over at the end, as in `footer: 1`."
    ),
}
"""What other readers call an option, and the way to ours."""


def _type(text: str) -> str:
    name = text.lower().replace(" ", "")
    if size := re.fullmatch(r"(?:decimal|numeric)\((\d\d?)(?:,(\d\d?))?\)", name):
        digits, scale = int(size[1]), int(size[2] or 0)
        if max(scale, 1) <= digits <= 38:
            return f"DECIMAL({digits},{scale})"
    if name.startswith(("decimal", "numeric")):
        raise ValueError('expected a size of up to 38 digits, in quotes, as in "decimal(12,2)"')
    for type_, names in _TYPES.items():
        if re.sub(r"^(var)?char\(\d+\)$", "text", name) in names.split():
            return type_
    raise ValueError(f"expected one of decimal(p,s), {', '.join(names.split()[0] for names in _TYPES.values())}")


def _listed(value: Any) -> Any:
    """YAML reads a bare `null` as nothing at all."""
    return ["NULL" if item is None else item for item in value] if isinstance(value, list) else [value]


def _format(value: Any) -> Any:
    name = re.sub("[^a-z]", "", str(value).lower())
    return next((format_ for format_, others in _FORMATS.items() if name in others.split()), name)


def _encoding(name: str) -> str:
    try:
        b"\xff".decode(name, "replace")
    except (LookupError, ValueError):
        raise ValueError("expected the name of an encoding, such as utf-8, utf-16 or cp1252") from None
    return codecs.lookup(name).name


def _header(value: Any) -> Any:
    if isinstance(value, list) and value and all(isinstance(name, str) for name in value):
        names = [name.lower() for name in value if name]
        if len(set(names)) < len(names):
            raise ValueError("expected each name once")
        return tuple(value)
    text = str(value).lower()
    if text.isdecimal() and int(text):
        return int(text)
    if text not in ("true", "yes", "false", "no"):
        raise ValueError("expected true, false, the header's line from 1, or the names for a file that has no header")
    return text in ("true", "yes")


def _widths(value: Any) -> Any:
    sizes = list(value.values()) if isinstance(value, dict) else value
    if not (isinstance(sizes, list) and sizes and all(str(size).isdecimal() and int(size) for size in sizes)):
        raise ValueError("expected each column's width, as in {id: 6, name: 20}, or [6, 20] where there is a header")
    return value


def _ops(value: Any) -> Any:
    """Either way round: `{delete: [X, Z]}` or `{X: delete}`."""
    if not isinstance(value, dict):
        return value
    is_by_op = value.keys() <= _OPS.keys()
    pairs = [(flag, op) for op, flags in value.items() for flag in _listed(flags)] if is_by_op else list(value.items())
    flags = {str(flag).lower(): op for flag, op in pairs}
    if any((flags[str(flag).lower()] == "delete") != (op == "delete") for flag, op in pairs):
        raise ValueError("expected each flag once, since their case does not count")
    return flags


def _share(value: Any) -> str:
    if not re.fullmatch(r"(100|\d\d?(\.\d+)?) ?%", str(value)):
        raise ValueError("expected a percentage, such as 50%")
    return str(value)


def _date_formats(value: Any) -> Any:
    if isinstance(value, dict):
        raise ValueError(
            'expected a format or a list of them, which hold for all columns, as in ["%d/%m/%Y", "%Y%m%d"]'
        )
    return _listed(value)


def _sheet(text: str) -> str:
    if re.fullmatch("0*", text):
        raise ValueError("expected the sheet's name, or its number from 1")
    return text


def _date_format(text: str) -> str:
    expression(text)
    if not all(re.search(f"%[{names}]", text) for names in ("Yy", "mbB", "d")):
        raise ValueError("expected a year, a month and a day, as in %d/%m/%Y")
    if ("%I" in text) != ("%p" in text):
        raise ValueError("expected %I and %p together, or %H")
    return text


def _dated(text: str) -> str:
    expression(text)
    if not re.search("%[Yy]", text):
        raise ValueError("expected a file name with its date as a format, as in products_%Y-%m-%d*.csv")
    return text


def _delimiter(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t", "space": " "}.get(text.lower(), text)
    if not text or re.search("[\r\n]", text):
        raise ValueError('expected the text between two fields, such as ";" or tab')
    return text


class FileOptions(Section):
    files: str | None = Field(default=None, min_length=1)
    dated: Annotated[str, AfterValidator(_dated)] | None = None
    columns: dict[str, Annotated[str, AfterValidator(_type)]] = {}
    mode: Literal["full", "delta", "append"] = "full"
    op_column: str | None = Field(default=None, min_length=1)
    ops: Annotated[dict[str, Literal["insert", "update", "delete"]], BeforeValidator(_ops)] = {}
    max_deleted: Annotated[str, BeforeValidator(_share)] = "50%"
    archive: str | None = Field(default=None, min_length=1, repr=False)
    format: Annotated[Format, BeforeValidator(_format)] | None = None
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = None
    quote: Literal['"', "'", "none"] = '"'
    encoding: Annotated[str, AfterValidator(_encoding)] | None = None
    header: Annotated[Any, BeforeValidator(_header)] = None
    footer: int = Field(default=0, ge=0, le=1000)
    null_values: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    date_format: Annotated[
        tuple[Annotated[str, AfterValidator(_date_format)], ...], BeforeValidator(_date_formats)
    ] = ()
    decimal: Literal[".", ","] | None = None
    widths: Annotated[dict[str, PositiveInt] | tuple[PositiveInt, ...] | None, BeforeValidator(_widths)] = None
    width_unit: Literal["characters", "bytes"] = "characters"
    sheet: Annotated[str, AfterValidator(_sheet)] | None = None
    audit: Audit | None = Field(default=None, exclude=True)
    """Left out of digests, since it changes no row."""

    @model_validator(mode="before")
    @classmethod
    def _no_names_of_other_tools(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            for names, remedy in _OTHER_TOOLS.items():
                if re.fullmatch(names, re.sub("[^a-z]", "", key.lower())):
                    raise BadKey((key,), "unknown key", remedy)
        return data

    @property
    def deleting_flags(self) -> dict[str, bool]:
        usual = {flag: op for op, flags in _OPS.items() if op not in self.ops.values() for flag in flags}
        return {flag: op == "delete" for flag, op in (usual | self.ops).items()}

    @property
    def max_deleted_share(self) -> float:
        return float(self.max_deleted.rstrip("%")) / 100

    @model_validator(mode="after")
    def _file_options_agree(self) -> Self:
        if self.mode == "delta" and not self.op_column:
            remedy = "Name the column that says whether a row is an insert, an update or a delete."
            raise BadKey(("mode",), "`delta` needs an `op_column`", remedy)
        for option in ("op_column", "ops"):
            if getattr(self, option) and self.mode != "delta":
                raise BadKey((option,), "only delta files have flags", "Add `mode: delta`.")
        if (self.format == "fixed") != bool(self.widths) and self.format:
            raise BadKey(("format",), "`fixed` and `widths` go together", "Give each column's width, or neither.")
        if self.header is False and not (self.columns or isinstance(self.widths, dict)):
            remedy = "List every column in order under `columns`, or give their names as in `header: [id, name]`."
            raise BadKey(("header",), "the columns have no names", remedy)
        if self.delimiter and self.quote != "none" and self.quote in self.delimiter:
            raise BadKey(("delimiter",), "it has the quote character in it", "Set `quote: none`.")
        return self

    @model_validator(mode="after")
    def _audit_fits(self) -> Self:
        for option in sorted({"per", "by"} & self.audit.model_fields_set) if self.audit else ():
            raise BadKey(("audit", option), "a file is audited against earlier files, not by period", "Remove it.")
        numbers = {plain(name) for name, type_ in self.columns.items() if is_number(type_)}
        for name in self.audit.sum if self.audit else ():
            if plain(name) not in numbers:
                raise BadKey(("audit", "sum", name), "it is not a number", "Give it a numeric type under `columns`.")
        return self
