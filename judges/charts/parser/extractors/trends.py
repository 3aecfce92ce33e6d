"""Extract trends: the direction in which values move, and the period."""

from itertools import pairwise, takewhile

from judges.charts.checks import ArithmeticCheck, Bound, CellSelector, Check, Direction, TrendCheck
from judges.charts.parser.candidates import Alternatives, Candidate
from judges.charts.parser.disambiguation import get_cited_points
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.operations import find_operations, get_check_kind
from judges.charts.parser.resolution.rank_subjects import create_neighborhood
from judges.charts.parser.resolution.selections import (
    MAX_SERIES_TRIED,
    find_extremes,
    find_period,
    find_recent_starts,
    get_time_terms,
)
from judges.charts.parser.terms import (
    Term,
    Terms,
    create_selector,
    filter_by_role,
    find_levels,
    get_axis_labels,
    get_terms_after,
    get_terms_before,
    has_role,
    has_sense,
    has_word,
)
from judges.charts.text.dates import find_year
from judges.charts.text.lexicon import CUES, Role, Sense, get_role
from judges.charts.verification.table_index import TableIndex

_DIRECTIONS: dict[Sense, Direction] = {
    Sense.UP: "up",
    Sense.DOWN: "down",
    Sense.FLAT: "flat",
    Sense.MIXED: "mixed",
}
_BEFORE_BASELINE = ("from", "than", "compared to", "compared with", "over")
_BEFORE_PERIOD_START = ("since", "after", "from", "post", "following", "-")

# The first and last label. None stands for the start or the end of the chart.
_Period = tuple[str | None, str | None]


def extract_trend(clause: Terms, state: DiscourseState) -> list[Candidate]:
    """Return the candidates for each trend and series of `clause`, or [] if it asserts none."""
    trends = filter_by_role(clause, Role.TREND)
    if not trends or is_ranked_trend(trends[0], clause):
        return []
    speculations = [
        t for t in clause if t.sense is Sense.SPECULATION and t.start < trends[-1].start
    ]
    phrases = _split_by_direction(clause, trends)
    if has_role(clause, Role.NEGATION) and is_threshold_verb(trends[0], clause):
        return []
    if speculations or not phrases or has_role(clause, Role.NEGATION):
        return [None]
    return [candidate for phrase in phrases for candidate in _extract_direction(phrase, state)]


def is_ranked_trend(trend: Term, clause: Terms) -> bool:
    """Detect a ranking such as "the largest increase" or "grew the most"."""
    before, after = get_terms_before(trend, clause)[-5:], get_terms_after(trend, clause, "the")[:1]
    return (
        trend.previous_word in ("most", "least", "more", "less")
        or has_word(after, "most", "least", "fastest", "slowest")
        or any(
            not has_role(get_terms_after(extreme.term, before), Role.LINK)
            for extreme in find_extremes(before)
        )
    )


def is_threshold_verb(trend: Term, clause: Terms) -> bool:
    """Detect the "fell" of "fell below 80"."""
    following = get_terms_after(trend, clause, Role.HEDGE)[:2]
    return [term.role for term in following] == [Role.BOUND, Role.NUMBER]


def _split_by_direction(clause: Terms, trends: Terms) -> list[Terms]:
    """Split "rose until 2015 before falling" between its directions, or return [] if it cannot."""
    starts = [0]
    for first, second in pairwise(trends):
        between = range(clause.index(first) + 1, clause.index(second))
        joints = [index for index in between if clause[index].word in CUES["between_trends"]]
        if first.sense is not second.sense:
            if not joints:
                return []
            starts.append(joints[-1])
    return [clause[start:end] for start, end in pairwise([*starts, len(clause)])]


def _extract_direction(phrase: Terms, state: DiscourseState) -> list[Candidate]:
    """Return the candidates for a `phrase` that has one direction."""
    table, trend = state.table, filter_by_role(phrase, Role.TREND)[0]
    direction, numbers = _DIRECTIONS[trend.sense], filter_by_role(phrase, Role.NUMBER)
    operations = (
        [] if table.is_one_dimensional else find_operations(get_terms_before(trend, phrase), state)
    )
    period = _resolve_period(phrase, trend, state)
    if (period is None or (operations and len(numbers) > 1)) and (
        check := _infer_check_from_numbers(numbers, direction, state)
    ):
        return [check]
    periods, is_local = [period] if period else [], False
    is_amount = any(n.calculation or n.previous_word in ("of", "by", "=") for n in numbers[:1])
    is_inferable = (
        table.time_order and not is_amount and not has_role(phrase, Role.YEAR, Role.DECADE)
    )
    recent = [] if get_time_terms(phrase, state) else find_recent_starts(phrase, state)
    if recent and direction != "mixed":
        periods = [(recent[0], None)]
    elif not periods and is_inferable:
        periods, is_local = _infer_periods_from_context(phrase, trend, state)
    if not periods:
        return [] if numbers else [None]
    check = _create_trend_check(direction, is_local, phrase, state)
    checks = [
        check.replace(cells=cells.replace(start=start, end=end))
        for cells in _select_series(phrase, operations, state)
        for start, end in periods
    ]
    if len(recent) > 1:
        return [
            Alternatives([c], [c.replace(cells=c.cells.replace(start=start)) for start in recent])
            for c in checks
        ]
    if is_local and check.steady:  # the phase may end before the chart does
        return [Alternatives(possible=[check]) for check in checks]
    return [*checks] or [None]


