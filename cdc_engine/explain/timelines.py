"""Lets the incremental algorithms read one or two moments side by side.

An instant's lowest bit says which moment it is of. The rest is a valid time, or zero for the rows as they then stood.
"""

from collections.abc import Sequence

from cdc_engine.explain.past import Past
from cdc_engine.sql import BEGINNING, listed, union_all
from cdc_engine.transform.compiler.expressions import AT
from cdc_engine.transform.compiler.inputs import Input
from cdc_engine.transform.compiler.relations import Scan
from cdc_engine.transform.incremental.steps import Ask

SIDE = f"{AT} % 2"
SIGN = f"2 * ({SIDE}) - 1"
"""Adds up to zero over a row that both moments have."""
PAIR = f"{AT} // 2"


def instant(valid_time: str) -> str:
    """The first moment's instant for a time in microseconds."""
    return f"2 * ({valid_time} - ({BEGINNING}))"


def valid_time(instant: str = AT) -> str:
    return f"({instant} // 2 + ({BEGINNING}))"


def holds_at(instant: str) -> str:
    """A condition on a version."""
    time = valid_time(instant)
    return f"epoch_us(_valid_from) <= {time} AND (_valid_to IS NULL OR epoch_us(_valid_to) > {time})"


class SideBySide:
    def __init__(self, sides: Sequence[Past], *, through_time: bool) -> None:
        self.sides, self.through_time = sides, through_time

    def has_changed(self, input_: Input) -> bool:
        return False

    def changes(self, scan: Scan) -> str:
        raise AssertionError("no input changes within a moment")

    def rows(self, scan: Scan, ask: Ask) -> str:
        input_, queries = scan.input, []
        for number, side in enumerate(self.sides):
            relation, condition = side.sql(input_.relation), input_.condition
            if self.through_time and input_.staged and input_.has_timeline:
                relation, condition = f"({side.moment.believed(input_.staged)})", holds_at(f"ask.{AT}")
            queries.append(f"""
                SELECT {listed(scan.columns)}, ask.{AT} FROM {ask.narrow(relation)} JOIN {ask.joined}
                WHERE ask.{SIDE} = {number} AND {condition}
            """)
        return union_all(queries)
