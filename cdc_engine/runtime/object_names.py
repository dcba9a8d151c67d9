"""Keeps a warehouse to one slot per source. Under another `name` or `--env` it would leave the first one behind."""

from cdc_engine.config.project import Project
from cdc_engine.errors import ConfigError
from cdc_engine.runtime.feeds import name_of
from cdc_engine.sql import literal
from cdc_engine.staging import ledger
from cdc_engine.warehouse.adapter import Session


def claim(session: Session, project: Project) -> None:
    known = dict[str, str](session.rows("SELECT source, name FROM _cdc.object_names"))
    for source in project.databases:
        if (name := project.object_name(source)) == known.get(source):
            continue
        is_followed = any(ledger.read_checkpoint(session, name_of(source, way)).position for way in (False, True))
        if source in known and is_followed:
            raise ConfigError(
                f"This warehouse follows source {source} as {known[source]}, and this project would as {name}.",
                "Use the same `name` and --env as before, or give this environment a `warehouse` of its own. "
                "To change the name, first run `cdc teardown --yes` under the old one.",
            )
        with session.transaction():
            session.take_turn("batches")
            session.run(f"DELETE FROM _cdc.object_names WHERE source = {literal(source)}")
            session.run(f"INSERT INTO _cdc.object_names VALUES ({literal(source)}, {literal(name)})")
