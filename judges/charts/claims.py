"""The input and output records of a chart judge."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from judges.charts.checks import (
    ComparisonCheck,
    ComputedCheck,
    CountCheck,
    LabelCheck,
    RankCheck,
    StoredCheck,
    TrendCheck,
    ValueCheck,
)
from judges.charts.evidence import Evidence, FrozenModel
from judges.charts.text.numbers import parse_number

MAX_RESPONSE_CHARACTERS = 100_000
_MAX_THRESHOLD_RATIO = 3

Verdict = Literal["supported", "unsupported", "uncertain"]


@dataclass(frozen=True)
class ChartCase:
    """A response about a chart. A caption has no question."""

    response: str
    evidence: Evidence
    question: str = ""


class Cell(FrozenModel):
    """A value as the evidence prints it: `evidence.series[column].values[row]`."""

    row: int
    column: int
    category: str
    series: str
    value: str


class Correction(FrozenModel):
    """Replacing `wrong`, a number or label in the claim, with `right` makes one check pass."""

    wrong: str
    right: str


class Finding(FrozenModel):
    """The combined result of a claim's checks."""

    verdict: Verdict
    reason: str
    cells: tuple[Cell, ...] = ()
    corrections: tuple[Correction, ...] = ()


class Claim(FrozenModel):
    """One statement and its verdict. `span` is its character range in the response, if known.

    A claim without `checks` was not decided by the executor, so the tolerance does not affect it.
    `decided_by` is `local` or the LLM's model id, and is set only under escalation.
    """

    text: str
    verdict: Verdict
    reason: str
    span: tuple[int, int] | None = None
    cells: tuple[Cell, ...] = ()
    corrections: tuple[Correction, ...] = ()
    checks: tuple[StoredCheck, ...] = ()
    decided_by: str | None = Field(default=None, exclude_if=lambda judge: judge is None)

    @property
    def depends_on_values(self) -> bool:
        """Whether the verdict rests on the chart's values, so that the claim requires reading them.

        It is false for arithmetic alone, the chart's topic, type or labels, and statements that
        hold on nearly any chart, such as "all values are above 0". A claim that a language model
        decided has no checks, and counts unless it has no words.
        """
        if not self.checks:
            return self.verdict != "uncertain" and any(map(str.isalpha, self.text))
        return bool(self.cells) and any(_reads_values(check, self.cells) for check in self.checks)


class ChartVerdict(FrozenModel):
    """The claims of one response, in order."""

    claims: tuple[Claim, ...]

    @property
    def faithful(self) -> bool:
        """Whether no claim is unsupported."""
        return all(claim.verdict != "unsupported" for claim in self.claims)


def _reads_values(check: StoredCheck, cells: Sequence[Cell]) -> bool:
    """Return whether other values in the cited `cells` could plausibly make `check` fail."""
    match check:
        case ValueCheck(bound="equal") | ComputedCheck(bound="equal") | RankCheck():
            return True
        case ValueCheck(bound="above" | "below"):
            return _is_near_a_cell(check.value, cells)
        case ComputedCheck(bound="above" | "below"):
            return check.kind in ("ratio", "change") or _is_near_a_cell(check.value, cells)
        case ComparisonCheck():  # not "the highest is above the lowest"
            left, right = check.left, check.right
            is_same_pool = (left.labels, left.start) == (right.labels, right.start)
            return check.bound != "unequal" and not is_same_pool
        case CountCheck():
            return check.threshold is not None or bool(check.cells.where)
        case TrendCheck():
            return check.direction != "mixed" and not check.local
        case LabelCheck():
            return check.value is not None
    return False


def _is_near_a_cell(threshold: str, cells: Sequence[Cell]) -> bool:
    """Return whether `threshold` is within `_MAX_THRESHOLD_RATIO` of a cell, at either's scale."""
    stated = parse_number(threshold)
    numbers = filter(None, (parse_number(cell.value) for cell in cells))
    return stated is not None and any(
        limit and 1 / _MAX_THRESHOLD_RATIO <= value / limit <= _MAX_THRESHOLD_RATIO
        for number in numbers
        for value, limit in ((number.digits, stated.digits), (number.value, stated.value))
    )
