"""Whether a figure is in line with the earlier ones, and the table `_cdc.audits` that keeps the answers."""

from collections.abc import Collection, Sequence
from decimal import Decimal
from statistics import median
from typing import Literal, NamedTuple

import pyarrow as pa
import structlog

from cdc_engine.config.audit import Audit
from cdc_engine.sql import literal, quote
from cdc_engine.warehouse.adapter import Session

log = structlog.get_logger()

EXACT = "DECIMAL(38,6)"
"""What is summed, so that a row which goes takes off just what it added."""
_SCHEMA = {
    "number": pa.int64(),
    "period": pa.string(),
    "measure": pa.string(),
    "value": pa.string(),
    "expected": pa.float64(),
    "change": pa.float64(),
    "allowed": pa.float64(),
    "result": pa.string(),
}
_MOST_LOGGED = 5

Result = Literal["passed", "open", "warned", "held", "accepted"]


class Verdict(NamedTuple):
    number: int
    """Of the period, or of the file's record."""
    period: str
    measure: str
    value: Decimal
    expected: float | None
    change: float | None
    allowed: float | None
    result: Result

    def __str__(self) -> str:
        value, expected = (f"{figure or 0:,.2f}".removesuffix(".00") for figure in (self.value, self.expected))
        return (
            f"{self.measure} of {self.period} is {value} against the usual {expected}, "
            f"which is {self.change or 0:+.0%} where {100 * (self.allowed or 0):g}% is allowed"
        )


def summand(column: str) -> str:
    """NaN and infinity count as nothing."""
    return f"TRY_CAST({quote(column)} AS {EXACT})"


def judge(
    audit: Audit, number: int, period: str, measure: str, value: Decimal, earlier: Sequence[Decimal], *, is_over: bool
) -> Verdict:
    """The median is what is usual, so that one odd period does not make its successors look odd."""
    allowed, expected = audit.limits.get(measure), median(earlier) if earlier else None
    change = float((value - expected) / abs(expected)) if expected else None
    result: Result = "passed" if is_over else "open"
    # A period that is not over can have gone too far already, but cannot yet fall short.
    is_telling = is_over or abs(value) > abs(expected or Decimal(0))
    if allowed is not None and change is not None and abs(change) > allowed and is_telling:
        result = "held" if audit.action == "hold" else "warned"
    return Verdict(
        number, period, measure, value, None if expected is None else float(expected), change, allowed, result
    )


def summary(failed: Sequence[Verdict]) -> str:
    return f"its audit fails: {failed[-1]}" + (f"; so do {len(failed) - 1} more in _cdc.audits" if failed[1:] else "")


def warn(target: str, news: Sequence[Verdict]) -> None:
    warned = [verdict for verdict in news if verdict.result == "warned"]
    for verdict in warned[-_MOST_LOGGED:]:
        log.warning("audit failed; see _cdc.audits", target=target, because=str(verdict))


def load(session: Session, target: str, condition: str = "TRUE") -> list[Verdict]:
    rows = session.rows(f"""
        SELECT number, period, measure, CAST(value AS VARCHAR), expected, change, allowed, result FROM _cdc.audits
        WHERE target = {literal(target)} AND {condition} ORDER BY number, measure
    """)
    return [Verdict(number, period, measure, Decimal(value), *rest) for number, period, measure, value, *rest in rows]


def save(session: Session, target: str, batch_id: int, verdicts: Collection[Verdict], replaced: str) -> None:
    """`replaced` is a condition on the rows that go."""
    session.run(f"DELETE FROM _cdc.audits WHERE target = {literal(target)} AND {replaced}")
    if verdicts:
        rows = [verdict._asdict() | {"value": f"{verdict.value:f}"} for verdict in verdicts]
        with session.expose(pa.Table.from_pylist(rows, pa.schema(_SCHEMA))) as name:
            session.run(f"""
                INSERT INTO _cdc.audits SELECT {batch_id}, {literal(target)}, period, measure, CAST(value AS {EXACT}),
                    expected, change, allowed, result, number FROM {name}
            """)


def among(numbers: Collection[int]) -> str:
    return f"number IN ({', '.join(map(str, sorted(numbers)))})" if numbers else "FALSE"


def accept(session: Session, target: str) -> int:
    """Returns how many were held."""
    return session.run(
        f"UPDATE _cdc.audits SET result = 'accepted' WHERE target = {literal(target)} AND result = 'held'"
    )
