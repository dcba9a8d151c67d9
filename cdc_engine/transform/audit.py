"""Audits a model's periods. Their totals are kept, and corrected by the rows that came and went."""

from collections.abc import Sequence
from decimal import Decimal

from cdc_engine.audits import verdicts
from cdc_engine.audits.periods import Periods
from cdc_engine.audits.verdicts import Verdict
from cdc_engine.config.audit import ROWS, Audit, sum_of
from cdc_engine.sql import literal
from cdc_engine.transform.compiler.audited import audited_columns
from cdc_engine.transform.compiler.model import Model
from cdc_engine.transform.incremental.deltas import SIGN
from cdc_engine.transform.kinds.star import Star

Totals = dict[int, dict[str, Decimal]]
"""By period and measure."""


class Held(Exception):
    """The model's new rows are not to be shown."""

    def __init__(self, name: str, failed: Sequence[Verdict]) -> None:
        self.name, self.failed = name, failed


class Auditor:
    def __init__(self, star: Star, model: Model, audit: Audit) -> None:
        self._star, self._model, self._audit = star, model, audit
        self._periods = Periods.of(audit.per or "", star.timezone)
        self._measures = [ROWS, *map(sum_of, audit.sum)]

    def run(self, *, afresh: bool, accepts: bool = False) -> None:
        """Without `afresh`, the kept totals must be those from before the round. Raises `Held`, unless it `accepts`."""
        star, model, present = self._star, self._model, self._periods.present
        if afresh or model.name in star.replaced:
            kept, first = verdicts.load(star.session, model.target), 0
            totals = self._totals(model.table, "1")
        else:
            changes = self._totals(star.delta(model.name), SIGN) if model.name in star.deltas else {}
            if (in_doubt := self._first_in_doubt(changes, present)) is None:
                return
            first = in_doubt
            kept = verdicts.load(star.session, model.target, f"number >= {first - self._audit.against}")
            totals = _added(kept, changes)

        before = {(verdict.period, verdict.measure): verdict for verdict in kept}
        after = [
            new._replace(result="accepted")
            if (old and old.result == "accepted" and old.number == new.number) or (accepts and new.result == "held")
            else new
            for new in self._judged(totals, first, present)
            for old in [before.get((new.period, new.measure))]
        ]
        if held := [verdict for verdict in after if verdict.result == "held"]:
            raise Held(model.name, held)
        changed = {verdict.number for verdict in set(after) ^ set(kept) if verdict.number >= first}
        if changed:
            rewritten = [verdict for verdict in after if verdict.number in changed]
            verdicts.save(star.session, model.target, star.batch_id, rewritten, verdicts.among(changed))
        known = {place for place, verdict in before.items() if verdict.result == "warned"}
        verdicts.warn(model.target, [verdict for verdict in after if (verdict.period, verdict.measure) not in known])

    def _totals(self, rows: str, sign: str) -> Totals:
        time, summed = audited_columns(self._model, self._audit)
        values = [f"sum({sign})"]
        values += [f"sum(CASE WHEN {sign} > 0 THEN {s} ELSE -{s} END)" for s in map(verdicts.summand, summed)]
        found = self._star.session.rows(f"""
            SELECT {self._periods.number(time)}, {", ".join(f"CAST({value} AS VARCHAR)" for value in values)}
            FROM {rows} AS r GROUP BY 1
        """)
        return {
            number: {measure: Decimal(text or 0) for measure, text in zip(self._measures, texts, strict=True)}
            for number, *texts in found
            if number is not None
        }

    def _first_in_doubt(self, changes: Totals, present: int) -> int | None:
        """The earliest period whose verdict may change, be it only because it is over by now."""
        ((last, ended),) = self._star.session.rows(f"""
            SELECT max(number) FILTER (WHERE number <= {present}),
                min(number) FILTER (WHERE result = 'open' AND number < {present})
            FROM _cdc.audits WHERE target = {literal(self._model.target)}
        """)
        if ended is not None:
            return 0
        if not changes:
            return None
        # Empty periods count only before one with rows, so the loss of the last rows can reach far back.
        if last is None or any(number >= last and change[ROWS] < 0 for number, change in changes.items()):
            return 0
        return int(min(*changes, last))

    def _judged(self, totals: Totals, first: int, present: int) -> list[Verdict]:
        filled, reach = {number for number, values in totals.items() if values[ROWS]}, self._audit.against
        last = max((number for number in filled if number <= present), default=0)
        numbers = filled | {n for number in filled for n in range(number, min(number + reach + 1, last))}
        # Those that were loaded only to be looked back on may follow rows that were not.
        numbers |= {number for number in totals if number < first}

        def value(number: int, measure: str) -> Decimal:
            return totals[number][measure] if number in filled else Decimal(0)

        return [
            verdicts.judge(
                self._audit,
                number,
                self._periods.name(number),
                measure,
                value(number, measure),
                [value(n, measure) for n in range(number - reach, number) if n in numbers and n < present],
                is_over=number < present,
            )
            for number in sorted(numbers)
            if number >= first
            for measure in self._measures
        ]


def _added(kept: Sequence[Verdict], changes: Totals) -> Totals:
    totals = {number: dict(values) for number, values in changes.items()}
    for verdict in kept:
        values = totals.setdefault(verdict.number, {})
        values[verdict.measure] = values.get(verdict.measure, 0) + verdict.value
    return totals


def note_held(star: Star, target: str, failed: Sequence[Verdict]) -> None:
    """Show why a model is held. That spoils its totals, which are taken afresh once it goes on."""
    if set(failed) != set(verdicts.load(star.session, target, "result = 'held'")):
        places = (f"(number = {verdict.number} AND measure = {literal(verdict.measure)})" for verdict in failed)
        by_measure = " OR ".join(["result = 'held'", *places])
        verdicts.save(star.session, target, star.batch_id, failed, f"({by_measure})")
