"""The result of running one check."""

from collections.abc import Sequence
from typing import NamedTuple

from judges.charts.claims import Verdict

Point = tuple[int, int]  # a category index and a series index


class CheckResult(NamedTuple):
    """A verdict and its reason. `correction` is the incorrect text and its replacement."""

    verdict: Verdict
    reason: str
    points: Sequence[Point] = ()
    correction: tuple[str, str] | None = None


class CheckAborted(Exception):
    """A check cannot be evaluated: a label is not in the chart, or a cell has no number."""

    def __init__(self, verdict: Verdict, reason: str, points: Sequence[Point] = ()) -> None:
        self.result = CheckResult(verdict, reason, points)


def create_result(
    is_true: bool,
    reason: str,
    points: Sequence[Point] = (),
    correction: tuple[str, str] | None = None,
) -> CheckResult:
    """Return a supported result if `is_true`, and otherwise an unsupported one."""
    if is_true:
        return CheckResult("supported", reason, points)
    return CheckResult("unsupported", reason, points, correction)
