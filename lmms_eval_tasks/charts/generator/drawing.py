"""Draw a generated chart so that a small model can read it: a large font, every value printed."""

import io
from typing import TYPE_CHECKING

from judges.charts.evidence import Evidence, Series
from lmms_eval_tasks.charts.generator.tables import COLORS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

IMAGE_SIZE_PIXELS = 512
STYLE_VERSION = 1  # part of each image's file name: increment it when the drawing changes

_DPI = 100
_FONT_SIZE = 15
_MAX_TICK_CHARACTERS = 30


def draw_chart(chart: Evidence) -> bytes:
    """Render `chart` as a PNG. The user's matplotlib settings do not affect it."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", {"font.size": _FONT_SIZE}]):
        size_inches = IMAGE_SIZE_PIXELS / _DPI
        figure = Figure(figsize=(size_inches, size_inches), dpi=_DPI)
        figure.suptitle(chart.title, fontweight="bold")
        if chart.chart_type == "pie":
            _draw_pie(figure.add_axes((0.17, 0.12, 0.66, 0.66)), chart)
        else:
            _draw_bars_or_lines(figure.add_axes((0.16, 0.14, 0.82, 0.74)), chart)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", metadata={"Software": None})
    return buffer.getvalue()


def _draw_pie(axes: "Axes", chart: Evidence) -> None:
    axes.pie(
        _parse_values(chart.series[0]),
        labels=chart.categories,
        colors=[f"tab:{color}" for color in COLORS],
        autopct="%.0f%%",
        pctdistance=0.68,
        radius=1.15,
        startangle=90,
        counterclock=False,
        wedgeprops={"edgecolor": "white", "alpha": 0.65},
    )


def _draw_bars_or_lines(axes: "Axes", chart: Evidence) -> None:
    category_count = len(chart.categories)
    bar_width = 0.8 / len(chart.series)
    label_box = {"color": "white", "pad": 0.5, "alpha": 0.85}
    for series_index, series in enumerate(chart.series):
        offset = (series_index - (len(chart.series) - 1) / 2) * bar_width
        positions = [index + offset for index in range(category_count)]
        values, color = _parse_values(series), f"tab:{series.color}"
        if chart.chart_type == "line":
            axes.plot(positions, values, color=color, marker="o", linewidth=2.5)
        else:
            axes.bar(positions, values, bar_width, color=color, label=series.name)
        for text, point in zip(series.values, zip(positions, values, strict=True), strict=True):
            axes.annotate(
                text, point, (0, 9), textcoords="offset points", ha="center", bbox=label_box
            )
    has_legend = len(chart.series) > 1
    max_value = max(value for series in chart.series for value in _parse_values(series))
    axes.set(xlabel=chart.category_axis, ylabel=chart.value_axis)
    axes.set(
        xlim=(-0.55, category_count - 0.45), ylim=(0, max_value * (1.3 if has_legend else 1.12))
    )
    has_long_ticks = category_count * max(map(len, chart.categories)) > _MAX_TICK_CHARACTERS
    axes.set_xticks(range(category_count), chart.categories, size=_FONT_SIZE - 2 * has_long_ticks)
    axes.spines[["top", "right"]].set_visible(False)
    if has_legend:
        axes.legend(loc="upper center", ncols=2, frameon=False, borderaxespad=0)


def _parse_values(series: Series) -> list[float]:
    return [float(value.rstrip("%")) for value in series.values]
