"""Which tables an export takes."""

from collections.abc import Sequence

from cdc_engine.config.project import Project
from cdc_engine.errors import ConfigError, ModelError, suggest
from cdc_engine.staging import tables
from cdc_engine.transform import records
from cdc_engine.warehouse.adapter import Session

Name = tuple[str, str]


def chosen(session: Session, project: Project, wanted: Sequence[str]) -> list[Name]:
    """Each is a table, a model, or a schema for all its tables. None is the star."""
    staged, models = tables.load(session), records.load(session)
    ready = {(t.source + part, t.name): bool(t.first_load) for t in staged for part in ("", "_history")}
    ready |= {(project.star, name): False for name in project.models}
    ready |= {(record.built.schema, name): True for name, record in models.items() if record.built}
    steps = {(r.built.schema, name) for name, r in models.items() if r.built and r.built.kind == "view"}
    if not wanted and not any(schema == project.star for schema, _ in ready):
        example = next(iter(project.sources), "shop")
        raise ConfigError("The project has no models.", f"Name what to export, as in `cdc export {example}`.")

    found: list[Name] = []
    for text in wanted or [project.star]:
        asked = text.lower()
        named = [name for name in ready if asked == ".".join(name).lower()]
        named = named or [name for name in ready if asked == name[0].lower() and name not in steps]
        named = named or [name for name in ready if (project.star, asked) == name]
        # The engine's own tables are left for the warehouse to know.
        named = named or [("_cdc", asked.removeprefix("_cdc."))] * asked.startswith("_cdc.")
        if not named:
            known = [*map(".".join, ready), *(schema for schema, _ in ready), *project.models]
            remedy = suggest(text, known, "`cdc status` lists them. For SQL, use --query.")
            raise ConfigError(f"There is no table, model or schema `{text}`.", remedy)
        found += named
    for name in (name for name in found if not ready.get(name, True)):
        raise ModelError(f"{'.'.join(name)} is not loaded or built yet.", "See `cdc status`, or name what to export.")
    return list(dict.fromkeys(found))


def outdated(session: Session, project: Project, names: Sequence[Name]) -> list[str]:
    """Those that have stopped following their sources."""
    stale = {(t.source + p, t.name) for t in tables.load(session) if t.state == "stale" for p in ("", "_history")}
    stale |= {(project.star, name) for name, record in records.load(session).items() if record.state != "current"}
    return [".".join(name) for name in names if name in stale]
