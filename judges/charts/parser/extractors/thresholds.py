"""Extract thresholds and ranges: "above 40", "between 20 and 30"."""

from judges.charts.checks import ArithmeticCheck, Bound, CellSelector, CountCheck, ValueCheck
from judges.charts.parser.candidates import Alternatives, Candidate
from judges.charts.parser.disambiguation import is_supported
from judges.charts.parser.resolution.bounds import (
    INCLUSIVE_SENSES,
    OPPOSITE_BOUNDS,
    get_number_bound,
)
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.references import get_labels_in_scope
from judges.charts.parser.resolution.selections import (
    Extreme,
    create_period_selector,
    create_selector_per_label,
    find_extremes,
    find_open_period,
)
from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    EXTREME_ROLES,
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    get_terms_after,
    get_unique_texts,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.verification.table_index import TableIndex

_ROLES_BLOCKING_MEMBERSHIP = (
    Role.OPERATION,
    Role.TREND,
    Role.ASIDE,
    Role.COLOR,
    Role.NEGATION,
    Role.MULTIPLE,
    *EXTREME_ROLES,
)


def extract_threshold(
    number: Term, bound: Bound, slot: Terms, clause: Terms, state: DiscourseState
) -> list[Candidate]:
    """Return the candidates for a `number` that has a `bound`, as in "A and B are above 40"."""
    scope = get_labels_in_scope(slot, state)
    if compared := _find_compared_cell(number, slot, state):
        return [compared]
    earlier = state.get_preceding_terms(number)
    values = [
        n for n in filter_by_role(earlier, Role.NUMBER) if get_number_bound(n, earlier) == "equal"
    ]
    after_value = [term for term in earlier if values and term.start > values[-1].start]
    is_conjoined = has_word(after_value, "and")
    if (
        values
        and (not is_conjoined or has_sense(earlier, Role.LINK, Sense.RELATIVE))
        and all(label.depth for label in filter_by_role(after_value, Role.LABEL))
        and (comparison := _compare_with_stated_value(values[-1], bound, number, slot, clause))
    ):
        return comparison
    if clause[-1].word == ":":
        return []
    if persistent := _extract_persistent_bound(number, bound, slot, state):
        return persistent
    if has_role(slot, Role.NEGATION) and has_sense(state.sentence, Role.MANNER, Sense.PARTIAL):
        return [None]  # "it did not reach 5 until 2019"
    if has_word(slot, "never") and number.previous_word not in CUES["reaching"]:
        cells, violation = create_selector(scope), OPPOSITE_BOUNDS[bound]
        return [CountCheck(count=0, cells=cells, bound=violation, threshold=number.text)]
    subjects = scope or filter_by_role(clause, Role.LABEL)
    if not subjects and not has_sense(slot, Role.QUANTIFIER, Sense.SOME):
        subjects = [
            label
            for label in filter_by_role(earlier, Role.LABEL)
            if not is_conjoined or label.axis != state.table.time_axis
        ]
        if not subjects and has_role(slot, Role.PRONOUN):
            subjects = filter_by_role(state.previous_sentence, Role.LABEL)
    if not subjects and has_role(slot, Role.TREND) and state.table.is_one_dimensional:
        return [ValueCheck(cells=CellSelector(), value=number.text, bound=bound)]  # "rose above 5"
    candidates = _bound_subjects(subjects, bound, number, slot, state.table) or [None]
    return candidates + _extract_first_crossing(number, bound, subjects, clause, state.table)


def _extract_first_crossing(
    number: Term, bound: Bound, subjects: Terms, clause: Terms, table: TableIndex
) -> list[Candidate]:
    """For "fell below 5 for the first time in 2019", return the check of the earlier times."""
    if not any((term.previous_word, term.word) == ("first", "time") for term in clause):
        return []
    times = get_axis_labels(subjects, table.time_axis)
    series = get_axis_labels(subjects, 1 - table.main_axis)
    if (
        len(times) != 1
        or has_word(clause, "since", "years")
        or not (series or table.is_one_dimensional)
    ):
        return [None]
    first_index = min(table.get_time_index([label]) for label in times[0].labels)
    if first_index < 1:
        return [None]
    cells = create_selector(series).replace(end=table.get_time_label(first_index - 1))
    return [CountCheck(count=0, cells=cells, bound=bound, threshold=number.text)]


