"""The keys of `cdc.yaml`, their defaults, and the rules that need nothing but the file."""

import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ModelWrapValidatorHandler, SecretStr, ValidationInfo, field_validator, model_validator

from cdc_engine.changes import TableSchema
from cdc_engine.config.audit import Audit
from cdc_engine.config.files import FileOptions
from cdc_engine.config.section import BadKey, Section
from cdc_engine.config.tombstones import Tombstones
from cdc_engine.config.values import Columns, Duration, Identifier, Schedule, Timezone

_TRINO_BATCH = {"max_wait": "30s", "max_rows": 1_000_000}
"""There a batch takes seconds, however small it is."""


class Batch(Section):
    max_wait: Duration = 0.2
    max_rows: int = Field(default=250_000, ge=1, le=10_000_000)


_FOR_DATABASES = {"capture", "cursor", "window", "sweep", "origin"}


class Table(FileOptions):
    capture: Literal["log", "trigger", "timestamp", "window", "compare"] | None = None
    every: Schedule = "1m"
    cursor: str | None = Field(default=None, min_length=1)
    window: Duration | None = None
    sweep: Schedule | None = None
    origin: str | None = Field(default=None, alias="from")
    exclude: Columns = ()
    hash: Columns = ()
    where: str | None = Field(default=None, min_length=1)
    deletes: Literal["apply", "ignore"] = "apply"
    valid_time: str | None = Field(default=None, min_length=1)
    key: Columns = ()

    @property
    def shapes(self) -> bool:
        """Whether what is staged differs from what the connector reads."""
        options = self.exclude, self.hash, self.where, self.deletes == "ignore", self.valid_time, self.key
        return any((*options, self.used_cursor))

    @property
    def used_cursor(self) -> str | None:
        """Other strategies let the option be, so that switching takes one word."""
        return self.cursor if self.capture in ("timestamp", "window") else None

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        excluded, hashed = ({name.lower() for name in names} for names in (self.exclude, self.hash))
        for name in sorted(excluded & hashed):
            raise BadKey(("hash",), f"`{name}` is excluded too", "Keep it in one of the two.")
        for name in sorted({*map(str.lower, self.audit.sum if self.audit else ())} & (excluded | hashed)):
            raise BadKey(("audit", "sum"), f"`{name}` is excluded or hashed", "Sum another column.")
        if self.valid_time and self.valid_time.lower() in excluded | hashed:
            problem = f"`{self.valid_time}` is excluded or hashed, and the history would show it"
            raise BadKey(("valid_time",), problem, "Use another column, or stage this one as it is.")
        if self.capture in ("timestamp", "window") and not self.cursor:
            column = "when a row was last modified, or a rising id" if self.capture == "timestamp" else "a row's date"
            raise BadKey(("capture",), f"`{self.capture}` needs a `cursor`", f"Name the column that holds {column}.")
        if self.capture == "window" and not self.window:
            raise BadKey(("capture",), "there is no `window`", "Say how far back rows can change, as in `window: 40d`.")
        if self.cursor and not self.capture:
            raise BadKey(("cursor",), "there is no `capture`", "Add `capture: timestamp` or `capture: window`.")
        if self.used_cursor and self.used_cursor.lower() in excluded | hashed:
            raise BadKey(("cursor",), f"`{self.cursor}` is excluded or hashed", "Stage that column as it is.")
        return self


def is_pattern(entry: str) -> bool:
    return "*" in entry or "?" in entry


def _check_file_table(name: str, options: Table) -> None:
    path = ("tables", name)
    if is_pattern(name) or not (options.files or options.dated):
        raise BadKey(
            path, "a table needs a name and its `files`", "Write it as in `products: {files: products_*.csv}`."
        )
    if options.mode == "delta" and not options.key:
        raise BadKey((*path, "mode"), "`delta` needs a `key`", "Name the columns that identify a row.")
    if options.valid_time and options.dated:
        raise BadKey((*path, "valid_time"), "`dated` gives the valid time too", "Keep one of the two.")


