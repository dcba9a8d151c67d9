"""A dimension: a table, with the chains of lookups behind it flattened in."""

from cdc_engine.init import meanings
from cdc_engine.init.draft import Model, Table
from cdc_engine.init.star import columns
from cdc_engine.init.star.kinds import Kinds
from cdc_engine.init.star.select import MAX_JOINS, Node, Select
from cdc_engine.init.words import Namespace, joined
from cdc_engine.transform.compiler.model import VERSIONING


class Dimension:
    def __init__(self, source: str, table: Table, name: str, kinds: Kinds) -> None:
        self._kinds, self.name = kinds, name
        reserved = [f"{name.removeprefix('dim_')}_key", *(column.name for column in VERSIONING)]
        self.select = select = Select(source, table, reserved)
        key = [select.add(select.root, column) for column in table.key]
        tracked = []
        for node in self._nodes():
            for column in self._columns(node):
                output = select.add(node, column)
                tracked += [output] * (output not in key and self._is_tracked(node, column))
        self.is_tracked = bool(tracked)
        options = {"kind": "dimension", "key": key} | ({"track": tracked} if tracked else {})
        self.model = Model(name, options, sql=select.sql([f"One row for each of {source}.{table.name}."]))

    def _nodes(self) -> list[Node]:
        """The nearest first, so that they get the short names."""
        nodes, prefixes = [self.select.root], Namespace([meanings.entity(self.select.root.table.name)])
        for node in nodes:
            for link in node.table.links:
                if len(nodes) <= MAX_JOINS and self._is_followed(node, link.parent):
                    role = columns.role(node.table, link)
                    wishes = joined(self._owner(node, link.parent), role), joined(node.prefix, role), f"parent_{role}"
                    nodes.append(Node(link.parent, prefixes.take(*wishes), node, link))
        return nodes

    def _is_followed(self, node: Node, parent: Table) -> bool:
        """A hierarchy is followed one step, and a circle not at all. From another dimension, only lookups are."""
        if parent not in self._kinds.things or (node.child and node.table is node.child.table):
            return False
        if not node.child:
            return True
        is_apart = parent in self._kinds.dimensions and (
            node.table in self._kinds.dimensions or columns.is_person(parent)
        )
        # A passage has no name but those of what it joins.
        is_beyond = self._is_brief(node) and is_apart and node.table not in self._kinds.passages
        return not is_beyond and all(parent is not each.table for each in node.path)

    def _owner(self, node: Node, parent: Table) -> str:
        """The prefix that keeps the city of a billing address, or of a supplier, from passing for the member's own."""
        if not (node.child and node.via):
            return ""
        own, theirs = (meanings.entity(table.name) for table in (node.table, parent))
        has_role = columns.role(node.child.table, node.via) != own
        is_placed = meanings.PLACE.search(theirs) and not meanings.PLACE.search(own)
        is_owner = has_role or is_placed or node.table in self._kinds.dimensions
        return node.prefix if is_owner else self._owner(node.child, node.table)

    def _is_brief(self, node: Node) -> bool:
        """The details of another dimension are to be had there."""
        return any(each.table in self._kinds.dimensions for each in node.path[1:])

    def _columns(self, node: Node) -> list[str]:
        table = node.table
        if not node.via:
            return [column for column, type_ in table.types.items() if type_ != "BLOB"]
        described = [*columns.labels(table), *columns.attributes(table)]
        wanted = [column for column in table.types if column in described and column not in node.via.parent_columns]
        if not self._is_brief(node):
            return wanted
        texts = [column for column in wanted if table.types[column] == "VARCHAR"]
        labels = columns.labels(table) or texts[:1]
        return [column for column in wanted if column in labels or _groups(table, column)]

    def _is_tracked(self, node: Node, column: str) -> bool:
        """Where a member belongs is followed through time. What it is called is corrected for all time."""
        if node.via:
            return column in columns.labels(node.table) or _groups(node.table, column)
        to_things = (link for link in node.table.links if link.parent in self._kinds.things)
        return any(column in link.columns for link in to_things) or _groups(node.table, column)


def _groups(table: Table, column: str) -> bool:
    name, type_ = columns.names(table)[column], table.types[column]
    is_own_name = column in columns.labels(table)
    return bool(meanings.GROUPING.search(name)) and not (is_own_name or meanings.is_time(type_) or type_ == "JSON")
