"""Prints what `lineage` found."""

import re

from cdc_engine.cli import records
from cdc_engine.cli.output import print_grid, print_table, visible
from cdc_engine.explain.column_lineage import Lineage, Node
from cdc_engine.explain.row_lineage import RowLineage


def print_tree(lineage: Lineage) -> None:
    nodes, expanded = lineage["nodes"], set[str]()

    def branch(name: str, lead: str, indent: str) -> None:
        node = nodes[name]
        is_repeat = name in expanded and bool(node["sources"])
        kind = f" ({node['kind']})" * (node["kind"] != "source" and not node["column"])
        remark = "see above" if is_repeat else node["how"]
        print(visible(f"{lead}{name}{kind}{f'  [{remark}]' * bool(remark)}"))
        expanded.add(name)
        for number, source in enumerate(() if is_repeat else node["sources"], 1):
            is_last = number == len(node["sources"])
            branch(source, indent + ("└── " if is_last else "├── "), indent + ("    " if is_last else "│   "))

    for root in lineage["roots"]:
        branch(root, "", "")


def print_mermaid(lineage: Lineage) -> None:
    """Names appear only in labels, since an id cannot be escaped."""
    nodes = lineage["nodes"]
    ids = {name: f"n{number}" for number, name in enumerate(nodes)}
    tables: dict[str, dict[str, Node]] = {}
    for name, node in nodes.items():
        tables.setdefault(node["table"], {})[name] = node
    print("flowchart LR")
    for number, (table, own) in enumerate(tables.items()):
        if list(own) == [table]:
            label = _label(table)
            print(f"  {ids[table]}{f'[({label})]' if own[table]['kind'] == 'source' else f'[{label}]'}")
            continue
        print(f"  subgraph t{number}[{_label(table)}]")
        for name, node in own.items():
            print(f"    {ids[name]}[{_label(node['column'] or 'its rows')}]")
        print("  end")
    for name, node in nodes.items():
        for source in node["sources"]:
            print(f"  {ids[source]} --> {ids[name]}")


def _label(text: str) -> str:
    # Underscores at the edge of a word would be read as Markdown's emphasis.
    escaped = re.sub(r"[^\w .]|(?<![^\W_])_|_(?![^\W_])", lambda found: f"#{ord(found[0])};", visible(text))
    return f'"{escaped}"'


def print_row(found: RowLineage, timezone: str) -> None:
    print(visible(f"{records.count(found.count, 'row')} of {found.subject}:"), end="\n\n")
    if found.rows:
        print_table(found.rows, timezone)
        records.print_rest(found.count, len(found.rows))
        print()
    tables = ", ".join(f"{number:,} in {table}" for table, number in found.sources.items()) or "none"
    print(visible(f"Source versions: {tables}."))
    lines = []
    for version in records.texts(found.versions, timezone):
        key = records.values(version["key"])
        when = (version[name] or "" for name in ("valid_from", "valid_to", "batch_id", "position"))
        row = records.pairs(records.values(version["row"]), without=key)
        lines.append([version["table"] or "", records.pairs(key), *when, row])
    if lines:
        print()
        header = ["table", "key", "valid from", "valid to", "batch", "position", "values"]
        print_grid(header, lines, [name == "batch" for name in header])
    records.print_rest(sum(found.sources.values()), len(lines), found.notes)


def print_row_json(found: RowLineage, timezone: str) -> None:
    records.print_document(
        {"subject": found.subject, "count": found.count, "sources": found.sources, "notes": found.notes},
        rows=records.objects(found.rows, timezone),
        versions=records.objects(found.versions, timezone, ("key", "row")),
    )
