"""Find the words by which a clause is about something other than the chart's values.

Only a title tells what the values are, so nothing is found for a chart without one. Nor is anything
found in the answer to a question, which has set the subject.
"""

from functools import lru_cache
from itertools import takewhile

from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.terms import Term, Terms, filter_by_role, get_terms_before, has_role
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, MEASURES, Role, Sense
from judges.charts.verification.table_index import TableIndex

_MEASURE_GROUPS = [[frozenset(get_match_keys(name)) for name in group] for group in MEASURES]
_MEASURE_KEYS = frozenset(
    key for group in _MEASURE_GROUPS for keys in group if len(keys) == 1 for key in keys
)
_NEUTRAL_KEYS = frozenset(
    key
    for word in CUES["neutral"] | CUES["topic_neutral"] | CUES["category_nouns"]
    for key in get_match_keys(word)
)


def find_other_measures(clause: Terms, state: DiscourseState) -> list[Term]:
    """Return nouns such as "revenue" on a chart of attendance, unless `clause` names both."""
    nouns = [
        term
        for term in _find_unknown_words(clause, state)
        if not _MEASURE_KEYS.isdisjoint(get_match_keys(term.word))
        if term.previous_word != "per" and not _follows_title_word(term, clause, state)
    ]
    keys = (key for term in clause for key in get_match_keys(term.word))
    return nouns if nouns and _get_measure_keys(state.table).isdisjoint(keys) else []


def count_unknown_words(clause: Terms, state: DiscourseState) -> int:
    """Count the distinct words that are in neither the chart nor the lexicon.

    All names count as one, because they may be a list of labels that the chart lacks.
    """
    words = _find_unknown_words(clause, state)
    common_words = {term.word for term in filter_by_role(words, Role.WORD)}
    return len(common_words) + has_role(words, Role.NAME)


def has_unknown_subject(clause: Terms, state: DiscourseState) -> bool:
    """Detect "the economy has grown", where no word before the trend is one of the chart's."""
    subject = list(takewhile(lambda term: term.role is not Role.TREND, clause))
    words = filter_by_role(subject, Role.WORD, Role.NAME, Role.LABEL)
    return (
        bool(words)
        and words[-1:] == _find_unknown_words(subject, state)[-1:]
        and not any(term.labels or state.is_given(term) for term in words)
    )


@lru_cache(maxsize=16)
def _get_measure_keys(table: TableIndex) -> frozenset[str]:
    """Return the keys of the measures that the chart names, and of their synonyms."""
    chart_keys = table.topic_keys | table.label_index.keys
    groups = (group for group in _MEASURE_GROUPS if any(map(chart_keys.issuperset, group)))
    return _MEASURE_KEYS.intersection(key for group in groups for keys in group for key in keys)


def _follows_title_word(noun: Term, clause: Terms, state: DiscourseState) -> bool:
    """Detect "internet users" on a chart of internet use, but not "Acme's users"."""
    return any(
        term.text.islower() and term.text.isalpha() and state.is_given(term)
        for term in filter_by_role(get_terms_before(noun, clause)[-1:], Role.WORD)
    )


def _find_unknown_words(clause: Terms, state: DiscourseState) -> list[Term]:
    """Return the unknown words before any speculation, such as "reflecting better care"."""
    table = state.table
    if state.question or not table.evidence.title:
        return []
    known_keys = (_NEUTRAL_KEYS, _get_measure_keys(table), table.label_index.keys)
    asserted = takewhile(lambda term: term.sense is not Sense.SPECULATION, clause)
    return [
        term
        for term in filter_by_role(asserted, Role.WORD, Role.NAME)
        if len(term.word) > 2 and term.word.isalpha() and not term.word.endswith("ly")
        if not any(keys.issuperset(get_match_keys(term.word)) for keys in known_keys)
        if not state.is_given(term)
    ]
