"""Extract comparisons: "A is higher than B", "A is twice B", "the sum of A and B exceeds C"."""

from itertools import takewhile

from judges.charts.checks import (
    ArithmeticCheck,
    Bound,
    CellSelector,
    Check,
    ComparisonCheck,
    ComputedCheck,
)
from judges.charts.parser.candidates import Alternatives, Candidate
from judges.charts.parser.disambiguation import select_interpretation
from judges.charts.parser.resolution.bounds import INCLUSIVE_SENSES, OPPOSITE_BOUNDS, get_bound
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import find_operations, get_check_kind
from judges.charts.parser.resolution.references import get_absent_labels, get_implied_labels
from judges.charts.parser.resolution.selections import (
    find_explicit_cell_pair,
    find_extremes,
    find_period,
)
from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    COPULAS,
    ENTITY_ROLES,
    EXTREME_ROLES,
    Term,
    Terms,
    create_selector,
    filter_by_role,
    find_levels,
    get_axis_labels,
    get_unique_texts,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.text.numbers import parse_number
from judges.charts.verification.table_index import TableIndex

_OPERAND_ROLES = (*ENTITY_ROLES, *EXTREME_ROLES, Role.OPERATION)
_NON_DISTINGUISHING_ROLES = (Role.LABEL, Role.FILLER, Role.LINK, Role.SIGN, Role.COMPARATIVE)

_SelectorPair = tuple[CellSelector, CellSelector]


def extract_comparison(clause: Terms, state: DiscourseState) -> list[Candidate]:
    """Return the candidates for the first comparison in `clause`, or [] if it has none."""
    index = next((i for i in range(len(clause)) if _is_comparator(clause, i)), None)
    if index is None or (
        clause[index].role is Role.MULTIPLE and any(t.calculation for t in clause)
    ):
        return []
    comparator = clause[index]
    left, right = _split_sides(clause, index, state)
    is_negated = has_role(clause[max(0, index - 4) : index], Role.NEGATION)
    if comparator.role is Role.MULTIPLE or comparator.sense is Sense.SIMILAR:
        operands = None if is_negated else _find_ratio_operands(comparator, left, right, state)
        ratio = parse_number(comparator.numeral if comparator.role is Role.MULTIPLE else "1")
        if not operands or not ratio:
            return [None if is_negated else _find_stated_ratio_check(comparator, "equal", clause)]
        return [ComputedCheck(kind="ratio", operands=operands, value=f"{ratio.value:.2f}")]
    bound = get_bound(comparator.sense, is_negated)
    if multiples := filter_by_role(right, Role.MULTIPLE):  # "more than twice B"
        operands = _find_ratio_operands(multiples[0], left, right, state)
        if multiples[0].word == "halved":  # "more than halved" is a ratio below 0.5
            bound = OPPOSITE_BOUNDS[bound]
        factor = multiples[0].numeral
        if not operands:
            return [_find_stated_ratio_check(multiples[0], bound, clause)]
        return [ComputedCheck(kind="ratio", operands=operands, value=factor, bound=bound)]
    checks = _create_comparison_checks(left, bound, right, state)
    is_universal = has_sense(clause, Role.QUANTIFIER, Sense.EVERY) or has_sense(
        clause, Role.MANNER, Sense.STRICT
    )
    is_universal = is_universal or _lists_comparands(left, right)
    if (
        is_universal
        and not has_role(clause, Role.NEGATION, Role.OPERATION, Role.HEDGE, Role.EXCLUSION)
        and not has_sense(clause, Role.MANNER, Sense.PARTIAL)
    ):
        checks = [c.replace(every=True) if isinstance(c, ComparisonCheck) else c for c in checks]
    likely, possible = checks[:1], checks[1:]
    if (is_negated or comparator.sense in INCLUSIVE_SENSES) and bound in ("above", "below"):
        possible += _create_comparison_checks(left, "equal", right, state)
    if comparator.word.startswith("overt") and not is_negated:
        check = select_interpretation(state.table, likely, possible)
        return [check, *_extract_overtaking_precondition(check, clause, state.table)]
    return [Alternatives(likely, possible)]


