"""What the star has to say, according to the source."""

from collections.abc import Callable
from typing import Any

from benchmarks.harness import Bench, Failed
from cdc_engine import Pipeline

_SALES = "count(*), sum(l_extendedprice * (1 - l_discount)) from lineitem join orders on o_orderkey = l_orderkey"
_QUESTIONS = {
    "select ordered_on, sum(lines), sum(revenue) from star.daily_sales group by 1": (
        f"select o_orderdate, {_SALES} group by 1"
    ),
    """select customer_id, count(*), v.revenue from star.customer_value v join star.fact_sales using (customer_id)
       group by all""": f"select o_custkey, {_SALES} group by 1",
    "select customer_id, nation from star.dim_customer where {current} and customer_id > 0": (
        "select c_custkey, n_name from customer join nation on n_nationkey = c_nationkey"
    ),
    "select part_id, price from star.dim_part where {current} and part_id > 0": (
        "select p_partkey, p_retailprice from part"
    ),
}


class Answers:
    """The source is slow to give them, so they are kept for every star of the same moment."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        tuned = "set work_mem = '512MB'; set jit = off"
        with bench.server.connect() as connection:
            connection.execute(tuned.encode())
            self._expected = {
                question: sorted(connection.execute(in_source.encode())) for question, in_source in _QUESTIONS.items()
            }

    def check_ours(self) -> None:
        pipeline = Pipeline.from_file(self._bench.folder)
        self.check(lambda query: [tuple(row.values()) for row in pipeline.query(query).to_pylist()], "is_current")

    def check(self, rows: Callable[[str], list[tuple[Any, ...]]], current: str) -> None:
        """`current` is the condition on a dimension's current versions."""
        for question, expected in self._expected.items():
            if sorted(rows(query := question.format(current=current))) != expected:
                raise Failed(f"The result is wrong, so there is no figure: {query}")
