"""Find the words of a clause that assert something which none of its checks verifies.

Each role that can assert something has a rule in `_RULES`, which tells whether the checks consume a
term of that role. The rules read the checks, and not the extractors' control flow, so an extractor
that gives up on a word cannot leave the claim supported.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import pairwise

from judges.charts.checks import (
    ArithmeticCheck,
    CellSelector,
    DescriptionCheck,
    RankCheck,
    StoredCheck,
    ValueCheck,
    get_selectors,
)
from judges.charts.parser.disambiguation import get_cited_points, lacks_series
from judges.charts.parser.extractors.counts import is_frequency
from judges.charts.parser.extractors.quantifiers import asserts_uniqueness
from judges.charts.parser.extractors.trends import is_ranked_trend, is_threshold_verb
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import is_topic_word
from judges.charts.parser.resolution.selections import find_extremes
from judges.charts.parser.resolution.subjects import find_other_measures
from judges.charts.parser.terms import (
    COPULAS,
    Term,
    Terms,
    filter_by_role,
    get_axis_labels,
    get_next_term,
    get_terms_after,
    get_terms_before,
    has_role,
    has_sense,
    has_word,
    is_unknown_superlative,
)
from judges.charts.text.label_matching import Label, is_geographic_name
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.verification.table_index import TableIndex


class _Reading:
    """A clause and the checks that were extracted from it."""

    def __init__(self, clause: Terms, checks: Sequence[StoredCheck], state: DiscourseState) -> None:
        self.clause, self.checks, self.state = clause, checks, state
        # With no question or list to set the context, a record's every label and number matters.
        self.is_record = state.table.has_distinct_measures and not (state.question or state.heading)
        self.selectors: list[CellSelector] = [s for check in checks for s in get_selectors(check)]

    def has_kind(self, *kinds: str) -> bool:
        """Return whether a check, or the operation of a selector, is one of `kinds`."""
        return any(check.kind in kinds for check in self.checks) or any(
            cells.combine in kinds for cells in self.selectors
        )

    def has_operator(self, *signs: str) -> bool:
        """Return whether a written or reconstructed calculation has one of `signs`."""
        expressions = [c.expression for c in self.checks if isinstance(c, ArithmeticCheck)]
        expressions += [t.calculation.steps[0] for t in self.clause if t.calculation]
        return any(sign in expression for expression in expressions for sign in signs)

    @cached_property
    def relation_count(self) -> int:
        """The number of checks and conditions that relate a value to another."""
        relations = [
            check
            for check in self.checks
            if getattr(check, "bound", "equal") != "equal"
            or check.kind in ("comparison", "ratio", "count", "rank")
        ]
        return len(relations) + sum(len(cells.where) for cells in self.selectors)

    @cached_property
    def numbers(self) -> set[str]:
        """The numbers that the checks and their conditions have, as written."""
        fields = ("value", "threshold", "count", "rank", "expression")
        numbers = {str(getattr(check, field, "")) for check in self.checks for field in fields}
        return numbers | {condition.value for cells in self.selectors for condition in cells.where}

    @cached_property
    def labels(self) -> set[Label]:
        """The labels that the checks name, and those of the cells that they cite."""
        table = self.state.table
        names = [
            name
            for cells in self.selectors
            for name in (
                *cells.labels,
                *cells.without,
                cells.start,
                cells.end,
                *(c.label for c in cells.where),
            )
        ]
        names += [check.label for check in self.checks if isinstance(check, DescriptionCheck)]
        points = [
            point
            for check in self.checks
            if not (self.is_record and check.kind == "label")  # it cites the number's other series
            for point in get_cited_points(check, table)
        ]
        return {
            label for name in filter(None, names) for label in table.try_resolve_label(name)
        } | {label for point in points for label in enumerate(point)}


def find_unconsumed_terms(
    clause: Terms, checks: Sequence[StoredCheck], state: DiscourseState
) -> list[Term]:
    """Return the predicates, quantifiers, conditions and labels that `checks` do not verify.

    A word of the chart's title only names the values, and asserts nothing.
    """
    reading = _Reading(clause, checks, state)
    return find_other_measures(clause, state) + [
        term
        for term in clause
        if term.role in _RULES
        and not _RULES[term.role](term, reading)
        and not is_topic_word(term, state)
    ]


def _consumes_extreme(term: Term, reading: _Reading) -> bool:
    """Each end that the clause names needs a rank, or a selector that picks that end."""
    ends = {check.end for check in reading.checks if isinstance(check, RankCheck)}
    ends |= {cells.pick for cells in reading.selectors if cells.pick}
    if reading.is_record and any(lacks_series(c, reading.state.table) for c in reading.checks):
        return False
    is_ranked = bool(ends) and (term.role.value in ends or bool(reading.state.table.rank_series))
    names_operand = reading.has_kind("arithmetic", "difference") and reading.state.is_given(term)
    is_modifier = all(extreme.term is not term for extreme in find_extremes(reading.clause))
    return is_ranked or names_operand or is_modifier


def _consumes_comparator(term: Term, reading: _Reading) -> bool:
    """Each comparator with its own "than" or threshold needs its own check."""
    if reading.has_kind("difference", "change") or reading.has_operator("-", "/"):
        return True
    if term.sense in (Sense.EQUAL, Sense.SIMILAR):
        return (
            term.word.startswith("equal") or len(reading.checks) > 1 or reading.relation_count > 0
        )
    earlier = get_terms_before(term, reading.clause)
    if (
        has_role([get_next_term(term, reading.clause)], Role.CARDINAL, Role.MANNER)
        and term.role is Role.BOUND
    ):
        return True  # "at least one dose"
    is_attribute = term.role is Role.COMPARATIVE and not has_word(reading.clause, "than")
    if is_attribute and term.previous_word not in COPULAS and reading.state.is_given(term):
        return True
    return reading.relation_count > sum(t.word == "than" for t in earlier)


def _consumes_multiple(term: Term, reading: _Reading) -> bool:
    return reading.has_kind("ratio") or reading.has_operator("*", "/", "+")


def _consumes_trend(term: Term, reading: _Reading) -> bool:
    """A direction needs a trend, a ranked change or an order. "The increase is 5" has none."""
    is_ranked = any(isinstance(c, RankCheck) for c in reading.checks) and is_ranked_trend(
        term, reading.clause
    )
    is_ordered = any(c.kind == "arithmetic" and c.bound != "equal" for c in reading.checks)
    is_amount = reading.has_kind("difference", "change", "ratio") or reading.has_operator("-")
    is_bounded = is_threshold_verb(term, reading.clause) and reading.relation_count > 0
    return reading.has_kind("trend") or is_ranked or is_ordered or is_amount or is_bounded


def _consumes_negation(term: Term, reading: _Reading) -> bool:
    is_zero = any(check.kind == "value" and check.value == "0" for check in reading.checks)
    following = get_terms_after(term, reading.clause, Role.FILLER)[:1]
    is_in_label = has_sense(following, Role.LABEL, Sense.PARTIAL_LABEL) or (
        reading.state.is_given(term) and reading.has_kind("arithmetic")
    )
    return reading.relation_count > 0 or is_zero or is_in_label


def _consumes_quantifier(term: Term, reading: _Reading) -> bool:
    """A uniqueness needs a count, and a universal statement a check of more than one cell."""
    if term.word == "only":
        label_count = sum(check.kind in ("trend", "comparison") for check in reading.checks)
        is_verified = reading.has_kind("count") or label_count > 1
        return is_verified or not asserts_uniqueness(term, reading.clause)
    check = reading.checks[0]
    if term.word == "most":
        return False
    if term.sense is Sense.SOME or term.previous_word in ("of", "among", "across"):
        return True
    return len(reading.checks) > 1 or not _is_existential(check, reading.state.table)


def _consumes_exclusion(term: Term, reading: _Reading) -> bool:
    is_prefix = term.word == "non"
    return is_prefix or any(cells.without for cells in reading.selectors)


def _consumes_rank(term: Term, reading: _Reading) -> bool:
    """A rank word needs a rank or an order, unless it introduces a trend, as "followed by" may."""
    has_order = reading.relation_count or any(cells.pick for cells in reading.selectors)
    asserts_rank = term.sense is Sense.NEXT or has_role(reading.clause, Role.ORDINAL)
    has_rank_series = not reading.labels.isdisjoint(reading.state.table.rank_series)
    return bool(has_order) or has_rank_series or not asserts_rank or reading.has_kind("trend")


def _consumes_label(term: Term, reading: _Reading) -> bool:
    """A label needs a check under it, if the checks read the table at all."""
    is_covered = not term.labels.isdisjoint(reading.labels)
    if term.hedge and term.axis == reading.state.table.time_axis:  # "around 2013"
        index = min(term.labels)[1]
        periods = [cells for cells in reading.selectors if cells.start and cells.end]
        is_covered |= any(reading.state.table.is_in_period(index, cells) for cells in periods)
    if (
        reading.is_record
        and term.sense is Sense.FULL_LABEL
        and not reading.has_kind("topic", "arithmetic")
    ):
        return is_covered or _is_incidental_series(term, reading)
    is_incidental = (
        term.sense is Sense.PARTIAL_LABEL
        or reading.has_kind("topic", "arithmetic", "rank")
        or (term.previous_word == "than" and reading.has_kind("count"))
        or any(  # another label is the number's noun
            first.role is Role.NUMBER and second.labels and second.axis == term.axis
            for first, second in pairwise(reading.clause)
        )
    )
    return is_covered or is_incidental or not reading.labels


def _is_incidental_series(term: Term, reading: _Reading) -> bool:
    """Detect a series' name that is a verb or a modifier: "won 3 golds", "a total of 5 wins"."""
    table = reading.state.table
    is_total = term.labels == {(1, table.find_total(1))}
    is_row_noun = term.labels <= table.rank_series and reading.has_kind("count", "rank")
    return term.word in CUES["series_verbs"] or is_total or is_row_noun