class Source(Section):
    url: SecretStr = SecretStr("")
    publication: str | None = None
    path: SecretStr | None = None
    connection: dict[str, SecretStr] = {}
    settle: Duration = 2.0
    tables: dict[str, Table] = Field(min_length=1)

    @field_validator("tables", mode="before")
    @classmethod
    def _from_list(cls, tables: Any) -> Any:
        if isinstance(tables, str):
            tables = [tables]
        if isinstance(tables, list) and all(isinstance(name, str) for name in tables):
            tables = dict.fromkeys(tables)
        if not isinstance(tables, dict):
            raise ValueError("expected a list of table names, or a map from table names to options")
        return {name: options or {} for name, options in tables.items()}

    @model_validator(mode="after")
    def _options_fit_kind(self) -> Self:
        if len(self.model_fields_set & {"url", "path"}) != 1:
            remedy = "Give `url` for a database, or `path` for a folder of files."
            raise BadKey(("url",), "exactly one of `url` and `path` is required", remedy)
        own, tables = ({"publication"}, _FOR_DATABASES)
        if self.path is None:
            own, tables = {"connection", "settle"}, set(FileOptions.model_fields)
        misfits: list[tuple[str, ...]] = [(key,) for key in own & self.model_fields_set]
        for name, options in self.tables.items():
            misfits += [("tables", name, key.replace("origin", "from")) for key in tables & options.model_fields_set]
        for path in sorted(misfits):
            kind = "a folder of files, with `path`" if self.path is None else "a database, with `url`"
            raise BadKey(
                path, f"the key is for {kind}", "Audit a model instead." if path[-1] == "audit" else "Remove it."
            )
        if self.path is not None and not self.path.get_secret_value().strip():
            raise BadKey(("path",), "it is empty", "Give a folder, or a URL such as sftp://user@host/folder.")
        for name, options in self.tables.items() if self.path else ():
            _check_file_table(name, options)
        return self

    @property
    def by_precedence(self) -> list[str]:
        """The entries of `tables`: names, then patterns with a schema, then the rest."""
        return sorted(self.tables, key=lambda entry: (is_pattern(entry), is_pattern(entry) and "." not in entry))

    def options(self, table: str, namespace: str | None) -> Table:
        return next((self.tables[entry] for entry in self.entries(table, namespace)), None) or Table()

    def entries(self, table: str, namespace: str | None = None) -> list[str]:
        """The entries of `tables` that cover a staged table, by precedence."""

        def covers(entry: str) -> bool:
            if entry == table or self.tables[entry].origin:
                return entry == table
            if not is_pattern(entry):
                return entry == f"{namespace}.{table}" if namespace else entry.endswith(f".{table}")
            pattern = entry.replace("[", "[[]")
            if namespace is None:
                return fnmatchcase(table, pattern.rpartition(".")[2])
            return fnmatchcase(table, pattern) or ("." in entry and fnmatchcase(f"{namespace}.{table}", pattern))

        return list(filter(covers, self.by_precedence))


class Reference(Section):
    dimension: str
    by: Columns = Field(min_length=1)
    at: str | None = None


class Check(Section):
    sql: str
    action: Literal["reject", "warn"] = "reject"


Kind = Literal["dimension", "fact", "table", "view", "calendar"]
_OPTIONS: dict[Kind, set[str]] = {
    "dimension": {"sql", "key", "checks", "every", "track", "previous"},
    "fact": {"sql", "key", "checks", "every", "dimensions", "audit"},
    "table": {"sql", "key", "checks", "every", "audit"},
    "view": {"sql"},
    "calendar": set(),
}


class Model(Section):
    kind: Kind
    sql: str = ""
    key: Columns = ()
    track: Columns = ()
    previous: Columns = ()
    dimensions: dict[str, Reference] = {}
    checks: dict[str, Check] = {}
    every: Schedule | None = None
    audit: Audit | None = Field(default=None, exclude=True)
    """Left out of digests, since it changes no row."""

    @field_validator("checks", mode="before")
    @classmethod
    def _from_text(cls, checks: Any) -> Any:
        if not isinstance(checks, dict):
            return checks
        return {name: {"sql": check} if isinstance(check, str) else check for name, check in checks.items()}

    @model_validator(mode="after")
    def _options_fit_kind(self) -> Self:
        for option in sorted(self.model_fields_set - _OPTIONS[self.kind] - {"kind"}):
            kinds = " or ".join(kind for kind, options in _OPTIONS.items() if option in options)
            raise BadKey((option,), f"a {self.kind} has no `{option}`", f"Remove it, or use kind {kinds}.")
        if "key" in _OPTIONS[self.kind] and not self.key:
            raise BadKey(("key",), f"a {self.kind} needs a key", "Name the columns that identify a row.")
        if self.audit and not self.audit.per:
            raise BadKey(("audit",), "there is no `per`", "Give the length of a period, as in `per: 1d`.")
        return self


