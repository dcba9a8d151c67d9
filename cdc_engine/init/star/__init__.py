"""Proposes a star from tables and their foreign keys.

Every SELECT starts from one table and only left-joins on unique columns, so it has exactly that table's rows.
"""

from collections.abc import Sequence

from cdc_engine.init.draft import Model, Table
from cdc_engine.init.meanings import entity, subject
from cdc_engine.init.star import dimensions, facts
from cdc_engine.init.star.kinds import Kinds
from cdc_engine.init.words import Namespace, identifier


def propose(source: str, tables: Sequence[Table]) -> tuple[list[Model], list[Table]]:
    """The models, and the tables that none of them reads."""
    kinds, names = Kinds(tables), Namespace([facts.CALENDAR])

    def name(kind: str, about: str) -> str:
        return names.take(f"{kind}_{identifier(about, 'table')}")

    members = {
        table: dimensions.Dimension(source, table, name("dim", entity(table.name)), kinds) for table in kinds.dimensions
    }
    events = [
        facts.Fact(source, table, name(kind, subject(table.name)), kinds, members)
        for kind, group in (("fact", kinds.facts), ("bridge", kinds.bridges))
        for table in group
    ]
    models = [each.model for each in members.values()]
    if any(each.times for each in events):
        models.append(Model(facts.CALENDAR, {"kind": "calendar"}))
    selects = [*(each.select for each in members.values()), *(each.select for each in events)]
    used = {node.table for select in selects for node in select.joined()}
    return models + [each.model for each in events], [table for table in tables if table not in used]
