"""Resolve the operations that a phrase names, and those that a number is the result of."""

from typing import cast

from judges.charts.checks import Operation
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.terms import (
    COPULAS,
    Term,
    Terms,
    filter_by_role,
    get_terms_after,
    get_terms_before,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, Role, Sense

_UNIT_ROLES = (Role.UNIT, Role.WORD, Role.TIME, Role.COUNTED)


def get_check_kind(operation: Sense) -> Operation:
    """Return the `ComputedCheck` kind of any operation sense except `Sense.OTHER`."""
    return cast(Operation, operation.value)


def is_topic_word(term: Term, state: DiscourseState) -> bool:
    """Return whether `term` only names the values, like "average" on a chart of average prices."""
    keys = set(get_match_keys(term.word))
    return bool(keys) and keys <= state.table.topic_keys | state.table.label_index.shared_keys


def find_operations(terms: Terms, state: DiscourseState) -> list[Sense]:
    """Return the distinct operations that `terms` name, in order."""
    named = [t for t in filter_by_role(terms, Role.OPERATION) if not is_topic_word(t, state)]
    if any(noun.previous_word == "average" for noun in filter_by_role(terms, Role.WORD)):
        # In "the gap in average pay", "average" is an adjective.
        named[1:] = [term for term in named[1:] if term.word != "average"]
    return list(dict.fromkeys(term.sense for term in named))


def infer_number_operations(
    number: Term, slot: Terms, clause: Terms, state: DiscourseState
) -> list[Sense]:
    """Return the operations that `number` may be the result of, according to its context."""
    following = get_terms_after(number, clause, *_UNIT_ROLES)[:1]
    if (
        has_sense(following, Role.OPERATION, Sense.RATIO)
        or number.calculation
        or number.previous_word == "factor of"
    ):
        return [Sense.RATIO]
    suffix = get_terms_after(number, slot)[:2]  # "a 5% difference", "5 in total"
    nearby = [
        t for t in slot if t.start < number.start or (t in suffix and t.previous_word != "of")
    ]
    nearby += [
        t for t in slot if (t.previous_word, t.word) == ("on", "average") or t.word == "altogether"
    ]
    if has_word(get_terms_before(number, slot), "both", "each") and number.previous_word == "of":
        nearby = [t for t in nearby if t.word != "total"]  # "both had a total of 5"
    operations = find_operations(nearby, state)
    if _is_change_amount(number, slot, state) or _is_margin(number, following):
        if has_sense(slot, Role.TREND, Sense.MIXED) or has_sense(
            slot, Role.QUANTIFIER, Sense.EVERY
        ):
            return [Sense.OTHER]  # "it swings by 5", "it grows by 5 in each group"
        rates = [operation for operation in operations if operation in (Sense.OTHER, Sense.MEAN)]
        if not number.amount.percent:
            return [Sense.DIFFERENCE, *rates]
        if state.table.is_percent:
            return [Sense.DIFFERENCE, Sense.CHANGE, *rates]
        return [Sense.CHANGE, *rates]
    if has_role(slot, Role.MULTIPLE) and number.previous_word in ("is", "was", "gives"):
        return [Sense.OTHER]
    if not operations and not has_role(slot, Role.LABEL) and number.previous_word in ("is", "was"):
        refers_back = has_sense(clause, Role.LINK, Sense.RELATIVE) or has_role(clause, Role.PRONOUN)
        preceding = get_terms_before(number, state.sentence if refers_back else clause)
        return find_operations(preceding, state)
    may_be_relative = not state.table.is_percent or any(t.word.startswith("change") for t in slot)
    if operations == [Sense.DIFFERENCE] and number.amount.percent and may_be_relative:
        return [Sense.DIFFERENCE, Sense.CHANGE]
    return operations


def _is_change_amount(number: Term, slot: Terms, state: DiscourseState) -> bool:
    """Return whether `number` is the size of a change ("rose by 5", "+5"), and not a level."""
    previous_word, digits = number.previous_word, number.amount.digits
    preposition = previous_word.split(" ")[-1]
    if preposition == "by":
        return True
    if previous_word in ("below", "above", "under") and not has_word(slot, "by"):
        return False  # "it fell below 5"
    if previous_word in COPULAS and state.table.find_cells_by_value(digits):
        return False  # "the growth is 19.5%", on a chart of growth rates
    has_trend = any(not is_topic_word(term, state) for term in filter_by_role(slot, Role.TREND))
    return (
        (has_trend and preposition not in CUES["before_level"])
        or previous_word == "+"
        or digits < 0 <= state.table.min_value
        or (
            previous_word == ":"
            and has_role(slot[:1], Role.TREND)
            and not has_role(slot, Role.LABEL)
        )
    )


def _is_margin(number: Term, following: Terms) -> bool:
    """Detect the 5 of "5 more than" and of "5 above"."""
    return has_role(following, Role.COMPARATIVE) or (
        has_sense(following, Role.BOUND, Sense.ABOVE, Sense.BELOW)
        and not number.depth
        and following[0].word not in "<>"
    )
