"""Lazily drawn matplotlib figures with a common style, and a bar chart of rates."""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from faithful_core.files import write_outputs
from faithful_core.statistics import Estimate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FigureFormat = Literal["png", "svg", "pdf"]

PASS_COLOR = "#009e73"
FAIL_COLOR = "#d55e00"
NEUTRAL_COLOR = "#9ca3af"
TEXT_COLOR = "#111827"

# Based on the Okabe-Ito palette, which is safe for color-blind readers.
_PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#6b7280", "#b8a900")
_MAX_LABELLED_BAR_COUNT = 12
_RC_PARAMS: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": NEUTRAL_COLOR,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 11,
    "font.size": 10,
    "grid.color": "#e5e7eb",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers reject Type 3 fonts.
    "savefig.dpi": 200,
    "svg.hashsalt": "lmms-faithful",
    "text.parse_math": False,  # A `$` in a model name is not math markup.
}
_METADATA_WITHOUT_DATE: dict[FigureFormat, dict[str, None]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}


@dataclass(frozen=True)
class Plot:
    """A figure that is drawn only when it is rendered.

    Attributes:
        name: The stem of its file name.
        draw: Draws onto an empty matplotlib figure.
        size_inches: The width and the height.
    """

    name: str
    title: str
    caption: str
    draw: Callable[["Figure"], None]
    size_inches: tuple[float, float] = (4.8, 3.2)

    def render(self, figure_format: FigureFormat) -> bytes:
        """Return the content of the figure's file. The same figure gives the same bytes."""
        import matplotlib
        from matplotlib.figure import Figure

        buffer = io.BytesIO()
        with matplotlib.rc_context(_RC_PARAMS):
            figure = Figure(self.size_inches, layout="constrained")
            self.draw(figure)
            metadata = _METADATA_WITHOUT_DATE[figure_format]
            figure.savefig(buffer, format=figure_format, metadata=metadata)
        return buffer.getvalue()


def render_plots(plots: Iterable[Plot], figure_format: FigureFormat) -> dict[str, str | bytes]:
    """Return the content of each plot's file, by its name NAME.FORMAT."""
    return {f"{plot.name}.{figure_format}": plot.render(figure_format) for plot in plots}


def save_plots(plots: Iterable[Plot], directory: Path, figure_format: FigureFormat) -> list[Path]:
    """Write each plot to `directory` as NAME.FORMAT, and return the paths."""
    return write_outputs(directory, render_plots(plots, figure_format))


def get_series_color(index: int) -> str:
    """Return the color of the data series at `index`. The palette repeats."""
    return _PALETTE[index % len(_PALETTE)]


def plot_rate_bars(
    name: str,
    title: str,
    caption: str,
    series: Mapping[str, Sequence[Estimate | None]],
    group_labels: Sequence[str],
    axis_labels: tuple[str, str],
    bar_colors: Sequence[str] = (),
) -> Plot:
    """Return a grouped bar chart of percentages with error bars.

    Args:
        name: As in `Plot`.
        title: As in `Plot`.
        caption: As in `Plot`.
        series: One rate per group, or None for no bar, by legend label. A single series with the
            label "" has no legend.
        group_labels: The tick labels of the x axis.
        axis_labels: The labels of the x axis and the y axis.
        bar_colors: One color per group, instead of one per series.
    """
    bar_width = 0.72 / len(series)
    has_legend = any(series)

    def draw_bars(figure: "Figure") -> None:
        from matplotlib.patches import Patch

        axes = figure.subplots()
        for index, rates in enumerate(series.values()):
            offset = (index - (len(series) - 1) / 2) * bar_width
            rate_by_x = {group + offset: rate for group, rate in enumerate(rates) if rate}
            values = [rate.value for rate in rate_by_x.values()]
            errors = [
                (rate.value - rate.low, rate.high - rate.value) for rate in rate_by_x.values()
            ]
            bars = axes.bar(
                list(rate_by_x),
                values,
                bar_width * 0.92,
                yerr=list(zip(*errors, strict=True)) or None,
                color=bar_colors or get_series_color(index),
                error_kw={"ecolor": TEXT_COLOR, "capsize": 3, "elinewidth": 1},
            )
            if len(series) * len(group_labels) <= _MAX_LABELLED_BAR_COUNT:
                axes.bar_label(bars, [f"{value:.1f}" for value in values], padding=2)
        axes.set_xticks(range(len(group_labels)), group_labels)
        axes.set(xlabel=axis_labels[0], ylabel=axis_labels[1], yticks=range(0, 101, 20))
        axes.set(xlim=(-0.6, len(group_labels) - 0.4), ylim=(0, 110))
        if has_legend:
            handles = [Patch(color=get_series_color(index)) for index in range(len(series))]
            figure.legend(handles, list(series), loc="outside lower center")

    if has_legend:
        return Plot(name, title, caption, draw_bars, (6.4, 3.2 + 0.22 * len(series)))
    return Plot(name, title, caption, draw_bars)
