"""Extract counts: "there are 5 bars", "3 countries are above 40"."""

from judges.charts.checks import Bound, CellSelector, Check, CountCheck, CountUnit
from judges.charts.parser.candidates import Alternatives, Candidate
from judges.charts.parser.resolution.bounds import INCLUSIVE_SENSES, get_bound, get_number_bound
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import is_topic_word
from judges.charts.parser.resolution.selections import MAX_SERIES_TRIED
from judges.charts.parser.segmentation.clauses import is_partitive_count
from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    ENTITY_ROLES,
    EXTREME_ROLES,
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    get_next_term,
    get_terms_before,
    get_unique_texts,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.verification.table_index import TableIndex

_CONDITION_ROLES = (
    *COMPARISON_ROLES,
    Role.TREND,
    Role.COLOR,
    Role.OPERATION,
    Role.NEGATION,
    Role.MULTIPLE,
)
_CONTENT_ROLES = (Role.WORD, Role.NUMBER, *ENTITY_ROLES)
_COUNT_UNITS: tuple[CountUnit, ...] = ("categories", "values", "series")

_Threshold = tuple[Term, Bound]


def find_count_term(clause: Terms, state: DiscourseState) -> Term | None:
    """Return the 3 of "there are 3 bars" or "3 countries are above 40", but not of "the 3 bars"."""
    if count := _find_count_after_number_of(clause, state):
        return count
    integers = (
        t
        for t in clause
        if t.number and (t.role is Role.CARDINAL or t.text.isdecimal())
        if t is not clause[-1] or t.word in ("once", "twice")
    )
    return next((term for term in integers if _is_count(term, clause, state)), None)


def extract_count(term: Term, clause: Terms, state: DiscourseState) -> Candidate:
    """Return the candidate for the count `term`, which `find_count_term` found in `clause`."""
    count = int(term.amount.digits)
    nouns = filter_by_role(clause, Role.COUNTED)
    noun = (
        None
        if is_frequency(term, clause)
        else next(
            (t for t in nouns if t.start > term.start or term.previous_word in ("is", "=")), None
        )
    )
    default_unit = (
        "series" if is_frequency(term, clause) and state.table.time_axis == 1 else "categories"
    )
    units = sorted(
        _COUNT_UNITS, key=lambda unit: unit != (noun.sense.value if noun else default_unit)
    )
    totals = [CountCheck(count=count, of=unit) for unit in units]
    if _counts_entire_chart(clause):
        kinds = [t for t in clause if t.role is Role.WORD and t.previous_word == "of"]
        is_subset = not all(map(state.is_given, kinds))  # "3 types of hot drinks"
        return Alternatives(totals[:1] if noun and not is_subset else [], totals)
    if check := _find_label_threshold_check(count, clause, state.table):
        is_among_named = len(state.focus[0]) > 1  # "A and B are large. One is above A."
        return Alternatives(possible=[check]) if is_among_named else check
    is_bare = (
        term.previous_word in ("is", "=")
        and len(filter_by_role(clause, Role.NUMBER, Role.CARDINAL)) == 1
    )
    is_calculating = state.number_mentions or has_role(state.question, Role.OPERATION)
    if is_bare and (is_calculating or (noun and noun.word == "values")):
        return Alternatives(possible=totals)  # it may be the divisor of a mean
    for source in (clause, state.previous_sentence, state.question):
        include_unbounded = source is not state.previous_sentence
        if thresholds := _find_thresholds(source, term, include_unbounded):
            alternatives = _create_threshold_counts(count, units, thresholds, source, state)
            is_partitive = is_partitive_count(clause[clause.index(term) :][:3])
            if is_partitive and not _counts_entire_chart(state.get_preceding_terms(term)):
                return Alternatives(possible=alternatives.possible)  # "them" may be any subset
            return alternatives
    asks_for_subset = has_word(state.question, "many") and has_role(
        state.question, *_CONDITION_ROLES, Role.LABEL
    )
    if (
        has_role(clause, *_CONDITION_ROLES)
        or asks_for_subset
        or has_sense(state.sentence, Role.LINK, Sense.RELATIVE)
    ):
        return _create_list_count(count, clause, state)
    has_unit = noun or has_role(clause, Role.TIME)
    is_plain = len(filter_by_role(clause, Role.WORD, Role.NAME, Role.HEDGE)) < 2
    return Alternatives(totals[:1] if has_unit and is_plain else [], totals)


