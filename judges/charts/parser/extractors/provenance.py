"""Trace numbers to the cells they were copied from, and check their description against those.

In "the gap between the highest and the lowest in 2019 is 9 - 4", 9 must be the highest, 4 the
lowest, and both of 2019. These are label and rank checks, so no tolerance applies.
"""

from collections.abc import Iterator, Sequence

from judges.charts.checks import CellSelector, Check, LabelCheck, RankCheck, ValueCheck
from judges.charts.parser.candidates import NumberMention
from judges.charts.parser.disambiguation import find_supported, get_cited_points, is_supported
from judges.charts.parser.resolution.bounds import get_number_bound
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.rank_subjects import generate_ranking_pools
from judges.charts.parser.resolution.selections import (
    Extreme,
    create_period_selector,
    find_extremes,
    find_period,
    get_ranked_measure,
)
from judges.charts.parser.terms import (
    COPULAS,
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_axis_labels,
    has_role,
    has_sense,
    is_under_label,
)
from judges.charts.text.lexicon import Role, Sense
from judges.charts.verification.results import Point
from judges.charts.verification.table_index import TableIndex

MAX_SOURCE_POINTS = 8

_MAX_RANKED_SOURCES = 20

_Sources = Sequence[NumberMention]


def trace_value(number: Term, check: Check | None, state: DiscourseState) -> NumberMention:
    """Create the mention of `number`, with the cells of `check` that it may be copied from."""
    table = state.table
    points: Sequence[Point] = ()
    if isinstance(check, ValueCheck) and is_supported(check, table):
        selected = set(table.select_points(check.cells))
        printed = table.find_cells_by_value(number.amount.digits)
        points = [point for point in printed if point in selected] or get_cited_points(check, table)
    return NumberMention(number.text, number.amount, check, points[:MAX_SOURCE_POINTS])


def trace_value_in(number: Term, cells: CellSelector, state: DiscourseState) -> NumberMention:
    """Create the mention of `number` as the value of one of `cells`."""
    return trace_value(number, ValueCheck(cells=cells, value=number.text), state)


def get_source_checks(sources: _Sources, phrase: Terms, state: DiscourseState) -> list[Check]:
    """Return the checks of how `phrase` describes `sources`: their ranks, and any mismatches."""
    if not state.is_copying or not sources or not all(source.points for source in sources):
        return []
    return [
        *_find_label_mismatches(sources, phrase, state),
        *_generate_rank_checks(sources, phrase, state),
        *_get_threshold_checks(sources, phrase, state.table),
    ]


def get_wrong_label_checks(number: Term, scope: Terms, state: DiscourseState) -> list[Check]:
    """Return label checks for a value that was copied from another label's cell, however close.

    Two digits may match by chance, so such a value counts only if the other label is under
    discussion or the response copies other values too.
    """
    if not state.is_copying:
        return []
    digits, labels = number.amount.digits, filter_by_role(scope, Role.LABEL)
    significant_digits = len(f"{abs(digits):f}".replace(".", "").strip("0"))
    is_distinctive = (
        significant_digits >= 3
        or (state.copied_count > 1 and digits % 5 != 0)
        or state.table.has_distinct_measures  # such values are not estimated from an axis
    )
    discussed = {label for mention in state.label_mentions for label in mention.labels}
    checks: list[Check] = []
    for label in labels:
        points = [
            point
            for point in state.table.find_cells_by_value(digits)
            if all(is_under_label(point, other) for other in labels if other.axis != label.axis)
        ]
        is_swapped = label.labels.isdisjoint(discussed) and any(
            (label.axis, point[label.axis]) in discussed for point in points
        )
        if (
            points
            and len(get_axis_labels(scope, label.axis)) == 1
            and (is_distinctive or is_swapped)
        ):
            checks.append(LabelCheck(label=label.text, value=number.text))
    return checks


def extract_ranked_values(slot: Terms, state: DiscourseState) -> list[Check]:
    """Return the rank checks for "the highest values are 9 and 8", once its numbers are traced."""
    numbers, extremes = filter_by_role(slot, Role.NUMBER), find_extremes(slot)
    if (
        len(numbers) < 2
        or len(extremes) != 1
        or has_role(slot, Role.OPERATION, Role.RANK, Role.BOUND)
    ):
        return []
    sources = state.number_mentions[-len(numbers) :]
    if [source.text for source in sources] != [number.text for number in numbers]:
        return []
    if not state.is_copying or get_axis_labels(slot, 0) or len(get_axis_labels(slot, 1)) > 1:
        return []
    extreme = extremes[0]._replace(rank=max(len(numbers), extremes[0].rank), within=True)
    return [_select_rank_check(source, extreme, slot, state) for source in sources if source.points]


