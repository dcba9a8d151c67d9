"""Which staged columns a dimension's values come from, noted while the SQL that made them is at hand."""

from collections.abc import Iterator

from cdc_engine.explain.catalog import Catalog
from cdc_engine.explain.column_lineage import column_lineage
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.compiler.parse import folded
from cdc_engine.transform.kinds.frozen import Origin


def origins(catalog: Catalog, model: Model) -> list[Origin]:
    nodes = column_lineage(catalog, model.target)["nodes"]

    def behind(column: str) -> Iterator[Origin]:
        waiting, seen = [(f"{model.target}.{column}", True)], set()
        while waiting:
            seen.add(step := waiting.pop())
            node, is_copy = nodes[step[0]], step[1]
            if node["kind"] == "source" and (staged := catalog.inputs[folded(node["table"])].staged) and node["column"]:
                yield Origin(column, staged.target, node["column"], is_copy, len(staged.renamings))
            waiting += {(source, is_copy and not node["how"]) for source in node["sources"]} - seen

    return [origin for column in model.columns for origin in behind(column.name)]
