"""Extract rankings: which label is highest, lowest, second, or next in an ordered list."""

from collections.abc import Iterator
from itertools import pairwise

from judges.charts.checks import Bound, ComparisonCheck, Measure
from judges.charts.parser.candidates import Alternatives, Candidate
from judges.charts.parser.extractors.provenance import MAX_SOURCE_POINTS
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import find_operations
from judges.charts.parser.resolution.rank_subjects import (
    create_neighborhood,
    find_ranked_labels,
    generate_ranking_pools,
)
from judges.charts.parser.resolution.references import get_implied_labels
from judges.charts.parser.resolution.selections import (
    Extreme,
    find_extremes,
    find_period,
    get_ranked_measure,
    is_local_extreme,
)
from judges.charts.parser.segmentation.clauses import split_slots
from judges.charts.parser.terms import (
    COPULAS_AND_COLON,
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    get_next_term,
    get_terms_after,
    get_terms_before,
    get_unique_texts,
    has_role,
    has_sense,
    has_word,
    is_under_label,
)
from judges.charts.text.lexicon import Role, Sense

_Scope = tuple[str, ...]


def extract_rankings(clause: Terms, state: DiscourseState) -> list[Candidate]:
    """Return a candidate for each label that `clause` ranks."""
    if has_sense(clause, Role.RANK, Sense.DESCENDING, Sense.ASCENDING):
        bound: Bound = "above" if has_sense(clause, Role.RANK, Sense.DESCENDING) else "below"
        selectors = [create_selector([label]) for label in get_axis_labels(clause, 0)]
        return [ComparisonCheck(left=a, bound=bound, right=b) for a, b in pairwise(selectors)]
    explicit = find_extremes(clause)
    extremes = [extreme for extreme in explicit if not _is_operand(extreme, clause, state)]
    if explicit and not extremes:
        return list(_extract_labelled_operands(explicit, clause, state))
    extremes = extremes or _infer_extremes(clause, state)
    if len({(extreme.end, extreme.rank, extreme.within) for extreme in extremes}) == 1:
        return _extract_extreme(extremes[0], clause, state)
    if has_sense(clause, Role.LINK, Sense.RESPECTIVELY):
        pairs = zip(extremes, get_axis_labels(clause, 0), strict=False)
        return [_create_rank_candidate(label, extreme, clause, state) for extreme, label in pairs]
    return [
        candidate
        for slot in split_slots(clause)
        if len(in_slot := [extreme for extreme in extremes if extreme.term in slot]) == 1
        for candidate in _extract_extreme(in_slot[0], slot, state)
    ]


def _is_operand(extreme: Extreme, clause: Terms, state: DiscourseState) -> bool:
    """Detect "the sum of the two largest", which ranks nothing, unlike "the sum is largest"."""
    for term in reversed(get_terms_before(extreme.term, clause)):
        if term.word in COPULAS_AND_COLON or term.word in ("has", "had"):
            return False
        if find_operations([term], state):
            return True
    return False


def _extract_labelled_operands(
    extremes: list[Extreme], clause: Terms, state: DiscourseState
) -> Iterator[Candidate]:
    """Yield the rank that "the gap between the highest value (A) and B" asserts of A."""
    for extreme in extremes:
        after = get_terms_after(extreme.term, clause, Role.FILLER, Role.COUNTED)[:3]
        if (
            [term.word for term in after[::2]] == ["(", ")"]
            and after[1].sense is Sense.FULL_LABEL
            and extreme.term.previous_word != "next"
        ):
            yield _create_rank_candidate(after[1], extreme, clause, state)


