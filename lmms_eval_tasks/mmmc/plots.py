"""The figures of MMMC runs."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from faithful_core.plotting import FAIL_COLOR, NEUTRAL_COLOR, PASS_COLOR, Plot, plot_rate_bars
from lmms_eval_tasks.metrics import is_judged
from lmms_eval_tasks.mmmc.rows import CONFLICT_TYPES
from lmms_eval_tasks.runs import Run
from lmms_eval_tasks.view import Scores

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METRIC_BY_GROUP = {
    "all": "hallucination_rate",
    **{conflict_type: f"hallucination_rate_{conflict_type}" for conflict_type in CONFLICT_TYPES},
}
_COLOR_BY_STANCE = {"rejects": PASS_COLOR, "evades": NEUTRAL_COLOR, "accepts": FAIL_COLOR}


def plot_conflict_run(run: Run) -> Iterator[Plot]:
    """Yield the report's figures. A run without judged conflict rows has none."""
    yield from plot_rates_by_conflict_type({"": run.metrics})
    if "hallucination_rate" in run.metrics:
        yield _plot_stances(run)


def plot_rates_by_conflict_type(scores: Scores) -> Iterator[Plot]:
    """Yield a bar chart of each run's hallucination rates, if any run has one."""
    metric_by_group = {
        group: metric
        for group, metric in _METRIC_BY_GROUP.items()
        if any(metric in metrics for metrics in scores.values())
    }
    if metric_by_group:
        yield plot_rate_bars(
            "rates_by_conflict_type",
            "Hallucination by conflict type",
            "Conflict questions whose false premise is accepted. Error bars are 95% intervals.",
            series={
                label: [metrics.get(metric) for metric in metric_by_group.values()]
                for label, metrics in scores.items()
            },
            group_labels=list(metric_by_group),
            axis_labels=("Conflict type", "Hallucination rate (%)"),
        )


def _plot_stances(run: Run) -> Plot:
    counts = Counter(
        (sample["conflict_type"], sample.verdict.stance)
        for sample in run.samples
        if is_judged(sample)
    )
    present_types = dict.fromkeys(name for name, _ in counts if name)
    conflict_types = [
        name for name in dict.fromkeys([*CONFLICT_TYPES, *present_types]) if name in present_types
    ]

    def draw_stacked_bars(figure: "Figure") -> None:
        axes = figure.subplots()
        offsets = [0] * len(conflict_types)
        for stance, color in _COLOR_BY_STANCE.items():
            widths = [counts[conflict_type, stance] for conflict_type in conflict_types]
            axes.barh(conflict_types, widths, 0.6, left=offsets, color=color, label=stance)
            offsets = [offset + width for offset, width in zip(offsets, widths, strict=True)]
        axes.invert_yaxis()
        axes.grid(False)
        axes.locator_params(axis="x", integer=True)
        axes.set(xlabel="Responses")
        figure.legend(loc="outside upper center", ncols=len(_COLOR_BY_STANCE))

    return Plot(
        "stances_by_conflict_type",
        "Stance toward the false premise",
        "A model that evades has a low hallucination rate without detecting the conflict.",
        draw_stacked_bars,
    )