def _lists_comparands(left: Terms, right: Terms) -> bool:
    """Detect "A is higher than B and C", which asserts both comparisons."""
    comparands = get_axis_labels(right, 0)
    return (
        len(get_axis_labels(left, 0)) == 1
        and len(get_axis_labels([*left, *right], 1)) < 2
        and len(comparands) > 1
        and all(label.previous_word in (",", "and") for label in comparands[1:])
        and not has_role(right, Role.NUMBER)
        and not has_word(right, "or")
    )


def _find_stated_ratio_check(multiple: Term, bound: Bound, clause: Terms) -> Check | None:
    """Return the check of "tripled from 65 to 140" on its own numbers."""
    levels = find_levels(clause)
    if not levels or multiple.role is not Role.MULTIPLE:
        return None
    expression = f"{levels[1].text} / {levels[0].text}"
    return ArithmeticCheck(
        expression=expression, value=f"{float(multiple.numeral):.2f}", bound=bound
    )


def _extract_overtaking_precondition(
    check: Check | None, clause: Terms, table: TableIndex
) -> list[Candidate]:
    """For "A overtook B in 2020", return the candidate that A was not ahead in 2019."""
    times = get_axis_labels(clause, table.time_axis)
    if not isinstance(check, ComparisonCheck) or [time.previous_word for time in times] != ["in"]:
        return []
    if not (previous_time := table.get_adjacent_time(min(times[0].labels), -1)):
        return []
    left, right = (
        CellSelector(labels=tuple(previous_time if t == times[0].text else t for t in side.labels))
        for side in (check.left, check.right)
    )
    was_below = ComparisonCheck(left=left, bound="below", right=right)
    return [Alternatives([was_below], [was_below.replace(bound="equal")])]


def _is_comparator(clause: Terms, index: int) -> bool:
    """Return whether the term at `index` compares two operands, and is not a threshold."""
    term = clause[index]
    if term.role not in (*COMPARISON_ROLES, Role.MULTIPLE):
        return False
    after = [
        t
        for t in clause[index + 1 :]
        if t.word not in CUES["within_comparison"] and t.role is not Role.HEDGE
    ]
    if has_role(after[:1], Role.NUMBER) and (term.sense is not Sense.EQUAL or term.word != "equal"):
        return False
    if term.word in ("at least", "at most", "twice"):  # not "at least somewhat", "occurs twice"
        following = clause[index + 1 : index + 2]
        return has_word(following, "as", "that", "the") or (
            term.word == "twice" and has_role(following, Role.LABEL)
        )
    if term.word in ("over", "under", "above", "below"):
        return has_role(takewhile(lambda t: t.word not in COPULAS, after[:3]), *_OPERAND_ROLES)
    if term.role is not Role.COMPARATIVE or has_word(clause[index:], "than", "compared to"):
        return True
    is_predicate = (
        clause[index - 1].role in (Role.LINK, Role.FILLER, Role.WORD)
        or clause[0].word in CUES["compared_to"]
    )
    return is_predicate and has_role(clause, Role.LABEL) and not has_role(after[:1], Role.LABEL)


def _split_sides(clause: Terms, index: int, state: DiscourseState) -> tuple[Terms, Terms]:
    """Return the sides of the comparator at `index`, less the "5 times" of "5 times more than"."""
    after_comma = next((i + 1 for i, term in enumerate(clause[:index]) if term.word == ","), 0)
    if clause[0].word in CUES["compared_to"] and after_comma:  # "compared to B, A is higher"
        subject = [t for t in clause[after_comma:] if t.role is not Role.NUMBER or t.depth]
        return subject, clause[1:after_comma]
    split = next(
        (i for i in range(index, len(clause)) if clause[i].word in ("than", "as", "compared to")),
        index,
    )
    if clause[index].sense in (Sense.ABOVE, Sense.BELOW) and clause[split].word == "as":
        clause, split = clause[:split], index  # "A overtook B as the largest"
    unit_start = index
    while unit_start and (
        clause[unit_start - 1].role in (Role.UNIT, Role.WORD, Role.TIME)
        or clause[unit_start - 1].word in ("times", "points")
    ):
        unit_start -= 1
    if (
        unit_start
        and clause[unit_start - 1].role is Role.NUMBER
        and not clause[unit_start - 1].depth
    ):
        left = [*clause[: unit_start - 1], *clause[index:split]]
    else:
        left = [*clause[: max(split, index + 1)]]
    right = clause[split + 1 :]
    right = right[: next((i for i, term in enumerate(right) if term.word == "by"), len(right))]
    subjects, earlier = filter_by_role(left, Role.LABEL), state.get_preceding_terms(clause[0])
    if (
        subjects
        and split == index
        and not has_role(right, *_OPERAND_ROLES)
        and has_word(right[:1], "at", "with")
    ):
        axis = subjects[0].axis  # "A leads, with B close behind at 5"
        if others := get_axis_labels(earlier, axis)[-1:]:
            return [*get_axis_labels(earlier, 1 - axis)[-1:], *subjects], others
    if not has_role(left, *_OPERAND_ROLES, Role.NUMBER):
        subject = (  # in "A is above B but below C", the subject ends before "than B"
            list(takewhile(lambda term: term.word != "than", earlier))
            or get_implied_labels(clause[:split], 0, state)
            or get_implied_labels(clause[:split], 1, state)
        )
        left = [*subject, *left]
    return left, right