class Project(Section):
    name: Identifier
    warehouse: Path = Path("warehouse.duckdb")
    grants: Columns = ()
    dialect: str = "duckdb"
    timezone: Timezone = "UTC"
    star: Identifier = Field("star", alias="schema")
    batch: Batch = Field(default_factory=Batch)
    hash_key: SecretStr | None = None
    sources: dict[Identifier, Source] = {}
    models: dict[Identifier, Model] = {}
    _folder: Path = Path()
    _env: str | None = None
    _forgotten: Mapping[str, Tombstones] = {}
    _server: SecretStr | None = None

    @property
    def folder(self) -> Path:
        """Where relative paths start. It is no key of the file."""
        return self._folder

    @property
    def server(self) -> str | None:
        """The warehouse's URL, if it is on a server. `warehouse` then means nothing."""
        return self._server.get_secret_value() if self._server else None

    @property
    def is_on_trino(self) -> bool:
        return (self.server or "").startswith("trino://")

    def in_folder(self, folder: Path) -> Self:
        placed = self.model_copy()
        placed._folder = folder
        return placed

    def forgetting(self, forgotten: Mapping[str, Tombstones]) -> Self:
        told = self.model_copy()
        told._forgotten = forgotten
        return told

    def forgotten(self, target: str) -> Tombstones:
        return self._forgotten.get(target, Tombstones())

    def forgotten_as(self, source: str, table: TableSchema) -> dict[str, Tombstones]:
        """A table's tombstones, by the names that it had when they were made."""
        return {
            target: tombstones
            for target, tombstones in self._forgotten.items()
            if target == f"{source}.{table.name}" or (target.startswith(f"{source}.") and tombstones.are_of(table))
        }

    @property
    def databases(self) -> list[str]:
        return [name for name, source in self.sources.items() if not source.path]

    @property
    def file_tables(self) -> list[str]:
        """As `source.table`."""
        return [f"{name}.{table}" for name, source in self.sources.items() if source.path for table in source.tables]

    def object_name(self, source: str) -> str:
        return "_".join(filter(None, ["cdc", self.name, self._env, source]))

    @model_validator(mode="after")
    def _in_environment(self, info: ValidationInfo) -> Self:
        self._env = (info.context or {}).get("env", self._env)
        return self

    @model_validator(mode="wrap")
    @classmethod
    def _on_a_server(cls, data: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        """The URL is kept out of the fields, as it holds a password."""
        url = str(data.get("warehouse") or "").strip() if isinstance(data, dict) else ""
        if is_url := "://" in url or url.startswith(":"):
            if not re.match(r"(postgres(ql)?(\+\w+)?|trino)://", url):
                remedy = "Name a DuckDB file, such as warehouse.duckdb, or give a postgresql:// or trino:// URL."
                raise BadKey(("warehouse",), "this version does not support that kind of warehouse", remedy)
            data = data | {"warehouse": "-"}
        if url.startswith("trino://"):
            if data.get("grants"):
                raise BadKey(("grants",), "Trino has access control of its own", "Remove it, and set the rights there.")
            if isinstance(batch := data.get("batch") or {}, dict):
                data = data | {"batch": _TRINO_BATCH | batch}
        project = validate(data)
        project._server = SecretStr(url) if is_url else project._server
        # On a server, the models may read what other projects stage.
        if not (project.sources or (project.server and project.models)):
            raise BadKey(("sources",), "at least one source is required", "Add it.")
        return project

    @field_validator("warehouse")
    @classmethod
    def _in_home(cls, warehouse: Path) -> Path:
        try:
            return warehouse.expanduser()
        except RuntimeError:
            raise ValueError(f"there is no home folder {warehouse.parts[0]}") from None

    @field_validator("dialect")
    @classmethod
    def _known_dialect(cls, dialect: str) -> str:
        if dialect != "duckdb":
            from sqlglot import Dialect

            Dialect.get_or_raise(dialect)
        return dialect

    @model_validator(mode="after")
    def _schemas_are_distinct(self) -> Self:
        taken = dict.fromkeys(("main", "temp", "system", "information_schema", "pg_catalog"), "the database")
        # DuckDB names the database after its file, and could not tell it from a schema of that name.
        taken[self.warehouse.name.partition(".")[0].lower()] = "the warehouse file"
        wanted: list[tuple[str, tuple[str, ...]]] = [(self.star, ("schema",))]
        for source in self.sources:
            wanted += [(source, ("sources", source)), (f"{source}_history", ("sources", source))]
            if len(self.object_name(source)) > 63:
                problem = f"the name {self.object_name(source)} is over 63 characters"
                raise BadKey(("sources", source), problem, "Shorten the project's or the source's name.")
        for schema, path in wanted:
            if schema in taken:
                problem = f"the schema name `{schema}` is taken by {taken[schema]}"
                raise BadKey(path, problem, "Rename one of the two.")
            taken[schema] = f"`{'.'.join(path)}`"
        return self

    @model_validator(mode="after")
    def _hashes_have_a_key(self) -> Self:
        for name, source in self.sources.items():
            for entry, options in source.tables.items():
                if options.hash and not (self.hash_key and self.hash_key.get_secret_value()):
                    remedy = "Add `hash_key: ${CDC_HASH_KEY}` at the top level, and set it to a long random secret."
                    raise BadKey(("sources", name, "tables", entry, "hash"), "there is no `hash_key`", remedy)
        return self

    @model_validator(mode="after")
    def _references_are_complete(self) -> Self:
        targets = {name: m for name, m in self.models.items() if m.kind in ("dimension", "calendar")}
        for name, model in self.models.items():
            for role, reference in model.dimensions.items():
                path = ("models", name, "dimensions", role)
                if not (target := targets.get(reference.dimension)):
                    problem = f"`{reference.dimension}` is not a dimension or a calendar"
                    raise BadKey(path, problem, f"Use one of: {', '.join(targets) or '(none is defined)'}.")
                if len(reference.by) != (size := len(target.key) or 1):
                    raise BadKey(path, f"`by` needs {size} column(s)", "List one for each of the key's columns.")
                if target.track and not reference.at:
                    remedy = "Add `at:` with the column that holds the fact's time, or `at: current`."
                    raise BadKey(path, f"{reference.dimension} tracks history, so `at` is required", remedy)
                if target.kind == "calendar" and reference.at:
                    raise BadKey(path, "a calendar has no versions", "Remove `at`.")
        return self
