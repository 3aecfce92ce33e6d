"""Select one series of a table, and name its values for use in questions."""

from dataclasses import dataclass
from random import Random

from judges.charts.evidence import Evidence
from judges.charts.text.dates import get_chronological_order
from judges.charts.text.numbers import Number, parse_number, replace_digits


@dataclass(frozen=True)
class DataPoint:
    """One cell of a table.

    Attributes:
        label: Its category.
        name: A phrase that identifies it within the chart, such as "Exports in 2019".
        text: The cell as printed.
    """

    label: str
    name: str
    text: str
    number: Number

    @property
    def value(self) -> float:
        """The cell's numeric value."""
        return self.number.value

    def format_value(self, value: float) -> str:
        """Format another `value` with this cell's unit and scale."""
        return replace_digits(self.text, value / self.number.scale)


@dataclass(frozen=True)
class NumericSeries:
    """A series of positive numbers.

    Attributes:
        points: Its cells, in chronological order if `is_time_series`.
        name: Empty if the chart has only one series.
        category_noun: What a category is, such as "year" or "country".
    """

    points: list[DataPoint]
    name: str
    category_noun: str
    is_time_series: bool

    @property
    def qualifier(self) -> str:
        """The suffix that restricts a phrase to this series, such as " for Exports"."""
        return f" for {self.name}" if self.name else ""


def choose_series(chart: Evidence, rng: Random) -> NumericSeries | None:
    """Choose a series of positive numbers. Return None if there is none or labels are ambiguous."""
    labels = [label.strip("* ") for label in chart.categories]
    names = [series.name.strip("* ") for series in chart.series]
    if len(set(labels) - {""}) < max(2, len(labels)) or len(set(names)) < len(names):
        return None
    chronological_indices = get_chronological_order(labels)
    is_time_series = len(chronological_indices) == len(labels)
    name_template = _get_name_template(names, is_time_series)
    for column in rng.sample(range(len(names)), len(names)):
        series_name = names[column] if len(names) > 1 else ""
        points = []
        for row in chronological_indices if is_time_series else range(len(labels)):
            text, label = chart.series[column].values[row].strip(), labels[row]
            if (number := parse_number(text)) and number.value > 0:
                point_name = name_template.format(label=label, series=series_name)
                points.append(DataPoint(label, point_name, text, number))
        if len(points) == len(labels):
            axis = chart.category_axis.lower()
            noun = axis if chart.value_axis and axis.isalpha() else "category"
            is_yearly = is_time_series and all(label.isdecimal() for label in labels)
            return NumericSeries(points, series_name, "year" if is_yearly else noun, is_time_series)
    return None


def _get_name_template(series_names: list[str], is_time_series: bool) -> str:
    if len(series_names) <= 1:
        return "{label}"
    if is_time_series:
        return "{series} in {label}"
    return "{label} in {series}" if get_chronological_order(series_names) else "{label} ({series})"
