"""Verify checks of values, computed values, comparisons and counts."""

from collections.abc import Sequence
from statistics import fmean, median
from typing import NamedTuple

from judges.charts.checks import (
    Bound,
    CellSelector,
    ComparisonCheck,
    ComputedCheck,
    CountCheck,
    Operation,
    ValueCheck,
)
from judges.charts.text.numbers import Number, format_number, replace_digits
from judges.charts.verification.arithmetic import (
    BOUND_WORDS,
    compare_with_stated,
    is_close,
    parse_stated_number,
    satisfies_bound,
)
from judges.charts.verification.results import CheckAborted, CheckResult, Point, create_result
from judges.charts.verification.table_index import TableIndex, format_conditions

BINARY_OPERATIONS = ("difference", "ratio", "change")
_SINGULAR_UNITS = {"values": "value", "categories": "category", "series": "series"}


class Amount(NamedTuple):
    """The value of one cell, or a value computed from several cells."""

    value: float
    points: Sequence[Point]


def check_value(check: ValueCheck, table: TableIndex, tolerance: float) -> CheckResult:
    """Verify that one or every selected cell has, exceeds or is below the stated value."""
    stated = _require_number(check.value)
    tolerance = _limit_tolerance(check, stated, tolerance)
    if check.cells.pick or check.cells.combine:
        amounts, missing = _select_amounts(check.cells, table), []
    else:
        points = table.select_points(check.cells)
        amounts = [Amount(table.values[p], [p]) for p in points if p in table.values]
        missing = [point for point in points if point not in table.values]
    if not amounts:
        table.get_value(missing[0])
    comparisons = [
        (*_compare_in_table_units(stated, check.bound, a.value, table, tolerance), a)
        for a in amounts
    ]
    select = max if check.every else min
    is_true, actual, amount = select(
        comparisons, key=lambda t: (not t[0], abs(t[1] - stated.digits))
    )
    if missing and is_true == check.every:  # a missing cell could change the verdict
        table.get_value(missing[0])
    description = format_amount(amount, table)
    if check.cells.pick and not check.cells.combine and not check.cells.within:
        description += f" ({format_rank(check.cells.rank, check.cells.pick)})"
    elif len(amounts) > 1 and not is_true and not check.every:
        description = f"{description}, the nearest of the {len(amounts)} values checked"
    is_correctable = check.bound == "equal" and len(amounts) == 1
    return create_result(
        is_true,
        f"says {BOUND_WORDS[check.bound]}{check.value}, the table has {description}",
        amount.points,
        (check.value, replace_digits(check.value, actual)) if is_correctable else None,
    )


def check_computed(check: ComputedCheck, table: TableIndex, tolerance: float) -> CheckResult:
    """Verify a difference, ratio, change, sum, mean or median of cells."""
    stated = _require_number(check.value)
    tolerance = _limit_tolerance(check, stated, tolerance)
    operands = [
        amount
        for cells in check.operands or [CellSelector()]
        for amount in _select_amounts(cells, table)
    ]
    result = _combine_amounts(check.kind, operands, table)
    value = result.value
    if check.kind == "change" and stated.digits >= 0:  # "a 20% fall" gives its sign in words
        value = abs(value)
    elif check.kind == "difference" and stated.digits < 0:
        value = -value
    if check.kind in ("ratio", "change"):
        factor = 0.01 if check.kind == "ratio" and stated.percent else 1.0
        is_true, actual = compare_with_stated(stated, check.bound, value, [factor], tolerance)
    else:
        is_true, actual = _compare_in_table_units(stated, check.bound, value, table, tolerance)
    return create_result(
        is_true,
        f"says {BOUND_WORDS[check.bound]}{check.value}, the {check.kind} of "
        f"{table.format_cells(result.points)} is {format_number(actual)}"
        f"{'%' * (check.kind == 'change')}",
        result.points,
        (check.value, replace_digits(check.value, actual)) if check.bound == "equal" else None,
    )


def check_comparison(check: ComparisonCheck, table: TableIndex) -> CheckResult:
    """Verify the order of two selections. It is uncertain if only some pairs satisfy it."""
    left, right = _select_amounts(check.left, table), _select_amounts(check.right, table)
    if len(left) == len(right):
        pairs = list(zip(left, right, strict=True))
    elif 1 in (len(left), len(right)):
        pairs = [(a, b) for a in left for b in right]
    else:
        return CheckResult("uncertain", "cannot tell which values are compared")
    failed = [(a, b) for a, b in pairs if not satisfies_bound(a.value, check.bound, b.value)]
    a, b = (failed or pairs)[0]
    description = f"the table has {format_amount(a, table)} and {format_amount(b, table)}"
    if 0 < len(failed) < len(pairs) and not check.every:
        return CheckResult(
            "uncertain", f"true of only some values: {description}", [*a.points, *b.points]
        )
    return create_result(not failed, f"says {check.bound}, {description}", [*a.points, *b.points])


