"""Tells facts from bridges, dimensions and mere lookups."""

from collections import defaultdict
from collections.abc import Sequence

from cdc_engine.init import meanings
from cdc_engine.init.draft import Table
from cdc_engine.init.star import columns
from cdc_engine.init.words import snake


class Kinds:
    def __init__(self, tables: Sequence[Table]) -> None:
        self._children: dict[Table, list[Table]] = defaultdict(list)
        for table in tables:
            for parent in _parents(table):
                self._children[parent].append(table)
        pairings = {table for table in tables if _is_pairing(table) and not self._describes_things(table)}
        self.passages = {table for table in pairings if self._children[table] and len(table.key) == 1}
        """Dimensions that only pair others, as a copy pairs a film and a store. A fact gets keys for those too."""
        bridges = pairings - self.passages
        facts = {table for table in tables if table not in bridges and self._is_fact(table)}
        while lines := {table for table in set(tables) - facts - bridges if self._is_line(table, facts)}:
            facts |= lines
        self.passages -= facts
        self.facts = [table for table in tables if table in facts]
        self.bridges = [table for table in tables if table in bridges]
        self.things = set(tables) - facts - bridges
        self.passages |= {table for table in self.things if _is_junction(table) and facts & set(self._children[table])}
        self.dimensions = self._dimensions(tables)
        """The things that get a model. The others are only flattened into these."""

    def _is_fact(self, table: Table) -> bool:
        measures, times, is_leaf = columns.measures(table), columns.times(table), not self._children[table]
        if (word := snake(table.name).partition("_")[0]) in ("dim", "fact", "fct"):
            return word != "dim"
        if _is_event(table):
            return bool(times or (table.links and (measures or is_leaf)))
        if _is_thing(table):
            is_named_event = is_leaf and not meanings.THING.search(meanings.entity(table.name))
            return is_named_event and bool(measures and columns.events(table))
        if self._describes_things(table):
            return False
        if not _parents(table):
            return is_leaf and bool(times and measures)
        if is_leaf:
            return bool(times or measures) or not table.key
        has_sum = any(meanings.SUM.search(columns.names(table)[column]) for column in measures)
        if not has_sum and self._is_equipment(table):
            return False
        return bool(columns.events(table) or (has_sum and times) or (measures and _is_keyed_by_links(table)))

    def _is_equipment(self, table: Table) -> bool:
        """A crane has a model and a day of purchase, but involves nobody. What happens is dated in other tables."""
        is_classified = all(meanings.KIND.search(meanings.entity(parent.name)) for parent in _parents(table))
        has_only_days = all(table.types[column] == "DATE" for column in columns.events(table))
        return is_classified and has_only_days and any(map(columns.events, self._children[table]))

    def _is_line(self, table: Table, facts: set[Table]) -> bool:
        if facts.isdisjoint(_parents(table)) or self._describes_things(table):
            return False
        return not _is_thing(table) or _is_called_line(table)

    def _describes_things(self, table: Table) -> bool:
        """A customer's last visit does not: it only points back."""
        back = _parents(table) if columns.times(table) and len(columns.attributes(table)) else ()
        others = (child for child in self._children[table] if child not in back and not _is_attached(child))
        return any(_is_thing(child) and not (_is_event(child) or _is_called_line(child)) for child in others)

    def _dimensions(self, tables: Sequence[Table]) -> list[Table]:
        able = [table for table in tables if table in self.things and table.key]
        chosen = {table for table in able if not (self.things - self.passages).issuperset(self._children[table])}
        chosen |= {table for table in able if not self._children[table] and (table.links or _is_thing(table))}
        # Flattened in whole, a person would bring their salary into the dimension of whatever they look after.
        chosen |= {table for table in able if columns.is_person(table)}
        # What is left refers only to itself, or in a circle.
        for table in able:
            if self._children[table] and table not in chosen and not self._is_reached(table, chosen):
                chosen |= {table} if table.links or not any(child.key for child in self._children[table]) else set()
        return [table for table in able if table in chosen]

    def _is_reached(self, table: Table, dimensions: set[Table]) -> bool:
        below = [table]
        for each in below:
            below += [child for child in set(self._children[each]) if child in self.things and child not in below]
        return not dimensions.isdisjoint(below)


def _parents(table: Table) -> list[Table]:
    return [link.parent for link in table.links if link.parent is not table]


def _is_keyed_by_links(table: Table) -> bool:
    return len(table.key) > 1 and table.linking.issuperset(table.key) and len(table.links) > 1


def _is_pairing(table: Table) -> bool:
    """It says which rows go together, and little more."""
    is_bare = len(table.key) < 2 and not (columns.attributes(table) or _is_thing(table) or _is_event(table))
    is_paired = _is_keyed_by_links(table) and not columns.measures(table)
    return len(table.links) > 1 and (is_bare or is_paired) and not columns.events(table)


def _is_junction(table: Table) -> bool:
    """It has no name, and is known by what it joins, as a class is by its course, term and teacher."""
    return len(table.key) == 1 and len(_parents(table)) > 1 and not _is_thing(table)


def _is_thing(table: Table) -> bool:
    """`home_addresses` are, but `order_products` only refer to things, and a row with a date in its key is a state."""
    entity, parents = meanings.entity(table.name), _parents(table)
    word = meanings.THING.search(entity)
    is_called_so = word and not any(
        meanings.entity(parent.name) == word[0].lstrip("_") or (_is_event(parent) and word[0] != entity)
        for parent in parents
    )
    is_dated = not set(columns.events(table)).isdisjoint(table.key)
    return bool(table.key and (is_called_so or columns.labels(table))) and not is_dated


def _is_event(table: Table) -> bool:
    """An event with a title is one that tickets are sold for."""
    entity = meanings.entity(table.name)
    is_show = entity.endswith("event") and columns.labels(table)
    return (bool(meanings.EVENT.search(entity)) and not is_show) or _is_case(table)


def _is_case(table: Table) -> bool:
    """An issue has a title, as a thing does. But it is between several parties, and gets settled."""
    is_settled = any(meanings.SETTLED.search(columns.names(table)[column]) for column in columns.events(table))
    has_title = all(columns.names(table)[column] == "title" for column in columns.labels(table))
    is_called_thing = meanings.THING.search(meanings.entity(table.name))
    return is_settled and has_title and len(_parents(table)) > 1 and not is_called_thing


def _is_attached(table: Table) -> bool:
    """A file has a name, but that does not make a thing of the message that it came with."""
    return bool(meanings.ATTACHED.search(meanings.entity(table.name)))


def _is_called_line(table: Table) -> bool:
    return bool(meanings.LINE.search(meanings.entity(table.name)))
