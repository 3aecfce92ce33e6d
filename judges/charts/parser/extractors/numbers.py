"""Dispatch each number to the extractor for a calculation, derived value, threshold or cell."""

from judges.charts.checks import Check, ComputedCheck, ValueCheck
from judges.charts.parser.candidates import Alternatives, Candidate, Extraction
from judges.charts.parser.disambiguation import find_supported, is_supported
from judges.charts.parser.extractors.cell_values import extract_cell_value
from judges.charts.parser.extractors.derived_values import (
    extract_derived_value,
    find_fraction_of_total,
)
from judges.charts.parser.extractors.thresholds import extract_threshold
from judges.charts.parser.extractors.value_attachment import get_likely_value_checks, narrow_slot
from judges.charts.parser.extractors.written_arithmetic import (
    extract_written_arithmetic,
    is_written_arithmetic,
)
from judges.charts.parser.resolution.bounds import get_bound, get_number_bound, is_negated_number
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import infer_number_operations
from judges.charts.parser.resolution.selections import (
    create_selector_per_label,
    find_explicit_cell_pair,
)
from judges.charts.parser.segmentation.clauses import is_parenthetical_value
from judges.charts.parser.terms import (
    COPULAS,
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_next_term,
    has_role,
    has_word,
)
from judges.charts.text.lexicon import Role, Sense
from judges.charts.verification.table_index import TableIndex


def extract_number(
    number: Term, list_slot: Terms, clause: Terms, state: DiscourseState
) -> Extraction:
    """Return the candidates for `number`. `list_slot` is its slot, which may list other numbers."""
    slot = narrow_slot(number, list_slot, clause, state)
    if is_written_arithmetic(number, state):
        phrase = slot if has_role(slot, Role.OPERATION) else clause
        return extract_written_arithmetic(number, _get_announcement(state) or phrase, state)
    bound = get_number_bound(number, clause)
    if number.previous_word in ("*", "/") or (
        bound != "equal" and _precedes_result(number, clause)
    ):
        return Extraction()  # part of a formula, or the 40 of "the sum of those below 40 is 75"
    if bound != "equal" and has_word(clause, "times"):
        return Extraction([None])  # "at least 12 times the smallest"
    if bound == "equal" and is_negated_number(number, clause):
        return Extraction([None])
    if _is_modifier(number, slot, state):
        return Extraction()
    if fraction := find_fraction_of_total(number, slot, state):
        return Extraction([fraction])
    is_listed = len(filter_by_role(list_slot, Role.NUMBER)) > 1
    likely = get_likely_value_checks(number, slot, is_listed, state)
    if not _is_quoted_value(number, slot, clause, is_listed, state.table) and (
        operations := infer_number_operations(number, slot, clause, state)
    ):
        is_cell_value = (  # "a total of 60" may be one cell
            bound == "equal"
            and number.previous_word != "by"
            and len(create_selector_per_label(slot)) == 1
            and not find_explicit_cell_pair(slot)
            and find_supported(likely[:1], state.table)
        )
        if not is_cell_value:
            return extract_derived_value(number, operations, bound, slot, clause, likely, state)
    if bound != "equal":
        return Extraction(extract_threshold(number, bound, slot, clause, state))
    return extract_cell_value(number, likely, slot, list_slot, state)


def extract_hedge_bound(
    number: Term, check: Check | None, state: DiscourseState
) -> list[Candidate]:
    """Return the bound that "just over 12" asserts in addition to the value in `check`."""
    if not (
        number.hedge in (Sense.ABOVE, Sense.BELOW)
        and isinstance(check, ValueCheck | ComputedCheck)
        and check.bound == "equal"
        and check.value == number.text
    ):
        return []
    differs = is_supported(check.replace(bound="unequal"), state.table)
    return [
        Alternatives([check.replace(bound=get_bound(number.hedge))], [] if differs else [check])
    ]


def _get_announcement(state: DiscourseState) -> Terms:
    """Return the "we add the two largest" before a sentence that is only a calculation."""
    previous = state.previous_sentence
    is_bare = all(term.calculation or term.role is Role.SIGN for term in state.sentence)
    has_operands = has_role(previous, *EXTREME_ROLES) and not has_role(previous, Role.NUMBER)
    return previous if is_bare and has_operands else ()


def _precedes_result(number: Term, clause: Terms) -> bool:
    return any(
        other.start > number.start and other.previous_word in COPULAS
        for other in filter_by_role(clause, Role.NUMBER)
    )


def _is_quoted_value(
    number: Term, slot: Terms, clause: Terms, is_listed: bool, table: TableIndex
) -> bool:
    """Return whether `number` quotes a cell, as in "A (45)", even if the slot has an operation."""
    quoted = [n for n in filter_by_role(clause, Role.NUMBER) if is_parenthetical_value(n, clause)]
    if number in quoted and (len(quoted) > 1 or len(create_selector_per_label(slot)) < 2):
        return True
    is_printed = bool(table.find_cells_by_value(number.amount.digits))
    return is_printed and (number.previous_word == "(" or is_listed)


def _is_modifier(number: Term, slot: Terms, state: DiscourseState) -> bool:
    """Detect a number that identifies a group: "the 400 richest", "aged 15-64"."""
    if (
        number.previous_word in (*COPULAS, "under", "over", "above", "below")
        or not number.text.isdecimal()
    ):
        return False
    following = get_next_term(number, slot)
    if "-" in (number.previous_word, following.word):
        return state.is_given(number)
    has_article = any(term.word == "the" and term.end + 1 == number.start for term in slot)
    has_noun = following.role in (Role.WORD, Role.NAME, *EXTREME_ROLES) and following.word != "mark"
    return (has_article and has_noun) or (number.previous_word, following.word) == ("in", "of")