def _infer_extremes(clause: Terms, state: DiscourseState) -> list[Extreme]:
    """Infer the rank from "followed by", "ranks second" or a list under "the top three"."""
    before = state.get_preceding_terms(clause[0])
    earlier, in_heading = find_extremes(before), find_extremes(state.heading)
    ordinals = filter_by_role(clause, Role.ORDINAL)
    if ordinals and (
        has_sense(clause, Role.RANK, Sense.POSITION) or _is_rank_ordinal(ordinals[0], clause, state)
    ):
        antecedents = earlier or find_extremes(state.previous_sentence)
        end = antecedents[0].end if antecedents else "highest"
        return [Extreme(ordinals[0], end, int(ordinals[0].numeral))]
    if (
        earlier
        and has_sense([*before, *clause], Role.RANK, Sense.NEXT)
        and (ahead := get_axis_labels(before, 0))
    ):
        count = len(get_axis_labels(clause, 0))
        return [earlier[-1]._replace(rank=len(ahead) + max(1, count), within=count > 1)]
    continues_list = (
        clause[0].word in (",", "and")
        and not has_role(clause, Role.OPERATION, Role.COMPARATIVE)
        and not has_word(clause, *COPULAS_AND_COLON)
    )
    if earlier and earlier[-1].within and continues_list:
        return [] if _is_operand(earlier[-1], before, state) else earlier[-1:]
    if len(in_heading) == 1 and in_heading[0].within and not find_operations(state.heading, state):
        extreme, position = in_heading[0], state.list_position
        if position and position <= extreme.rank and extreme.term.word == "top":
            return [extreme._replace(rank=position, within=False)]
        return in_heading
    return []


def _is_rank_ordinal(ordinal: Term, clause: Terms, state: DiscourseState) -> bool:
    """Return whether "is fifth" is a rank: after a superlative, or on a chart sorted by value."""
    if ordinal.previous_word not in (*COPULAS_AND_COLON, "close"):
        return False
    table, values = state.table, list(state.table.values.values())
    is_sorted = (
        len(table.axes[1]) == 1 and not table.time_order and values == sorted(values, reverse=True)
    )
    ends_predicate = get_next_term(ordinal, clause).word in (",", ".", "with", "at", "(")
    return (is_sorted and ends_predicate) or bool(find_extremes(state.previous_sentence))


def _extract_extreme(extreme: Extreme, clause: Terms, state: DiscourseState) -> list[Candidate]:
    """Return the candidates for the labels that are `extreme`, and those that are "followed by"."""
    start = extreme.term.start
    followed_by = [
        t for t in filter_by_role(clause, Role.RANK) if t.sense is Sense.NEXT and t.start > start
    ]
    if followed_by and extreme.term in clause:
        head = clause[: clause.index(followed_by[0])]
        next_rank = max(1, len(get_axis_labels(head, 0))) + 1
        return _extract_extreme(extreme, head, state) + [
            _create_rank_candidate(label, extreme._replace(rank=rank, within=False), clause, state)
            for rank, label in enumerate(get_axis_labels(clause[len(head) :], 0), next_rank)
        ]
    subjects = find_ranked_labels(extreme, clause, state)
    is_negated = has_role(get_terms_before(extreme.term, clause)[-4:], Role.NEGATION)
    if is_negated or (_is_approximate(extreme, clause) and not extreme.within):
        return [None] if subjects else []
    count = len(subjects)
    if (
        any(term.word in ("are", "were") and term.start > start for term in clause)
        and has_role(subjects, Role.LABEL)
        and subjects[0].previous_word != "in"
        and not has_sense(state.sentence, Role.RANK, Sense.NEXT)
    ):  # "the highest are A (5), B (4) and C (3)"
        count = len(get_axis_labels(state.sentence, subjects[0].axis))
    if count > 1 and not extreme.within:
        extreme = extreme._replace(rank=extreme.rank + count - 1, within=True)
    scopes = (
        get_axis_labels(clause, 1 - subjects[0].axis) if subjects and subjects[0].labels else []
    )
    phrases = [clause]
    if len(scopes) > 1 and has_word(clause, "both") and not find_operations(clause, state):
        phrases = [[t for t in clause if t is scope or t not in scopes] for scope in scopes]
    return [
        _create_rank_candidate(subject, extreme, phrase, state)
        for subject in subjects
        for phrase in phrases
    ]


