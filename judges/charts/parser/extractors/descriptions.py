"""Extract non-numeric assertions: the chart's topic and type, colours, and absent labels."""

from itertools import pairwise

from judges.charts.checks import Check, DescriptionCheck, LabelCheck, PeriodCheck
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.references import get_absent_labels
from judges.charts.parser.resolution.selections import find_extremes, find_period, get_time_terms
from judges.charts.parser.terms import (
    COMPARISON_ROLES,
    ENTITY_ROLES,
    EXTREME_ROLES,
    Terms,
    filter_by_role,
    get_next_term,
    get_terms_after,
    get_terms_before,
    has_role,
)
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, Role, Sense


def extract_descriptions(clause: Terms, text: str, state: DiscourseState) -> list[Check | None]:
    """Return the checks of the colours, or else of the topic, that `clause` states in `text`."""
    colors, labels = filter_by_role(clause, Role.COLOR), filter_by_role(clause, Role.LABEL)
    if not colors or not labels:
        return _extract_topic(clause, text, state)
    pairs = zip(colors, labels if len(colors) == len(labels) else labels[-1:], strict=False)
    return [
        DescriptionCheck(kind="color", value=color.word, label=label.text) for color, label in pairs
    ]


def extract_chart_type(terms: Terms, state: DiscourseState) -> list[Check]:
    """Return the checks of the chart's type. It is not a claim if the evidence has no type."""
    if not state.table.evidence.chart_type:
        return []
    return [
        DescriptionCheck(kind="chart_type", value=t.word)
        for t in filter_by_role(terms, Role.CHART_TYPE)
    ]


def extract_unknown_entities(clause: Terms, state: DiscourseState) -> list[Check]:
    """Return label checks for unknown entities that are in neither the question nor the title."""
    if has_role(clause, Role.ASIDE):
        return []
    return [
        LabelCheck(label=term.text)
        for term in clause
        if term.sense is Sense.UNKNOWN_ENTITY and not state.is_given(term)
    ]


def extract_unknown_kinds(clause: Terms, state: DiscourseState) -> list[Check]:
    """Return label checks for a common noun in a label's position, as in "the mining sector".

    It must be the subject that is given a value, or replace the only series in the title's wording.
    """
    table = state.table
    if not table.evidence.title or len(table.axes[1]) > 1:
        return []
    series = get_match_keys(table.axes[1][0])
    keys = [key for term in state.sentence for key in get_match_keys(term.word)]
    checks: list[Check] = []
    for word, noun in pairwise(clause):
        if (
            word.role is not Role.WORD
            or noun.word not in CUES["category_nouns"]
            or state.is_given(word)
        ):
            continue
        context = [
            key
            for term in get_terms_before(word, clause, "the")[-2:]
            for key in get_match_keys(term.word)
        ]
        replaces_series = (*context, *series) in table.heading_trigrams and series[-1] not in keys
        is_subject = (
            not context
            and not table.time_order
            and not word.word.endswith("est")
            and get_next_term(noun, clause).word in ("has", "had")
            and not has_role(state.sentence, Role.LABEL, *EXTREME_ROLES)
        )
        if replaces_series or is_subject:
            checks.append(LabelCheck(label=word.text.capitalize()))
    return checks


def extract_absent_times(clause: Terms, state: DiscourseState) -> list[Check]:
    """Return label checks for phrases such as "the previous year", if there is no time axis."""
    if state.table.time_order or state.table.is_rate_of_change:
        return []
    return [
        LabelCheck(label=term.word)
        for term in filter_by_role(clause, Role.TIME)
        if term.sense in (Sense.PREVIOUS, Sense.NEXT)
        if term.previous_word != "in" or has_role(clause, Role.TREND, *COMPARISON_ROLES)
        if not (state.given_keys | state.table.label_index.keys).issuperset(
            get_match_keys(term.word)
        )
    ]


def _extract_topic(clause: Terms, text: str, state: DiscourseState) -> list[Check | None]:
    """Return the checks for a caption such as "the chart shows arrivals in India"."""
    table = state.table
    verb = next((t for t in filter_by_role(clause, Role.LINK) if t.sense is Sense.SHOWS), None)
    if (
        not verb
        or state.question
        or has_role(clause, Role.AXIS, Role.COLOR, Role.POSITION, Role.NEGATION, Role.TREND)
    ):
        return []
    topic = get_terms_after(verb, clause)
    if not has_role(topic, Role.WORD, *ENTITY_ROLES):
        return []
    if any(extreme.term.sense is Sense.PEAK for extreme in find_extremes(topic)):
        return []
    period = find_period(topic, state) if table.time_order else ()
    check = DescriptionCheck(kind="topic", value=text[topic[0].start : topic[-1].end])
    years = filter_by_role(get_absent_labels(clause, state), Role.YEAR)
    extent: list[Check | None] = []
    if period and not all(map(state.is_given, period)):
        is_only_period = len(get_time_terms(state.sentence, state)) == 2
        extent = [PeriodCheck(start=period[0].text, end=period[1].text) if is_only_period else None]
    return [
        check,
        *extent,
        *(LabelCheck(label=year.text) for year in years if table.is_year_out_of_range(year.text)),
    ]