def _consumes_name(term: Term, reading: _Reading) -> bool:
    """A topic check allows some unknown words, but not a country that the title lacks."""
    is_other_country = is_geographic_name(term.text) and not reading.state.is_given(term)
    return not (is_other_country and reading.has_kind("topic"))


def _consumes_number(term: Term, reading: _Reading) -> bool:
    """Some cell having the value is no evidence if the series differ, or for "which is 5"."""
    table = reading.state.table
    if reading.is_record and not term.calculation and term.text not in reading.numbers:
        return False
    if _is_unjoined_condition(term, reading):
        return False
    if reading.has_kind("arithmetic") or not (
        table.has_distinct_measures or reading.clause[0].word == "which"
    ):
        return True
    return all(
        not lacks_series(check, table)
        if table.has_distinct_measures
        else check.cells != CellSelector()
        for check in reading.checks
        if isinstance(check, ValueCheck) and check.value == term.text
    ) or bool(reading.state.question)


def _is_unjoined_condition(number: Term, reading: _Reading) -> bool:
    """Detect "the type with length 5 weighs 9" or "when it has 5", checked against any category."""
    table, clause = reading.state.table, reading.clause
    if table.is_one_dimensional or reading.state.question:
        return False
    checks = [
        c for c in reading.checks if _is_existential(c, table) and not get_selectors(c)[0].where
    ]
    if all(getattr(check, "value", None) != number.text for check in checks):
        return False
    if clause[0].word in ("when", "where", "if"):
        return not reading.state.focus[0] and len(get_axis_labels(reading.state.sentence, 0)) != 1
    points = [point for check in checks for point in get_cited_points(check, table)]
    is_scattered = all(len({point[axis] for point in points}) > 1 for axis in (0, 1))
    is_described = has_word(
        get_terms_before(filter_by_role(clause, Role.NUMBER)[0], clause), "with", "whose"
    )
    return is_scattered and is_described


