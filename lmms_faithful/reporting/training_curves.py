"""Training curves with mean and standard deviation over seeds, as in the MMMC paper's figure 4."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from faithful_core.errors import InvalidArgumentError, UserError
from faithful_core.plotting import NEUTRAL_COLOR, Plot, get_series_color
from trainers.records import (
    METRICS_FILE,
    TRAINING_FILE,
    find_training_directories,
    read_metrics,
    read_training_record,
)

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.figure import Figure
    from pandas import DataFrame

DEFAULT_SMOOTHING = 0.6

MetricLog = Sequence[Mapping[str, float]]
"""The lines of one `metrics.jsonl`."""
Curve = tuple[str, Sequence[Path]]
"""A legend label, and the output directory of each seed."""

_TITLE_BY_TRAINER = {
    "sft": "Supervised fine-tuning",
    "dpo": "DPO",
    "reinforce_pp": "REINFORCE++",
    "grpo": "GRPO",
}
_PANELS_BY_TRAINER = {
    "dpo": {"loss": "Loss", "margin": "Margin", "preference_accuracy": "Preference accuracy"},
    "reinforce_pp": {"reward": "Reward", "response_length": "Response length", "kl": "Mean KL"},
    "grpo": {"reward": "Reward", "response_length": "Response length", "reward_std": "Reward SD"},
}
_DEFAULT_PANELS = {"loss": "Loss"}


def plot_training_curves(paths: Iterable[Path], smoothing: float = DEFAULT_SMOOTHING) -> list[Plot]:
    """Return one plot per trainer for the training outputs at or under `paths`.

    Outputs that differ only in their seed form one curve, named after their common directory.
    """
    seeds_by_configuration: dict[str, list[Path]] = defaultdict(list)
    for directory in dict.fromkeys(found for path in paths for found in _find_outputs(path)):
        record = read_training_record(directory)
        configuration = [record.trainer, record.model, record.examples_hash, record.settings]
        seeds_by_configuration[json.dumps(configuration, sort_keys=True)].append(directory)
    curves = [
        (Path(os.path.commonpath(directories)).name, directories)
        for directories in seeds_by_configuration.values()
    ]
    return plot_labelled_curves(curves, smoothing)


def plot_labelled_curves(
    curves: Iterable[Curve], smoothing: float = DEFAULT_SMOOTHING
) -> list[Plot]:
    """Return one plot per trainer. `smoothing` is the weight of the past in a moving average."""
    if not 0 <= smoothing < 1:
        raise InvalidArgumentError("smoothing", f"must be in [0, 1), got {smoothing}.")
    curves_by_trainer: dict[str, list[Curve]] = defaultdict(list)
    for label, directories in curves:
        curves_by_trainer[read_training_record(directories[0]).trainer].append((label, directories))
    return [
        _plot_trainer(trainer, trainer_curves, smoothing)
        for trainer, trainer_curves in curves_by_trainer.items()
    ]


def smooth_metric(logs: Sequence[MetricLog], metric: str, smoothing: float) -> "DataFrame":
    """Return the exponential moving average of `metric`: a row per step, a column per log."""
    import pandas

    raw_columns = (
        pandas.Series({line["step"]: line[metric] for line in log if metric in line})
        for log in logs
    )
    columns = [column.astype(float).ewm(alpha=1 - smoothing).mean() for column in raw_columns]
    return pandas.concat(columns, axis=1).sort_index()


def _find_outputs(path: Path) -> list[Path]:
    directories = find_training_directories(path)
    if not directories:
        raise UserError(f"{path}: found no training output (a directory with a {TRAINING_FILE}).")
    return [directory.resolve() for directory in directories]


def _plot_trainer(trainer: str, curves: Sequence[Curve], smoothing: float) -> Plot:
    panels = _PANELS_BY_TRAINER.get(trainer, _DEFAULT_PANELS)
    logs_by_curve = [list(map(read_metrics, directories)) for _, directories in curves]
    if not any(map(any, logs_by_curve)):
        _, directories = curves[0]
        raise UserError(f"{directories[0] / METRICS_FILE}: no step has been logged yet.")
    labels = [
        f"{label} ({len(directories)} seeds)" if len(directories) > 1 else label
        for label, directories in curves
    ]
    has_seeds = any(len(logs) > 1 for logs in logs_by_curve)

    def draw_panels(figure: "Figure") -> None:
        from matplotlib.lines import Line2D
        from matplotlib.patches import Patch

        axes_row = figure.subplots(1, len(panels), squeeze=False)[0]
        for axes, (metric, axis_label) in zip(axes_row, panels.items(), strict=True):
            lines = []
            for index, logs in enumerate(logs_by_curve):
                color, frame = get_series_color(index), smooth_metric(logs, metric, smoothing)
                common_steps = frame.dropna()
                mean, sd = common_steps.mean(axis=1), common_steps.std(axis=1)
                # The mean ends with the shortest seed, so each seed's raw values are drawn in full.
                raw_frame = smooth_metric(logs, metric, smoothing=0)
                axes.plot(raw_frame, color=color, alpha=0.4 / len(logs), linewidth=0.6)
                axes.fill_between(mean.index, mean - sd, mean + sd, facecolor=color, alpha=0.25)
                lines += axes.plot(mean, color=color, marker="." if len(mean) == 1 else "")
            axes.locator_params(axis="x", integer=True, nbins=6)
            axes.set(xlabel="Step", ylabel=axis_label)
        # A saved figure has no caption, so the legend also explains the thin lines and the band.
        key: dict[str, Artist] = {}
        if smoothing or has_seeds:
            key["raw values"] = Line2D([], [], color=NEUTRAL_COLOR, linewidth=0.6)
        if has_seeds:
            key["±1 SD over seeds"] = Patch(facecolor=NEUTRAL_COLOR, alpha=0.4)
        figure.legend(
            [*lines, *key.values()],
            [*labels, *key],
            loc="outside lower center",
            ncols=len(panels) + 1,
        )

    return Plot(
        f"training_{trainer}",
        _TITLE_BY_TRAINER.get(trainer, trainer),
        f"Mean and standard deviation over seeds, smoothed by a moving average ({smoothing}). "
        "Thin lines are the raw values.",
        draw_panels,
        (max(4.8, 3.3 * len(panels)), 3.2),
    )