def _is_approximate(extreme: Extreme, clause: Terms) -> bool:
    """Detect "among the highest", but not "the highest among the years shown"."""
    for index, term in enumerate(clause):
        if term.sense is not Sense.APPROXIMATE:
            continue
        covers_all = all(
            t.role in (Role.COUNTED, Role.TIME, Role.SIGN) or t.word == "shown"
            for t in clause[index + 1 :]
        )
        if term.start < extreme.term.start or not covers_all:
            return True
    return False


def _create_rank_candidate(
    subject: Term, extreme: Extreme, clause: Terms, state: DiscourseState
) -> Candidate:
    """Create the interpretations of `subject` being `extreme`, by each measure and in each pool."""
    measure = get_ranked_measure(extreme, clause, state)
    is_relative = (
        measure in ("rise", "fall", "change")
        and not state.table.is_percent
        and has_word(get_terms_after(extreme.term, clause)[:1], "percentage", "percent", "relative")
    )
    if measure is None or is_relative:  # no check ranks percent changes
        return None
    if not subject.labels:
        return extreme.create_rank_check(subject.text)
    scopes = _find_scopes(subject, measure, clause, state)
    phrase = [] if subject in find_period(clause, state) else clause
    pools = [
        pool
        for scope in scopes
        for pool in generate_ranking_pools(scope, min(subject.labels), extreme, phrase, state)
    ]
    measures = [measure]
    if measure == "value" and not has_role(clause, Role.NUMBER):
        # "The year with the largest one is 2019" may take its measure from the question.
        requested = (
            get_ranked_measure(e, state.question, state) for e in find_extremes(state.question)
        )
        measures += [other for other in requested if other and other != measure]
    if measure == "total" or (
        measure == "rise" and has_word(clause, "growth") and state.table.is_percent
    ):
        measures.append("value")  # the values may already be totals or growth rates
    checks = [
        extreme.create_rank_check(subject.text, pool, by) for by in measures for pool in pools
    ]

    is_ambiguous_gap = (
        measure == "gap" and len(state.table.axes[1 - subject.axis]) > 2 and not scopes[0]
    )
    is_local = is_local_extreme(extreme, state)
    if is_local and extreme.rank == 1 and subject.axis == state.table.time_axis:
        among = create_neighborhood(subject, state.table).replace(labels=scopes[0])
        local = extreme.create_rank_check(subject.text, among)
        return (
            Alternatives([], [*checks, local]) if subject.hedge else Alternatives([local], checks)
        )
    is_ambiguous = is_ambiguous_gap or is_local
    return Alternatives([] if is_ambiguous else checks[:1], checks)


def _find_scopes(
    subject: Term, measure: Measure, clause: Terms, state: DiscourseState
) -> list[_Scope]:
    """Return the other axis's labels under which `subject` may be ranked. () means all of them."""
    table, axis = state.table, 1 - subject.axis
    named, in_question = get_axis_labels(clause, axis), get_axis_labels(state.question, axis)
    if measure in ("gap", "total"):
        scopes = [get_unique_texts(labels) for labels in (named, in_question) if len(labels) > 1]
        may_be_all = measure == "total" or not scopes
        if measure == "gap" and len(state.focus[axis]) == 2:
            scopes.append(get_unique_texts(state.focus[axis]))
        return [*scopes, ()] if may_be_all else scopes
    if len(table.axes[axis]) == 1:
        return [()]
    period = find_period(clause, state)
    named = [label for label in named if label not in period]
    if full_labels := [label for label in named if label.sense is Sense.FULL_LABEL]:
        return [get_unique_texts(full_labels)]
    by_value: list[_Scope] = [  # a stated value identifies the series
        (table.axes[axis][point[axis]],)
        for number in filter_by_role(clause, Role.NUMBER)
        if number.number and measure == "value"
        for point in table.find_cells_by_value(number.number.digits)[:MAX_SOURCE_POINTS]
        if is_under_label(point, subject)
    ]
    if by_value:
        return by_value
    local = [labels for labels in (named, get_implied_labels(clause, axis, state)) if labels]
    return list(dict.fromkeys(map(get_unique_texts, [*local, [], state.focus[axis], in_question])))
