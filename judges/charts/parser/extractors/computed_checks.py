"""Generate the computed checks that a phrase may mean: "the gap between A and B in 2019"."""

from collections.abc import Iterator, Sequence

from judges.charts.checks import Bound, CellSelector, ComputedCheck, Measure
from judges.charts.parser.resolution.bounds import get_number_bound
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import find_operations, get_check_kind
from judges.charts.parser.resolution.references import get_labels_in_scope
from judges.charts.parser.resolution.selections import (
    Extreme,
    find_extremes,
    find_operand_selectors,
    find_period,
    get_ranked_measure,
)
from judges.charts.parser.terms import (
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_axis_labels,
    get_unique_texts,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.verification.numeric import BINARY_OPERATIONS
from judges.charts.verification.ranking_and_trend import find_extreme_cells
from judges.charts.verification.table_index import TableIndex

_Operands = tuple[CellSelector, ...]


def generate_computed_checks(
    number: Term,
    operations: Sequence[Sense],
    phrase: Terms,
    state: DiscourseState,
    bound: Bound = "equal",
) -> Iterator[ComputedCheck]:
    """Yield a check of `number` for each operation on each interpretation of `phrase`."""
    for operands in _find_operands(phrase, state) if phrase else ():
        if len(operands) == 1 and operands[0].pick and not operands[0].within:
            continue  # a single cell
        for operation in operations:
            is_ratio_of_period = operation is Sense.RATIO and operands[0].start
            if operation is not Sense.OTHER and not is_ratio_of_period:
                kind = get_check_kind(operation)
                yield ComputedCheck(kind=kind, operands=operands, value=number.text, bound=bound)


def get_full_period_checks(
    number: Term, operations: Sequence[Sense], phrase: Terms, table: TableIndex
) -> list[ComputedCheck]:
    """Interpret "coal fell by 340", which names no time, as from the first time to the last."""
    if (
        table.time_axis is None
        or get_axis_labels(phrase, table.time_axis)
        or not has_role(phrase, Role.TREND)
    ):
        return []
    series = get_unique_texts(filter_by_role(phrase, Role.LABEL))
    endpoints = tuple(CellSelector(labels=(table.get_time_label(i), *series)) for i in (0, -1))
    return [
        ComputedCheck(
            kind=get_check_kind(operation),
            operands=endpoints[::-1] if operation is Sense.RATIO else endpoints,
            value=number.text,
        )
        for operation in operations
        if operation in BINARY_OPERATIONS
    ]


def get_question_checks(
    number: Term, state: DiscourseState, operations: Sequence[Sense] = ()
) -> list[ComputedCheck]:
    """Return checks of `number` as the result that the question unambiguously asks for.

    If `operations` is given, its first item must be the question's operation.
    """
    question = state.question
    requested = find_operations(question, state)
    if (
        not requested
        and has_role(question, Role.TREND, Role.COMPARATIVE)
        and has_role(question[:1], Role.FILLER)
    ):
        requested = [Sense.DIFFERENCE]  # "how much did it grow", "how many more"
    if len(requested) != 1:
        return []
    operations = operations or requested
    if requested[0] is not (Sense.DIFFERENCE if operations[0] is Sense.CHANGE else operations[0]):
        return []
    checks = generate_computed_checks(number, operations, question, state)
    return [check for check in checks if has_unambiguous_operands(check, question, state)]


def has_unambiguous_operands(check: ComputedCheck, phrase: Terms, state: DiscourseState) -> bool:
    """Return whether `phrase` determines the operands of `check`, so that it may flag a claim."""
    table, operands = state.table, check.operands
    extreme_count = sum(bool(cells.pick) for cells in operands)
    # A bare "range" covers the entire chart only if no context has selected a part of it.
    has_context = (
        state.question
        or state.previous_sentence
        or has_role(phrase, Role.WORD, Role.NAME, Role.ORDINAL)
    )
    if (
        has_role(phrase, Role.POSITION, Role.DECADE)
        or any(
            get_number_bound(n, phrase) != "equal" for n in filter_by_role(phrase, Role.NUMBER)[:-1]
        )
        or (extreme_count and not find_extremes(phrase) and has_context)
        or (has_role(phrase, Role.COLOR) and table.is_one_dimensional and not extreme_count)
    ):
        return False
    labels = [label for cells in operands for label in cells.labels]
    named_axes = {axis for label in labels for axis, _ in table.try_resolve_label(label)}
    named_axes |= {table.main_axis for cells in operands if cells.start}
    free_axes = [axis for axis in (0, 1) if len(table.axes[axis]) > 1 and axis not in named_axes]
    is_binary = check.kind in BINARY_OPERATIONS
    if extreme_count:
        return len(free_axes) <= 1 and (extreme_count > 1 or operands[0].within)
    if not named_axes:
        return len(free_axes) == 1 and (
            has_sense(phrase, Role.QUANTIFIER, Sense.EVERY)
            or len(table.values) == 2
            or check.kind == "median"
            or not (is_binary or state.question or state.label_mentions)
        )
    if len(free_axes) == 1 == len(operands):  # "the total for 2019", "the gap in 2019"
        if is_binary:
            is_change = has_word(phrase, "+")  # over time, and not between the series
            return len(table.axes[free_axes[0]]) == 2 and not operands[0].start and not is_change
        return _covers_entire_axis(phrase, free_axes[0], state)
    if is_binary:
        return not free_axes and len(operands) == 2
    return not free_axes and (len(operands) > 1 or bool(find_period(phrase, state)))


def _covers_entire_axis(phrase: Terms, axis: int, state: DiscourseState) -> bool:
    """Return whether nothing in `phrase` or its context restricts an aggregate over `axis`."""
    question, label_count = state.question, len(state.table.axes[axis])
    is_explicit = has_sense(phrase, Role.OPERATION, Sense.MEAN) or has_word(
        phrase, *CUES["explicit_sum"]
    )
    has_subset = has_role(phrase, Role.NAME, Role.PRONOUN, Role.MANNER) or has_word(
        phrase, "with", "among"
    )
    if is_explicit and not (question or state.previous_sentence or has_subset):
        return all(t.numeral == str(label_count) for t in filter_by_role(phrase, Role.CARDINAL))
    return not (
        get_axis_labels([*question, *state.label_mentions], axis)
        or has_role(question, Role.NUMBER, Role.COLOR, Role.POSITION, *EXTREME_ROLES)
        or any(t.numeral != str(label_count) for t in filter_by_role(question, Role.CARDINAL))
        or not all(map(state.is_given, filter_by_role(phrase, Role.WORD, Role.NAME, Role.PRONOUN)))
    )


def _find_operands(phrase: Terms, state: DiscourseState) -> list[_Operands]:
    table, extremes = state.table, find_extremes(phrase)
    labels = filter_by_role(get_labels_in_scope(phrase, state), Role.LABEL)
    named = filter_by_role(phrase, Role.LABEL)
    if has_sense(phrase, Role.LINK, Sense.THAN) and len(named) == 1:  # "A is 75, 15 more than B"
        earlier, axis = state.get_preceding_terms(phrase[0]), named[0].axis
        labels = (
            get_axis_labels(earlier, axis)[-1:] + named + get_axis_labels(earlier, 1 - axis)[-1:]
        )
        phrase = [*labels, *(term for term in phrase if term.role is not Role.LABEL)]
    if len({label.axis for label in labels}) == 1 and _answers_question(phrase, state):
        question_labels = get_axis_labels(state.question, 1 - labels[0].axis)
        if sorted([len(question_labels), len(labels)]) == [1, 2]:
            labels += question_labels
    has_trend = has_role([*state.sentence, *state.heading], Role.TREND)
    changes = _find_change_operands(labels, table) if has_trend else []
    measure = get_ranked_measure(extremes[0], phrase, state) if extremes else "value"
    ranges = [t for t in phrase if t.word == "range" and t.previous_word in ("", ",", "so")]
    if ranges and not extremes and not get_axis_labels(labels, 0):
        highest, lowest = Extreme(ranges[0], "highest"), Extreme(ranges[0], "lowest")
        return [(highest.create_selector(labels), lowest.create_selector(labels))]
    if measure == "value":
        implied = [label for label in labels if label not in phrase]
        return changes + find_operand_selectors([*phrase, *implied], state)
    fixed_axes = [axis for axis in (0, 1) if len(get_axis_labels(labels, axis)) == 1]
    if measure is None or table.time_axis in fixed_axes or (measure == "gap" and fixed_axes):
        return changes + find_operand_selectors(labels, state)  # "the largest gap is 5, in 2019"
    return _find_extreme_operands(extremes[0], measure, labels, table)


def _find_extreme_operands(
    extreme: Extreme, measure: Measure, labels: Terms, table: TableIndex
) -> list[_Operands]:
    """Return the operands of a phrase such as "the largest gap" or "the smallest rise"."""
    axis = int(len(get_axis_labels(labels, 0)) == 2) if measure == "gap" else table.main_axis
    selector = extreme.create_selector(labels)
    interpretations = []
    if points := find_extreme_cells(selector, measure, axis, table):
        interpretations.append(tuple(map(table.create_point_selector, points)))
    if measure == "change" and extreme.end == "highest":  # the largest difference of any two cells
        interpretations.append((selector, selector.replace(pick="lowest")))
    return interpretations


def _answers_question(phrase: Terms, state: DiscourseState) -> bool:
    operations = find_operations(phrase, state)
    return bool(operations) and operations == find_operations(state.question, state)


def _find_change_operands(labels: Terms, table: TableIndex) -> list[_Operands]:
    """Return the endpoints of a change "in 2015" or "since 2015"."""
    times = get_axis_labels(labels, table.time_axis)
    if table.time_axis is None or len(times) != 1:
        return []
    time, series = times[0], get_unique_texts(get_axis_labels(labels, 1 - table.time_axis))
    if time.previous_word in ("since", "from"):
        endpoints = [time.text, table.get_time_label(-1)]
    elif time.previous_word not in CUES["before_period_end"] and (
        previous_time := table.get_adjacent_time(min(time.labels), -1)
    ):
        endpoints = [previous_time, time.text]
    else:
        return []
    return [tuple(CellSelector(labels=(endpoint, *series)) for endpoint in endpoints)]
