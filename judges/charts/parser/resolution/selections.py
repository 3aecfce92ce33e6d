"""Resolve the cells that a phrase selects: "the two smallest bars", "from 2015 to 2019"."""

from itertools import pairwise
from typing import NamedTuple

from judges.charts.checks import CellSelector, End, Measure, RankCheck
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import is_topic_word
from judges.charts.parser.terms import (
    COPULAS,
    EXTREME_ROLES,
    Term,
    Terms,
    create_selector,
    filter_by_role,
    get_axis_labels,
    get_terms_after,
    get_terms_before,
    get_unique_texts,
    has_role,
    has_sense,
)
from judges.charts.text.lexicon import CUES, Role, Sense

MAX_SERIES_TRIED = 12  # for a phrase such as "the blue bars", which may mean any series

# The selector field that a preposition sets, and the offset from the time that follows it.
_OPEN_PERIODS = {
    "since": ("start", 0),
    "after": ("start", 1),
    "until": ("end", 0),
    "through": ("end", 0),
    "before": ("end", -1),
    "prior to": ("end", -1),
}
_DAYS_BY_UNIT = {"day": 1, "week": 7, "month": 28, "quarter": 89, "year": 365, "decade": 3650}
_VAGUE_COUNTS = (3, 2, 5)  # of "a few" and of a bare plural
_TREND_MEASURES: dict[Sense, Measure] = {Sense.UP: "rise", Sense.DOWN: "fall"}
_OPERATION_MEASURES: dict[Sense, Measure] = {
    Sense.DIFFERENCE: "gap",
    Sense.SUM: "total",
    Sense.MEAN: "total",
}


class Extreme(NamedTuple):
    """A superlative. Rank 2 is "the second highest", and rank 2 `within` is "the top two"."""

    term: Term
    end: End
    rank: int = 1
    within: bool = False

    def create_selector(self, labels: Terms) -> CellSelector:
        """Create a selector for this extreme among the cells under `labels`."""
        return CellSelector(
            labels=get_unique_texts(labels), pick=self.end, rank=self.rank, within=self.within
        )

    def create_rank_check(
        self, label: str, among: CellSelector | None = None, by: Measure = "value"
    ) -> RankCheck:
        """Create a check that `label` is this extreme."""
        among = among or CellSelector()
        return RankCheck(
            label=label, end=self.end, rank=self.rank, within=self.within, among=among, by=by
        )


def find_extremes(terms: Terms) -> list[Extreme]:
    """Return the superlatives in `terms`, each with its ordinal or count."""
    extremes: list[Extreme] = []
    if not has_role(terms, *EXTREME_ROLES):
        return extremes
    terms = [term for term in terms if term.word not in ("-", "the", '"')]
    for index, term in enumerate(terms):
        if term.role not in EXTREME_ROLES:
            continue
        previous, after = terms[max(0, index - 1) : index], terms[index + 1 : index + 3]
        if has_role(after[:1], *EXTREME_ROLES, Role.CARDINAL) and has_role(after, *EXTREME_ROLES):
            continue  # in "the top three lowest", the last superlative decides
        end: End = "highest" if term.role is Role.HIGHEST else "lowest"
        # "the three regions with the lowest values"
        subject = terms[max(0, index - 3) : index][:1] if term.previous_word == "with" else []
        if ordinals := filter_by_role(previous, Role.ORDINAL):
            extremes.append(Extreme(term, end, int(ordinals[0].numeral)))
        elif counts := filter_by_role([*after[:1], *previous, *subject], Role.CARDINAL):
            extremes.append(Extreme(term, end, int(counts[0].numeral), counts[0].numeral != "1"))
        else:
            extremes.append(Extreme(term, end))
    return extremes


def is_local_extreme(extreme: Extreme, state: DiscourseState) -> bool:
    """Return whether a peak or trough may be one of several, and so not the global extreme."""
    return extreme.term.sense is Sense.PEAK and (
        extreme.rank > 1
        or extreme.term.word in ("a low", "a high of")
        or extreme.term.previous_word == "another"
        or has_sense(state.sentence, Role.MANNER, Sense.PARTIAL)
    )


def get_ranked_measure(extreme: Extreme, terms: Terms, state: DiscourseState) -> Measure | None:
    """Return what `extreme` ranks ("rise" for "largest increase"), or None if no check ranks it."""
    superlative, is_one_dimensional = extreme.term, state.table.is_one_dimensional
    following = get_terms_after(superlative, terms, "-")
    nouns = following[:3]
    is_predicate = superlative.previous_word in COPULAS or superlative.word in (
        "most",
        "least",
        "fastest",
        "slowest",
    )
    if is_predicate and (not following or following[0].word in CUES["after_predicate"]):
        nouns = get_terms_before(superlative, terms)  # "the gap is largest in 2019"
    for term in nouns if superlative.sense is not Sense.PEAK else ():
        if term.sense is Sense.COPULA and term.start > superlative.start:
            break
        if term.role not in (Role.TREND, Role.OPERATION) or is_topic_word(term, state):
            continue
        if term.role is Role.TREND:
            return _TREND_MEASURES.get(term.sense)
        if term.word.startswith("change") or (
            term.sense is Sense.DIFFERENCE and is_one_dimensional
        ):
            return "change"
        if term.sense in (Sense.SUM, Sense.MEAN) and is_one_dimensional:
            return "value"
        return _OPERATION_MEASURES.get(term.sense)
    return None if superlative.word in CUES["non_value_superlatives"] else "value"


def get_time_terms(terms: Terms, state: DiscourseState) -> list[Term]:
    """Return the years and the main-axis labels in `terms`."""
    axis = state.table.main_axis
    return [t for t in terms if t.role is Role.YEAR or (t.role is Role.LABEL and t.axis == axis)]


