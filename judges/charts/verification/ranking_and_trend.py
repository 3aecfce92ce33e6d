"""Verify rank and trend checks."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from statistics import covariance, fmean

from judges.charts.checks import CellSelector, Measure, RankCheck, TrendCheck
from judges.charts.text.numbers import format_number
from judges.charts.verification.numeric import Amount, combine_cells, format_amount, format_rank
from judges.charts.verification.results import CheckAborted, CheckResult, Point, create_result
from judges.charts.verification.table_index import TableIndex

Scores = dict[Point, tuple[float, list[Point]]]  # each ranked item's score and source cells


def check_rank(check: RankCheck, table: TableIndex) -> CheckResult:
    """Verify the rank of a label among the selected cells."""
    labels = table.resolve_label(check.label)
    if not labels:
        return CheckResult("uncertain", f"{check.label} is not one of the chart's labels")
    axis = min(axis for axis, _ in labels)
    subject = {position for label_axis, position in labels if label_axis == axis}
    among = check.among
    if any(
        label_axis == axis for label in among.labels for label_axis, _ in table.resolve_label(label)
    ):
        among = among.replace(labels=(*among.labels, check.label))
    points = table.select_points(among)
    for point in points:  # get_value aborts the check if a cell of the subject has no number
        if point[axis] in subject and len(subject) == 1 and check.by != "value":
            table.get_value(point)
    present = [point for point in points if point in table.values]
    result = _verify_position(
        check, _compute_scores(check.by, present, axis, table), axis, subject, table
    )
    if result.verdict == "unsupported":
        result = _try_alternative_rankings(check, present, axis, subject, table) or result
    # A missing value could outrank the subject or belong to it, so get_value aborts the check.
    missing = [
        point
        for point in points
        if point not in table.values
        if point[axis] in subject or not table.is_aggregate(axis, point[axis])
    ]
    is_outranked = result.verdict == "unsupported" and (check.rank == 1 or check.within)
    for point in missing:
        if not is_outranked or point[axis] in subject:
            table.get_value(point)
    return result


def find_extreme_cells(
    among: CellSelector, by: Measure, axis: int, table: TableIndex
) -> list[Point]:
    """Return the source cells of "the largest gap" or "the smallest rise", or [] if unknown."""
    try:
        points = [point for point in table.select_points(among) if point in table.values]
        scores = sorted(
            _compute_scores(by, points, axis, table).values(), reverse=among.pick == "highest"
        )
    except CheckAborted:
        return []
    return scores[among.rank - 1][1] if 1 <= among.rank <= len(scores) else []


def _try_alternative_rankings(
    check: RankCheck, points: list[Point], axis: int, subject: set[int], table: TableIndex
) -> CheckResult | None:
    """Try other plausible meanings of a failed rank: without aggregates, by total, by magnitude."""
    parts = [p for p in points if p[axis] in subject or not table.is_aggregate(axis, p[axis])]
    lines = _group_along_axis(parts, axis)
    alternatives = [(check, parts)] * (len(parts) < len(points))
    totals = {round(score) for score, _ in _compute_scores("total", parts, axis, table).values()}
    if check.by == "value" and len(lines) > 1 and not totals <= {99, 100, 101}:
        alternatives.append((check.replace(by="total"), parts))
    if check.by == "value" and all(table.values[point] < 0 for point in parts):  # "largest deficit"
        other_end = "lowest" if check.end == "highest" else "highest"
        alternatives.append((check.replace(end=other_end), parts))
    for alternative, ranked_points in alternatives:
        result = _verify_position(
            alternative,
            _compute_scores(alternative.by, ranked_points, axis, table),
            axis,
            subject,
            table,
        )
        if result.verdict == "supported":
            return result
    if len(lines) > 1 and check.by not in ("total", "gap"):
        for line in lines:
            result = _verify_position(
                check, _compute_scores(check.by, line, axis, table), axis, subject, table
            )
            if result.verdict == "supported":
                name = table.axes[1 - axis][line[0][1 - axis]]
                return CheckResult("uncertain", f"true of {name}, but not of all", result.points)
    return None


def _compute_scores(by: Measure, points: list[Point], axis: int, table: TableIndex) -> Scores:
    values = table.values
    if by == "value":
        return {point: (values[point], [point]) for point in points}
    if by in ("total", "gap"):
        groups = [
            (group, [values[p] for p in group]) for group in _group_along_axis(points, 1 - axis)
        ]
        if by == "total":
            return {group[0]: (sum(row), group) for group, row in groups}
        return {group[0]: (max(row) - min(row), group) for group, row in groups if len(row) > 1}
    scores: Scores = {}
    for line in _get_time_series(points, table):
        for earlier, later in pairwise(line) if axis == table.time_axis else [(line[0], line[-1])]:
            step = values[later] - values[earlier]
            scores[later] = ({"rise": step, "fall": -step}.get(by, abs(step)), [earlier, later])
    return scores


def _verify_position(
    check: RankCheck, scores: Scores, axis: int, subject: set[int], table: TableIndex
) -> CheckResult:
    sign = -1 if check.end == "highest" else 1
    keys = {point: round(sign * score, 9) for point, (score, _) in scores.items()}
    order = sorted(keys, key=keys.__getitem__)
    subject_points = [point for point in order if point[axis] in subject]
    if (
        not subject_points
        and check.by in ("rise", "fall")
        and (axis, subject) == (table.time_axis, {table.time_order[0]})
    ):
        return create_result(False, f"says {check.label} had a {check.by}, the chart starts there")
    if not subject_points or not 1 <= check.rank <= len(order) or len(order) < 2:
        return CheckResult("uncertain", f"the table does not rank {check.label} by {check.by}")
    actual_holder = order[check.rank - 1]
    # With ties, "second" may count items or distinct values.
    expected_keys = {keys[actual_holder], *sorted(set(keys.values()))[check.rank - 1 : check.rank]}
    matching = [
        p
        for p in subject_points
        if keys[p] in expected_keys or (check.within and keys[p] < keys[actual_holder])
    ]

    def format_score(point: Point) -> str:
        if check.by == "value":
            return table.format_cells([point])
        return (
            f"a {check.by} of {format_number(scores[point][0])} for {table.axes[axis][point[axis]]}"
        )

    rank_text = f"among the {check.rank} {check.end}" if check.within else None
    prefix = f"says {check.label} is {rank_text or format_rank(check.rank, check.end)}"
    if matching:
        return create_result(
            True, f"{prefix}, the table has {format_score(matching[0])}", scores[matching[0]][1]
        )
    return create_result(
        False,
        f"{prefix}, the table has {format_score(subject_points[0])} "
        f"and {format_score(actual_holder)}",
        scores[subject_points[0]][1] + scores[actual_holder][1],
        None if check.within else (check.label, table.axes[axis][actual_holder[axis]].rstrip("*")),
    )


def check_trend(check: TrendCheck, table: TableIndex, tolerance: float) -> CheckResult:
    """Verify a trend in each selected series. It is uncertain if the series disagree."""
    points = table.select_points(check.cells)
    if table.time_order or not (check.cells.start and check.cells.end):
        lines = _get_time_series(points, table)
    else:
        lines = _group_along_axis(points, 0)
    if check.cells.combine:
        times = _group_along_axis([point for line in lines for point in line], 1 - table.main_axis)
        series = [[combine_cells(check.cells.combine, cells, table) for cells in times]]
    else:
        series = [_get_trend_amounts(check, line, table) for line in lines]
    results = [_verify_series_trend(check, amounts, table, tolerance) for amounts in series]
    if len({result.verdict for result in results}) != 1:
        return CheckResult("uncertain", "true of only some series, and it names none")
    return results[0]


def _get_trend_amounts(check: TrendCheck, line: list[Point], table: TableIndex) -> list[Amount]:
    """Return the values of `line`. A net change needs only the endpoints to have numbers."""
    if check.direction in ("up", "down") and not check.steady:
        line = [p for p in line if p in table.values or p in (line[0], line[-1])]
    return [Amount(table.get_value(point), [point]) for point in line]


def _verify_series_trend(
    check: TrendCheck, series: Sequence[Amount], table: TableIndex, tolerance: float
) -> CheckResult:
    def create_trend_result(
        is_true: bool | None, pair: Sequence[Amount], remark: str = ""
    ) -> CheckResult:
        manner = "steadily " * check.steady + "at some point " * check.local
        values = " and ".join(format_amount(amount, table) for amount in pair)
        reason = f"says {manner}{check.direction}, the table has {values}{remark}"
        points = [point for amount in pair for point in amount.points]
        if is_true is None:
            return CheckResult("uncertain", reason, points)
        return create_result(is_true, reason, points)

    if len(series) < 2:
        if check.cells.start and check.cells.start == check.cells.end and check.direction != "flat":
            return create_result(
                False, f"says {check.direction} from {check.cells.start} to itself"
            )
        return CheckResult("uncertain", "a trend takes two points in time")
    values = [amount.value for amount in series]
    steps = [later - earlier for earlier, later in pairwise(values)]
    if check.direction in ("flat", "mixed"):
        is_flat = max(values) - min(values) <= max(tolerance, 0.05) * abs(fmean(values))
        is_true = is_flat if check.direction == "flat" else min(steps) < 0 < max(steps)
        return create_trend_result(is_true, [min(series), max(series)], " as its extremes")
    sign = 1 if check.direction == "up" else -1
    steps = [sign * step for step in steps]
    if check.local:
        return create_trend_result(max(steps) > 0, series[steps.index(max(steps)) :][:2])
    net_change, endpoints = sign * (values[-1] - values[0]), [series[0], series[-1]]
    allowed_reversal = 0.0 if check.strict else tolerance * net_change
    if net_change > 0 and check.steady and -sum(s for s in steps if s < 0) > allowed_reversal:
        return create_trend_result(False, series[steps.index(min(steps)) :][:2])
    if net_change <= 0 and not (check.cells.start or check.cells.end or check.steady):
        if sign * covariance(range(len(values)), values) > 0:
            return create_trend_result(None, endpoints, ", against the slope")
        if max(values) < 0:  # "the deficit grew"
            return create_trend_result(None, endpoints, ", all below zero")
    return create_trend_result(net_change > 0, endpoints)


def _group_along_axis(points: Sequence[Point], axis: int) -> list[list[Point]]:
    """Group `points` into lines that run along `axis`."""
    lines = defaultdict(list)
    for point in points:
        lines[point[1 - axis]].append(point)
    return list(lines.values())


def _get_time_series(points: Sequence[Point], table: TableIndex) -> list[list[Point]]:
    axis = table.time_axis
    if axis is None:
        raise CheckAborted("uncertain", "the table's labels have no order in time")
    time_indices = {position: time_index for time_index, position in enumerate(table.time_order)}
    dated_points = [point for point in points if point[axis] in time_indices]
    return _group_along_axis(
        sorted(dated_points, key=lambda point: time_indices[point[axis]]), axis
    )
