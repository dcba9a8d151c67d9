"""What there is to ask about: the staged tables, the models, and a query bound to them."""

from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

from sqlglot import exp

from cdc_engine.changes import Column
from cdc_engine.errors import ConfigError, ModelError, QueryError, suggest
from cdc_engine.sql import DIALECT, quote
from cdc_engine.staging import ledger, tables
from cdc_engine.transform import records
from cdc_engine.transform.compiler.binder import bind_models, bind_query
from cdc_engine.transform.compiler.graph import Graph
from cdc_engine.transform.compiler.inputs import Input, staged_inputs
from cdc_engine.transform.compiler.model import VERSIONING, Model, Reference, Select
from cdc_engine.transform.compiler.parse import folded, named_tables, parse_select
from cdc_engine.warehouse.adapter import Overtaken, Session
from cdc_engine.warehouse.embedded import DuckDBWarehouse


@dataclass(frozen=True)
class Subject:
    """A table, a model or a query, as a SELECT."""

    name: str
    select: Select
    columns: tuple[Column, ...]
    key: tuple[Column, ...] | None
    """What tells its rows apart, if that is declared."""
    model: Model | None = None


class Catalog:
    def __init__(self, session: Session, graph: Graph, scrap: Session) -> None:
        """`scrap` is an empty database, in which a statement may fail without ending the transaction."""
        self.session, self.graph, self.scrap, self.describe = session, graph, scrap, scrap.describe
        loaded = (table for table in tables.load(session) if table.state != "loading")
        # What is no longer captured still has its history.
        self.staged = [replace(table, state="live") if table.state == "retired" else table for table in loaded]
        self.inputs = {folded(input_.name): input_ for table in self.staged for input_ in staged_inputs(table)}
        self.records = records.load(session)
        self.latest = ledger.latest_batch(session)
        self.notes: list[str] = []
        """Whatever makes an answer less than it seems."""

    @cached_property
    def _bound(self) -> tuple[dict[str, Model], dict[str, ConfigError]]:
        return bind_models(self.graph, self.staged, self.describe)

    @property
    def models(self) -> dict[str, Model]:
        return self._bound[0]

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def model(self, name: str) -> Model:
        """Raises the fault of the model, or of one that it needs."""
        if name in self.models:
            return self.models[name]
        for needed in sorted(self.graph.definitions[name].needs):
            self.model(needed)
        remedy = "`cdc status` shows whether its tables are loaded, and `cdc check` what else is wrong."
        raise ModelError(self._bound[1][name].problem, remedy)

    def model_named(self, text: str) -> Model | None:
        name = folded(text).removeprefix(f"{self.graph.config.star}.")
        return self.model(name) if name in self.graph.definitions else None

    def unknown(self, name: str) -> ConfigError:
        known = [*self.graph.definitions, *(table.target for table in self.staged)]
        qualified = [each for each in known if folded(each).endswith(f".{folded(name)}")]
        remedy = suggest(qualified[0] if qualified else name, known, "`cdc status` lists those that are loaded.")
        return ConfigError(f"There is no table or model `{name}`.", remedy)

    def named(self, text: str) -> Subject | None:
        if model := self.model_named(text):
            keys = {"dimension": (*model.key, VERSIONING[0]), "calendar": (model.surrogate,), "view": None}
            name, table, key = model.target, model.table, keys.get(model.spec.kind, model.key)
        elif (input_ := self.inputs.get(folded(text))) and input_.staged:
            name, table, key = input_.name, input_.relation, self.identity(input_) or None
        else:
            return None
        subject = self.query(f"SELECT * FROM {table}", DIALECT)
        own = {folded(column.name): column for column in subject.columns}
        return replace(subject, name=name, key=key and tuple(own[folded(part.name)] for part in key), model=model)

    def with_column(self, text: str) -> tuple[Subject, Column | None]:
        """Reads `table` or `table.column`, where either may have dots of its own."""
        for end in [len(text), *(place for place in reversed(range(len(text))) if text[place] == ".")]:
            if subject := self.named(text[:end]):
                known, name = {folded(column.name): column for column in subject.columns}, text[end + 1 :]
                if name and folded(name) not in known:
                    remedy = suggest(name, known, f"Its columns are: {', '.join(known)}.")
                    raise ConfigError(f"{subject.name} has no column `{name}`.", remedy)
                return subject, known.get(folded(name))
        raise self.unknown(text)

    def query(self, text: str, dialect: str) -> Subject:
        tree = parse_select(text, dialect)
        for table in named_tables(tree):
            self._need(table)

        def describe(query: str) -> tuple[Column, ...]:
            self.scrap.bind(query)  # Refuses what `cdc query` would.
            return self.describe(query)

        select, columns = bind_query(self.graph, self.staged, describe, self.models, tree)
        return Subject("the query", replace(select, describe=self.describe), columns, None)

    def identity(self, input_: Input) -> tuple[Column, ...]:
        """The columns that tell an input's rows apart, if any do."""
        if input_.model:
            model = self.models[input_.model]
            return (model.surrogate,) if model.spec.kind in ("dimension", "calendar") else model.key
        return input_.staged.key if input_.staged and input_.has_timeline and input_.staged.schema.key else ()

    def uses(self, dimension: str) -> list[tuple[Model, Reference]]:
        """The facts that refer to a dimension or a calendar."""
        return [(fact, r) for fact in self.models.values() for r in fact.references if r.dimension == dimension]

    def stored_input(self, model: Model) -> Input:
        return Input(model.target, model.stored, model.table, model=model.name)

    def needed(self, inputs: Iterable[Input]) -> list[Model]:
        """The models that these inputs' rows depend on, in the order in which they are computed."""
        found: set[str] = set()

        def visit(name: str, sees_facts: bool) -> None:
            model = self.model(name)
            if name not in found:
                found.add(name)
                for input_ in model.select.inputs:
                    if input_.model:
                        visit(input_.model, input_.condition == "TRUE")
                for reference in model.references:
                    if reference.dimension in self.graph.early:
                        visit(reference.dimension, False)
            for fact in self._referring(name) if sees_facts else ():
                visit(fact, False)

        for input_ in inputs:
            if input_.model:
                visit(input_.model, True)
        return [model for name, model in self.models.items() if name in found]

    def _referring(self, dimension: str) -> Iterator[str]:
        """Placeholders and a calendar's days come from the facts."""
        for name, definition in self.graph.definitions.items():
            if all(reference.dimension != dimension for reference in definition.spec.dimensions.values()):
                continue
            if name in self.models and not definition.spec.every:
                yield name
            else:
                self.note(f"The past of {name} cannot be computed, so what it adds to {dimension} may be wrong.")

    def _need(self, table: exp.Table) -> None:
        name = ".".join(part.name for part in table.parts)
        if model := self.graph.model_named(table):
            self.model(model)
        elif folded(table.db).startswith("_") or folded(table.db) == "information_schema":
            raise QueryError(f"{quote(name)} keeps no history.", "Read only staged tables, their history and models.")
        elif folded(name) not in self.inputs:
            raise self.unknown(name)


@contextmanager
def reading(session: Session, graph: Graph) -> Iterator[Catalog]:
    """A transaction, in which scratch tables may be written."""
    with closing(DuckDBWarehouse(None, graph.config.timezone)) as scrap, session.transaction():
        shapes = _shapes(session)
        yield Catalog(session, graph, scrap.session())
    # On a server, a table that was given other columns meanwhile may have read as empty.
    if graph.config.server and shapes.items() - _shapes(session).items():
        raise Overtaken("A table got other columns while it was being read.", "Try again.")


def _shapes(session: Session) -> dict[str, object]:
    built = {name: record.built.fingerprint for name, record in records.load(session).items() if record.built}
    return {**built, **{table.target: table.history_columns for table in tables.load(session)}}