def find_period(terms: Terms, state: DiscourseState) -> tuple[Term, ...]:
    """Return the two endpoints of "from X to Y", "between X and Y" or "X-Y", or () for none."""
    for first, last in pairwise(get_time_terms(terms, state)):
        gap = {term.word for term in terms if first.end <= term.start < last.start}
        if first.previous_word == "in" and "," in gap and "until" in gap:
            continue  # "after peaking in 2010, it fell until 2019"
        if gap & {"to", "-", "→", "->", "through", "until"} or (
            first.previous_word == "between" and "and" in gap
        ):
            return first, last
    return ()


def create_period_selector(terms: Terms, state: DiscourseState) -> CellSelector | None:
    """Create a selector for the period and the series in `terms`, if the chart has a time axis."""
    period = find_period(terms, state)
    if not period or not state.table.time_order:
        return None
    series = get_axis_labels(terms, 1 - state.table.main_axis)
    return CellSelector(labels=get_unique_texts(series), start=period[0].text, end=period[1].text)


def find_open_period(terms: Terms, state: DiscourseState) -> CellSelector | None:
    """Return the period of `terms`, which may also be "since 2015" or "before 2015"."""
    if period := create_period_selector(terms, state):
        return period
    table = state.table
    for time in get_axis_labels(terms, table.time_axis):
        field, step = _OPEN_PERIODS.get(time.previous_word, ("", 0))
        label = (
            table.get_adjacent_time(min(time.labels), step) if len(time.labels) == 1 else time.text
        )
        if field and label:
            series = create_selector(get_axis_labels(terms, 1 - table.main_axis))
            return series.replace(**{field: label})
    return None


def find_recent_starts(terms: Terms, state: DiscourseState) -> list[str]:
    """Return the possible starts of "the last 3 years" or "recent months", most likely first."""
    for index, term in enumerate(terms):
        following = terms[index + 1 : index + 3]
        unit = next(
            (
                t.word.removesuffix("s")
                for t in following
                if t.word.removesuffix("s") in _DAYS_BY_UNIT
            ),
            None,
        )
        if term.word not in ("past", "last", "recent") or not unit:
            continue
        is_singular = following[0].word == unit
        counts = (
            [following[0].number.digits]
            if following[0].number
            else [1]
            if is_singular
            else _VAGUE_COUNTS
        )
        starts = (state.table.find_time_before_end(count * _DAYS_BY_UNIT[unit]) for count in counts)
        return list(dict.fromkeys(filter(None, starts)))
    return []


def create_selector_per_label(terms: Terms) -> list[CellSelector]:
    """Create a selector for each label of a list, with the other axis's labels that they share."""
    rows, columns = get_axis_labels(terms, 0), get_axis_labels(terms, 1)
    listed, shared = (rows, columns) if len(rows) >= len(columns) else (columns, rows)
    return [CellSelector(labels=(label.text, *get_unique_texts(shared))) for label in listed]


def find_explicit_cell_pair(terms: Terms) -> tuple[CellSelector, CellSelector] | None:
    """Return two cells that are each fully named, and may be equal: "A in 2019 and A in 2019"."""
    labels = filter_by_role(terms, Role.LABEL)
    has_shared_label = len(labels) == 3 and labels[0].axis != labels[1].axis
    shared = labels[:1] if has_shared_label else []  # "for Exports from 2018 to 2019"
    labels = labels[len(shared) :]
    first, second = labels[: len(labels) // 2], labels[len(labels) // 2 :]
    axes = [label.axis for label in first]
    if not first or axes != [label.axis for label in second] or len(set(axes)) < len(axes):
        return None
    if second[0].previous_word not in ("and", "to", "for", "than"):
        return None
    if has_sense(labels, Role.LABEL, Sense.PARTIAL_LABEL):
        return None
    return create_selector(first + shared), create_selector(second + shared)


def find_operand_selectors(terms: Terms, state: DiscourseState) -> list[tuple[CellSelector, ...]]:
    """Return each interpretation of `terms` as the operands of an operation, most likely first."""
    labels, extremes = filter_by_role(terms, Role.LABEL), find_extremes(terms)
    # In "A, the largest, is twice B", the superlative selects nothing.
    is_appositive = (
        len(extremes) == 1 and extremes[0].term.previous_word == "," and not extremes[0].within
    )
    if extremes and not is_appositive:
        labels = [label for label in labels if not (label.depth and label.previous_word == "for")]
        offsets = [0, *(extreme.term.start for extreme in extremes[1:]), max(t.end for t in terms)]
        return [
            tuple(
                extreme.create_selector([t for t in labels if start <= t.start < end] or labels)
                for extreme, (start, end) in zip(extremes, pairwise(offsets), strict=True)
            )
        ]
    interpretations = [tuple(create_selector_per_label(terms)) or (CellSelector(),)]
    if len(labels) > 2 and all(
        label.previous_word in (",", "and") and label.axis == previous.axis
        for previous, label in pairwise(labels)
    ):
        interpretations = [tuple(create_selector([label]) for label in labels)]  # keeps duplicates
    rows, columns = get_axis_labels(terms, 0), get_axis_labels(terms, 1)
    if len(rows) == len(columns) > 1:
        interpretations.insert(0, tuple(map(create_selector, zip(rows, columns, strict=True))))
    if (pair := find_explicit_cell_pair(terms)) and (
        pair[0] == pair[1] or len(rows) == len(columns)
    ):
        return [pair]
    if period := create_period_selector(terms, state):
        interpretations.append((period,))
    return interpretations
