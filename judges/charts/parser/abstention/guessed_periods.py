"""Abstention rules for a trend whose period the parser inferred, and the text does not state.

A period is stated if its times stand directly beside the trend, or if the sentence names a time on
each side of it. An undated phase of a narrative is flagged only if no step has its direction.
"""

from collections.abc import Iterator

from judges.charts.checks import TrendCheck
from judges.charts.parser.disambiguation import is_supported
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.resolution.selections import (
    find_period,
    find_recent_starts,
    get_time_terms,
)
from judges.charts.parser.terms import (
    EXTREME_ROLES,
    Term,
    Terms,
    filter_by_role,
    has_role,
    has_word,
)
from judges.charts.text.lexicon import CUES, Role, Sense

_SEPARATING_ROLES = (Role.TIME, Role.EXCLUSION, Role.QUANTIFIER, Role.TREND, *EXTREME_ROLES)


def match_period_rules(check: TrendCheck, clause: Terms, state: DiscourseState) -> Iterator[str]:
    """Yield the rule by which the failing `check` may have another period than the text means."""
    trends = filter_by_role(clause, Role.TREND)
    if not trends or check.direction == "mixed" or find_period(clause, state):
        return
    if times := get_time_terms(clause, state):
        if not any(_are_adjacent(trend, time, clause) for trend in trends for time in times):
            yield "detached_time"
        return
    is_delimited = (
        (check.cells.start and check.cells.end)
        or has_word(clause, *CUES["entire_period"], "since")
        or find_recent_starts(clause, state)
    )
    if is_delimited or not has_word(state.sentence, *CUES["phase"]):
        return
    anywhere = TrendCheck(cells=check.cells, direction=check.direction, local=True)
    if check.direction == "flat" or is_supported(anywhere, state.table):
        yield "undated_phase"  # "after this peak, the general trend is down"


def _are_adjacent(trend: Term, time: Term, clause: Terms) -> bool:
    """Return whether no other event or span of time stands between `trend` and `time`."""
    first, last = sorted((trend, time), key=lambda term: term.start)
    gap = [term for term in clause if first.end <= term.start < last.start]
    if first is time:  # "in 2019, it fell", but not "after the low in 2001, it rose"
        lead = [term for term in clause if term.end <= time.start]
        is_event_time = time.previous_word == "in" and has_word(lead, *CUES["sequel"])
        return not is_event_time and not has_role(gap, Role.TREND)
    has_aside = (
        has_word(gap, ",", "exception") and time.previous_word not in CUES["before_period_end"]
    )
    gap = [term for term in gap if term.sense is not Sense.PREVIOUS]  # "year on year"
    return not has_aside and not has_role(gap, *_SEPARATING_ROLES)
