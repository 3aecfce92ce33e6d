"""Resolve which labels of a clause are ranked, as opposed to those that scope the ranking."""

from collections.abc import Iterator

from judges.charts.checks import CellSelector
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.references import get_absent_labels, get_implied_labels
from judges.charts.parser.resolution.selections import (
    Extreme,
    find_open_period,
    find_period,
    get_ranked_measure,
)
from judges.charts.parser.terms import (
    COPULAS_AND_COLON,
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    get_axis_labels,
    get_terms_after,
    get_unique_texts,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.label_matching import Label
from judges.charts.text.lexicon import CUES, Role, Sense
from judges.charts.verification.table_index import TableIndex

_NEIGHBORHOOD_FRACTION = 0.02


def find_ranked_labels(extreme: Extreme, clause: Terms, state: DiscourseState) -> list[Term]:
    """Return the labels that `clause` asserts to be `extreme`."""
    clause = _get_side_with_extreme(extreme, clause)
    period = find_period(clause, state)
    for absent in get_absent_labels(clause, state):
        is_scope = absent in period or absent.previous_word in CUES["before_comparand"]
        if not is_scope and not (
            absent.previous_word == "of" or _is_title_date(absent, clause, state)
        ):
            return [absent]
    groups: list[list[Term]] = []
    for label in filter_by_role(clause, Role.LABEL):
        if label.axis == 1 and state.table.has_distinct_measures:
            continue  # wins are not ranked against points
        if groups and _continues_list(groups[-1][-1], label, clause):
            groups[-1].append(label)
        elif label not in period:
            groups.append([label])
    groups = [group for group in groups if group[0].previous_word not in CUES["before_comparand"]]
    scores = [_score_as_subject(group[0], extreme, clause, state.table) for group in groups]
    best_score = max(scores, default=-1)
    if (
        period
        and best_score < 2
        and get_ranked_measure(extreme, clause, state) in ("rise", "fall", "change")
    ):
        return [max(period, key=lambda endpoint: state.table.get_time_index(endpoint.labels))]
    if best_score > 0 or (best_score == 0 and not has_word(clause, "it")):
        subjects = groups[scores.index(best_score)]
        return get_axis_labels(subjects, subjects[0].axis)
    if has_role(clause, Role.NUMBER, Role.OPERATION):
        return []
    if best_score == 0:  # "for Republicans it is the highest"
        return get_implied_labels(clause, 1 - groups[scores.index(0)][0].axis, state)
    return get_implied_labels(clause, 0, state) or get_implied_labels(clause, 1, state)


def _is_title_date(year: Term, clause: Terms, state: DiscourseState) -> bool:
    """Detect the title's year in "A is the highest as of October 2020"."""
    return state.is_given(year) and has_role(clause, Role.LABEL)


def _get_side_with_extreme(extreme: Extreme, clause: Terms) -> Terms:
    """Of a comparison such as "A is lower than the 2010 peak", return the side with `extreme`."""
    for index, term in enumerate(clause):
        if (
            (term.word in ("than", "times") or (term.previous_word, term.word) == ("equal", "to"))
            and has_role(clause[index:], Role.LABEL)
            and not term.depth
        ):
            side = clause[:index] if extreme.term.start < term.start else clause[index + 1 :]
            return side if has_role(side, Role.LABEL) else clause
    return clause


def _continues_list(previous: Term, label: Term, clause: Terms) -> bool:
    gap = [t for t in clause if previous.end <= t.start < label.start and t.depth <= previous.depth]
    return (
        label.previous_word in (",", "and", "or")
        and previous.axis == label.axis
        and not has_word(gap, *COPULAS_AND_COLON)
        and not has_role(gap, *EXTREME_ROLES)
    )


def _score_as_subject(label: Term, extreme: Extreme, clause: Terms, table: TableIndex) -> int:
    """Score how likely `label` is to be ranked. Below 0, it only scopes the ranking."""
    superlative = extreme.term
    gap = [t for t in clause if superlative.start < t.start < label.start and t.word != '"']
    later = get_terms_after(label, clause)
    is_scope = label.previous_word in ("between", "among")
    follows_copula = label.previous_word in COPULAS_AND_COLON
    is_series_extreme = (
        superlative.previous_word in ("its", "their")
        or superlative.sense is Sense.PEAK
        or len(gap) == 1
    )
    if is_scope:
        score = -1
    elif (
        is_series_extreme
        and label.start > superlative.start
        and (
            label.axis == table.time_axis
            or (superlative.sense is Sense.PEAK and label.previous_word in ("at", "in"))
        )
    ):
        score = 4  # "exports were highest in 2019"
    elif follows_copula and label.start < superlative.start:
        score = 1  # "A is B's highest"
    elif follows_copula or has_role(gap, Role.NUMBER) or has_word(gap, *COPULAS_AND_COLON):
        score = 3
    elif label.start < superlative.start:
        score = 0 if label.previous_word in CUES["before_scope"] else 2
    else:
        is_noun = not gap and has_role(later, Role.LABEL)  # "the highest close came on Monday"
        is_scoped = is_noun or has_word(later, *COPULAS_AND_COLON) or has_role(later, Role.NUMBER)
        score = -1 if is_scoped else 1
    is_only_axis = len(table.axes[1 - label.axis]) == 1 and not is_scope
    if score == 0 and not is_only_axis and has_role(later, Role.NUMBER):
        return -1  # "in 2019, the highest value is 5"
    penalty = label.sense is Sense.PARTIAL_LABEL and score < 3
    return max(score, 0 if is_only_axis else -1) - penalty


def generate_ranking_pools(
    scope: tuple[str, ...], subject: Label, extreme: Extreme, phrase: Terms, state: DiscourseState
) -> Iterator[CellSelector]:
    """Yield the cells that `subject` may be ranked among: a period, all, or a named group.

    Labels form a group only if the question lists them or a word such as "among" introduces them.
    The endpoints of a period do not.
    """
    table, (axis, index) = state.table, subject
    for terms in (phrase, (), state.question):
        period = find_open_period(terms, state) if axis == table.time_axis else None
        if not terms:
            yield CellSelector(labels=scope)
        elif period and table.is_in_period(index, period):
            yield period.replace(labels=scope)

    in_question, in_sentence = (
        [
            t
            for t in get_axis_labels(terms, axis)
            if axis != table.time_axis or t not in find_period(terms, state)
        ]
        for terms in (state.question, state.sentence)
    )
    groups: list[Terms] = [in_question]
    if any(label.previous_word in CUES["before_group"] for label in in_sentence):
        groups.append(in_sentence)
    if has_sense(state.sentence, Role.PRONOUN, Sense.SEVERAL) or has_word(phrase, "among"):
        groups += [state.focus[axis], get_axis_labels(state.label_mentions, axis)]
    for group in groups:
        pool = [label for label in group if len(label.labels) == 1] or group
        if len(pool) > extreme.rank and any(subject in label.labels for label in pool):
            yield CellSelector(labels=(*scope, *get_unique_texts(pool)))


def create_neighborhood(
    time: Term, table: TableIndex, is_approximate: bool = False
) -> CellSelector:
    """Create a selector for the times around `time`, twice as many if it `is_approximate`."""
    indices, last = (
        [table.get_time_index([label]) for label in time.labels],
        len(table.time_order) - 1,
    )
    radius = max(1, round(_NEIGHBORHOOD_FRACTION * last)) * (1 + is_approximate)
    start, end = max(0, min(indices) - radius), min(last, max(indices) + radius)
    return CellSelector(start=table.get_time_label(start), end=table.get_time_label(end))
