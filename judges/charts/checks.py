"""Typed checks: the assertions of a claim, in a form that the executor can verify.

Labels and numbers are kept as the response wrote them, and the executor resolves them. Field names
and `kind` values are a stored format.
"""

from typing import Literal

from pydantic import Field

from judges.charts.evidence import FrozenModel

End = Literal["highest", "lowest"]
Bound = Literal["equal", "above", "below", "unequal"]
Operation = Literal["difference", "ratio", "change", "sum", "mean", "median"]
Measure = Literal["value", "total", "gap", "rise", "fall", "change"]
CountUnit = Literal["values", "categories", "series"]
Direction = Literal["up", "down", "flat", "mixed"]


class Condition(FrozenModel):
    """Holds for the categories whose value in the series `label` is `bound` to `value`, exactly."""

    label: str
    value: str
    bound: Bound = "equal"
    inclusive: bool = Field(default=False, description="Equality also satisfies the bound.")


class CellSelector(FrozenModel):
    """Selects the values under the category and series `labels`, or all values if empty."""

    labels: tuple[str, ...] = ()
    start: str | None = Field(default=None, description="First label of a period.")
    end: str | None = None
    where: tuple[Condition, ...] = Field(default=(), description="Keep the matching categories.")
    without: tuple[str, ...] = Field(default=(), description="Labels to leave out.")
    pick: End | None = Field(default=None, description="Keep only the `rank`-th from this end.")
    rank: int = 1
    within: bool = Field(default=False, description="Keep all up to that rank.")
    combine: Operation | None = Field(default=None, description="Combine the cells into one value.")


class ValueCheck(FrozenModel):
    """One of the cells, or `every` one, has this value ("1.2M", "45%")."""

    kind: Literal["value"] = "value"
    cells: CellSelector
    value: str
    bound: Bound = "equal"
    every: bool = False
    exact: bool = Field(default=False, description="Only rounding is allowed, at any tolerance.")


class ComparisonCheck(FrozenModel):
    """`left` is above, below, equal or unequal to `right`."""

    kind: Literal["comparison"] = "comparison"
    left: CellSelector
    bound: Bound
    right: CellSelector
    every: bool = Field(default=False, description="Asserted of every pair of values.")


class RankCheck(FrozenModel):
    """`label` is the `rank`-th highest or lowest `among` the cells, or `within` that many."""

    kind: Literal["rank"] = "rank"
    label: str
    end: End
    rank: int = 1
    within: bool = False
    among: CellSelector = CellSelector()
    by: Measure = Field(
        default="value",
        description="total, gap: across series. rise, fall, change: since the period before.",
    )


class ComputedCheck(FrozenModel):
    """A value computed from cells. ratio: first / second. change: percent from first to second."""

    kind: Operation
    operands: tuple[CellSelector, ...]
    value: str
    bound: Bound = "equal"
    exact: bool = Field(default=False, description="Only rounding is allowed, at any tolerance.")


class CountCheck(FrozenModel):
    """How many there are, or how many are `bound` to `threshold`."""

    kind: Literal["count"] = "count"
    count: int
    of: CountUnit = "values"
    cells: CellSelector = CellSelector()
    bound: Bound = "equal"
    threshold: str | None = None


class TrendCheck(FrozenModel):
    """How the cells move over time. `steady`: at every step. mixed: both up and down.

    If `cells.combine` is set, the series are combined at each time, as in "the gap widened".
    """

    kind: Literal["trend"] = "trend"
    cells: CellSelector = CellSelector()
    direction: Direction
    steady: bool = False
    strict: bool = Field(default=False, description="No step against the direction is tolerated.")
    local: bool = Field(default=False, description="In some part of the period.")


class PeriodCheck(FrozenModel):
    """The time axis runs from `start` to `end`."""

    kind: Literal["period"] = "period"
    start: str
    end: str


class LabelCheck(FrozenModel):
    """The chart has `label` ("previous year": any time axis), and `value` belongs to it."""

    kind: Literal["label"] = "label"
    label: str
    value: str | None = None


class ArithmeticCheck(FrozenModel):
    """A written calculation, "(27.2 + 6.1) / 2", gives `value`. Its inputs need value checks."""

    kind: Literal["arithmetic"] = "arithmetic"
    expression: str
    value: str
    bound: Bound = "equal"
    signed: bool = Field(default=False, description="The sign of the result must match.")
    exact: bool = Field(default=False, description="Only rounding is allowed, at any tolerance.")
    approximate: bool = Field(default=False, description="Trailing zeros may be from rounding.")


class DescriptionCheck(FrozenModel):
    """What the chart is about, its type, or the colour of the series `label`."""

    kind: Literal["topic", "chart_type", "color"]
    value: str
    label: str | None = None


class UnparsedCheck(FrozenModel):
    """A part of a claim that maps to no check. It prevents a supported verdict."""

    kind: Literal["unread"] = "unread"
    text: str
    rule: str | None = Field(default=None, description="The abstention rule that withdrew a check.")


# The checks that an LLM may write. Only the local parser creates `UnparsedCheck`.
Check = (
    ValueCheck
    | ComparisonCheck
    | RankCheck
    | ComputedCheck
    | CountCheck
    | TrendCheck
    | PeriodCheck
    | LabelCheck
    | ArithmeticCheck
    | DescriptionCheck
)
StoredCheck = Check | UnparsedCheck


def get_selectors(check: StoredCheck) -> list[CellSelector]:
    """Return the selectors of `check`. That of a rank or a label check includes its label."""
    match check:
        case RankCheck():
            return [check.among.replace(labels=(check.label, *check.among.labels))]
        case LabelCheck():
            return [CellSelector(labels=(check.label,))]
        case ComputedCheck():
            return list(check.operands)
        case ComparisonCheck():
            return [check.left, check.right]
        case ValueCheck() | CountCheck() | TrendCheck():
            return [check.cells]
        case PeriodCheck():
            return [CellSelector(start=check.start, end=check.end)]
    return []