def check_count(check: CountCheck, table: TableIndex) -> CheckResult:
    """Verify a count of values, categories or series, optionally filtered by a threshold."""
    points = table.select_points(check.cells.replace(where=()))
    condition = ""
    if conditions := check.cells.where:
        rows = set(table.filter_rows({row for row, _ in points}, conditions))
        points = [point for point in points if point[0] in rows]
        condition = f" with {format_conditions(conditions)}"
    if check.threshold is not None:
        stated = _require_number(check.threshold)
        if not table.is_percent and len({row for row, _ in points}) > 2:
            total = table.find_total(0)
            points = [point for point in points if point[0] != total]
        points = [
            p
            for p in points
            if _compare_in_table_units(stated, check.bound, table.get_value(p), table, 0)[0]
        ]
        condition += f" {BOUND_WORDS[check.bound] or 'at '}{check.threshold}"
    elif check.of == "values":
        points = [point for point in points if point in table.values]
    count = len(points if check.of == "values" else {p[check.of == "series"] for p in points})
    unit = _SINGULAR_UNITS[check.of] if count == 1 else check.of
    reason = f"says {check.count}, the table has {count} {unit}{condition}"
    return create_result(count == check.count, reason, points, (str(check.count), str(count)))


def combine_cells(operation: Operation, points: Sequence[Point], table: TableIndex) -> Amount:
    """Apply `operation` to the values at `points`."""
    return _combine_amounts(operation, [Amount(table.get_value(p), [p]) for p in points], table)


def format_rank(rank: int, end: str) -> str:
    """Format a rank for a reason, such as "number 2 from the highest"."""
    return f"the {end}" if rank == 1 else f"number {rank} from the {end}"


def _limit_tolerance(check: ValueCheck | ComputedCheck, stated: Number, tolerance: float) -> float:
    """Return `tolerance`, which for an exact check covers only rounding to hundreds or more."""
    if not check.exact:
        return tolerance
    return min(tolerance, stated.get_trailing_zero_error(min_zero_count=2))


def _require_number(text: str) -> Number:
    if (number := parse_stated_number(text)) is None:
        raise CheckAborted("uncertain", f"{text!r} is not a number")
    return number


def _compare_in_table_units(
    stated: Number, bound: Bound, actual: float, table: TableIndex, tolerance: float
) -> tuple[bool, float]:
    """Call `compare_with_stated` with the unit conversions that the table states or may omit."""
    if table.heading_scale:
        factors = [stated.scale / table.heading_scale] + [1.0] * (stated.scale == 1)
    elif table.cell_scales:
        factors = [stated.scale, *(table.cell_scales if stated.scale == 1 else ())]
    elif stated.scale > 1 and not table.has_percent_cells:  # the table may omit its unit
        factors = [stated.scale, 1.0, 1e3] if abs(actual) < 1e5 else [stated.scale, 1.0]
    else:
        factors = [stated.scale]
    if table.is_percent and not stated.percent and 0 < abs(stated.digits) <= 1 and stated.decimals:
        factors += [100.0] * (table.max_magnitude > 10 and (abs(actual) > 2 or stated.decimals > 1))
    elif stated.percent and not table.is_percent and table.max_magnitude <= 1:
        factors.append(0.01)
    return compare_with_stated(stated, bound, actual, factors, tolerance)


def _select_amounts(cells: CellSelector, table: TableIndex) -> list[Amount]:
    points = table.select_points(cells)
    if table.has_distinct_measures and len({row for row, _ in points}) > 2:
        total = table.find_total(0)
        points = [point for point in points if point[0] != total]
    amounts = [Amount(table.get_value(point), [point]) for point in points]
    if cells.pick:
        if not 1 <= cells.rank <= len(amounts):
            raise CheckAborted("uncertain", f"there is no {format_rank(cells.rank, cells.pick)}")
        amounts.sort(key=lambda amount: amount.value, reverse=cells.pick == "highest")
        amounts = amounts[0 if cells.within else cells.rank - 1 : cells.rank]
    return [_combine_amounts(cells.combine, amounts, table)] if cells.combine else amounts


def _combine_amounts(operation: Operation, amounts: Sequence[Amount], table: TableIndex) -> Amount:
    if len(amounts) > 2:  # exclude a "Total" row that is the sum of the others
        half = sum(amount.value for amount in amounts) / 2
        totals = [a for a in amounts if is_close(a.value, half, 0.005) and _is_total(a, table)]
        amounts = [amount for amount in amounts if amount not in totals[:1]]
    values = [amount.value for amount in amounts]
    points = [point for amount in amounts for point in amount.points]
    if operation not in BINARY_OPERATIONS:
        total = sum(values) if operation == "sum" else fmean(values)
        return Amount(median(values) if operation == "median" else total, points)
    if len(values) != 2:
        raise CheckAborted(
            "uncertain", f"a {operation} takes two values, and {len(values)} are named"
        )
    first, second = values
    if operation == "difference":
        return Amount(abs(first - second), points)
    if (second if operation == "ratio" else first) == 0:
        raise CheckAborted("uncertain", f"the {operation} would divide by zero", points)
    change = first / second if operation == "ratio" else 100 * (second - first) / abs(first)
    return Amount(change, points)


def _is_total(amount: Amount, table: TableIndex) -> bool:
    return any(
        label.casefold().startswith("total") for label in table.get_point_labels(amount.points[0])
    )


def format_amount(amount: Amount, table: TableIndex) -> str:
    """Format a cell, or a computed value with its cells, for a reason."""
    cells = table.format_cells(amount.points)
    return cells if len(amount.points) == 1 else f"{format_number(amount.value)} (from {cells})"