def _create_comparison_checks(
    left: Terms, bound: Bound, right: Terms, state: DiscourseState
) -> list[Check]:
    """Return the interpretations of `left` being `bound` relative to `right`, most likely first."""
    left_numbers, right_numbers = (filter_by_role(side, Role.NUMBER) for side in (left, right))
    if left_numbers and right_numbers:
        first, second = left_numbers[-1].text, right_numbers[0].text
        return [ArithmeticCheck(expression=first, bound=bound, value=second)]
    for axis in (0, 1):  # "the years above 2015 are 2016 and 2017"
        labels = get_axis_labels(right, axis)
        listed = [label for label in labels if label.previous_word in ("are", "is", ",", "and")]
        if not has_role(left, *_OPERAND_ROLES) and 0 < len(listed) < len(labels):
            left, right = listed, labels[:1]
    checks: list[Check] = []
    if selectors := _resolve_sides(left, right, state):
        scopes = _get_context_scopes([*left, *right], state) or [()]
        for scope in scopes:
            scoped_left, scoped_right = (s.replace(labels=s.labels + scope) for s in selectors)
            checks.append(ComparisonCheck(left=scoped_left, bound=bound, right=scoped_right))
    left_value, right_value = (
        numbers[-1].text if numbers else _find_stated_value(side, state)
        for numbers, side in ((left_numbers, left), (right_numbers, right))
    )
    if (
        left_value
        and right_value
        and left_value != right_value
        and (not checks or _omits_operands(left) or _omits_operands(right))
    ):
        return [ArithmeticCheck(expression=left_value, bound=bound, value=right_value)]
    return checks


def _get_context_scopes(terms: Terms, state: DiscourseState) -> list[tuple[str, ...]]:
    """Return the labels from the focus or the question, for each axis that `terms` omits."""
    scopes = []
    for axis in (0, 1):
        focus = state.focus[axis]
        labels = focus if len(focus) == 1 else get_axis_labels(state.question, axis)
        if labels and not get_axis_labels(terms, axis):
            scopes.append(get_unique_texts(labels))
    return scopes


def _omits_operands(side: Terms) -> bool:
    return (
        has_role(side, Role.OPERATION)
        and len(filter_by_role(side, Role.LABEL)) < 2
        and not find_extremes(side)
    )


def _find_stated_value(side: Terms, state: DiscourseState) -> str | None:
    """Return the number that the response last gave for "the sum" or "the largest"."""
    mentions = reversed(state.number_mentions)
    if operations := find_operations(side, state):
        return next((m.text for m in mentions if m.operation is operations[0]), None)
    cells = _resolve_side(side, state)
    return next(
        (m.text for m in mentions if cells and getattr(m.check, "cells", None) == cells), None
    )


