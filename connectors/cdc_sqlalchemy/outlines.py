"""The constraints and sizes of tables, by reflection."""

from dataclasses import replace

import sqlalchemy as sa

from cdc_engine.connector import MANY_ROWS, Outline, SourceSpec, TableRequest, raise_first
from cdc_engine.errors import ConfigError, SourceError, TransientError
from cdc_engine.selection import Selection
from cdc_sqlalchemy.catalog import names
from cdc_sqlalchemy.database import Database


def outlines(database: Database, connection: sa.Connection, spec: SourceSpec) -> list[Outline]:
    """Without requests, the tables of the default schema."""
    inspector = sa.inspect(connection)
    selection = Selection(replace(spec, tables=spec.tables or (TableRequest("*"),)), list(names(inspector, spec)))
    raise_first(selection.missing if spec.tables else (), ConfigError)
    found = []
    for name in selection.chosen:
        try:
            with database.errors():
                outline = database.outline(inspector, name)
                found.append(outline._replace(name=str(outline.name), rows=_rows(connection, outline)))
        except TransientError:
            raise
        except SourceError as error:
            connection.rollback()
            found.append(Outline(name.schema, name.name, name.visible, fault=error.problem))
    return found


def _rows(connection: sa.Connection, outline: Outline) -> int:
    """Databases share no way to ask for an estimate, so this counts as far as it matters."""
    table = sa.table(outline.name, schema=None if outline.visible else outline.schema)
    some = sa.select(sa.literal_column("1").label("one")).select_from(table).limit(MANY_ROWS).subquery()
    return connection.scalar(sa.select(sa.func.count()).select_from(some)) or 0
