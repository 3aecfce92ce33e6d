"""Generate the data of bar, grouped bar, line and pie charts.

Published results depend on the seeded output, so the order of calls to `rng` must not change.
"""

import csv
import io
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from itertools import pairwise
from random import Random
from typing import Any

from faithful_core.hashing import hash_json
from judges.charts.evidence import Evidence, Series
from lmms_eval_tasks.data.splits import SplitName

CHART_TYPES = ("bar", "line", "grouped bar", "pie")
COLORS = ("blue", "orange", "green", "red", "purple")

_HASH_BUCKET_COUNT = 4  # bucket 0 is the test split
_MIN_PIE_PERCENTAGE = 9  # a thinner wedge has no room for its label


def generate_charts(split: SplitName, count: int, seed: int) -> Iterator[Evidence]:
    """Yield `count` distinct charts, cycling through the types. A larger `count` only appends."""
    rng, seen_tables = Random(f"{seed} {split}"), set[str]()
    while len(seen_tables) < count:
        chart = _generate_chart(CHART_TYPES[len(seen_tables) % len(CHART_TYPES)], rng)
        table = format_table_csv(chart)
        if assign_split_by_hash(table) == split and table not in seen_tables:
            seen_tables.add(table)
            yield chart


def assign_split_by_hash(content: str) -> SplitName:
    """Assign a split from `content` alone, so that no seed puts a chart in both splits."""
    return "train" if int(hash_json(content), 16) % _HASH_BUCKET_COUNT else "test"


def format_table_csv(chart: Evidence) -> str:
    """Format the chart's data as CSV, with one row per category."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow([chart.category_axis, *(series.name for series in chart.series)])
    writer.writerows(
        zip(chart.categories, *(series.values for series in chart.series), strict=True)
    )
    return buffer.getvalue()


def _generate_chart(chart_type: str, rng: Random) -> Evidence:
    topic = rng.choice(_load_topics()["topics"])
    category_count = rng.randint(3, 4) if chart_type == "grouped bar" else rng.randint(3, 5)
    if chart_type == "line" or (chart_type != "pie" and rng.random() < 0.25):
        axis, first_year = "Year", rng.randint(2001, 2019)
        category_count += chart_type == "line"
        categories = [str(first_year + offset) for offset in range(category_count)]
    else:
        axis = rng.choice(topic["by"])
        categories = rng.sample(_load_topics()["labels"][axis], category_count)
    names = rng.choice(topic["series"]) if chart_type == "grouped bar" else [topic["measure"]]
    if chart_type == "pie":
        series = [Series(name=topic["measure"], values=_generate_percentages(category_count, rng))]
    else:
        numbers = rng.sample(range(12, 99, 3), category_count * len(names))
        use_tenths = len(names) == 1 and rng.random() < 0.25
        series = [
            Series(
                name=name,
                values=_generate_values(numbers[index :: len(names)], axis, use_tenths, rng),
                color=color,
            )
            for index, (name, color) in enumerate(zip(names, rng.sample(COLORS, 2), strict=False))
        ]
    return Evidence(
        title=f"{topic['measure']} by {axis.lower()}",
        chart_type=chart_type,
        category_axis=axis,
        value_axis=topic["measure"],
        unit="%" if chart_type == "pie" else "",
        categories=tuple(categories),
        series=tuple(series),
    )


def _generate_values(
    numbers: list[int], axis: str, use_tenths: bool, rng: Random
) -> tuple[str, ...]:
    """Add jitter to `numbers` and format them. A series over years is often made monotonic."""
    if axis == "Year" and rng.random() < 0.6:
        numbers = sorted(numbers, reverse=rng.random() < 0.5)
    numbers = [number + rng.randint(0, 1) for number in numbers]  # they stay 2 or more apart
    return tuple(f"{number / 10:.1f}" if use_tenths else str(number) for number in numbers)


def _generate_percentages(count: int, rng: Random) -> tuple[str, ...]:
    """Draw `count` distinct percentages that sum to 100."""
    while True:
        boundaries = [0, *sorted(rng.sample(range(1, 100), count - 1)), 100]
        percentages = [end - start for start, end in pairwise(boundaries)]
        if min(percentages) >= _MIN_PIE_PERCENTAGE and len(set(percentages)) == count:
            return tuple(f"{percentage}%" for percentage in percentages)


@cache
def _load_topics() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("topics.toml").read_text("utf-8"))