def is_frequency(term: Term, clause: Terms) -> bool:
    """Detect how often something holds: "in four years", "on 3 of the days", "only once"."""
    if term.role is not Role.CARDINAL or has_word(get_terms_before(term, clause)[-1:], "the"):
        return False
    noun = get_next_term(term, clause)
    is_unit = noun.word.removesuffix("s") in CUES["time_units"] or noun.role in (
        Role.TIME,
        Role.COUNTED,
    )
    is_adverbial = has_word(
        get_terms_before(term, clause, "only", "just", "exactly")[-1:], "in", "on"
    )
    return term.word in ("once", "twice") or (is_adverbial and (is_unit or noun.word == "of"))


def _is_count(term: Term, clause: Terms, state: DiscourseState) -> bool:
    index = clause.index(term)
    if is_frequency(term, clause):
        return len(_find_thresholds(clause, term)) == 1 and not has_role(
            clause, Role.TREND, Role.OPERATION
        )
    before = clause[max(0, index - 3) : index]
    after = [t for t in clause[index + 1 : index + 5] if t.word != '"'][:2] or [term]
    if (
        has_word(before[-1:], "the")
        or has_role(after, *EXTREME_ROLES)
        or after[0].role is Role.SIGN
    ):
        return False
    if has_word(before, "there") and _is_existential_count(term, after, clause, state):
        return True
    if is_partitive_count(clause[index : index + 3]) and _find_thresholds(clause, term):
        return True
    if has_sense(after[:1], Role.TIME, Sense.UNIT) and _counts_entire_chart(clause):
        return not has_role(clause, *_CONTENT_ROLES)  # "the chart covers 8 quarters"
    if term.role is not Role.CARDINAL or term.previous_word not in CUES["before_count"]:
        return False
    if has_role(after, Role.COUNTED):  # but not "Spain has 5 regions"
        return term.previous_word != "has" or not has_role(clause[:index], Role.LABEL)
    # "Four months are above 75."
    nouns = filter_by_role(after, Role.WORD, Role.TIME)
    has_noun = any(noun.word.endswith("s") or term.text == "one" for noun in nouns)
    return has_noun and not get_axis_labels(clause, 0) and len(_find_thresholds(clause, term)) == 1


def _find_count_after_number_of(clause: Terms, state: DiscourseState) -> Term | None:
    """Return the 3 of "the number of bars is 3" or "the number of cities above 40 is 3"."""
    table, numbers = state.table, filter_by_role(clause, Role.NUMBER, Role.CARDINAL)
    start = next(
        (
            i
            for i, t in enumerate(clause)
            if t.word == "of" and t.previous_word in ("number", "count")
        ),
        None,
    )
    if start is None or not numbers or numbers[-1].previous_word not in ("is", "=", "was"):
        return None
    count, subject = numbers[-1], get_terms_before(numbers[-1], clause[start:])
    if not count.number or count.calculation or count.number.digits % 1 or count.number.percent:
        return None
    modifiers = filter_by_role(clause[:start], Role.OPERATION, *EXTREME_ROLES)
    if any(term.word != "total" or len(numbers) > 1 for term in modifiers):
        return None
    if thresholds := _find_thresholds(subject, count):
        is_in_label = (
            set(get_match_keys(thresholds[0][0].text)) <= table.topic_keys | table.label_index.keys
        )
        return None if is_in_label or has_word(subject, "age", "aged") else count
    nouns = [t for t in filter_by_role(subject[:3], Role.COUNTED) if not is_topic_word(t, state)]
    return count if nouns and not table.find_cells_by_value(count.number.digits) else None


def _counts_entire_chart(clause: Terms) -> bool:
    """Detect an unconditional count: "the chart covers 8 quarters", "5 years are shown"."""
    is_shown = has_word(clause, "shown") and not has_role(clause, *_CONTENT_ROLES)
    return (is_shown or has_word(clause, "chart", "graph")) and not has_role(
        clause, *_CONDITION_ROLES
    )


def _is_existential_count(term: Term, after: Terms, clause: Terms, state: DiscourseState) -> bool:
    """Detect a count ("there are 4 years above 50"), not a value ("there were 443 reactors")."""
    if has_role(after, Role.COUNTED):
        return True
    if term.amount.digits > len(state.table.values):
        return False
    if has_role(after, Role.TIME) or has_role(clause, *COMPARISON_ROLES):
        return True
    return (
        (term.role is Role.CARDINAL or has_word(state.question, "many"))
        and not has_role(clause, Role.LABEL)
        and not state.table.find_cells_by_value(term.amount.digits)
    )