def _extract_persistent_bound(
    number: Term, bound: Bound, slot: Terms, state: DiscourseState
) -> list[Candidate]:
    """Return the candidates for "stayed below 5 since 2015", which is about every time."""
    table = state.table
    period = find_open_period(slot, state)
    is_persistent = has_word(slot, *CUES["throughout"], "consistently", "every year") or (
        period and has_word(slot, "been", "every", "each", "all")
    )
    if (
        not table.time_order
        or not is_persistent
        or has_role(slot, Role.NEGATION, Role.OPERATION, Role.YEAR)
    ):
        return []
    if not period and (
        get_axis_labels(state.sentence, table.time_axis)
        or has_sense(state.sentence, Role.MANNER, Sense.PARTIAL)
        or has_word(slot, "remains")
    ):
        return []
    series = get_axis_labels(get_labels_in_scope(slot, state), 1 - table.main_axis)
    if not series and not table.is_one_dimensional:
        return []
    cells = (period or CellSelector()).replace(labels=get_unique_texts(series))
    if has_sense(slot, Role.BOUND, *INCLUSIVE_SENSES) or has_role(slot, Role.POSTFIX_BOUND):
        return [
            CountCheck(count=0, cells=cells, bound=OPPOSITE_BOUNDS[bound], threshold=number.text)
        ]
    return [ValueCheck(cells=cells, value=number.text, bound=bound, every=True)]


def extract_list_members(heading: Terms, items: Terms) -> list[Candidate]:
    """Return a threshold check for each label listed after "the countries above 30 are:"."""
    numbers, labels = filter_by_role(heading, Role.NUMBER), filter_by_role(items, Role.LABEL)
    if (
        not numbers
        or not labels
        or has_role([*heading, *items], *_ROLES_BLOCKING_MEMBERSHIP)
        or has_role(items, *COMPARISON_ROLES)
        or len(filter_by_role(heading, *COMPARISON_ROLES)) != 1
        or (bound := get_number_bound(numbers[-1], heading)) not in ("above", "below")
    ):
        return []
    is_inclusive = has_sense(heading, Role.BOUND, *INCLUSIVE_SENSES)
    return [
        _allow_equality(ValueCheck(cells=cells, value=numbers[-1].text, bound=bound), is_inclusive)
        for cells in create_selector_per_label([*labels, *filter_by_role(heading, Role.LABEL)])
    ]


def extract_range(slot: Terms, state: DiscourseState) -> list[Candidate]:
    """Return the candidates for "between 20 and 30" or "ranging from 20 to 30", or [] for none."""
    if _describes_axis(slot, state):
        return [None]  # the range of an axis is not in the table
    numbers = filter_by_role(slot, Role.NUMBER)
    if (
        len(numbers) != 2
        or numbers[1].previous_word not in ("to", "and", "-")
        or any(n.calculation for n in numbers)
    ):
        return []
    is_extent = has_word(slot, *CUES["ranging"])
    is_interval = numbers[0].previous_word == "between" or numbers[1].previous_word == "-"
    if not is_extent and (not is_interval or has_role(slot, Role.OPERATION)):
        return []
    low, high = sorted(numbers, key=lambda term: term.number.value if term.number else 0)
    if (
        has_role(state.sentence, Role.AXIS)
        or (has_sense(slot, Role.QUANTIFIER, Sense.SOME) and not has_role(slot, Role.LABEL))
        or find_extremes(slot)  # "most range from ..."
        or has_sense(state.sentence, Role.OPERATION, Sense.OTHER)
        or (is_extent and _may_be_axis_limits(low, high, state.table))
    ):
        return [None]
    if is_extent and not get_axis_labels(slot, 0):
        series = get_axis_labels(slot, 1)
        return [
            ValueCheck(cells=extreme.create_selector(series), value=extreme.term.text)
            for extreme in (Extreme(low, "lowest"), Extreme(high, "highest"))
        ]
    if has_word(slot, *CUES["throughout"]) and not has_sense(
        state.sentence, Role.MANNER, Sense.PARTIAL
    ):
        cells = create_period_selector(slot, state) or create_selector(
            get_labels_in_scope(slot, state)
        )
        return [
            _create_range_limit(cells.replace(pick="lowest"), "above", low),
            _create_range_limit(cells.replace(pick="highest"), "below", high),
        ]
    selectors = create_selector_per_label(slot)
    if not selectors or get_axis_labels(slot, state.table.time_axis):
        return [None]
    return [
        limit
        for cells in selectors
        for limit in (
            _create_range_limit(cells, "above", low),
            _create_range_limit(cells, "below", high),
        )
    ]


def _find_compared_cell(number: Term, slot: Terms, state: DiscourseState) -> ValueCheck | None:
    """Return the check of a cell's value in a comparison: "behind the 58% in 2019".

    After "above" or "below", the number may be a threshold, unless the cell has it.
    """
    adjacent = [t for t in slot if t.end + 1 == number.start or t.start == number.end + 1]
    if not has_word(adjacent[:1], "the") or not has_role(slot, Role.LABEL):
        return None
    if number.previous_word in ("behind", "ahead of"):
        return ValueCheck(
            cells=create_selector(get_labels_in_scope(slot, state)), value=number.text
        )
    labels = filter_by_role(get_terms_after(number, slot), Role.LABEL)
    check = ValueCheck(cells=create_selector(labels), value=number.text)
    return check if labels and is_supported(check, state.table) else None