def _create_trend_check(
    direction: Direction, is_local: bool, phrase: Terms, state: DiscourseState
) -> TrendCheck:
    """Create a check of all cells, in the manner that `phrase` states: "steadily", "every year"."""
    is_strict = has_sense(phrase, Role.MANNER, Sense.STRICT) or (
        has_word(phrase, *CUES["each_step"]) and not has_role(phrase, Role.NUMBER)
    )
    is_steady = (
        direction in ("up", "down")
        and (is_strict or has_sense(phrase, Role.MANNER, Sense.STEADY))
        and not has_word(state.sentence, *CUES["concession"])
    )
    return TrendCheck(
        direction=direction,
        steady=is_steady,
        strict=is_steady and is_strict,
        local=is_local and not is_steady,
    )


def _select_series(
    phrase: Terms, operations: list[Sense], state: DiscourseState
) -> list[CellSelector]:
    """Return a selector for each series that moves, or one for their gap, sum or mean."""
    axis = 1 - state.table.main_axis
    named = get_axis_labels(phrase, axis)
    if operations in ([Sense.DIFFERENCE], [Sense.SUM], [Sense.MEAN]) and (
        len(named) > 1
        or has_word(phrase, "gap", "difference", "lead")
        or (not named and operations == [Sense.SUM])
    ):
        pair = named if len(named) > 1 else state.focus[axis] if len(state.focus[axis]) == 2 else ()
        return [create_selector(pair).replace(combine=get_check_kind(operations[0]))]
    earlier = get_axis_labels(state.get_preceding_terms(phrase[0]), axis)[-1:]
    series: Terms = named or earlier or get_axis_labels(state.sentence, axis)[:1]
    if not series and len(state.focus[axis]) == 1:
        series = state.focus[axis]
    if (
        not series
        and (has_sense(phrase, Role.QUANTIFIER, Sense.EVERY) or has_word(phrase, "both"))
        and len(state.table.axes[axis]) > 1
    ):
        return [CellSelector(labels=(name,)) for name in state.table.axes[axis][:MAX_SERIES_TRIED]]
    return [create_selector([label]) for label in series] or [CellSelector()]


def _infer_periods_from_context(
    phrase: Terms, trend: Term, state: DiscourseState
) -> tuple[list[_Period], bool]:
    """Infer the period of one phase of a narrative, from the times before and after it.

    Returns:
        The periods, and whether the trend is asserted only of some part of each.
    """
    table, axis = state.table, state.table.main_axis
    if trend.sense is Sense.MIXED:
        return [(None, None)], False
    later = takewhile(
        lambda term: (
            term.role is not Role.COMPARATIVE
            and (term.role is not Role.TREND or term.sense is trend.sense)
        ),
        get_terms_after(trend, state.sentence),
    )
    before, after = (
        get_axis_labels(state.get_preceding_terms(trend), axis),
        get_axis_labels(later, axis),
    )
    times = [time for time in after if time in phrase]
    if len(times) == 1 and not before and _is_approximate_time(times[0], phrase):
        nearby = create_neighborhood(times[0], table, is_approximate=True)
        return [(nearby.start, nearby.end)] * (trend.sense is not Sense.FLAT), True
    if not after and before and before[-1].previous_word == "by" and before[-1] in phrase:
        return [(None, before[-1].text)], True  # "by 2021 it had risen to 5"
    if (
        times
        and times[0].previous_word in ("in", "during", "of")
        and not has_word(phrase, "starting", "to")
    ):
        is_episode = trend.sense is not Sense.FLAT and not has_role(phrase, Role.NUMBER)
        periods = [_get_period_into(time, table) for time in times if is_episode]
        return periods, bool(table.date_ranges)  # "with spikes in March and June"
    if after and (after[0].previous_word in _BEFORE_PERIOD_START or has_word(phrase, "starting")):
        before, after = after[:1], after[1:]
    is_sequel = has_word(phrase, *CUES["sequel"])
    start = before[-1].text if before else _find_last_time(state) if is_sequel else None
    end = after[-1].text if after else None
    is_reversed = (
        start
        and after
        and table.get_time_index(table.try_resolve_label(start))
        >= table.get_time_index(after[-1].labels)
    )
    if (
        is_reversed
        or any(time.previous_word in ("and", ",") for time in after)
        or (is_sequel and not (start or end))
    ):
        return [], False
    if len(after) > 1 and not start:
        return [(after[0].text, end)], False
    if start and (end or has_word(phrase, "since")) and trend.word not in CUES["episode"]:
        return [(start, end)], False
    is_vague = trend.sense is Sense.FLAT or has_word(phrase, "recent", "recently", "twice", "times")
    return [] if is_vague else [(start, end)], True


