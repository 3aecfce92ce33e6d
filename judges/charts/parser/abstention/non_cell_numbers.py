"""Abstention rules for numbers that only resemble a cell's value: names, margins and subtotals."""

from collections.abc import Iterator
from itertools import combinations, pairwise
from math import isclose

from judges.charts.checks import ValueCheck
from judges.charts.parser.disambiguation import is_supported
from judges.charts.parser.resolution.bounds import get_number_bound
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import find_operations
from judges.charts.parser.resolution.selections import MAX_SERIES_TRIED
from judges.charts.parser.terms import (
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    get_next_term,
    has_role,
    has_word,
)
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.text.numbers import find_scale, parse_number
from judges.charts.verification.results import Point
from judges.charts.verification.table_index import TableIndex

_NEGLIGIBLE_FRACTION = 0.05
_BEFORE_VALUE = CUES["before_value"] | CUES["before_level"] | {"of", "by", "shows"}


def match_non_value_rules(number: Term, clause: Terms, state: DiscourseState) -> Iterator[str]:
    """Yield the rules by which `number` is no value, or is part of a score, a name or a date."""
    if number.hedge and not number.amount.digits and _has_small_value(clause, state):
        yield "approximate_zero"  # a relative tolerance is meaningless for "close to zero"
    is_in_score = any(
        number in (first, second) and second.previous_word == "to" and first.previous_word != "from"
        for first, second in pairwise(filter_by_role(clause, Role.NUMBER))
    )
    if is_in_score and not has_role(clause, Role.TREND, Role.OPERATION):
        yield "number_in_score"  # "52% to 47%"
    if (
        any(
            number in (first, second)
            and second.previous_word == ","
            and first.end + 1 == second.start
            for first, second in pairwise(filter_by_role(clause, Role.NUMBER))
        )
        and len(filter_by_role(clause, Role.NUMBER)) == 2
    ):
        yield "decimal_comma"  # "79,58"
    if number.previous_word in _BEFORE_VALUE:
        return
    has_suffix = any(
        t.start == number.end and len(t.word) > 2 for t in filter_by_role(clause, Role.WORD)
    )
    follows_name = any(
        term.word == number.previous_word
        and term.sense is not Sense.SENTENCE_START
        and not term.text.islower()
        for term in filter_by_role(clause, Role.NAME, Role.WORD)
    )
    if has_suffix or follows_name:
        yield "number_in_name"  # "the 76ers", "March 11"
    is_quoted = set(get_match_keys(number.text)) <= state.given_keys | state.table.label_index.keys
    if is_quoted and get_number_bound(number, clause) == "equal":
        yield "number_from_context"


def match_other_quantity_rules(
    check: ValueCheck, number: Term, clause: Terms, state: DiscourseState
) -> Iterator[str]:
    """Yield the rules by which `number` may be a percentage, a gap or a subtotal, not a cell."""
    table, digits = state.table, number.amount.digits
    has_known_labels = all(map(table.try_resolve_label, check.cells.labels))
    points = table.try_select_points(check.cells) if has_known_labels else []
    is_one_date = table.date_ranges and table.is_one_dimensional and len(check.cells.labels) == 1
    if len(points) > 1 and not is_one_date and _may_aggregate_cells(check, number, points, state):
        yield "possible_aggregate"
    if table.find_cells_by_value(digits) or table.find_cells_by_value(digits / 1000):
        if has_shadowed_label(clause):
            yield "shadowed_label"
        return
    yield from match_other_unit_rules(number, table)
    if table.time_axis != 1 and _is_subtotal(digits, points, table):
        yield "possible_subtotal"
    if _is_out_of_scale(number, clause, state):
        yield "number_out_of_scale"
    labels = [t for t in filter_by_role(clause, Role.LABEL) if t.text in check.cells.labels]
    if any(
        t.sense is Sense.PARTIAL_LABEL and len(t.labels) > 1 and not t.text.isdecimal()
        for t in labels
    ):
        yield "ambiguous_label"
    if _is_cell_given_another_value(check, number, clause, table):
        yield "cell_has_other_number"