def _compare_with_stated_value(
    value: Term, bound: Bound, threshold: Term, slot: Terms, clause: Terms
) -> list[Candidate]:
    """Return the checks for "A is 45, which is above 40", or [] if `slot` has another subject."""
    labels = filter_by_role(slot, Role.LABEL)
    threshold_labels = [label for label in labels if label.depth and label.start > threshold.start]
    if (
        labels
        and not threshold_labels
        and threshold.previous_word != "than"
        and not has_sense(slot, Role.LINK, Sense.RELATIVE)
    ):
        return []
    is_inclusive = has_role(clause, Role.NEGATION) or has_sense(
        clause, Role.BOUND, *INCLUSIVE_SENSES
    )
    if is_inclusive and value.text == threshold.text:
        bound = "equal"
    comparison = ArithmeticCheck(expression=value.text, bound=bound, value=threshold.text)
    if len(threshold_labels) != 1:
        return [comparison]
    return [comparison, ValueCheck(cells=create_selector(threshold_labels), value=threshold.text)]


def _bound_subjects(
    subjects: Terms, bound: Bound, threshold: Term, slot: Terms, table: TableIndex
) -> list[Candidate]:
    """Return the candidates for each of `subjects` being `bound` relative to `threshold`."""
    categories = get_axis_labels(subjects, 0)
    if len(categories) > 1 and any(term.word.startswith("account") for term in slot):
        total = create_selector(subjects).replace(combine="sum")
        return [ValueCheck(cells=total, value=threshold.text, bound=bound)]
    is_negated = has_role(slot, Role.NEGATION)
    is_inclusive = (
        is_negated
        or has_sense(slot, Role.BOUND, *INCLUSIVE_SENSES)
        or has_role(slot, Role.POSTFIX_BOUND)
        or (bound == "below" and threshold.text in ("0.01", "0.1"))  # tables print "<0.01" as 0.01
    )
    every = has_sense(slot, Role.QUANTIFIER, Sense.EVERY) and not categories
    candidates: list[Candidate] = []
    for cells in _create_subject_selectors(subjects, slot):
        check = ValueCheck(cells=cells, value=threshold.text, bound=bound, every=every)
        if is_negated and is_supported(check, table):  # a negation must be true of every cell
            candidates.append(Alternatives(possible=[check.replace(every=True)]))
        else:
            candidates.append(_allow_equality(check, is_inclusive))
    return candidates


def _create_subject_selectors(labels: Terms, slot: Terms) -> list[CellSelector]:
    if has_role(labels, Role.YEAR, Role.NAME):
        return [create_selector(labels)]
    if selectors := create_selector_per_label(labels):
        return selectors
    if extremes := find_extremes(slot):
        return [extremes[0].create_selector(())]
    return [CellSelector()] if has_sense(slot, Role.QUANTIFIER, Sense.EVERY) else []


def _allow_equality(check: ValueCheck, is_inclusive: bool) -> Candidate:
    equality = ValueCheck(cells=check.cells, value=check.value)
    return Alternatives([check], [equality]) if is_inclusive else check


def _create_range_limit(cells: CellSelector, bound: Bound, limit: Term) -> Alternatives:
    """Accept cells that are within `limit`, or otherwise equal to it up to the tolerance."""
    check = ValueCheck(cells=cells, value=limit.text)
    return Alternatives([check], [check.replace(bound=bound)])


def _describes_axis(slot: Terms, state: DiscourseState) -> bool:
    mentions_axis = has_role(slot, Role.AXIS) or (
        has_role(state.sentence, Role.AXIS) and not state.question
    )
    mentions_range = any(term.word.startswith("rang") for term in state.sentence)
    return (
        mentions_axis
        and (mentions_range or not has_role(slot, Role.LABEL))
        and not find_extremes(slot)
    )


def _may_be_axis_limits(low: Term, high: Term, table: TableIndex) -> bool:
    """Detect round limits just outside all values, as in "the range is 0 to 80"."""
    values = table.values.values() or [0.0]
    start, end = (term.number.digits if term.number else 0 for term in (low, high))
    is_round = start % 5 == 0 and (end % 5 == 0 or len(f"{end:g}".strip("0.")) == 1)
    return is_round and start < min(values) and max(values) <= end <= 2 * max(values)