def _is_approximate_time(time: Term, phrase: Terms) -> bool:
    """Detect "a dip around 2013", but not "until around 2013"."""
    is_endpoint = time.previous_word in (*_BEFORE_PERIOD_START, *CUES["before_period_end"], "to")
    return bool(time.hedge) and not is_endpoint and not has_role(phrase, Role.NUMBER)


def _get_period_into(time: Term, table: TableIndex) -> _Period:
    """Return the period from the last label before `time` to its end."""
    first = min(table.get_time_index([label]) for label in time.labels)
    return table.get_time_label(max(0, first - 1)), time.text


def _find_last_time(state: DiscourseState) -> str | None:
    """Return the time that the response last named, or that of the value that it last quoted."""
    axis = state.table.main_axis
    if state.focus[axis]:
        return state.focus[axis][-1].text
    points = [m.points[0] for m in state.number_mentions if len(m.points) == 1]
    return state.table.axes[axis][points[-1][axis]] if points else None


def _infer_check_from_numbers(
    numbers: Terms, direction: Direction, state: DiscourseState
) -> Check | None:
    """Check the direction of a trend with no period, from its amount or its "from 5 to 9"."""
    if cells := _find_computed_change_period(numbers, state):
        return TrendCheck(cells=cells, direction=direction)
    levels = find_levels(numbers)
    if [number.previous_word.split(" ")[-1] for number in numbers] == ["from"]:
        earlier = filter_by_role(state.get_preceding_terms(numbers[0]), Role.NUMBER)
        levels = (numbers[0], earlier[-1]) if earlier else None  # "it was 9, up from 5"
    if not levels or direction not in ("up", "down"):
        return None
    bound: Bound = "above" if direction == "up" else "below"
    return ArithmeticCheck(expression=levels[1].text, bound=bound, value=levels[0].text)


def _find_computed_change_period(numbers: Terms, state: DiscourseState) -> CellSelector | None:
    """If the only number was extracted as a change between two times, return that period."""
    table, axis = state.table, state.table.time_axis
    if axis is None or not state.number_mentions:
        return None
    change = state.number_mentions[-1]
    if not 0 < len(numbers) < 3 or not all(number.depth for number in numbers[1:]):
        return None  # the amount may be repeated in another unit: "by 50 (or 25%)"
    if (
        change.operation not in (Sense.DIFFERENCE, Sense.CHANGE)
        or not change.check
        or numbers[-1].text != change.text
    ):
        return None
    points = [source.points[0] for source in change.sources if len(source.points) == 1]
    points = sorted(set(points or get_cited_points(change.check, table)))
    if len(points) != 2 or points[0][1 - axis] != points[1][1 - axis]:
        return None
    start, end = sorted(points, key=lambda point: table.get_time_index([(axis, point[axis])]))
    return CellSelector(
        labels=table.get_distinguishing_label(1 - axis, start[1 - axis]),
        start=table.axes[axis][start[axis]],
        end=table.axes[axis][end[axis]],
    )


def _resolve_period(clause: Terms, trend: Term, state: DiscourseState) -> _Period | None:
    """Return the period of `trend`, or None if `clause` does not determine it."""
    has_time_axis = bool(state.table.time_order)
    if period := find_period(clause, state):
        is_valid = has_time_axis or not has_role(clause, Role.YEAR)
        return (period[0].text, period[1].text) if is_valid else None
    if not has_time_axis:
        return None
    if has_role(clause, Role.DECADE):
        return _resolve_decades(clause, state.table)
    match get_time_terms(clause, state):
        case []:
            return _resolve_implicit_period(clause, state)
        case [time] if time.labels and not time.hedge:
            return _resolve_period_from_one_time(time, clause, trend, state)
        case [time, baseline] if baseline.previous_word in _BEFORE_BASELINE:
            return baseline.text, time.text
    return None


def _resolve_decades(clause: Terms, table: TableIndex) -> _Period | None:
    decades = filter_by_role(clause, Role.DECADE)
    first, last = int(decades[0].word[:4]), int(decades[-1].word[:4]) + 9
    labels = [table.expanded_axes[table.main_axis][index] for index in table.time_order]
    labels = [label for label in labels if first <= (find_year(label) or 0) <= last]
    if len(labels) < 2 or has_sense(clause, Role.MANNER, Sense.PARTIAL):
        return None
    return labels[0], labels[-1]


