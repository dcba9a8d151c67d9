"""The timeline of tables and facts, which has two instants: before a round's batches, and after."""

from collections.abc import Mapping

from cdc_engine.sql import exact, listed, union_all
from cdc_engine.staging.past import retracted_since
from cdc_engine.transform.compiler.expressions import AT
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.relations import Scan
from cdc_engine.transform.incremental.steps import Ask

SIGN = "_cdc_sign"
"""In a delta, 1 for a row that came and -1 for one that went."""
BEFORE, AFTER = 1, 2


def staged_delta(input_: Input, since: int) -> str:
    """The net change of a staged table, or of its history, after batch `since`."""
    table, columns = input_.staged, listed(input_.columns)
    assert table is not None
    closed, retracted = f"_closed_batch_id > {since}", retracted_since(table, since)
    if input_.has_timeline:
        ended = f"_batch_id <= {since} AND ({closed} OR (_closed_batch_id IS NULL AND {retracted}))"
        came = f"SELECT {columns}, 1 AS {SIGN} FROM {table.live} WHERE _batch_id > {since}"
        return union_all([came, f"SELECT {columns}, -1 FROM {table.ended} WHERE {ended}"])
    came = f"SELECT *, 1 AS {SIGN} FROM {table.history} WHERE _batch_id > {since} OR {closed} OR {retracted}"
    went = f"""
        SELECT * REPLACE (
            CASE WHEN _closed_batch_id <= {since} THEN _valid_to END AS _valid_to,
            CASE WHEN _closed_batch_id <= {since} THEN _closed_batch_id END AS _closed_batch_id,
            NULL AS _recorded_to
        ), -1 FROM {table.history} WHERE _batch_id <= {since} AND ({closed} OR {retracted})
    """
    return union_all([came, went])


class BeforeAndAfter:
    def __init__(self, deltas: Mapping[str, str], *, still_before: bool = False) -> None:
        """`deltas` has a relation for the name of each input that changed. `still_before` undoes them throughout."""
        self._deltas = deltas
        self._is_before = "TRUE" if still_before else f"{AT} = {BEFORE}"

    def has_changed(self, input_: Input) -> bool:
        return input_.name in self._deltas

    def changes(self, scan: Scan) -> str:
        return f"SELECT {listed(scan.columns)}, CAST({AFTER} AS BIGINT) AS {AT} FROM ({self._net(scan)})"

    def went_and_came(self, scan: Scan) -> str:
        """Exactly the rows that went, as of before, and those that came, as of after."""
        instant = f"CAST(CASE WHEN {SIGN} < 0 THEN {BEFORE} ELSE {AFTER} END AS BIGINT) AS {AT}"
        copies = f"SELECT *, unnest(range(abs({SIGN}))) AS _cdc_copy FROM ({self._net(scan)})"
        return f"SELECT {listed(scan.columns)}, {instant} FROM ({copies})"

    def rows(self, scan: Scan, ask: Ask) -> str:
        def asked(relation: str, condition: str) -> str:
            return f"""
                SELECT {listed(scan.columns)}, ask.{AT} FROM {relation} JOIN {ask.joined}
                WHERE {scan.input.condition} AND {condition}
            """

        current = asked(ask.narrow(scan.input.relation), "TRUE")
        if not (ask.looks_back and self.has_changed(scan.input)):
            return current
        went, came = (
            asked(self._deltas[scan.input.name], f"{SIGN} = {sign} AND {self._is_before}") for sign in (-1, 1)
        )
        return f"({current} UNION ALL {went}) EXCEPT ALL {came}"

    def _net(self, scan: Scan) -> str:
        return f"""
            SELECT {listed(scan.columns)}, CAST(sum({SIGN}) AS BIGINT) AS {SIGN}
            FROM {self._deltas[scan.input.name]} AS d WHERE {scan.input.condition}
            GROUP BY {", ".join(exact(scan.columns))} HAVING sum(d.{SIGN}) <> 0
        """
