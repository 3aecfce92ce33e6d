"""Extract a number as a cell's value, and select the cell to compare it with if none has it."""

from judges.charts.checks import ArithmeticCheck, CellSelector, Check, ValueCheck
from judges.charts.parser.candidates import Extraction, NumberMention
from judges.charts.parser.disambiguation import find_supported, is_supported, select_interpretation
from judges.charts.parser.extractors.computed_checks import get_question_checks
from judges.charts.parser.extractors.derived_values import extract_implicit_result
from judges.charts.parser.extractors.implicit_arithmetic import MAX_OPERAND_COUNT
from judges.charts.parser.extractors.provenance import (
    find_unused_cell_check,
    get_source_checks,
    get_wrong_label_checks,
    trace_value,
    trace_value_in,
)
from judges.charts.parser.extractors.value_attachment import generate_possible_value_checks
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import is_topic_word
from judges.charts.parser.resolution.references import get_labels_in_scope, identifies_one_cell
from judges.charts.parser.resolution.selections import (
    create_selector_per_label,
    find_extremes,
    find_period,
    is_local_extreme,
)
from judges.charts.parser.terms import (
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.lexicon import CUES, Role, Sense


def extract_cell_value(
    number: Term, likely: list[ValueCheck], slot: Terms, list_slot: Terms, state: DiscourseState
) -> Extraction:
    """Return the candidates for a number that no operation or bound applies to.

    `likely` has its checks from `get_likely_value_checks`. `slot` is the part of `list_slot` that
    applies to it.
    """
    list_length = len(filter_by_role(list_slot, Role.NUMBER))
    if list_length == 1 and _applies_to_each_label(number, slot, state):
        return _extract_value_per_label(number, slot, state)
    possible = generate_possible_value_checks(number, slot, bool(likely), state)
    check: Check | None = find_supported([*likely, *possible], state.table)
    if check and not likely:
        check = _find_series_outlier_check(number, list_slot, state) or check
    earlier = state.find_number_mention(number.amount)
    if (
        earlier
        and earlier.operation
        and not (likely and (check or _is_lookup(number, slot, state)))
    ):
        return Extraction(
            [earlier.check, *get_source_checks(earlier.sources, slot, state)], [earlier]
        )
    if check is None:
        is_series = list_length in map(len, state.table.axes) and list_length > 3
        if (
            list_length < MAX_OPERAND_COUNT
            and not is_series
            and (result := extract_implicit_result(number, slot, state))
        ):
            return result
        if state.is_given(number) and not get_labels_in_scope(slot, state):
            return Extraction()
        check = _select_fallback_check(number, likely, slot, list_slot, state)
    if not isinstance(check, ValueCheck):
        return Extraction([check or _find_restated_result_check(number, state)])
    mention = trace_value(number, check, state)
    return Extraction(
        [check, *_get_label_and_rank_checks(number, mention, slot, list_slot, state)], [mention]
    )


def _applies_to_each_label(number: Term, slot: Terms, state: DiscourseState) -> bool:
    """Detect one value for several labels: "A and B are both 5", "5 (A and B)"."""
    labels = max(
        (get_axis_labels(slot, axis) for axis in (0, 1)),
        key=lambda terms: sum(term.sense is Sense.FULL_LABEL for term in terms),
    )
    if (
        len(labels) < 2
        or labels[0].previous_word == "between"
        or any(label.previous_word not in (",", "and") for label in labels[1:])
        or any(label.sense is not Sense.FULL_LABEL for label in labels)
        or find_period(slot, state)
    ):
        return False
    any_cell = ValueCheck(
        cells=create_selector(filter_by_role(slot, Role.LABEL)), value=number.text
    )
    return (
        has_sense(slot, Role.QUANTIFIER, Sense.EVERY)
        or has_word(slot, "both", "same", "tied")
        or bool(number.hedge)
        or is_supported(any_cell, state.table)
    )


def _extract_value_per_label(number: Term, slot: Terms, state: DiscourseState) -> Extraction:
    checks = [
        ValueCheck(cells=cells, value=number.text) for cells in create_selector_per_label(slot)
    ]
    label_checks: list[Check] = []
    for check in checks if not number.hedge else ():
        labels = [t for t in filter_by_role(slot, Role.LABEL) if t.text in check.cells.labels]
        label_checks += get_wrong_label_checks(number, labels, state)
    return Extraction([*checks, *label_checks], [trace_value(number, checks[0], state)])


def _is_lookup(number: Term, slot: Terms, state: DiscourseState) -> bool:
    """Detect a plain statement of one cell's value: "the value for A is 5"."""
    return (
        number.previous_word in ("is", "shows")
        and not has_role(state.sentence, Role.OPERATION, Role.TREND)
        and identifies_one_cell(slot, state)
    )


def _get_label_and_rank_checks(
    number: Term, mention: NumberMention, slot: Terms, list_slot: Terms, state: DiscourseState
) -> list[Check]:
    """Return checks that an unhedged value was copied from the cell that `slot` describes."""
    if number.hedge:
        return []
    if not mention.points:
        return get_wrong_label_checks(number, get_labels_in_scope(slot, state), state)
    extremes = find_extremes(slot)
    is_ranked = (
        len(extremes) == 1
        and len(find_extremes(list_slot)) == len(filter_by_role(list_slot, Role.NUMBER))
        and not extremes[0].within
        and not is_local_extreme(extremes[0], state)
        and not has_word(slot, "are", "were")
        and not has_role(slot, Role.RANK, Role.NEGATION)
    )
    return get_source_checks([mention], slot, state) if is_ranked else []


def _find_series_outlier_check(
    number: Term, list_slot: Terms, state: DiscourseState
) -> ValueCheck | None:
    """If the other listed numbers are a series less one cell, check `number` against that cell."""
    others = [other for other in filter_by_role(list_slot, Role.NUMBER) if other is not number]
    if len(others) + 1 != len(state.table.axes[0]) or not 2 < len(others) < MAX_OPERAND_COUNT:
        return None
    mentions = [trace_value_in(other, CellSelector(), state) for other in others]
    if not all(mention.points for mention in mentions):
        return None
    check = find_unused_cell_check(number, mentions, state)
    return check if check and len(check.cells.labels) == 2 else None


def _select_fallback_check(
    number: Term, likely: list[ValueCheck], slot: Terms, list_slot: Terms, state: DiscourseState
) -> Check | None:
    """Select the check for a number that no interpretation matches exactly."""
    others = [other for other in filter_by_role(list_slot, Role.NUMBER) if other is not number]
    shares_labels = len(filter_by_role(slot, Role.LABEL)) == len(
        filter_by_role(list_slot, Role.LABEL)
    )
    if 0 < len(others) < MAX_OPERAND_COUNT and shares_labels:
        cells = likely[0].cells if likely else CellSelector()
        mentions = [trace_value_in(other, cells, state) for other in others]
        if check := find_unused_cell_check(number, mentions, state):
            return check
    if check := select_interpretation(state.table, likely):
        return check if check.cells.pick else _narrow_to_focus(check, slot, state)
    if earlier := state.find_number_mention(number.amount):
        return earlier.check
    any_cell = _narrow_to_focus(ValueCheck(cells=CellSelector(), value=number.text), slot, state)
    if _is_unlabelled_value(number, slot, list_slot, state):
        return any_cell
    subject = [t.word for t in slot if t.end <= number.start and not is_topic_word(t, state)]
    if [word for word in subject if word not in ("the", "for")][-2:] == ["value", "is"]:
        answers: list[Check] = [*get_question_checks(number, state)]
        has_computed = any(mention.operation for mention in state.number_mentions)
        if not has_computed and (answers or not has_role(state.question, Role.OPERATION)):
            return select_interpretation(state.table, [*answers, any_cell])
    return None


def _is_unlabelled_value(
    number: Term, slot: Terms, list_slot: Terms, state: DiscourseState
) -> bool:
    """Return whether a number with no label is presented as some cell's value."""
    has_others = len(filter_by_role(list_slot, Role.NUMBER)) > 1
    if has_others and has_role(list_slot, Role.OPERATION):
        return False  # "dividing by 4 gives 28 and 3"
    is_level = number.previous_word in ("from", "to") and has_role(slot, Role.TREND)
    if not is_level and number.previous_word not in CUES["before_bare_value"]:
        return False
    is_listed = (
        has_others
        or any(noun.word.endswith("s") for noun in filter_by_role(slot, Role.COUNTED))
        or has_role(slot, Role.COLOR)
        or number.previous_word == "("
    )
    may_be_result = state.number_mentions or has_role(
        state.question, Role.OPERATION, Role.COMPARATIVE, Role.QUANTIFIER
    )
    return is_listed or not may_be_result


def _narrow_to_focus(check: ValueCheck, slot: Terms, state: DiscourseState) -> ValueCheck:
    """Restrict `check` to the labels in focus, on each axis that `slot` leaves unconstrained."""
    if not state.is_copying:
        return check
    named_axes = {t.axis for t in filter_by_role(get_labels_in_scope(slot, state), Role.LABEL)}
    if check.value in (t.text for t in slot if t.previous_word == "from"):
        named_axes.add(state.table.main_axis)  # "from 5 to 9 in 2020" gives no time for the 5
    focus = [
        label.text
        for axis in (0, 1)
        if axis not in named_axes
        for label in get_axis_labels(state.sentence, axis) or state.focus[axis]
    ]
    labels = tuple(dict.fromkeys([*check.cells.labels, *focus]))
    return ValueCheck(cells=check.cells.replace(labels=labels), value=check.value)


def _find_restated_result_check(number: Term, state: DiscourseState) -> Check | None:
    """Directly after a calculation, interpret "the number is 27" as its result."""
    last = state.number_mentions[-1].check if state.number_mentions else None
    if isinstance(last, ArithmeticCheck) and number.previous_word in ("is", "was", "="):
        return ArithmeticCheck(expression=last.expression, value=number.text)
    return None
