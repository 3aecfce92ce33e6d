"""Select among interpretations by running them. This is the parser's only use of the executor."""

from collections.abc import Iterable, Sequence

from judges.charts.checks import (
    Check,
    ComparisonCheck,
    ComputedCheck,
    CountCheck,
    RankCheck,
    StoredCheck,
    ValueCheck,
    get_selectors,
)
from judges.charts.executor import run_check
from judges.charts.parser.candidates import Alternatives, Candidate
from judges.charts.verification.results import Point
from judges.charts.verification.table_index import TableIndex

# Independent of the run's tolerance, so that stored checks can be rerun at any tolerance.
_SELECTION_TOLERANCE = 0.15


def is_supported(check: StoredCheck, table: TableIndex, tolerance: float = 0.0) -> bool:
    """Return whether `check` passes, by default exactly up to rounding."""
    return run_check(check, table, tolerance).verdict == "supported"


def is_unsupported(check: StoredCheck, table: TableIndex) -> bool:
    """Return whether `check` fails at zero tolerance. An uncertain check does not fail."""
    return run_check(check, table, 0.0).verdict == "unsupported"


def get_cited_points(check: StoredCheck, table: TableIndex) -> Sequence[Point]:
    """Return the cells that decide the verdict of `check`."""
    return run_check(check, table, 0.0).points


def lacks_series(check: StoredCheck, table: TableIndex) -> bool:
    """Return whether `check` reads values, and none of its selectors has the label of a series."""
    is_threshold_count = isinstance(check, CountCheck) and check.threshold is not None
    if not is_threshold_count and not isinstance(
        check, RankCheck | ComparisonCheck | ComputedCheck | ValueCheck
    ):
        return False
    names = (name for cells in get_selectors(check) for name in cells.labels)
    return not any(axis == 1 for name in names for axis, _ in table.try_resolve_label(name))


def find_supported[CheckT: Check](checks: Iterable[CheckT], table: TableIndex) -> CheckT | None:
    """Return the first of `checks` that passes exactly. `checks` is consumed lazily."""
    return next((check for check in checks if is_supported(check, table)), None)


def select_interpretation[CheckT: Check](
    table: TableIndex, likely: Sequence[CheckT], possible: Iterable[CheckT] = ()
) -> CheckT | None:
    """Return the most charitable interpretation, or None if none is `likely` and none passes.

    The order of preference is: a `likely` check that passes exactly, a `possible` one that does,
    a `likely` one that passes approximately, and the first `likely` one.
    """
    if exact := find_supported(likely, table) or find_supported(possible, table):
        return exact
    if len(likely) < 2:
        return next(iter(likely), None)
    return next((c for c in likely if is_supported(c, table, _SELECTION_TOLERANCE)), likely[0])


def resolve_candidates(candidates: Iterable[Candidate], table: TableIndex) -> list[Check | None]:
    """Return one check for each candidate, or None for one that has no usable interpretation."""
    return [
        select_interpretation(table, candidate.likely, candidate.possible)
        if isinstance(candidate, Alternatives)
        else candidate
        for candidate in candidates
    ]
