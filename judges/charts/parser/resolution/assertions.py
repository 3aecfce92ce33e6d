"""Separate assertions from plans, disclaimers, questions and bare answers."""

from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.terms import (
    ASSERTION_ROLES,
    COMPARISON_ROLES,
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    has_role,
    has_sense,
)
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, Role, Sense

_ROLES_BEFORE_COMMAND = (Role.ORDINAL, Role.SIGN, Role.LINK, Role.MANNER, Role.RANK)
_ROLES_AROUND_ANSWER = (Role.SIGN, Role.UNIT, Role.WORD, Role.HEDGE, Role.TIME)


def get_asserted_terms(terms: Terms, state: DiscourseState) -> Terms:
    """Return the terms of a sentence without its plan, disclaimer or "Final answer:"."""
    if not terms or terms[-1].word == "?" or (_is_bare_answer(terms) and not state.heading):
        return []
    first = next(
        (t for t in terms if t.role not in _ROLES_BEFORE_COMMAND and t.word != "now"), None
    )
    for index, term in enumerate(terms):
        before, after = terms[:index], terms[index + 1 :]
        if term.role is not Role.ASIDE or (term.word == "visible" and has_role(before, Role.TREND)):
            continue
        if term.sense is Sense.ANSWER and _has_copula(after[:2]):
            return terms if has_role(before, *ASSERTION_ROLES) else _skip_answer(after[1:])
        if term.sense in (Sense.PLAN, Sense.DISCLAIMER) or (
            term.sense is Sense.COMMAND and term is first
        ):
            asserted = before if has_role(before, Role.NUMBER) and _has_copula(before) else []
            return [*asserted, *_skip_plan(term, after, state)]
    return terms


def is_claim(clause: Terms, state: DiscourseState) -> bool:
    """Return whether a clause that produced no check still asserts something about the chart."""
    terms = [term for term in clause if term.role is not Role.SIGN]
    if not terms or terms[-1].word == ":":
        return False
    if terms[0].word in CUES["cause"] or (
        has_role(terms, *EXTREME_ROLES) and has_role(terms, Role.LABEL) and len(terms) > 3
    ):
        return True
    if (
        has_role(terms, Role.NUMBER)
        and has_role(terms, Role.WORD, Role.NAME, Role.OPERATION)
        and len(terms) > 2
    ):
        return True
    has_verb = has_sense(terms, Role.LINK, Sense.COPULA, Sense.SHOWS) or has_role(terms, Role.TREND)
    if (len(terms) < 6 and not has_verb) or (
        _is_bare_list(terms) and not has_role(terms, Role.WORD)
    ):
        return False
    if has_role(terms, Role.COLOR, Role.POSITION, *ASSERTION_ROLES):
        return True
    keys = {
        key for t in filter_by_role(terms, Role.WORD, Role.NAME) for key in get_match_keys(t.text)
    }
    new_keys = keys - state.given_keys - state.table.label_index.keys
    # "The values for A and B are shown" and "the total is the sum of both" only describe a method.
    describes_method = (
        has_sense(terms, Role.LINK, Sense.SHOWS)
        or has_sense(terms, Role.ASIDE, Sense.RESUME)
        or has_role(terms, Role.OPERATION)
    )
    return len(new_keys) > (2 if describes_method and state.question else 0)


def _has_copula(terms: Terms) -> bool:
    return has_sense(terms, Role.LINK, Sense.COPULA)


def _is_bare_answer(terms: Terms) -> bool:
    content = [term for term in terms if term.role not in _ROLES_AROUND_ANSWER]
    return (
        len(content) == 1
        and len(terms) < 5
        and has_role(content, Role.NUMBER, Role.LABEL)
        and not _is_equation(content[0])
    )


def _is_bare_list(terms: Terms) -> bool:
    """Return whether `terms` has only labels or only numbers, with no predicate."""
    has_both = has_role(terms, Role.LABEL) and has_role(terms, Role.NUMBER)
    has_predicate = any(t.role in ASSERTION_ROLES and t.role is not Role.NUMBER for t in terms)
    return not (has_both or has_predicate or _has_copula(terms))


def _is_equation(term: Term) -> bool:
    return term.calculation is not None and len(term.calculation.steps) > 1


def _skip_answer(terms: Terms) -> Terms:
    """Return what follows "Answer:" if it asserts more: "A, with 75" or "70 + 5 = 75"."""
    if any(map(_is_equation, terms)):
        return terms
    for index, term in enumerate(terms):
        if term.word in ("because", "since", "as"):
            return terms[index + 1 :]
    return terms if _has_copula(terms) else []


def _skip_plan(plan: Term, terms: Terms, state: DiscourseState) -> Terms:
    """Return the terms after a plan, which ends at a colon, "we see", an equation or a comma."""
    for index, term in enumerate(terms):
        later = terms[index + 1 :]
        if _is_equation(term):
            return terms[index:]
        if term.word == "," and plan.word.startswith("to ") and not has_role(later[:2], Role.LABEL):
            return get_asserted_terms(later, state)
        is_relative = term.sense is Sense.RELATIVE and term.previous_word == ","
        if is_relative and has_role(later, Role.NUMBER):  # "find the bar for A, which is 5"
            is_lookup = not has_role(terms[:index], *ASSERTION_ROLES, Role.OPERATION)
            return terms if is_lookup else get_asserted_terms(later, state)
        if (is_relative or term.sense is Sense.RESUME) and has_role(later, *ASSERTION_ROLES):
            return get_asserted_terms(later, state)
        if term.word == ":" and (has_role(later, Role.NUMBER) or _has_copula(later)):
            return get_asserted_terms(later, state)
    numbers = filter_by_role(terms, Role.NUMBER)
    if (
        numbers
        and all(number.previous_word in ("(", "at", "is", "are") for number in numbers)
        and has_role(terms, Role.LABEL)
        and not has_role(terms, Role.OPERATION, *COMPARISON_ROLES)
    ):  # "compare A (5) with B (6)"
        return filter_by_role(terms, Role.LABEL, Role.NUMBER, Role.LINK, Role.SIGN)
    return []