def _find_label_threshold_check(count: int, clause: Terms, table: TableIndex) -> Check | None:
    """Return the check for "3 countries are higher than Spain", on a chart of one series."""
    labels, conditions = (
        filter_by_role(clause, Role.LABEL),
        filter_by_role(clause, *_CONDITION_ROLES),
    )
    if (
        [label.previous_word for label in labels] != ["than"]
        or [condition.role for condition in conditions] != [Role.COMPARATIVE]
        or has_role(
            clause, Role.NUMBER, Role.WORD, Role.NAME, Role.YEAR, Role.ORDINAL, Role.PRONOUN
        )
    ):
        return None
    points = table.select_points(create_selector(labels))
    if len(points) > 1:
        return None
    bound = get_bound(conditions[0].sense)
    return CountCheck(count=count, bound=bound, threshold=table.get_cell_text(points[0]))


def _find_thresholds(
    terms: Terms, count: Term, include_unbounded: bool = False
) -> list[_Threshold]:
    """Return the bounded numbers other than `count`; if none, optionally the unbounded ones."""
    numbers = [
        (n, _get_threshold_bound(n, terms))
        for n in filter_by_role(terms, Role.NUMBER)
        if n is not count
    ]
    bounded: list[_Threshold] = [(number, bound) for number, bound in numbers if bound != "equal"]
    return numbers if include_unbounded and not bounded else bounded


def _get_threshold_bound(number: Term, terms: Terms) -> Bound:
    """Return the bound of "above 95", and of "taller than the bar with 95"."""
    before = get_terms_before(number, terms, Role.FILLER, Role.COUNTED, "with", "at")[-2:]
    if (
        has_role(before[:1], Role.COMPARATIVE)
        and has_word(before, "than")
        and number.previous_word != "than"
    ):
        return get_bound(before[0].sense)
    return get_number_bound(number, terms)


def _create_threshold_counts(
    count: int,
    units: list[CountUnit],
    thresholds: list[_Threshold],
    source: Terms,
    state: DiscourseState,
) -> Alternatives:
    """Create the checks that `count` items meet the first of `thresholds`, found in `source`."""
    threshold, bound = thresholds[0]
    context, axes = [*source, *state.sentence], state.table.axes
    scopes = [
        get_unique_texts(labels)
        for terms in (state.sentence, source, state.question)
        for axis in (1, 0)
        if len(labels := get_axis_labels(terms, axis)) == 1 and len(axes[1 - axis]) > 1
    ] or [()]
    series = get_axis_labels(state.sentence, 1)
    if len(series) == 1 and series[0].sense is Sense.FULL_LABEL:
        scopes = [get_unique_texts(series)]
    if has_role([*context, *state.question], Role.COLOR) and scopes == [()]:
        scopes += [(name,) for name in axes[1][:MAX_SERIES_TRIED]]
    checks = [
        CountCheck(
            count=count,
            of=unit,
            cells=CellSelector(labels=scope),
            bound=bound,
            threshold=threshold.text,
        )
        for scope in scopes
        for unit in units
        if unit != "series" or units[0] == "series" or (scope and not series)
    ]
    context = [term for term in context if (term.previous_word, term.word) != ("in", "total")]
    is_unambiguous = (
        len(thresholds) == 1
        and not has_role(context, Role.OPERATION, Role.TREND, Role.NEGATION, Role.MULTIPLE)
        and not has_sense(context, Role.BOUND, *INCLUSIVE_SENSES)
        and (bound != "equal" or not threshold.hedge)  # "near 30" has no exact boundary
    )
    return Alternatives(checks[:1] if is_unambiguous else [], checks)


def _create_list_count(count: int, clause: Terms, state: DiscourseState) -> Alternatives:
    """Interpret `count` as the number of categories that the response has just listed."""
    listed = get_axis_labels(state.previous_sentence, 0) or get_axis_labels(clause, 0)
    check = CountCheck(count=count, of="categories", cells=create_selector(listed))
    is_likely = (
        len(listed) > 1
        and has_role(state.previous_sentence, *COMPARISON_ROLES)
        and not has_role(clause, Role.LABEL)
    )
    return Alternatives([check] if is_likely else [], [check])