def match_other_unit_rules(number: Term, table: TableIndex) -> Iterator[str]:
    """Yield the rule by which `number` is a share on a chart of amounts, or the reverse."""
    amount = number.amount
    if (
        amount.percent
        and not table.is_percent
        and (table.heading_scale or table.max_magnitude > 100)
    ):
        yield "possible_percentage"
    is_large = not amount.percent and abs(amount.value) > 1000
    if is_large and table.has_percent_cells and not table.find_cells_by_value(amount.digits):
        yield "possible_absolute_value"


def may_omit_unit(check: ValueCheck, state: DiscourseState) -> bool:
    """Return whether `check` passes if the table is in thousands or millions without saying so.

    One such number is a wrong magnitude, unless the question gives the unit.
    """
    number, table = parse_number(check.value), state.table
    has_unit = any(find_scale(term.text) or term.text.startswith("1000") for term in state.question)
    if not number or table.heading_scale or table.is_percent or not (state.is_scaled or has_unit):
        return False
    return any(
        is_supported(check.replace(value=f"{number.value / s:f}"), table) for s in (1e3, 1e6)
    )


def has_shadowed_label(clause: Terms) -> bool:
    """Return whether a lexicon word, such as "total", may be the label that `clause` lacks."""
    return any(
        not get_axis_labels(clause, axis) for term in clause for axis, _ in term.shadowed_labels
    )


def _has_small_value(clause: Terms, state: DiscourseState) -> bool:
    """Return whether the cells that `clause` names are negligible beside the chart's largest."""
    table = state.table
    points = table.try_select_points(create_selector(filter_by_role(clause, Role.LABEL)))
    magnitudes = (abs(table.values[point]) for point in points if point in table.values)
    return min(magnitudes, default=0.0) <= _NEGLIGIBLE_FRACTION * table.max_magnitude


def _may_aggregate_cells(
    check: ValueCheck, number: Term, points: list[Point], state: DiscourseState
) -> bool:
    """Return whether the sentence suggests that `number` is a gap, total or change of `points`."""
    table, sentence = state.table, state.sentence
    if number.previous_word == "within" or (
        "point" not in table.topic_keys and has_word(sentence, "point", "points")
    ):
        return True
    axes = {min(table.try_resolve_label(label))[0] for label in check.cells.labels}
    is_list = len(check.cells.labels) > len(axes) or check.cells.start
    if is_list and number.amount.digits > 2 * max(table.values.get(point, 0) for point in points):
        return True
    is_change = has_role(sentence, Role.TREND) and number.previous_word not in (
        "from",
        "to",
        "at",
        ":",
        ",",
        "and",
    )
    return is_change or bool(find_operations(state.get_preceding_terms(number), state))


def _is_subtotal(digits: float, points: list[Point], table: TableIndex) -> bool:
    """Return whether `digits` is the sum of two series, as a value for "fossil fuels" may be."""
    rows: dict[int, list[float]] = {}
    for point in points:
        rows.setdefault(point[0], []).append(table.values.get(point, 0))
    pairs = (pair for row in rows.values() for pair in combinations(row[:MAX_SERIES_TRIED], 2))
    return any(isclose(sum(pair), digits) for pair in pairs)


def _is_out_of_scale(number: Term, clause: Terms, state: DiscourseState) -> bool:
    """Detect an integer far outside the chart's range, next to a word that the chart lacks."""
    following = get_next_term(number, clause)
    words = filter_by_role(clause, Role.WORD, Role.NAME)
    adjacent = [term for term in words if term is following or term.word == number.previous_word]
    if not number.text.isdecimal() or all(map(state.is_given, adjacent)):
        return False
    magnitudes = [abs(cell.digits) for cell in state.table.numbers.values() if cell] or [0.0]
    return not min(magnitudes) / 3 <= abs(number.amount.digits) <= 3 * max(magnitudes)


def _is_cell_given_another_value(
    check: ValueCheck, number: Term, clause: Terms, table: TableIndex
) -> bool:
    """Return whether `clause` names one cell, and another of its numbers is that cell's value."""
    return (
        bool(check.cells.labels)
        and not number.previous_word.endswith("from")
        and all(
            len(get_axis_labels(clause, axis)) == (len(table.axes[axis]) > 1) for axis in (0, 1)
        )
        and any(
            is_supported(check.replace(value=other.text), table)
            for other in filter_by_role(clause, Role.NUMBER)
            if other is not number
        )
    )
