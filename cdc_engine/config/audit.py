"""The `audit` of a model or of a table of files."""

from typing import Annotated, Literal, Self

from pydantic import Field, StringConstraints, field_validator, model_validator

from cdc_engine.config.section import BadKey, Section
from cdc_engine.config.values import PERIOD, Share

ROWS = "rows"


class Audit(Section):
    per: Annotated[str, StringConstraints(strip_whitespace=True)] | None = None
    by: str | None = Field(default=None, min_length=1)
    rows: Share | None = None
    sum: dict[str, Share] = {}
    against: int = Field(default=7, ge=1, le=400)
    action: Literal["warn", "hold"] = "warn"

    @property
    def limits(self) -> dict[str, float]:
        """By measure."""
        sums = {sum_of(column): share for column, share in self.sum.items()}
        return sums if self.rows is None else {ROWS: self.rows} | sums

    @field_validator("per")
    @classmethod
    def _is_period(cls, per: str) -> str:
        if not PERIOD.fullmatch(per):
            raise ValueError("expected a whole number and a unit, such as 15m, 1h, 1d, 1w or 1mo")
        return per

    @model_validator(mode="after")
    def _measures_something(self) -> Self:
        if not self.limits:
            raise BadKey((), "there is nothing to audit", "Give a limit, as in `rows: 20%` or `sum: {amount: 10%}`.")
        return self


def sum_of(column: str) -> str:
    return f"sum({column})"
