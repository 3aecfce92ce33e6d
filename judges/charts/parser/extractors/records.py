"""Extract statements that select categories by their values: "the club with 8 wins has 29 points".

A sentence is read as a query. Each number is bound to the series next to it, which makes a
condition. A number that has no series is a count of categories, or the value of the one series
that has no number. A sentence that does not fit is left to the other extractors.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile, zip_longest

from judges.charts.checks import (
    CellSelector,
    ComputedCheck,
    Condition,
    CountCheck,
    StoredCheck,
    ValueCheck,
)
from judges.charts.parser.candidates import Alternatives, Candidate
from judges.charts.parser.disambiguation import is_supported, is_unsupported
from judges.charts.parser.extractors.provenance import get_wrong_label_checks
from judges.charts.parser.resolution.bounds import (
    INCLUSIVE_SENSES,
    OPPOSITE_BOUNDS,
    get_number_bound,
    is_negated_number,
)
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import find_operations, get_check_kind
from judges.charts.parser.resolution.references import (
    create_label_term,
    get_absent_labels,
    get_total_series,
)
from judges.charts.parser.resolution.selections import Extreme, find_extremes
from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    COPULAS,
    EXTREME_ROLES,
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    get_next_term,
    get_terms_after,
    get_terms_before,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.verification.table_index import TableIndex

_ROLES_BETWEEN_SERIES_AND_NUMBER = (
    Role.BOUND,
    Role.COMPARATIVE,
    Role.NEGATION,
    Role.FILLER,
    Role.QUANTIFIER,
)
_UNSUPPORTED_ROLES = (
    Role.TREND,
    Role.MULTIPLE,
    Role.HEDGE,
    Role.EXCLUSION,
    Role.COLOR,
    Role.POSITION,
)
_MAX_NUMBERS = 6
_MAX_RANKED_CATEGORIES = 100  # bounds the running time, as each rank check scans the series


@dataclass
class _Query:
    """The parts of a sentence: its named categories, its conditions, and what is left unbound."""

    terms: Terms
    categories: list[Term]
    free_series: list[Term]
    free_numbers: list[Term]
    conditions: dict[Term, Term] = field(default_factory=dict)  # the series of each bound number

    def bind(self, number: Term, series: Term | None) -> None:
        """Make a condition of `number` and `series`, unless `series` is None."""
        if series:
            self.conditions[number] = series
            self.free_numbers.remove(number)
            self.free_series = [t for t in self.free_series if t is not series]

    def create_condition(self, number: Term, series: Term) -> Condition:
        """Create the condition that `series` is `number`, or is beyond it."""
        bound = get_number_bound(number, self.terms)
        before = get_terms_before(number, self.terms, "than")[-4:]
        is_negated = has_role(before, Role.NEGATION) and not has_word(before, "none", "neither")
        is_inclusive = (
            is_negated
            or has_sense(before[-2:], Role.BOUND, *INCLUSIVE_SENSES)
            or get_next_term(number, self.terms).role is Role.POSTFIX_BOUND
        )
        if bound == "equal" and is_negated_number(number, self.terms):
            bound = "unequal"
        is_inclusive = is_inclusive and bound in ("above", "below")
        return Condition(
            label=series.text, value=_get_value(number), bound=bound, inclusive=is_inclusive
        )

    def create_conditions(self, skipped: Term | None = None) -> tuple[Condition, ...]:
        """Create the conditions of all bound numbers except `skipped`."""
        return tuple(
            self.create_condition(n, s) for n, s in self.conditions.items() if n is not skipped
        )


def extract_record_query(sentence: Terms, state: DiscourseState) -> list[Candidate]:
    """Return the candidates for all of `sentence`, or [] if it is not such a query."""
    table = state.table
    if len(table.axes[1]) < 2 or table.time_axis == 1 or not _is_query(sentence, state):
        return []
    query = _bind_numbers(sentence, table)
    if not query.categories and (count := _find_count(query, table)):
        return _extract_count(count, query, table)
    equalities = [c.label for c in query.create_conditions() if c.bound == "equal"]
    if (
        len(query.free_numbers) > 1
        or _compares_categories(query)
        or len(set(equalities)) < len(equalities)
    ):
        return []
    if len(query.categories) == 1 and _opens_with_subset(query):
        (extreme,) = find_extremes(query.terms)
        series = _find_ranked_series(extreme, query)
        among = CellSelector(labels=(series.text,), where=query.create_conditions())
        return [extreme.create_rank_check(query.categories[0].text, among)]
    if query.categories:
        return _extract_about_categories(query, state) if table.has_distinct_measures else []
    return _extract_about_matches(query, state)


def remove_tolerance(check: StoredCheck, clause: Terms, table: TableIndex) -> StoredCheck:
    """Make an unhedged number exact if the series share no axis from which to estimate it."""
    if not table.has_distinct_measures or has_role(clause, Role.HEDGE):
        return check
    is_amount = isinstance(check, ValueCheck | ComputedCheck) and any(
        number.text == check.value for number in filter_by_role(clause, Role.NUMBER)
    )
    is_count = isinstance(check, ValueCheck) and check.value.isdecimal()
    return check.replace(exact=True) if is_amount or is_count else check


def has_unparsed_conditions(sentence: Terms, state: DiscourseState) -> bool:
    """Detect several measures of a category that is not named, which cannot be checked singly."""
    return (
        state.table.has_distinct_measures
        and len(filter_by_role(sentence, Role.NUMBER)) > 1
        and not (state.heading or state.focus[0] or state.question)
        and (
            not get_axis_labels(sentence, 0) or len(filter_by_role(sentence, *COMPARISON_ROLES)) > 2
        )
        and not any(term.calculation for term in sentence)
        and not find_extremes(sentence)
    )


def _is_query(sentence: Terms, state: DiscourseState) -> bool:
    numbers = filter_by_role(sentence, Role.NUMBER, Role.CARDINAL)
    is_in_context = state.heading or state.focus[0] or state.question
    return (
        len(numbers) <= _MAX_NUMBERS
        and not any(number.calculation for number in numbers)
        and not has_role(sentence, *_UNSUPPORTED_ROLES)
        and not has_word(
            sentence, "respectively", ":", "between", "before", "after", "earlier", "later"
        )
        and not get_absent_labels(sentence, state)
        and len(find_extremes(sentence)) < 2
        and (state.table.has_distinct_measures or has_word(sentence, *CUES["before_condition"]))
        and (not is_in_context or state.table.has_distinct_measures)
    )


def _get_value(number: Term) -> str:
    is_zero = number.word == "no" or number.role is Role.NEGATION
    return "0" if is_zero else number.numeral or number.text


def _bind_numbers(sentence: Terms, table: TableIndex) -> _Query:
    """Bind each number to a series, by the rules of decreasing certainty."""
    terms = [term for term in sentence if term.word not in ("the", "a", "an", '"', "-")]
    labels = filter_by_role(terms, Role.LABEL)
    numbers = [
        term
        for term in terms
        if term.role in (Role.NUMBER, Role.CARDINAL)
        or (term.word in ("no", "none") and term.role is not Role.LABEL)
    ]
    categories = get_axis_labels(labels, 0)
    if len(categories) > 1:  # "A ranks first in the economy of B", where B is in the title too
        categories = [
            t for t in categories if not table.topic_keys.issuperset(get_match_keys(t.text))
        ] or categories
    query = _Query(terms, categories, [t for t in labels if t.axis == 1], numbers)
    for negation in filter_by_role(terms, Role.NEGATION):  # "never won gold"
        for series in _find_negated_series(negation, query) if negation not in numbers else ():
            zero = replace(negation)  # one term for each series
            numbers.append(zero)
            query.bind(zero, series)
    total = {(1, table.find_total(1))}
    for find_series in (_find_adjacent_series, _find_preceding_series, _find_following_series):
        for number in list(query.free_numbers):
            query.bind(number, find_series(number, query))
    for ordinal in filter_by_role(terms, Role.ORDINAL) if table.rank_series else ():
        if not any(
            extreme.term.word != "place" for extreme in find_extremes(terms)
        ):  # "ranked third"
            query.free_numbers.append(ordinal)
            rank = create_label_term(min(table.rank_series), ordinal, table)
            query.bind(ordinal, _find_preceding_series(ordinal, query) or rank)
            query.terms = [term for term in query.terms if term.word != "place"]
    used = {series.labels for series in query.conditions.values()}
    free = [series for series in query.free_series if series.labels not in used]
    query.free_series = [series for series in free if series.labels != total] or free
    return query


def _find_negated_series(negation: Term, query: _Query) -> list[Term]:
    """Find the series of "did not win any gold or silver", if no number or comparison follows."""
    later = get_terms_after(negation, query.terms, Role.WORD, Role.FILLER, "have")
    if has_role(later, Role.NUMBER, Role.CARDINAL, *COMPARISON_ROLES, *EXTREME_ROLES):
        return []
    listed = list(takewhile(lambda term: term in query.free_series or term.word == "or", later))
    return [
        series  # in "win any gold", "win" is the verb
        for series, following in zip_longest(listed, listed[1:])
        if series.labels and not (following and following.labels)
    ]


def _find_adjacent_series(number: Term, query: _Query) -> Term | None:
    """Find the series of "8 wins"."""
    following = get_terms_after(number, query.terms, Role.POSTFIX_BOUND)[:1]
    series = next((term for term in following if term in query.free_series), None)
    if series and series.sense is Sense.PARTIAL_LABEL:  # "23 seats on the new council"
        return _find_prepositional_series(series, query) or series
    return series


def _find_prepositional_series(term: Term, query: _Query) -> Term | None:
    """Find the series in "on the new council" directly after `term`."""
    following = get_terms_after(term, query.terms)[:2]
    is_found = has_word(following[:1], "on", "in", "under") and following[-1] in query.free_series
    return following[-1] if is_found else None


def _find_preceding_series(number: Term, query: _Query) -> Term | None:
    """Find the series of "rank 5", "a rank of 5" and "the rank is more than 5"."""
    for term in reversed(get_terms_before(number, query.terms, *_ROLES_BETWEEN_SERIES_AND_NUMBER)):
        if term in query.free_series:
            return term
        if term.word not in (*COPULAS, *CUES["reaching"], "than", "to"):
            return None
    return None


def _find_following_series(number: Term, query: _Query) -> Term | None:
    """Find the series of "8 league goals" and "1 of the wins"."""
    following = get_terms_after(number, query.terms, "of", "in")[:2]
    is_noun = (
        len(following) == 2
        and following[0].role is Role.WORD
        and not following[0].word.endswith("s")
    )
    is_found = is_noun and following[1] in query.free_series and number.word not in ("no", "none")
    return following[1] if is_found else _find_prepositional_series(number, query)


def _find_count(query: _Query, table: TableIndex) -> Term | None:
    """Return the 3 of "3 teams have 2 wins", or the "no" of "no team has 2 wins"."""
    if not query.free_numbers or find_extremes(query.terms):
        return None
    number = query.free_numbers[0]
    is_count = _get_value(number).isdecimal() and int(_get_value(number)) <= len(table.axes[0])
    if not is_count or get_number_bound(number, query.terms) != "equal":
        return None
    if any(other.start < number.start for other in query.conditions):
        return number if _is_frequency(number, query) else None
    nouns = get_terms_after(number, query.terms, "of")[:1]
    has_noun = has_role(nouns, Role.WORD, Role.COUNTED, Role.TIME)
    return number if has_noun or has_word(nouns, "country", "year") else None


def _is_frequency(number: Term, query: _Query) -> bool:
    """Detect the count after a condition: "5 laps twice", "3 times", "in 4 of the races"."""
    nouns = get_terms_after(number, query.terms, "different", "separate", "of")[:1]
    is_plural = any(noun.word.endswith("s") and not noun.labels for noun in nouns)
    is_adverbial = number.previous_word in ("in", "on") and is_plural
    return is_adverbial or number.word in ("once", "twice") or has_word(nouns, "times")


def _extract_count(count: Term, query: _Query, table: TableIndex) -> list[Candidate]:
    """Return the candidate for "3 teams have 2 wins" or "no team won a gold medal"."""
    numbers = [number for number in query.free_numbers if number is not count]
    if len(numbers) == 1 and numbers[0].start > count.start and not query.free_series:
        query.bind(numbers[0], get_total_series(numbers[0], table))  # "won 2 medals"
    where = query.create_conditions(skipped=count) + tuple(
        Condition(label=series.text, value="0", bound="above")
        for series in query.free_series
        if _is_asserted_present(series, query)
    )
    if not where or set(query.free_numbers) - {count}:
        return []
    cells = CellSelector(where=where)
    return [CountCheck(count=int(_get_value(count)), of="categories", cells=cells)]


def _is_asserted_present(series: Term, query: _Query) -> bool:
    """Detect the "at least one" of "won a gold medal" and "had any wins"."""
    following = get_terms_after(series, query.terms, Role.WORD, Role.SIGN)
    return (
        series.previous_word in CUES["before_possession"]
        and series.axis == 1
        and not following
        and not has_role(query.terms, Role.NEGATION)
    )


def _opens_with_subset(query: _Query) -> bool:
    """Detect "among the clubs with over 5 wins, A has the most draws"."""
    return (
        has_word(query.terms[:1], "among", "of")
        and bool(query.conditions and find_extremes(query.terms))
        and not query.free_numbers
        and all(number.start < query.categories[0].start for number in query.conditions)
    )


def _compares_categories(query: _Query) -> bool:
    """Return whether a comparator relates two labels, and is not the bound of a number."""
    return any(
        not has_role(
            get_terms_after(term, query.terms, "than", "to")[:1], Role.NUMBER, Role.CARDINAL
        )
        for term in filter_by_role(query.terms, *COMPARISON_ROLES)
        if term.word != "same" or not query.conditions  # "the same average of 5"
    )


def _extract_about_categories(query: _Query, state: DiscourseState) -> list[Candidate]:
    """Return the candidates for "A has 8 wins and the most points"."""
    table, extremes = state.table, find_extremes(query.terms)
    for number in list(query.free_numbers):
        series = next(iter(query.free_series), None) or get_total_series(number, table)
        if not series:
            return []
        query.bind(number, series)
    is_list = all(category.previous_word in (",", "and", "or") for category in query.categories[1:])
    is_listed = len(query.categories) == 1 or (
        is_list and len(query.conditions) == 1 and not extremes
    )
    if not is_listed or not query.conditions or find_operations(query.terms, state):
        return []
    candidates: list[Candidate] = []
    for category in query.categories:
        for number, series in query.conditions.items():
            candidates += _extract_assertion(
                number, series, CellSelector(labels=(category.text,)), query
            )
            if (
                number.role is Role.NUMBER
                and is_unsupported(
                    check := ValueCheck(
                        cells=create_selector([category, series]), value=number.text
                    ),
                    table,
                )
                and get_number_bound(number, query.terms) == check.bound
            ):
                candidates += get_wrong_label_checks(number, [category, series], state)
    category = query.categories[0]
    is_scope = category.previous_word in ("for", "is") and has_word(
        query.terms, "for", "if", "when"
    )
    for extreme in extremes:
        series = _find_ranked_series(extreme, query)
        among = CellSelector(labels=(series.text, *(category.text,) * is_scope))
        if is_scope:  # "the lowest number of wins for A is 3" is only that cell
            values = [_get_value(n) for n, s in query.conditions.items() if s is series]
            cells = among.replace(pick=extreme.end)
            candidates.append(ValueCheck(cells=cells, value=values[0]) if values else None)
        else:
            candidates.append(extreme.create_rank_check(category.text, among))
    return candidates


def _find_ranked_series(extreme: Extreme, query: _Query) -> Term:
    """Return the series directly before `extreme`, else the next one, else the previous one."""
    series = [*query.free_series, *query.conditions.values()]
    start, previous = extreme.term.start, get_terms_before(extreme.term, query.terms)[-1:]
    is_noun_next = any(get_next_term(extreme.term, query.terms) is term for term in series)
    if previous and previous[0] in series and not is_noun_next:
        return previous[0]  # "ranked highest"
    return min(series, key=lambda term: (term.start < start, abs(term.start - start)))


def _extract_about_matches(query: _Query, state: DiscourseState) -> list[Candidate]:
    """Return the candidate for "the most points of a club with 7 draws is 25"."""
    extremes, operations = find_extremes(query.terms), find_operations(query.terms, state)
    if extremes and query.conditions and not (query.free_numbers or operations):
        ranked = _find_ranked_series(extremes[0], query)
        if ranked in query.free_series:
            return _extract_about_extreme(extremes[0], ranked, query, state.table)
    is_universal = has_sense(query.terms[:1], Role.QUANTIFIER, Sense.EVERY)
    if is_universal and len(query.conditions) == 1 and not (query.free_numbers or operations):
        (condition,) = query.conditions.items()
        total = state.table.find_total(0)
        without = () if total is None else (state.table.axes[0][total],)
        return _extract_assertion(*condition, CellSelector(without=without), query)
    if query.free_numbers:
        number = query.free_numbers[0]
        series = next(iter(query.free_series), None) or get_total_series(number, state.table)
    elif len(query.conditions) > 1:
        number = _find_asserted_number(query, extremes)
        series = query.conditions[number]
    else:
        return []
    where = query.create_conditions(skipped=number)

    if not series or not where or not set(operations) <= {Sense.SUM, Sense.MEAN}:
        return []
    cells = CellSelector(where=where)
    if extremes and extremes[0].term.previous_word in ("had", "has", "have", "with"):
        return [None]  # in "number 5 had the most, at 9", the condition is not the pool
    if extremes:
        cells = extremes[0].create_selector(()).replace(where=where)
    elif operations:
        cells = cells.replace(combine=get_check_kind(operations[-1]))
    return _extract_assertion(number, series, cells, query)


def _extract_about_extreme(
    extreme: Extreme, series: Term, query: _Query, table: TableIndex
) -> list[Candidate]:
    """Return the candidate for "the club with the most wins has 2 draws"."""
    if extreme.within:
        return []
    among = CellSelector(labels=(series.text,))
    holders = [
        name
        for name in table.axes[0][:_MAX_RANKED_CATEGORIES]
        if is_supported(extreme.create_rank_check(name, among), table)
        if not table.is_aggregate(0, table.axes[0].index(name))
    ]
    if len(holders) != 1:
        return [None]
    cells = CellSelector(labels=tuple(holders))
    return [
        extreme.create_rank_check(holders[0], among),
        *(
            candidate
            for number, other_series in query.conditions.items()
            for candidate in _extract_assertion(number, other_series, cells, query)
        ),
    ]


def _find_asserted_number(query: _Query, extremes: Sequence[Extreme]) -> Term:
    """Return the number that the others select for: the ranked one, or one outside a "when"."""
    numbers = sorted(query.conditions, key=lambda number: number.start)
    if extremes:
        series = _find_ranked_series(extremes[0], query)
        numbers = [n for n in numbers if query.conditions[n] is series] or numbers
    markers = [term for term in query.terms if term.word in CUES["before_condition"]]
    is_subject_first = has_sense(query.terms[:1], Role.QUANTIFIER, Sense.EVERY)
    is_condition_first = is_subject_first or (markers and markers[0].start < numbers[0].start)
    return numbers[-1] if is_condition_first else numbers[0]


def _extract_assertion(
    number: Term, series: Term, cells: CellSelector, query: _Query
) -> list[Candidate]:
    """Return the candidate for `cells` of `series` being `number`, or being beyond it."""
    condition = query.create_condition(number, series)
    cells = cells.replace(labels=(*cells.labels, series.text))
    if condition.inclusive or condition.bound == "unequal":  # no cell is on the other side
        violation = OPPOSITE_BOUNDS[condition.bound]
        return [CountCheck(count=0, cells=cells, bound=violation, threshold=condition.value)]
    check = ValueCheck(
        cells=cells,
        value=condition.value,
        bound=condition.bound,
        every=has_sense(query.terms[:1], Role.QUANTIFIER, Sense.EVERY),
    )
    if (
        condition.value == "0" and cells.where
    ):  # "no wins for a club with ..." holds if there is none
        return [Alternatives([check], [CountCheck(count=0, of="categories", cells=cells)])]
    return [check]