def _resolve_implicit_period(clause: Terms, state: DiscourseState) -> _Period | None:
    """Resolve the period of a clause that names no time."""
    if any(term.word.endswith("year") and term.role is not Role.MANNER for term in clause[:3]):
        return None
    earlier = get_axis_labels(state.get_preceding_terms(clause[0]), state.table.main_axis)
    if (
        earlier
        and has_word(clause, "then", "thereafter", "afterwards")
        and clause[-1] is state.sentence[-1]
        and not has_role(clause, Role.NUMBER)
    ):
        return earlier[-1].text, None  # "rose until 2019 and then fell"
    return (None, None) if _covers_entire_chart(clause, bool(earlier), state) else None


def _resolve_period_from_one_time(
    time: Term, clause: Terms, trend: Term, state: DiscourseState
) -> _Period | None:
    """Resolve "since 2015", "until 2015" or "in 2015"."""
    preposition, sentence = time.previous_word, state.sentence
    table = state.table
    earlier = get_axis_labels(state.get_preceding_terms(clause[0]), table.main_axis)
    lead = [term for term in get_terms_before(time, clause) if term.start >= trend.start]
    is_baseline = any(
        term.word.endswith("from") or term.word in CUES["compared_to"] for term in lead
    )
    if is_baseline and not has_word(lead, "to"):  # "it was 5 in 2019, up from 4 in 2015"
        is_relative = get_role(time.word) is Role.TIME
        for end in (earlier or (state.focus[table.main_axis] if is_relative else ()))[-1:]:
            if table.get_time_index(end.labels) > table.get_time_index(time.labels):
                return time.text, end.text
        if preposition == "in" and not has_word(clause, "to"):
            return time.text, None
    if preposition in _BEFORE_PERIOD_START:
        is_last = get_time_terms(sentence, state)[-1] is time
        runs_to_end = preposition == "since" or (
            is_last and len(filter_by_role(sentence, Role.TREND)) == 1
        )
        return (time.text, None) if runs_to_end else None
    if preposition in ("until", "through", "by") and earlier and has_word(clause, "then"):
        return earlier[-1].text, time.text
    if preposition in ("until", "before") and not has_sense(
        sentence[: sentence.index(trend)], Role.MANNER, Sense.PARTIAL
    ):
        return None, time.text
    order, index = state.table.time_order, min(time.labels)[1]
    if earlier and any(n.previous_word == "to" for n in filter_by_role(clause, Role.NUMBER)):
        return earlier[-1].text, time.text  # "it was 9 in 2010 before falling to 5 in 2015"
    if has_word(get_terms_after(trend, clause), "over the years", "over time") and has_role(
        clause, Role.NUMBER
    ):
        return None, None  # "rose over the years, starting at 5 in 1950"
    if state.table.date_ranges and (len(time.labels) > 1 or has_word(clause, "to")):
        return None
    if (
        preposition == "in"
        and index in order[1:]
        and trend.sense in (Sense.UP, Sense.DOWN)
        and not find_extremes(clause)
    ):
        return state.table.get_time_label(order.index(index) - 1), time.text
    return None


def _is_open_sequel(clause: Terms) -> bool:
    """Detect a phase that starts at the last time named: "followed by", "has fallen since"."""
    words = [term.word for term in clause if term.role is not Role.SIGN]
    is_since = words[-1:] == ["since"] or ("since", "then") in pairwise(words)
    return is_since or has_word(clause, *CUES["sequel"] - {"since", "before", "again"})


def _covers_entire_chart(clause: Terms, follows_time: bool, state: DiscourseState) -> bool:
    """Return whether a trend that names no time is global, and not one phase of several."""
    if has_word(clause, "recent", "recently"):
        return False
    is_since_start = any(
        t.previous_word == "since" and t.word in ("beginning", "start") for t in clause
    )
    if is_since_start or has_sense(clause, Role.MANNER, Sense.OVERALL):
        is_phase = follows_time or state.focus[state.table.main_axis]
        return is_since_start or not (is_phase and _is_open_sequel(clause))
    axis, context = state.table.main_axis, state.sentence
    series = get_axis_labels(clause, 1 - axis)
    if series and len(get_axis_labels(context, 1 - axis)) > len(series) and not follows_time:
        context = clause  # "coal fell, while gas rose after 2010"
    if (
        has_sense(context, Role.MANNER, Sense.PARTIAL)
        or get_axis_labels(context, axis)
        or has_role(context, Role.NUMBER)
    ):
        return False
    return bool(series) or len(filter_by_role(context, Role.TREND)) == 1