def find_unused_cell_check(
    number: Term, others: _Sources, state: DiscourseState
) -> ValueCheck | None:
    """If `others` are from one row or column, check `number` against the rest of its cells."""
    table = state.table
    traced = [other for other in others if other.points]
    if not state.is_copying or not traced:
        return None
    for axis in (0, 1):
        lines = _get_shared_indices(traced, 1 - axis)
        if len(lines) != 1 or len(table.axes[axis]) == 1:
            continue
        (line,) = lines
        used: set[int] = set()
        for source in traced:
            indices = [
                p[axis] for p in source.points if p[1 - axis] == line and p[axis] not in used
            ]
            used.update(indices[:1])
        unused = [label for index, label in enumerate(table.axes[axis]) if index not in used]
        if 0 < len(unused) <= MAX_SOURCE_POINTS and (
            len(traced) > 1 or len(table.axes[1 - axis]) == 1
        ):
            labels = (*unused, *table.get_distinguishing_label(1 - axis, line))
            return ValueCheck(cells=CellSelector(labels=labels), value=number.text)
    return None


def _get_shared_indices(sources: _Sources, axis: int) -> set[int]:
    """Return the indices on `axis` at which every source has a cell."""
    return set.intersection(*({point[axis] for point in source.points} for source in sources))


def _get_threshold_checks(sources: _Sources, phrase: Terms, table: TableIndex) -> list[ValueCheck]:
    """For "the sum of those below 40 is 75", return checks that the sources are below 40."""
    numbers = filter_by_role(phrase, Role.NUMBER)
    if (
        len(numbers) != 2
        or numbers[1].previous_word not in COPULAS
        or not has_sense(phrase, Role.OPERATION, Sense.SUM, Sense.MEAN)
        or has_role(phrase, Role.LABEL, *EXTREME_ROLES)
        or (bound := get_number_bound(numbers[0], phrase)) not in ("above", "below")
    ):
        return []
    selectors = [table.create_point_selector(source.points[0]) for source in sources]
    return [ValueCheck(cells=cells, value=numbers[0].text, bound=bound) for cells in selectors]


def _find_label_mismatches(
    sources: _Sources, phrase: Terms, state: DiscourseState
) -> Iterator[Check]:
    def has_label(source: NumberMention, label: Term) -> bool:
        return any(is_under_label(point, label) for point in source.points)

    period, has_extreme = find_period(phrase, state), bool(find_extremes(phrase))
    if len(sources) > 2 and not has_extreme and (cells := create_period_selector(phrase, state)):
        axis = state.table.main_axis
        for source in sources:
            if not any(state.table.is_in_period(point[axis], cells) for point in source.points):
                yield LabelCheck(label=period[1].text, value=source.text)
                return
    labels = [t for t in filter_by_role(phrase, Role.LABEL) if t.sense is Sense.FULL_LABEL]
    for label in labels:
        if any(has_label(source, label) for source in sources):
            continue
        if label in period and has_extreme:
            continue  # the period only limits the search for the extremes
        same_axis = get_axis_labels(labels, label.axis)
        unmatched = [s for s in sources if not any(has_label(s, other) for other in same_axis)]
        if unmatched:
            yield LabelCheck(label=label.text, value=unmatched[0].text)


def _generate_rank_checks(
    sources: _Sources, phrase: Terms, state: DiscourseState
) -> Iterator[Check]:
    extremes = find_extremes(phrase)
    if any(get_ranked_measure(extreme, phrase, state) != "value" for extreme in extremes):
        return
    expected = [
        extreme
        for extreme in extremes
        for _ in range(min(extreme.rank, _MAX_RANKED_SOURCES) if extreme.within else 1)
    ]
    if len(expected) > len(sources):
        return
    # Values that are all from one series are ranked within it, and not within their categories.
    is_one_series = _get_shared_indices(sources, 1) and not _get_shared_indices(sources, 0)
    axes = (0,) if is_one_series and not get_axis_labels(phrase, 0) else ()
    unmatched_sources, unmatched_extremes = list(sources), []
    for extreme in expected:
        for source in unmatched_sources:
            check = _select_rank_check(source, extreme, phrase, state, axes)
            if is_supported(check, state.table):
                yield check
                unmatched_sources.remove(source)
                break
        else:
            unmatched_extremes.append(extreme)
    for extreme, source in zip(unmatched_extremes, unmatched_sources, strict=False):
        yield _select_rank_check(source, extreme, phrase, state, axes)


def _select_rank_check(
    source: NumberMention,
    extreme: Extreme,
    phrase: Terms,
    state: DiscourseState,
    axes: Sequence[int] = (),
) -> RankCheck:
    """Select a check that `source` is `extreme` in its series, or in its category if named."""
    table = state.table
    named = [t for t in (*filter_by_role(phrase, Role.LABEL), *state.label_mentions) if not t.depth]
    has_category = any(not label.depth for label in get_axis_labels(phrase, 0))
    checks = []
    for axis in axes or ((1, 0) if has_category and not get_axis_labels(phrase, 1) else (0, 1)):
        for point in source.points if len(table.axes[axis]) > 1 else ():
            scope = table.get_distinguishing_label(1 - axis, point[1 - axis])
            if axis == 0 or not scope or any((0, point[0]) in label.labels for label in named):
                checks += [
                    extreme.create_rank_check(table.axes[axis][point[axis]], among)
                    for among in generate_ranking_pools(
                        scope, (axis, point[axis]), extreme, phrase, state
                    )
                ]
    if not checks:
        return extreme.create_rank_check(table.format_point(source.points[0]))
    return find_supported(checks, table) or checks[0]
