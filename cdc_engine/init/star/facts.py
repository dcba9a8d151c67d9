"""A fact or a bridge: a table, with a key for each dimension that it reaches by itself or through its header."""

import re
from collections.abc import Mapping
from typing import Any

from cdc_engine.init import meanings
from cdc_engine.init.draft import Link, Model, Table
from cdc_engine.init.star import columns
from cdc_engine.init.star.dimensions import Dimension
from cdc_engine.init.star.kinds import Kinds
from cdc_engine.init.star.select import MAX_JOINS, Node, Select
from cdc_engine.init.words import joined

CALENDAR = "dim_date"
_MAX_DEPTH = 3


class Fact:
    def __init__(self, source: str, table: Table, name: str, kinds: Kinds, members: Mapping[Table, Dimension]) -> None:
        self._table, self._kinds, self._members = table, kinds, members
        self.select = select = Select(source, table)
        self._nodes = self._reached()
        header = self._header(select.root) if table in kinds.facts else None
        self.times = self._times(select.root) if table in kinds.facts else []
        # The keys are named first, so that a column of the source gives way to them.
        roles = self._roles()
        dates = {self._date_role(node, column): (node, column) for node, column in self.times}

        own = [c for c, type_ in table.types.items() if type_ != "BLOB" or c in table.key or not table.key]
        outputs = {column: select.add(select.root, column) for column in own}
        key = [outputs[column] for column in table.key] or [*outputs.values(), self._number_copies()]
        comments = [f"One row for each of {source}.{table.name}."]
        if header:
            comments += self._inherit(header)
        days = {role: {"dimension": CALENDAR, "by": self._time(*time)} for role, time in dates.items()}
        is_timed = self.times and any(members[link.parent].is_tracked for _, link in roles.values())
        at = self._moment(*self.times[0]) if is_timed else "current"
        references = {role: self._reference(node, link, role, at) for role, (node, link) in roles.items()} | days
        options: dict[str, Any] = {"kind": "fact", "key": key} | ({"dimensions": references} if references else {})
        self.model = Model(name, options, self._remarks(references), select.sql(comments))

    def _reached(self) -> list[Node]:
        """The table itself, and the facts, bridges and passages that lead on to further dimensions."""
        nodes = [self.select.root]
        for node in nodes if self._table in self._kinds.facts else ():
            for link in node.table.links:
                parent, role = link.parent, columns.role(node.table, link)
                is_passage = parent in self._kinds.passages and role == meanings.entity(parent.name)
                is_new = all(parent is not each.table for each in node.path)
                has_room = len(node.path) <= _MAX_DEPTH and len(nodes) <= MAX_JOINS
                if (is_passage or parent not in self._kinds.things) and is_new and has_room:
                    nodes.append(Node(parent, role, node, link))
        return nodes

    def _header(self, node: Node) -> Node | None:
        """The fact of which this one is a line."""
        table = node.table
        is_line = meanings.LINE.search(meanings.entity(table.name)) or not columns.times(table)
        above = [each for each in self._nodes if each.child is node and each.table in self._kinds.facts]
        owning = [each for each in above if is_line or (each.via and set(each.via.columns) < set(table.key))]
        return max(owning, key=lambda each: bool(columns.times(each.table)), default=None)

    def _times(self, node: Node) -> list[tuple[Node, str]]:
        """The one that picks versions comes first. For a line, that is its header's."""
        header = self._header(node)
        inherited, times = self._times(header) if header else [], columns.times(node.table)
        # When a row was made is worth a key only if nothing else dates it.
        own = [time for n, time in enumerate(times) if time in columns.events(node.table) or not (n or inherited)]
        return inherited + [(node, time) for time in own]

    def _roles(self) -> dict[str, tuple[Node, Link]]:
        roles, seen = {}, set[object]()
        for node in self._nodes:
            # Through `refund_of`, a customer is the `refund_of_customer`.
            prefix = "_".join(n.prefix for n in node.path[1:] if n.prefix != meanings.entity(n.table.name))
            for link in (link for link in node.table.links if link.parent in self._members):
                role = joined(prefix, columns.role(node.table, link))
                same = {(link.parent, role), (link.parent, *map(node.nearest, link.columns))}
                if not (node.child and same & seen):
                    name = self.select.names.take(f"{role}_key", f"{joined(node.prefix, role)}_key")
                    roles[name] = node, link
                seen |= same
        return roles

    def _date_role(self, node: Node, column: str) -> str:
        stem = re.sub(
            r"_(at|on|utc|ts)$|_?(date_?time|timestamp|date|time)$|^date_", "", columns.names(node.table)[column]
        )
        return self.select.names.take(joined(stem, "date_key"), joined(joined(node.prefix, stem), "date_key"))

    def _number_copies(self) -> str:
        everything = ", ".join(self.select.value(self.select.root, column) for column in self._table.types)
        numbering = f"row_number() over (partition by {everything})"
        return self.select.compute(numbering, "occurrence", "The table has no key, so equal rows are numbered.")

    def _inherit(self, header: Node) -> list[str]:
        """Its measures would be counted once for each line."""
        table = header.table
        for column in columns.attributes(table):
            if column not in columns.measures(table):
                self._inherited(header, column)
        stay = ", ".join(columns.names(table)[column] for column in columns.measures(table))
        return [f"The measures of {table.name} ({stay}) are left out, as they would count once a line."] if stay else []

    def _inherited(self, node: Node, column: str) -> str:
        name = columns.names(node.table)[column]
        return self.select.add(node, column, *[name] * name.startswith(node.prefix or "\0"))

    def _time(self, node: Node, column: str) -> str:
        if column not in node.table.textual_times:
            return self._inherited(node, column)
        return self.select.add(node, column, f"{columns.names(node.table)[column]}_parsed", type_="TIMESTAMP")

    def _moment(self, node: Node, column: str) -> str:
        if node.is_sure(column):
            return self._inherited(node, column)
        # Without a time, a row would get the unknown member.
        value = self.select.value(node, column, "TIMESTAMP" if column in node.table.textual_times else None)
        moment = f"coalesce({value}, date '9999-12-31')"
        return self.select.compute(moment, "versions_at", "A row without a time gets the current versions.")

    def _reference(self, node: Node, link: Link, role: str, at: str) -> dict[str, Any]:
        member, parent, stem = self._members[link.parent], link.parent, role.removesuffix("_key")
        if set(parent.key) <= set(link.parent_columns):
            places = [node.nearest(link.columns[link.parent_columns.index(column)]) for column in parent.key]
        else:
            # It refers to another unique key than the dimension's.
            looked_up = Node(parent, stem, node, link)
            places = [(looked_up, column) for column in parent.key]
        by = []
        for (place, column), theirs in zip(places, parent.key, strict=True):
            own = columns.names(place.table)[column]
            wishes = (
                [joined(stem, own)] if place.table is parent else [own, joined(stem, columns.names(parent)[theirs])]
            )
            by.append(self.select.add(place, column, *wishes, type_=parent.types[theirs]))
        return {"dimension": member.name, "by": by} | ({"at": at} if member.is_tracked else {})

    def _remarks(self, references: Mapping[str, Mapping[str, Any]]) -> list[str]:
        if not any(reference.get("at") == "current" for reference in references.values()):
            return []
        if self._table in self._kinds.bridges:
            return ["Its keys are of current versions, so join it to a fact by the `by` columns."]
        return ["No column dates its rows, so its keys are of current versions."]
