"""Users' queries, over the present or the past."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from sqlglot import exp

from cdc_engine.config.project import Project
from cdc_engine.config.values import in_seconds
from cdc_engine.errors import ConfigError, QueryError
from cdc_engine.sql import DIALECT, micros
from cdc_engine.staging import past, tables
from cdc_engine.staging.ledger import Batch
from cdc_engine.transform import records
from cdc_engine.transform.compiler.division import only_integer_division, truncate_integer_division
from cdc_engine.transform.compiler.parse import named_tables, parse_select, render, replace_table
from cdc_engine.warehouse.adapter import Session
from cdc_engine.warehouse.pieces import Take


def prepared(session: Session, project: Project, text: str) -> exp.Query | str:
    """Outside any transaction, which a form that is tried and does not bind could end."""
    refuse_broken_text(text)
    if project.dialect == DIALECT and not (project.server and "//" in text):
        return text

    def bind(tried: exp.Query) -> None:
        session.bind(render(tried))

    with _naming_tables(session, project):
        tree = truncate_integer_division(parse_select(text, project.dialect), bind)
        return only_integer_division(tree, bind) if project.server else tree


def stream_query(
    session: Session, project: Project, query: exp.Query | str, as_of: str | None, known_at: str | None, take: Take
) -> None:
    """A piece at a time, inside the caller's transaction, which may span several. Text is in the working dialect."""
    with _naming_tables(session, project):
        if as_of is not None or known_at is not None:
            time = None if as_of is None else read_time(as_of, project.timezone, "--as-of")
            known = None if known_at is None else read_batch(session, known_at, project.timezone, "--known-at")
            query = parse_select(query, DIALECT) if isinstance(query, str) else query
            _travel(session, project, query, time, known)
        session.stream(query if isinstance(query, str) else render(query), take)


@contextmanager
def _naming_tables(session: Session, project: Project) -> Iterator[None]:
    try:
        yield
    except QueryError as error:
        if not re.match(r"Catalog Error: (Table|Schema) with name", error.problem):
            raise
        # The warehouse's own suggestions would name the engine's private tables.
        problem = error.problem.partition(" Did you mean")[0]
        raise QueryError(problem, _what_exists(session, project, problem)) from None


def refuse_broken_text(*texts: str) -> None:
    if re.search("[\ud800-\udfff]", "".join(texts)):
        raise QueryError("The query is not valid UTF-8 text.", "Check the encoding of the terminal or the file.")


def _what_exists(session: Session, project: Project, problem: str) -> str:
    staged, built = tables.load(session), [name for name, record in records.load(session).items() if record.built]
    names = [table.target for table in staged if table.state != "loading"] + [
        f"{project.star}.{name}" for name in built
    ]
    for name in names:
        if re.search(rf'Table with name "?{re.escape(name.partition(".")[2])}"? does not', problem, re.IGNORECASE):
            return f"Did you mean `{name}`?"
    is_complete = staged and len(names) >= len(staged) + len(project.models)
    there = f"There are: {', '.join(names[:20])}{', ...' * (len(names) > 20)}. " if names else ""
    return there + ("`cdc status` lists them." if is_complete else "Not all is loaded or built yet; see `cdc status`.")


def _travel(session: Session, project: Project, tree: exp.Query, as_of: int | None, known: Batch | None) -> None:
    if as_of is not None:
        past.refuse_if_pruned(session, as_of)
    pasts = {}
    for staged in tables.load(session):
        pasts[staged.target.lower()] = past.table_at(staged, as_of, known)
        history = past.history_known_at(staged, known) if as_of is None else past.versions_at(staged, as_of, known)
        pasts[f"{staged.source}_history.{staged.name}".lower()] = history
    for table in named_tables(tree):
        name = f"{table.db}.{table.name}".lower()
        model = project.models.get(table.name.lower()) if table.db.lower() == project.star else None
        # Answering for the present would look just like an answer about the past.
        if model and model.kind != "calendar":
            raise QueryError(
                f"{name} is a model, and --as-of and --known-at reach only staged tables.",
                "Ask the staged tables instead, or use a dimension's valid_from and valid_to without these options.",
            )
        if name in pasts:
            replace_table(table, exp.Subquery(this=parse_select(pasts[name], DIALECT)))


def is_batch_id(text: str) -> bool:
    return text.strip().isdecimal() and len(text) < 19


def read_batch(session: Session, text: str, timezone: str, option: str) -> Batch:
    if is_batch_id(text):
        return past.batch_by_id(session, int(text))
    return past.batch_at(session, read_time(text, timezone, option))


def read_time(text: str, timezone: str, option: str) -> int:
    """A duration stands for that long ago."""
    try:
        with suppress(ValueError):
            return micros(datetime.now(UTC) - timedelta(seconds=in_seconds(text)))
        time = datetime.fromisoformat(text.strip())
        time = time if time.tzinfo else time.replace(tzinfo=ZoneInfo(timezone))
        return micros(time.astimezone(ZoneInfo("UTC")))
    except (ValueError, OverflowError):
        raise ConfigError(
            f"{option} cannot read `{text}` as a time.",
            f"Write it as 2024-05-01, 2024-05-01T12:30 (both in {timezone}) or 2024-05-01T12:30:00+02:00, "
            "or as 2h for two hours ago.",
        ) from None
