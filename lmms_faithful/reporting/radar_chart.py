"""The alignment tax as a radar chart, as in figure 3 of the MMMC paper."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from faithful_core.plotting import Plot, get_series_color

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_radar_chart(
    benchmark_names: Sequence[str], percentages_by_model: Mapping[str, Sequence[float | None]]
) -> Plot:
    """Plot each model's scores as percentages of the first model's. None leaves a gap."""
    angles = [2 * math.pi * index / len(benchmark_names) for index in range(len(benchmark_names))]
    series = list(percentages_by_model.values())
    known_values = [100, *(value for values in series for value in values if value is not None)]
    min_radius = max(0, 10 * math.floor(min(known_values) / 10) - 20)
    max_radius = 10 * math.floor(max(known_values) / 10) + 10
    tick_step = 10 * math.ceil((max_radius - min_radius) / 50)
    has_gaps = [None in values for values in zip(*series, strict=True)]
    axis_labels = [
        f"{name}*" if has_gap else name
        for name, has_gap in zip(benchmark_names, has_gaps, strict=True)
    ]

    def draw_radar(figure: "Figure") -> None:
        polar = {"projection": "polar", "theta_offset": math.pi / 2, "theta_direction": -1}
        axes = figure.subplots(subplot_kw=polar | {"rlabel_position": 180 / len(angles)})
        lines = []
        for index, values in enumerate(series):
            radii = [math.nan if value is None else value for value in (*values, values[0])]
            style, color = "o-" if index else "--", get_series_color(index)
            lines += axes.plot([*angles, 2 * math.pi], radii, style, color=color, markersize=4)
        axes.set_xticks(angles, axis_labels)
        axes.set_ylim(min_radius, max_radius)
        axes.grid(True, axis="both")
        axes.set_yticks(
            [*range(100, min_radius, -tick_step), *range(100 + tick_step, max_radius, tick_step)]
        )
        axes.yaxis.set_major_formatter("{x:.0f}%")
        axes.tick_params(axis="x", pad=14)
        axes.tick_params(axis="y", labelsize=8, labelcolor="#6b7280")
        footnote = "* A flagged score is omitted." if any(has_gaps) else None
        figure.legend(lines, list(percentages_by_model), loc="outside lower center", title=footnote)

    return Plot(
        "alignment_tax",
        "Alignment tax",
        "Each score as a percentage of the base model's.",
        draw_radar,
        (5.6, 5 + 0.22 * len(series)),
    )
