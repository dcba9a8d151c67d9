"""A table that comes as files: how they are read, and the shape that one of them gives it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from cdc_engine.changes import Column, TableSchema
from cdc_engine.config.project import Project, Table
from cdc_engine.errors import SourceError
from cdc_engine.extracts import Habits, Layout, Unreadable, plain
from cdc_engine.files.names import Names
from cdc_engine.shaping.hashing import Hasher
from cdc_engine.shaping.options import Options, unshaped
from cdc_engine.shaping.shape import Shape
from cdc_engine.staging.evolve import check_names
from cdc_engine.staging.tables import StagedTable


@dataclass(frozen=True)
class FileTable:
    project: Project
    source: str
    name: str
    shaping: Options

    @property
    def target(self) -> str:
        return f"{self.source}.{self.name}"

    @property
    def options(self) -> Table:
        return self.project.sources[self.source].tables[self.name]

    @property
    def hidden(self) -> tuple[str, ...]:
        return (*self.options.exclude, *self.options.hash)

    @cached_property
    def names(self) -> Names:
        return Names(self.options, self.project.timezone)

    @cached_property
    def settings(self) -> str:
        """Changes when a file would give other rows than it did."""
        options = self.options.model_dump_json(
            exclude={"files", "archive", "max_deleted", "every"}, exclude_defaults=True
        )
        key = self.project.hash_key if self.options.hash else None
        fingerprint = key and Hasher(key.get_secret_value()).fingerprint
        return hashlib.sha256(f"{options} {fingerprint} {self.project.timezone}".encode()).hexdigest()[:32]

    def layout(self, staged: StagedTable | None, habits: Habits | None = None) -> Layout:
        options = self.options
        known = [column.name for column in unshaped(staged.schema).columns] if staged else []
        return Layout(
            key=options.key,
            columns=tuple(Column(name, type_) for name, type_ in options.columns.items()),
            known=(*known, *self.hidden, *filter(None, [options.valid_time])),
            op_column=options.op_column,
            ops=options.deleting_flags,
            timezone=self.project.timezone,
            hidden=(*self.hidden, *sorted(name for name, _ in self.project.forgotten(self.target).columns)),
            habits=habits or Habits(),
            format=options.format,
            delimiter=options.delimiter,
            quote="" if options.quote == "none" else options.quote,
            encoding=options.encoding,
            header=options.header,
            footer=options.footer,
            null_values=options.null_values,
            date_format=options.date_format,
            decimal=options.decimal,
            widths=options.widths,
            width_unit=options.width_unit,
            sheet=options.sheet,
        )

    def undelivered(self, columns: Iterable[Column]) -> list[str]:
        """The declared columns that are not among these."""
        known = {plain(name) for name in (*(column.name for column in columns), self.options.op_column or "")}
        return [name for name in self.options.columns if plain(name) not in known]

    def shape(self, staged: StagedTable | None, columns: Sequence[Column]) -> Shape:
        """With every column that the table has had, and a file's new ones."""
        types = {plain(name): type_ for name, type_ in self.options.columns.items()}
        earlier = unshaped(staged.schema).columns if staged else ()
        merged = {column.name: Column(column.name, types.get(plain(column.name), "VARCHAR")) for column in earlier}
        merged |= {column.name: column for column in columns}
        raw = TableSchema(self.name, tuple(merged.values()), (), "file")
        try:
            check_names(self.source, [raw])
        except SourceError as error:
            raise Unreadable(error.problem.rstrip("."), "Give the column another name.") from None
        shape, problems = self.shaping.fit(raw)
        for problem, remedy, *_ in problems:
            raise Unreadable(problem.rstrip("."), remedy)
        return shape or Shape(raw, raw, (), Hasher(""), None)
