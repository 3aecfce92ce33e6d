"""Attach a number to the cells whose value it may be."""

from collections.abc import Iterator

from judges.charts.checks import ValueCheck
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.references import get_labels_in_scope, identifies_one_cell
from judges.charts.parser.resolution.selections import (
    MAX_SERIES_TRIED,
    create_period_selector,
    find_extremes,
    find_period,
    is_local_extreme,
)
from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    COPULAS,
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    get_free_axes,
    get_next_term,
    get_terms_after,
    get_terms_before,
    has_role,
    has_sense,
    is_ambiguous_label,
)
from judges.charts.text.lexicon import Role, Sense

_NEUTRAL_ROLES = (
    Role.FILLER,
    Role.COUNTED,
    Role.LINK,
    Role.SIGN,
    Role.HEDGE,
    Role.NUMBER,
    Role.UNIT,
)


def narrow_slot(number: Term, list_slot: Terms, clause: Terms, state: DiscourseState) -> Terms:
    """Return the terms of `list_slot` that apply to `number`: A and 5 in "A and B are 5 and 6"."""
    numbers = filter_by_role(list_slot, Role.NUMBER)
    if len(numbers) == 1:
        noun = get_next_term(number, list_slot)  # "the coal and wind industry has 37 wind plants"
        if noun.sense is not Sense.FULL_LABEL or has_role(
            list_slot, Role.OPERATION, *COMPARISON_ROLES
        ):
            return list_slot
        return [t for t in list_slot if t is noun or not t.labels or t.axis != noun.axis]
    index = numbers.index(number)
    superlatives = [extreme.term for extreme in find_extremes(list_slot)]
    parallel_lists = [
        items
        for items in (get_axis_labels(list_slot, 0), get_axis_labels(list_slot, 1), superlatives)
        if len(items) == len(numbers)
    ]
    excluded = {t for items in [numbers, *parallel_lists] for t in items if t is not items[index]}
    excluded_labels = {term.labels for term in excluded if term.labels}
    slot = [t for t in list_slot if t not in excluded and t.labels not in excluded_labels]
    if not parallel_lists and has_sense(clause, Role.LINK, Sense.RESPECTIVELY):
        for axis in (0, 1):
            labels = get_axis_labels(state.sentence, axis) or state.focus[axis]
            if len(labels) == len(numbers):
                return [*slot, labels[index]]
    return slot


def get_likely_value_checks(
    number: Term, slot: Terms, is_listed: bool, state: DiscourseState
) -> list[ValueCheck]:
    """Return checks that `number` is the value of the cells that `slot` selects, if any."""
    table = state.table
    labels, extremes = _get_number_labels(number, slot, state), find_extremes(slot)
    if is_listed and table.is_one_dimensional:  # "their values are 5 and 6" implies no one label
        labels = [label for label in labels if label in slot]
    period = create_period_selector(slot, state) if is_listed or extremes else None
    if period:
        labels = [label for label in labels if label not in find_period(slot, state)]
        selectors = [period]
    else:
        selectors = [create_selector(labels)] if labels else []
    free_axes = get_free_axes(labels, table)
    has_trailing_label = not period and any(label.start > number.start for label in labels)
    if (
        len(extremes) == 1
        and free_axes
        and not has_trailing_label
        and not has_role(labels, Role.YEAR, Role.NAME)
        and not has_sense(slot, Role.RANK, Sense.APPROXIMATE)
        and not is_local_extreme(extremes[0], state)
    ):
        overall = extremes[0].create_selector(labels)
        if period:
            overall = overall.replace(start=period.start, end=period.end)
        series_names = table.axes[1][:MAX_SERIES_TRIED] if len(free_axes) == 2 else ()
        per_series = [overall.replace(labels=(*overall.labels, name)) for name in series_names]
        selectors = [overall, *per_series, *selectors]
    return [ValueCheck(cells=cells, value=number.text) for cells in selectors]


def generate_possible_value_checks(
    number: Term, slot: Terms, has_likely_check: bool, state: DiscourseState
) -> Iterator[ValueCheck]:
    """Yield less likely interpretations: a negative value, a sum, or a wider selection."""
    cells = create_selector(
        t for t in _get_number_labels(number, slot, state) if not is_ambiguous_label(t)
    )
    if has_sense(state.sentence, Role.TREND, Sense.DOWN) or has_sense(
        state.sentence, Role.UNIT, Sense.LOSS
    ):
        yield ValueCheck(cells=cells, value=f"-{number.text}")
    if has_sense(slot, Role.LABEL, Sense.PARTIAL_LABEL):  # "agree" for "Strongly/Somewhat agree"
        total = create_selector(get_labels_in_scope(slot, state)).replace(combine="sum")
        yield ValueCheck(cells=total, value=number.text)
    if not has_likely_check or any(map(is_ambiguous_label, slot)) or find_extremes(slot):
        yield ValueCheck(cells=cells, value=number.text)


def _get_number_labels(number: Term, slot: Terms, state: DiscourseState) -> list[Term]:
    """Return the labels in scope, except those that clearly do not belong to `number`."""
    labels = get_labels_in_scope(slot, state) or _get_question_cell_labels(slot, state)
    if number.previous_word.endswith("from"):  # "in 2019 it rose from 5" is the value before 2019
        times = get_terms_before(number, get_axis_labels(labels, state.table.time_axis))
        labels = [t for t in labels if t not in times or t.previous_word in ("from", "between")]
        ends = [
            n
            for n in get_terms_after(number, state.sentence)
            if n.number and n.previous_word == "to"
        ]
        times = get_axis_labels(labels, state.table.time_axis)  # "from 5 to 9 in 2020"
        return [t for t in labels if times != [t] or not ends or t.start < ends[0].start]
    before = get_terms_before(number, slot, Role.SIGN, Role.HEDGE)
    if number.previous_word in ("with", "at"):
        before = before[:-1]
    elif number.previous_word != "(":
        return labels
    if has_sense(before[-1:], Role.LABEL, Sense.FULL_LABEL) and before[-1].previous_word in COPULAS:
        subject = before[-1]  # "of A and B, it is B (5)"
        return [t for t in labels if t is subject or not t.labels or t.axis != subject.axis]
    return labels


def _get_question_cell_labels(slot: Terms, state: DiscourseState) -> list[Term]:
    """For a first statement such as "the bar shows 5", return the cell that the question names."""
    labels = filter_by_role(state.question, Role.LABEL)
    refers_to_question = (
        not state.number_mentions
        and len(filter_by_role(state.sentence, Role.NUMBER, Role.LABEL)) == 1
        and all(
            t.role in _NEUTRAL_ROLES or (t.role is Role.WORD and state.is_given(t)) for t in slot
        )
        and all(
            t.role in (*_NEUTRAL_ROLES, Role.WORD, Role.NAME, Role.LABEL) for t in state.question
        )
        and not any(map(is_ambiguous_label, labels))
        and identifies_one_cell(labels, state)
    )
    return labels if refers_to_question else []
