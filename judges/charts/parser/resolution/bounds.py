"""Resolve the bound on a number or comparison: "above 40", "not below 5", "8 or more"."""

from judges.charts.checks import Bound
from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    Term,
    Terms,
    get_next_term,
    get_terms_before,
    has_role,
    has_word,
)
from judges.charts.text.lexicon import CUES, Role, Sense

INCLUSIVE_SENSES = (Sense.AT_LEAST, Sense.AT_MOST)
OPPOSITE_BOUNDS: dict[Bound, Bound] = {
    "above": "below",
    "below": "above",
    "equal": "unequal",
    "unequal": "equal",
}

_BOUNDS: dict[Sense, Bound] = {
    Sense.ABOVE: "above",
    Sense.AT_LEAST: "above",
    Sense.BELOW: "below",
    Sense.AT_MOST: "below",
    Sense.EQUAL: "equal",
    Sense.SIMILAR: "equal",
    Sense.UNEQUAL: "unequal",
}


def get_bound(sense: Sense, is_negated: bool = False) -> Bound:
    """Return the bound that a comparison word with `sense` expresses."""
    return OPPOSITE_BOUNDS[_BOUNDS[sense]] if is_negated else _BOUNDS[sense]


def get_number_bound(number: Term, terms: Terms) -> Bound:
    """Return the bound on `number`: "above" for the 5 of "more than 5" and of "not below 5"."""
    if number.word == "majority":
        return "below" if has_role(terms, Role.NEGATION) else "above"
    following = get_next_term(number, terms)
    if following.role is Role.POSTFIX_BOUND:
        return get_bound(following.sense)
    before = [
        term
        for term in get_terms_before(number, terms, Role.HEDGE)
        if term.word not in CUES["within_limit"]
    ]
    if (
        number.previous_word in CUES["reaching"]
        and (has_role(before[-2:], Role.NEGATION) or has_word(before[-4:], "nor"))
        and not number.hedge
        and following.role is not Role.COMPARATIVE
    ):
        return "below"  # "does not reach 5"
    if not has_role(before[-1:], *COMPARISON_ROLES):
        return "equal"
    if before[-1].role is Role.COMPARATIVE and number.previous_word != "than":
        return "equal"
    return get_bound(before[-1].sense, has_role(before[-4:], Role.NEGATION))


def is_negated_number(number: Term, terms: Terms) -> bool:
    """Detect "is not 60" and "has not reached 10 more than B", but not "those not sure are 5%"."""
    before = get_terms_before(number, terms, Role.HEDGE)[-3:]
    while has_word(before[-1:], *CUES["reaching"], "have", "be", "at", "exactly", "by"):
        before.pop()
    return has_role(before[-1:], Role.NEGATION) and before[-1].word != "none"
