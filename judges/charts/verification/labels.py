"""Verify checks of labels, the topic, the chart type and colours."""

from judges.charts.checks import CellSelector, DescriptionCheck, LabelCheck, PeriodCheck
from judges.charts.text.dates import DATE
from judges.charts.text.label_matching import get_match_keys
from judges.charts.text.lexicon import CUES, PHRASE_TAGS, Role, get_role
from judges.charts.text.numbers import parse_number
from judges.charts.text.tokens import tokenize
from judges.charts.verification.results import CheckResult, create_result
from judges.charts.verification.table_index import TableIndex

_MIN_TOPIC_OVERLAP = 0.7
# Fractions of the time axis. An axis's ticks often omit its first and last labels.
_MIN_COVERED_FRACTION = 0.7
_FULLY_COVERED_FRACTION = 0.97


def check_label(check: LabelCheck, table: TableIndex) -> CheckResult:
    """Verify that the chart has the label, and that the printed value, if any, belongs to it."""
    if table.time_order and get_role(check.label.casefold()) is Role.TIME:
        return create_result(True, "the chart runs over time")
    points = table.select_points(CellSelector(labels=(check.label,)))
    number = parse_number(check.value or "")
    value_points = table.find_cells_by_value(number.digits) if number else []
    if not value_points:
        return create_result(True, f"the chart has {check.label}")
    if matching := [point for point in value_points if point in points]:
        return create_result(
            True, f"the table has {table.format_cells(matching[:1])}", matching[:1]
        )
    axis = min(axis for axis, _ in table.resolve_label(check.label))
    label_points = [point for point in points if point[1 - axis] == value_points[0][1 - axis]][:1]
    return create_result(
        False,
        f"gives {check.value} to {check.label}, "
        f"the table has {table.format_cells(value_points[:1] + label_points)}",
        value_points[:1] + label_points,
        (check.label, table.axes[axis][value_points[0][axis]].rstrip("*")),
    )


def check_period(check: PeriodCheck, table: TableIndex) -> CheckResult:
    """Verify the extent of the time axis. A period that omits only a little of it is uncertain."""
    if not table.time_order:
        return CheckResult("uncertain", "the table's labels have no order in time")
    covered, length = len(table.get_period(check.start, check.end)[1]), len(table.time_order)
    reason = (
        f"says {check.start} to {check.end}, "
        f"the table runs from {table.get_time_label(0)} to {table.get_time_label(-1)}"
    )
    if _MIN_COVERED_FRACTION * length <= covered < _FULLY_COVERED_FRACTION * length:
        return CheckResult("uncertain", reason)
    return create_result(covered >= _FULLY_COVERED_FRACTION * length, reason)


def check_description(check: DescriptionCheck, table: TableIndex) -> CheckResult:
    """Verify a statement about the chart's topic or type, or the colour of a series."""
    evidence = table.evidence
    if check.kind == "topic":
        tokens = tokenize(DATE.sub("", check.value) if table.time_order else check.value)
        words = {
            t.key
            for t in tokens
            if t.key and t.word not in PHRASE_TAGS and t.word not in CUES["topic_neutral"]
        }
        chart_keys = (
            table.topic_keys
            | table.label_index.keys
            | set(get_match_keys(" ".join(evidence.visual_facts)))
        )
        if words and len(words & chart_keys) >= _MIN_TOPIC_OVERLAP * len(words):
            return create_result(True, "the chart's title, axes and labels say so")
        return CheckResult("uncertain", "the chart's title, axes and labels do not say so")
    if check.kind == "chart_type":
        actual, attribute = evidence.chart_type, "type"
        chart_types = {
            tag.sense.value for tag in PHRASE_TAGS.values() if tag.role is Role.CHART_TYPE
        }
        stated_words, actual_words = (
            chart_types & set(text.casefold().split()) for text in (check.value, actual)
        )
    else:
        columns = {
            column for _, column in table.select_points(CellSelector(labels=(check.label or "",)))
        }
        actual = evidence.series[min(columns)].color if len(columns) == 1 else ""
        attribute = "colour"
        stated_words, actual_words = (
            set(get_match_keys(text)[-1:]) for text in (check.value, actual)
        )
    if not stated_words or not actual_words or actual.startswith("#"):
        return CheckResult("uncertain", f"the evidence does not give the {attribute}")
    return create_result(
        bool(stated_words & actual_words), f"says {check.value}, the {attribute} is {actual}"
    )