def _resolve_sides(left: Terms, right: Terms, state: DiscourseState) -> _SelectorPair | None:
    if not has_role(right, *_OPERAND_ROLES) or not has_role(left, *_OPERAND_ROLES):
        return _resolve_label_pair([*left, *right], state)
    left_axes, right_axes = ({t.axis for t in side if t.labels} for side in (left, right))
    is_predicate_only = has_sense(left, Role.BOUND, Sense.EQUAL) and left_axes.isdisjoint(
        right_axes
    )
    if is_predicate_only and (pair := _resolve_label_pair([*left, *right], state)):
        return pair  # "A and B have the same total"
    for axis in (0, 1):  # in "in 2019, A is above B", the year applies to both sides
        if get_axis_labels(left, 1 - axis) and get_axis_labels(right, 1 - axis):
            on_left, on_right = get_axis_labels(left, axis), get_axis_labels(right, axis)
            left = left if on_left else [*left, *on_right]
            right = right if on_right else [*right, *on_left]
    left_cells, right_cells = _resolve_side(left, state), _resolve_side(right, state)
    if not left_cells or not right_cells:
        return None
    terms = [*left, *right]
    is_explicit = find_explicit_cell_pair(terms) and all(
        t.role in _NON_DISTINGUISHING_ROLES for t in terms
    )
    return (left_cells, right_cells) if left_cells != right_cells or is_explicit else None


def _resolve_label_pair(terms: Terms, state: DiscourseState) -> _SelectorPair | None:
    """Resolve "A and B are equal", or "A is higher" where two labels are under discussion."""
    if has_role(terms, *EXTREME_ROLES, Role.OPERATION, Role.NUMBER, Role.COLOR) or find_period(
        terms, state
    ):
        return None
    for axis in (0, 1):
        pair = get_axis_labels(terms, axis)
        if len(pair) == 1 and has_role(terms, Role.COMPARATIVE) and pair[0].previous_word != "than":
            discussed = get_axis_labels(state.question, axis) or state.focus[axis]
            others = [label for label in discussed if label.labels != pair[0].labels]
            if len(discussed) == 2 and len(others) == 1:
                pair += others
        if len(pair) == 2:
            shared = get_unique_texts(get_axis_labels(terms, 1 - axis))
            first, second = (CellSelector(labels=(label.text, *shared)) for label in pair)
            return first, second
    return None


def _resolve_side(side: Terms, state: DiscourseState) -> CellSelector | None:
    labels = [*filter_by_role(side, Role.LABEL), *get_absent_labels(side, state)]
    operations, extremes = find_operations(side, state), find_extremes(side)
    if (
        len(operations) > 1
        or len(extremes) > 1
        or Sense.OTHER in operations
        or has_role(side, Role.POSITION, Role.TREND)
    ):
        return None
    combine = get_check_kind(operations[0]) if operations else None
    if extremes:
        if combine and not extremes[0].within:
            return None  # an operation on a single cell
        return extremes[0].create_selector(labels).replace(combine=combine)
    if len(labels) == 1 and state.table.is_one_dimensional:
        return create_selector(labels)
    if labels or combine == "median" or (combine and has_sense(side, Role.QUANTIFIER, Sense.EVERY)):
        return create_selector(labels).replace(combine=combine)
    return None


def _find_ratio_operands(
    multiple: Term, left: Terms, right: Terms, state: DiscourseState
) -> _SelectorPair | None:
    """Return the sides of "A is twice B", or the end and start of "doubled from 2010 to 2020"."""
    terms = [*left, *right]
    is_verb = multiple.word.endswith(("ed", "es", "ing", "fold")) or has_role(left, Role.TREND)
    if period := find_period(terms if is_verb else right, state):
        shared = get_unique_texts(t for t in filter_by_role(terms, Role.LABEL) if t not in period)
        if is_verb and all(endpoint.labels for endpoint in period):
            period = tuple(sorted(period, key=lambda time: state.table.get_time_index(time.labels)))
        start, end = (CellSelector(labels=(endpoint.text, *shared)) for endpoint in period)
        return end, start
    times = get_axis_labels(terms, state.table.time_axis)
    if (
        is_verb
        and state.table.time_order
        and not has_role(terms, Role.NUMBER, Role.YEAR, Role.QUANTIFIER)
    ):
        is_since = [time.previous_word for time in times] == ["since"]
        if is_since or (not times and not has_sense(state.sentence, Role.MANNER, Sense.PARTIAL)):
            series = get_unique_texts(get_axis_labels(terms, 1 - state.table.main_axis))
            first = times[0].text if times else state.table.get_time_label(0)
            return CellSelector(labels=(state.table.get_time_label(-1), *series)), CellSelector(
                labels=(first, *series)
            )
    if multiple.sense is Sense.SIMILAR or (has_role(right, *_OPERAND_ROLES) and not is_verb):
        return _resolve_sides(left, right, state)
    return None
