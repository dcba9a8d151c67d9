"""Audits a file against those of the dates before it."""

from collections.abc import Sequence
from decimal import Decimal

from cdc_engine.audits import verdicts
from cdc_engine.audits.verdicts import Verdict
from cdc_engine.config.audit import ROWS, Audit, sum_of
from cdc_engine.extracts import plain
from cdc_engine.files.doubts import Doubtful
from cdc_engine.files.records import FileRecord
from cdc_engine.staging.tables import StagedTable
from cdc_engine.warehouse.adapter import Session


class FailsAudit(Doubtful):
    def __init__(self, found: Sequence[Verdict]) -> None:
        held = [verdict for verdict in found if verdict.result == "held"]
        super().__init__(verdicts.summary(held), "Deliver it again, corrected")
        self.found = found


def run(
    session: Session, audit: Audit, table: StagedTable, rows: str, record: FileRecord, earlier: Sequence[FileRecord]
) -> list[Verdict]:
    """`earlier` has the loaded files of earlier dates, in order. Raises `FailsAudit`."""
    # A forgotten column is NULL throughout, which is no fault of the file.
    names = {plain(column.name): column.name for column in table.columns if column.name not in table.schema.concealed}
    sums = {
        sum_of(name): f"sum({verdicts.summand(names[plain(name)])}) FILTER (WHERE _exists)"
        for name in audit.sum
        if plain(name) in names
    }
    measures, earlier = {ROWS: "count(*)"} | sums, earlier[-audit.against :]
    (values,) = session.rows(f"SELECT {', '.join(f'CAST({sql} AS VARCHAR)' for sql in measures.values())} FROM {rows}")
    kept = verdicts.load(session, table.target, verdicts.among([other.number for other in earlier]))
    # Counts are known even of the files from before there was an audit.
    usual = {ROWS: [Decimal(other.rows) for other in earlier]}
    usual |= {measure: [verdict.value for verdict in kept if verdict.measure == measure] for measure in sums}
    found = [
        verdicts.judge(audit, record.number, record.name, measure, Decimal(value or 0), usual[measure], is_over=True)
        for measure, value in zip(measures, values, strict=True)
    ]
    if not record.accepts_doubts and any(verdict.result == "held" for verdict in found):
        raise FailsAudit(found)
    return [verdict._replace(result="accepted") if verdict.result == "held" else verdict for verdict in found]
