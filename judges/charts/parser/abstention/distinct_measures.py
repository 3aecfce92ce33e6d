"""Abstention rules for tables whose series are different measures, such as wins and points."""

from collections.abc import Iterator

from judges.charts.checks import CountCheck, RankCheck, StoredCheck, ValueCheck, get_selectors
from judges.charts.parser.disambiguation import is_supported, lacks_series
from judges.charts.parser.resolution.discourse_state import DiscourseState
from judges.charts.parser.terms import Terms, filter_by_role, has_word
from judges.charts.text.lexicon import CUES, Role
from judges.charts.verification.table_index import TableIndex

_OTHER_END = {"highest": "lowest", "lowest": "highest"}


def match_measure_rules(check: StoredCheck, clause: Terms, state: DiscourseState) -> Iterator[str]:
    """Yield the rules by which the failing `check` may misread a series or read another."""
    table = state.table
    if not table.has_distinct_measures:
        return
    if not state.question and lacks_series(check, table):
        yield "measure_not_named"
    labels = {
        label
        for cells in get_selectors(check)
        for name in cells.labels
        for label in table.try_resolve_label(name)
    }
    series = {label for label in labels if label[0] == 1}
    if not state.question and len(series) > 1 and isinstance(check, ValueCheck | RankCheck):
        yield "several_measures"
    if has_word(clause, *CUES["value_judgements"]) and not series <= table.rank_series:
        yield "unknown_polarity"  # a better score may be the lower one
    if (
        series & table.rank_series
        and has_word(clause, *_OTHER_END)
        and _passes_reversed(check, table)
    ):
        yield "rank_polarity"  # "the highest rank is 9" may mean the largest number
    if isinstance(check, ValueCheck) and check.bound == "equal" and _may_count_rows(check, clause):
        cells = check.cells.replace(combine=None)
        if is_supported(CountCheck(count=int(check.value), cells=cells), table):
            yield "possible_row_count"


def _passes_reversed(check: StoredCheck, table: TableIndex) -> bool:
    if isinstance(check, RankCheck):
        return is_supported(check.replace(end=_OTHER_END[check.end]), table)
    if isinstance(check, ValueCheck) and check.cells.pick:
        cells = check.cells.replace(pick=_OTHER_END[check.cells.pick])
        return is_supported(check.replace(cells=cells), table)
    return False


def _may_count_rows(check: ValueCheck, clause: Terms) -> bool:
    """Detect "the number of ranks with 2 wins is 1" and "there are 0 ranks with 2 wins"."""
    is_existential = has_word(clause, "there") and any(
        number.text == check.value and number.previous_word in ("is", "are", "was", "were")
        for number in filter_by_role(clause, Role.NUMBER)
    )
    is_query = check.value.isdecimal() and bool(check.cells.where) and not check.cells.pick
    return is_query and (is_existential or has_word(clause, "number", "count"))
