"""Split a sentence into clauses with one assertion each, and a clause into one slot per number."""

from enum import IntEnum
from itertools import pairwise

from judges.charts.parser.terms import (
    ASSERTION_ROLES,
    COMPARISON_ROLES,
    COPULAS,
    ENTITY_ROLES,
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_terms_before,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.lexicon import CUES, Role, Sense

_CLAUSE_OPENERS = (Sense.CONTRAST, Sense.RELATIVE, Sense.NEXT, Sense.RESUME, Sense.SPECULATION)
_ROLES_BETWEEN_LIST_VALUES = (Role.LINK, Role.UNIT, Role.WORD, Role.HEDGE, Role.TIME)


class _Boundary(IntEnum):
    """How strongly a word separates two assertions."""

    RANGE = 0  # "between 1 and 2"
    LABEL_LIST = 1  # "A and B"
    CONJUNCTION = 2  # "," or "and"
    COMMA_AND = 3
    CLAUSE_OPENER = 4  # "while"


def split_clauses(terms: Terms) -> list[Terms]:
    """Split a sentence at the strongest boundary between each two independent assertions."""
    anchors = [index for index, term in enumerate(terms) if term.role in ASSERTION_ROLES]
    respectively = max((i for i, t in enumerate(terms) if t.word == "respectively"), default=0)
    starts = [0]
    for left, right in pairwise(anchors):
        boundary = _find_boundary(terms, left, right)
        if boundary is None or _are_in_one_list(terms, left, right):
            continue
        if (
            boundary < respectively
            and terms[boundary].sense is not Sense.CONTRAST
            and not has_word(terms[max(0, boundary - 3) : boundary], "respectively")
        ):
            continue
        if _is_independent_clause(terms[starts[-1] : boundary], terms[boundary : right + 1]):
            starts.append(boundary)
    starts += [
        index - 1
        for index, term in enumerate(terms)
        if term.previous_word == "and" and is_partitive_count(terms[index : index + 3])
    ]
    last_anchor = max(anchors, default=len(terms))
    starts += [i for i in range(last_anchor + 1, len(terms)) if _is_remark_start(terms[i:])][:1]
    return [terms[start:end] for start, end in pairwise(sorted({*starts, len(terms)}))]


def split_slots(clause: Terms) -> list[Terms]:
    """Split `clause` into slots: one number or list of numbers, with the words that modify it."""
    numbers = [index for index, term in enumerate(clause) if term.role is Role.NUMBER]
    starts = [0]
    for left, right in pairwise(numbers):
        if _are_in_one_list(clause, left, right):
            continue
        boundary = _find_boundary(clause, left, right)
        if boundary is None:
            predicates = [
                index
                for index in range(left + 1, right)
                if clause[index].role in (*COMPARISON_ROLES, Role.TREND)
                or clause[index].word in ("to", "from", "is", "was", "|")
            ]
            has_trailing_label = left + 1 < right and clause[left + 1].word in ("in", "for", "(")
            boundary = min(predicates, default=right if has_trailing_label else left + 1)
        starts.append(boundary)
    return [clause[start:end] for start, end in pairwise([*starts, len(clause)])] if numbers else []


def is_partitive_count(terms: Terms) -> bool:
    """Return whether `terms` is exactly a phrase such as "two of them"."""
    return has_role(terms[:1], Role.CARDINAL) and [t.word for t in terms[1:]] == ["of", "them"]


def is_parenthetical_value(number: Term, terms: Terms) -> bool:
    """Return whether `number` is in parentheses after an entity, as in "Germany (45)"."""
    return number.previous_word == "(" and has_role(
        get_terms_before(number, terms, Role.SIGN, Role.HEDGE)[-1:], *ENTITY_ROLES
    )


def _is_remark_start(terms: Terms) -> bool:
    """Detect a cause or a further predicate after the last assertion: "due to X", "and is X"."""
    is_predicate = terms[0].word in ("and", "but") and has_word(terms[1:2], *COPULAS, "has", "had")
    if terms[0].word in ("while", "whereas"):  # "A is above 5, while B has none"
        return has_role(terms, Role.LABEL) and has_sense(terms, Role.LINK, Sense.COPULA)
    return (is_predicate or terms[0].word in CUES["cause"]) and has_role(
        terms, Role.WORD, Role.NAME
    )


def _are_in_one_list(terms: Terms, left: int, right: int) -> bool:
    """Return whether two terms are adjacent numbers of a list such as "5 kg, 6 kg and 7 kg"."""
    gap = terms[left + 1 : right]
    return (
        terms[left].role is terms[right].role is Role.NUMBER
        and not has_role(terms[right + 1 : right + 3], *COMPARISON_ROLES)
        and all(term.role in _ROLES_BETWEEN_LIST_VALUES or term.word == "-" for term in gap)
        and all(term.sense is Sense.CONJUNCTION for term in gap if term.role is Role.LINK)
        and any(term.sense is Sense.CONJUNCTION or term.word == "-" for term in gap[-2:])
    )


def _find_boundary(terms: Terms, left: int, right: int) -> int | None:
    """Return the index of the strongest boundary between the indices `left` and `right`."""
    depth = min(terms[left].depth, terms[right].depth)
    boundaries = {
        index: boundary
        for index in range(left + 1, right)
        if terms[index].depth <= depth
        if (boundary := _classify_boundary(terms, index)) is not None
    }
    strongest = max(boundaries.values(), default=_Boundary.RANGE)
    if strongest is _Boundary.RANGE or (
        strongest is _Boundary.LABEL_LIST and terms[left].role is not Role.NUMBER
    ):
        return None
    last = max(boundaries)
    # In "5 for A and B, and 6 for C", the labels follow their number.
    if (
        boundaries[last] is not _Boundary.RANGE
        and strongest is not _Boundary.CLAUSE_OPENER
        and not has_role(terms[last:right], *ENTITY_ROLES)
        and terms[right].previous_word in (",", "and")
    ):
        return last
    return max(boundaries, key=lambda index: (boundaries[index], -index))


def _classify_boundary(terms: Terms, index: int) -> _Boundary | None:
    term, previous = terms[index], terms[index - 1]
    if term.word == "which" and previous.word in ("in", "for", "at"):
        return None  # "no year in which it rose" is one assertion
    if term.sense in _CLAUSE_OPENERS and term.role is not Role.TIME:
        return _Boundary.CLAUSE_OPENER
    if term.word == "before" and has_role(terms[index + 1 : index + 5], Role.TREND):
        return _Boundary.CLAUSE_OPENER  # "it peaked at 9 before falling"
    if term.word not in (",", "and"):
        return None
    if term.word == "and" and index > 1 and previous.previous_word == "between":
        return _Boundary.RANGE
    if _joins_labels_of_one_axis(terms, index):
        return _Boundary.LABEL_LIST
    is_comma_and = (previous.word, term.word) == (",", "and")
    return _Boundary.COMMA_AND if is_comma_and else _Boundary.CONJUNCTION


def _joins_labels_of_one_axis(terms: Terms, index: int) -> bool:
    sides = (reversed(terms[max(0, index - 3) : index]), terms[index + 1 : index + 4])
    before, after = (
        next((t for t in side if t.word not in (",", "and", '"', "the")), None) for side in sides
    )
    return bool(before and after and before.labels and after.labels and before.axis == after.axis)


def _is_independent_clause(before: Terms, after: Terms) -> bool:
    """Return whether `before` is a complete assertion without `after`."""
    if [term.word for term in after[:2]] == [",", "from"] and has_role(before, Role.TREND):
        return False  # "it fell by 15%, from 40 to 34"
    has_copula = has_sense(before, Role.LINK, Sense.COPULA)
    if after[0].word == "before":
        return True
    if after[0].sense in _CLAUSE_OPENERS:  # but "the tallest bar, which is A, is 5" is one clause
        is_subject = has_role(before, *EXTREME_ROLES) and not has_role(
            before, Role.NUMBER, Role.LABEL
        )
        return after[0].word != "which" or not is_subject or has_copula
    has_operation = has_role(before, Role.OPERATION)
    if numbers := filter_by_role(before, Role.NUMBER):  # an operation needs more than its operands
        return not (has_operation and all(is_parenthetical_value(n, before) for n in numbers))
    if not (has_copula or has_role(before, Role.TREND, Role.RANK)):
        return False
    if after[-1].role is Role.NUMBER:  # "A is highest, with 60" is one clause
        return has_role(before, Role.LABEL) and has_role(after, Role.LABEL) and not has_operation
    return has_role(before, *ENTITY_ROLES, Role.TREND)
