"""An index over `Evidence`, with parsed numbers, searchable labels and chronological order."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property, lru_cache

from judges.charts.checks import Bound, CellSelector, Condition
from judges.charts.evidence import Evidence
from judges.charts.text.dates import (
    DateRange,
    expand_short_years,
    find_year,
    get_chronological_order,
    parse_date_range,
)
from judges.charts.text.label_matching import Label, LabelIndex, get_match_keys, is_geographic_name
from judges.charts.text.lexicon import AGGREGATES, CUES, Role, get_role
from judges.charts.text.numbers import Number, find_scale, parse_number
from judges.charts.text.tokens import tokenize
from judges.charts.verification.arithmetic import BOUND_WORDS, compare_with_stated
from judges.charts.verification.results import CheckAborted, Point

_MAX_INTERPOLATED_DAYS = 14


class TableIndex:
    """Lookups on one chart. Axis 0 has the categories and axis 1 the series; either may be time."""

    def __init__(self, evidence: Evidence) -> None:
        self.evidence = evidence
        self.axes = (evidence.categories, tuple(series.name for series in evidence.series))
        self.numbers = {
            (row, column): parse_number(text)
            for column, series in enumerate(evidence.series)
            for row, text in enumerate(series.values)
        }
        self.values = {point: n.value for point, n in self.numbers.items() if n}
        self.max_magnitude = max(map(abs, self.values.values()), default=0.0)
        self.min_value = min(self.values.values(), default=0.0)
        self.has_mixed_signs = self.min_value < 0 < max(self.values.values())
        self._points_by_digits: dict[float, list[Point]] = {}
        for point, number in self.numbers.items():
            if number:
                self._points_by_digits.setdefault(number.digits, []).append(point)

        single_labels = [labels[0] for labels in self.axes if len(labels) == 1]
        self.heading = " ".join(
            [evidence.unit, evidence.value_axis, *single_labels, evidence.title]
        )
        self.topic_keys = frozenset(get_match_keys(f"{self.heading} {evidence.category_axis}"))
        keys = [token.key for token in tokenize(self.heading) if token.key]
        self.heading_trigrams = frozenset(zip(keys, keys[1:], keys[2:], strict=False))
        self.expanded_axes = tuple(map(expand_short_years, self.axes))
        self.label_index = LabelIndex(
            [names if len(names) > 1 else () for names in self.axes],
            self.expanded_axes,
            self.topic_keys,
        )

        parsed_numbers = [number for number in self.numbers.values() if number]
        self.is_percent = "%" in self.heading or any(number.percent for number in parsed_numbers)
        self.has_percent_cells = all(number.percent for number in parsed_numbers)
        self.cell_scales = {number.scale for number in parsed_numbers} - {1.0}
        self.heading_scale = None if self.cell_scales else find_scale(self.heading)

        orders = [get_chronological_order(labels) for labels in self.expanded_axes]
        self.time_axis = next((axis for axis in (0, 1) if orders[axis]), None)
        self.main_axis = self.time_axis or 0  # the axis of a period
        self.is_one_dimensional = 1 in map(len, self.axes)
        self.time_order = orders[0] or orders[1]
        self._time_indices = {
            (self.time_axis, axis_index): time_index
            for time_index, axis_index in enumerate(self.time_order)
        }
        self._labels_by_mention: dict[str, frozenset[Label]] = {}
        for axis, labels in enumerate(self.axes):
            for position, text in enumerate(labels if len(labels) > 1 else ()):
                self._labels_by_mention[text] = self._labels_by_mention.get(text, frozenset()) | {
                    (axis, position)
                }

    @cached_property
    def date_ranges(self) -> list[DateRange]:
        """The period of each time label in order, or [] unless all are months or days."""
        labels = (self.expanded_axes[self.main_axis][index] for index in self.time_order)
        ranges = [r for r in map(parse_date_range, labels) if r and r.last - r.first < 31]
        return ranges if len(ranges) == len(self.time_order) else []

    @cached_property
    def rank_series(self) -> frozenset[Label]:
        """The series that are ranks, in which 1 is the best."""
        ranks = frozenset(
            (1, column)
            for column, name in enumerate(self.axes[1])
            if not CUES["rank_series"].isdisjoint(name.casefold().split()[-1:])
            if self.find_cells_by_value(1) or len(name.split()) > 1 or "rank" in name.casefold()
        )
        return ranks | {  # without a series of ranks, "Finish" may be a date or an amount
            (1, column)
            for column, name in enumerate(self.axes[1] if ranks else ())
            if name.casefold() in CUES["position_series"]
        }

    @cached_property
    def has_distinct_measures(self) -> bool:
        """Whether each series is a different measure of the categories, such as wins and points."""
        if len(self.axes[1]) < 2 or self.time_axis == 1:
            return False
        words = {word for name in self.axes[1] for word in name.casefold().split()}
        measures = (words & CUES["measure_series"]) - {
            word for word in words if self.label_index.shared_keys.issuperset(get_match_keys(word))
        }
        percents = {number.percent for number in self.numbers.values() if number}
        is_mixed = len(percents) > 1 or 0 < sum("%" in name for name in self.axes[1]) < len(
            self.axes[1]
        )
        return bool(self.rank_series or ((measures or is_mixed) and len(self.axes[1]) > 2))

    @cached_property
    def is_rate_of_change(self) -> bool:
        """Whether the values are themselves percent changes, such as growth or inflation."""
        words = set(re.findall(r"\w+", self.heading.casefold()))
        return self.is_percent and not words.isdisjoint(CUES["rate_of_change"])

    def find_total(self, axis: int) -> int | None:
        """Return the index of the label of `axis` that is named "Total", if there is one."""
        names = [label.casefold().strip("*: ") for label in self.axes[axis]]
        return next((i for i, name in enumerate(names) if name in ("total", "totals")), None)

    def find_date_labels(self, period: DateRange) -> frozenset[Label]:
        """Return the labels that overlap `period`, or the two days between which it lies."""
        ranges = self.date_ranges
        start = bisect_left(ranges, period.first, key=lambda label: label.last)
        stop = bisect_right(ranges, period.last, key=lambda label: label.first)
        if 0 < start == stop < len(ranges) and (
            ranges[stop].last - ranges[start - 1].first <= _MAX_INTERPOLATED_DAYS
        ):
            start, stop = start - 1, stop + 1
        return frozenset((self.main_axis, index) for index in self.time_order[start:stop])

    def find_time_before_end(self, day_count: float) -> str | None:
        """Return the last label that is at least `day_count` days before the end of the chart."""
        names = [self.expanded_axes[self.main_axis][index] for index in self.time_order]
        days = [r.first for r in self.date_ranges] or [
            365 * (find_year(name) or 0) for name in names
        ]
        if not days or not days[0] or len(set(days)) < len(days):
            return None
        return self.get_time_label(max(0, bisect_right(days, days[-1] - day_count) - 1))

    def resolve_label(self, mention: str) -> frozenset[Label]:
        """Return the labels that `mention` refers to; none if it names the chart's topic.

        Raises:
            CheckAborted: If the mention is absent from the chart or ambiguous.
        """
        if mention not in self._labels_by_mention:
            self._labels_by_mention[mention] = self._search_labels(mention)
        return self.prefer_series(self._labels_by_mention[mention])

    def prefer_series(self, labels: frozenset[Label]) -> frozenset[Label]:
        """Of a row and a column that are both "Total", return the column if it is a measure."""
        if len(labels) < 2 or not self.has_distinct_measures:
            return labels
        return frozenset(label for label in labels if label[0] == 1) or labels

    def try_resolve_label(self, mention: str) -> frozenset[Label]:
        """Call `resolve_label`, and return an empty set instead of raising."""
        try:
            return self.resolve_label(mention)
        except CheckAborted:
            return frozenset()

    def get_time_index(self, labels: Iterable[Label]) -> int:
        """Return the latest chronological index among `labels`, or -1 if none is a time."""
        return max((self._time_indices.get(label, -1) for label in labels), default=-1)

    def get_adjacent_time(self, label: Label, step: int) -> str | None:
        """Return the time label before (`step` -1) or after (`step` 1) `label`, if there is one."""
        time_index = self.get_time_index([label])
        if time_index < 0 or not 0 <= time_index + step < len(self.time_order):
            return None
        return self.axes[label[0]][self.time_order[time_index + step]]

    def get_time_label(self, time_index: int) -> str:
        """Return the label at `time_index` in chronological order."""
        return self.axes[self.main_axis][self.time_order[time_index]]

    def create_point_selector(self, point: Point) -> CellSelector:
        """Create a selector for the one cell at `point`."""
        return CellSelector(labels=self.get_point_labels(point))

    def select_points(self, cells: CellSelector) -> list[Point]:
        """Return the points that match the labels, the period and the conditions of `cells`."""
        selected: list[set[int]] = [set(), set()]
        for labels in sorted(
            map(self.resolve_label, cells.labels), key=lambda s: len({a for a, _ in s})
        ):
            axes = sorted({axis for axis, _ in labels}, key=lambda axis: bool(selected[axis]))
            for axis, position in labels:
                if axis == axes[0]:  # a label on both axes selects on the unconstrained one
                    selected[axis].add(position)
        rows, columns = (sorted(selected[a]) or range(len(self.axes[a])) for a in (0, 1))
        if cells.start or cells.end:
            axis, period = self.get_period(cells.start, cells.end)
            in_period = [position for position in period if position in (selected[axis] or period)]
            rows, columns = (rows, in_period) if axis else (in_period, columns)
        if cells.without:
            excluded = frozenset().union(*map(self.resolve_label, cells.without))
            rows = [row for row in rows if (0, row) not in excluded]
            columns = [column for column in columns if (1, column) not in excluded]
        if cells.where and not (rows := self.filter_rows(rows, cells.where)):
            subject = "no such category" if selected[0] else "no category"
            raise CheckAborted("unsupported", f"{subject} has {format_conditions(cells.where)}")
        if not rows or not columns:
            raise CheckAborted("uncertain", "the table has no values for that period")
        return [(row, column) for column in columns for row in rows]

    def filter_rows(self, rows: Iterable[int], conditions: Sequence[Condition]) -> list[int]:
        """Return the `rows` that satisfy all `conditions`, without a row of totals."""
        total = self.find_total(0)
        matching = [row for row in rows if row != total]
        for condition in conditions:
            columns = [index for axis, index in self.resolve_label(condition.label) if axis]
            stated = parse_number(condition.value)
            if not stated or not columns:
                raise CheckAborted("uncertain", f"cannot apply {format_conditions([condition])}")
            matching = [
                row
                for row in matching
                if any(
                    self._satisfies_condition(self.numbers[row, c], condition, stated)
                    for c in columns
                )
            ]
        return matching

    def _satisfies_condition(
        self, cell: Number | None, condition: Condition, stated: Number
    ) -> bool:
        if cell is None:
            return False
        factors = [stated.scale / (self.heading_scale or 1), 1.0, cell.scale]
        bounds: list[Bound] = ["equal"] * condition.inclusive
        return any(
            compare_with_stated(
                stated, bound, cell.value, factors if stated.scale * cell.scale > 1 else [1.0], 0
            )[0]
            for bound in (condition.bound, *bounds)
        )

    def try_select_points(self, cells: CellSelector) -> list[Point]:
        """Call `select_points`, and return an empty list instead of raising."""
        try:
            return self.select_points(cells)
        except CheckAborted:
            return []

    def get_period(self, start: str | None, end: str | None) -> tuple[int, list[int]]:
        """Return the main axis and its indices from `start` to `end`."""
        axis = self.main_axis
        order = self.time_order or list(range(len(self.axes[0])))
        first = self._find_order_indices(start, axis, order)[0] if start else 0
        last = self._find_order_indices(end, axis, order)[-1] if end else len(order) - 1
        if first > last:
            backwards = order[last : first + 1]
            return axis, backwards if self.time_order else backwards[::-1]
        return axis, order[first : last + 1]

    def is_in_period(self, index: int, cells: CellSelector) -> bool:
        """Return whether `index` on the main axis is in the period of `cells`, if that exists."""
        try:
            return index in self.get_period(cells.start, cells.end)[1]
        except CheckAborted:
            return False

    def get_value(self, point: Point) -> float:
        """Return the number at `point`. Raise `CheckAborted` if the cell has none."""
        if point not in self.values:
            name, text = self.format_point(point), self.get_cell_text(point)
            reason = f"the table has no number for {name}: {text!r}"
            raise CheckAborted("uncertain", reason, [point])
        return self.values[point]

    def find_cells_by_value(self, digits: float) -> list[Point]:
        """Return the points whose printed digits equal `digits`."""
        return self._points_by_digits.get(digits, [])

    def get_cell_text(self, point: Point) -> str:
        """Return the cell at `point` as the evidence prints it."""
        return self.evidence.series[point[1]].values[point[0]]

    def get_point_labels(self, point: Point) -> tuple[str, ...]:
        """Return the labels that distinguish `point` from the other points."""
        return tuple(names[i] for names, i in zip(self.axes, point, strict=True) if len(names) > 1)

    def get_distinguishing_label(self, axis: int, position: int) -> tuple[str, ...]:
        """Return the label at `position` as a 1-tuple, or () if `axis` has only one label."""
        return (self.axes[axis][position],) * (len(self.axes[axis]) > 1)

    def format_point(self, point: Point) -> str:
        """Format the labels of `point` for a reason."""
        return ", ".join(self.get_point_labels(point)) or self.axes[0][0]

    def format_cells(self, points: Sequence[Point]) -> str:
        """Format up to four cells as "48.2 for Germany, 2019", and more as a count."""
        if len(points) > 4:
            return f"{len(points)} values"
        return " and ".join(
            f"{self.get_cell_text(point)} for {self.format_point(point)}" for point in points
        )

    def is_aggregate(self, axis: int, position: int) -> bool:
        """Return whether a label is an aggregate such as "Total" or "Other"."""
        words = self.axes[axis][position].casefold().strip("* ").split()
        return bool(words) and words[0] in AGGREGATES

    def is_year_out_of_range(self, mention: str) -> bool:
        """Return whether the year in `mention` is outside the chart's range of years."""
        labels = self.expanded_axes[self.main_axis]
        years = [year for position in self.time_order if (year := find_year(labels[position]))]
        return bool(years) and not min(years) <= (find_year(mention) or 0) <= max(years)

    def _find_order_indices(self, mention: str, axis: int, order: list[int]) -> list[int]:
        year = find_year(mention)
        if (
            year
            and str(year) not in self.label_index.keys
            and not self.is_year_out_of_range(mention)
        ):
            raise CheckAborted("uncertain", f"the table has no value for {mention}")
        labels = self.resolve_label(mention)
        if indices := [
            order_index for order_index, position in enumerate(order) if (axis, position) in labels
        ]:
            return indices
        raise CheckAborted("uncertain", f"{mention} is not a point in time on this chart")

    def _search_labels(self, mention: str) -> frozenset[Label]:
        if self.date_ranges and (period := parse_date_range(mention)):
            if labels := self.find_date_labels(period):
                return labels
            first, last = self.date_ranges[0].first, self.date_ranges[-1].last
            if (
                first - _MAX_INTERPOLATED_DAYS < period.last
                and period.first < last + _MAX_INTERPOLATED_DAYS
                and (first < period.first < last or self.date_ranges[0].last == first)
            ):
                raise CheckAborted("uncertain", f"the table has no value for {mention}")
            raise CheckAborted("unsupported", f"the chart has no {mention}")
        tokens = tokenize(mention)
        matches = [
            (m, m.end - i)
            for i in range(len(tokens))
            if (m := self.label_index.match_at(tokens, i))
        ]
        year = find_year(mention)
        if matches and not (year and str(year) not in self.label_index.keys | self.topic_keys):
            best = max(matches, key=lambda candidate: (candidate[0].is_full, candidate[1]))[0]
            are_geographic = all(
                is_geographic_name(self.axes[axis][position]) for axis, position in best.labels
            )
            if best.is_full or not (
                are_geographic and is_geographic_name(mention)
            ):  # Sudan is not South Sudan
                return best.labels
        keys = set(get_match_keys(mention))
        colored = [
            (1, column)
            for column, series in enumerate(self.evidence.series)
            if series.color and keys.issuperset(get_match_keys(series.color))
        ]
        if colored or keys <= self.topic_keys | self.label_index.shared_keys:
            return frozenset(colored)
        if self.is_absent_label(mention):
            raise CheckAborted("unsupported", f"the chart has no {mention}")
        raise CheckAborted("uncertain", f"cannot tell which label is meant by {mention!r}")

    def is_absent_label(self, mention: str) -> bool:
        """Return whether `mention` is certainly not a label, nor an unrecognized variant of one."""
        role = get_role(mention.casefold())
        if role is Role.TIME:
            return not self.time_order
        if year := find_year(mention):
            title_years = [
                int(key) for key in self.topic_keys if find_year(key) and key.isdecimal()
            ]
            title_years += [year + 1 for year in title_years if f"{year}/" in self.heading]
            if self.time_order or not title_years:
                return bool(self.time_order or self.evidence.title)
            return not min(title_years) <= year <= max(title_years)
        labels = [label for names in self.axes for label in names]
        non_geographic = [label for label in labels if not is_geographic_name(label)]
        if is_geographic_name(mention) and len(non_geographic) < len(labels):
            return not get_close_matches(mention, non_geographic, 1, 0.75)
        if mention.isdecimal():
            return mention not in self.label_index.keys
        if role not in (None, Role.QUANTIFIER) or not mention[:1].isupper():
            return False
        initials = {"".join(word[0] for word in label.split()).upper() for label in labels}
        if self.evidence.chart_type:  # labels come from the image, so "Boots" is not "Books"
            stems = tuple(
                word
                for word in self.label_index.keys - self.label_index.shared_keys
                if len(word) > 3
            )
            return not (
                mention in initials or any(k.startswith(stems) for k in get_match_keys(mention))
            )
        misspelt = get_close_matches(mention, labels, 1, 0.85) and not self.label_index.shared_keys
        return not (
            mention in initials or misspelt or self._resembles_label(get_match_keys(mention))
        )

    def _resembles_label(self, keys: Iterable[str]) -> bool:
        words = self.label_index.keys - self.label_index.shared_keys
        return any(get_close_matches(key, words, 1, 0.8) for key in keys if not key.isdecimal())


def format_conditions(conditions: Sequence[Condition]) -> str:
    """Format `conditions` for a reason, as "Wins 8 and Points over 20"."""
    return " and ".join(
        f"{c.label} {BOUND_WORDS[c.bound]}{'or at ' * c.inclusive}{c.value}" for c in conditions
    )


@lru_cache(maxsize=16)
def get_table_index(evidence: Evidence) -> TableIndex:
    """Return the cached `TableIndex` of `evidence`."""
    return TableIndex(evidence)