def _consumes_cardinal(term: Term, reading: _Reading) -> bool:
    """A frequency needs a count. A topic check verifies only the number of labels."""
    if is_frequency(term, reading.clause) and reading.relation_count:
        return reading.has_kind("count")
    if int(term.numeral) in map(len, reading.state.table.axes):
        return True
    if reading.is_record and not reading.has_kind("topic"):
        ranks = {str(cells.rank) for cells in reading.selectors if cells.pick}
        return term.numeral in reading.numbers | ranks or term.previous_word in ("the", "these")
    return not reading.has_kind("topic") or term.previous_word in (
        "at least",
        "the",
        "over",
        "last",
        "past",
    )


def _consumes_operation(term: Term, reading: _Reading) -> bool:
    """A mean or a median is not verified by one of several cells being near it."""
    if term.sense not in (Sense.MEAN, Sense.MEDIAN) or reading.state.question:
        return True
    return not all(_is_existential(check, reading.state.table) for check in reading.checks)


def _is_existential(check: StoredCheck, table: TableIndex) -> bool:
    """Return whether any one of several cells can satisfy `check`."""
    return (
        isinstance(check, ValueCheck)
        and not (check.every or check.cells.pick or check.cells.combine)
        and len(table.try_select_points(check.cells)) > 1
    )


def _consumes_word(term: Term, reading: _Reading) -> bool:
    """Of the words that the lexicon lacks, a predicate superlative is known to assert something."""
    if reading.is_record and term.number and term.previous_word == "out of":
        return _is_plausible_total(term.number.digits, reading)
    return not is_unknown_superlative(term) or reading.state.is_given(term)


def _is_plausible_total(digits: float, reading: _Reading) -> bool:
    """The 9 of "5 out of 9" must count the categories, or be in or sum a row or series in use."""
    table = reading.state.table
    sums = dict.fromkeys(reading.labels, 0.0)
    for point, value in table.values.items():
        for label in reading.labels.intersection(enumerate(point)):
            sums[label] += value
    points = table.find_cells_by_value(digits)
    is_in_use = any(label in reading.labels for point in points for label in enumerate(point))
    return is_in_use or digits in (*sums.values(), len(table.axes[0]))


_RULES: dict[Role, Callable[[Term, _Reading], bool]] = {
    Role.HIGHEST: _consumes_extreme,
    Role.LOWEST: _consumes_extreme,
    Role.BOUND: _consumes_comparator,
    Role.COMPARATIVE: _consumes_comparator,
    Role.MULTIPLE: _consumes_multiple,
    Role.TREND: _consumes_trend,
    Role.NEGATION: _consumes_negation,
    Role.QUANTIFIER: _consumes_quantifier,
    Role.EXCLUSION: _consumes_exclusion,
    Role.RANK: _consumes_rank,
    Role.LABEL: _consumes_label,
    Role.NAME: _consumes_name,
    Role.NUMBER: _consumes_number,
    Role.CARDINAL: _consumes_cardinal,
    Role.OPERATION: _consumes_operation,
    Role.WORD: _consumes_word,
}
