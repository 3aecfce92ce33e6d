"""Break a comparison down by the values of one column of its rows."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from faithful_core.errors import InvalidArgumentError
from faithful_core.statistics import Estimate, compute_mean_with_interval
from lmms_eval_tasks.data.columns import find_given_name
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.metrics import Observation
from lmms_eval_tasks.runs import Run
from lmms_eval_tasks.view import View
from lmms_faithful.analysis.comparison_tables import build_difference_table
from lmms_faithful.analysis.pairing import Pairing
from lmms_faithful.analysis.run_grouping import ComparisonEntry
from lmms_faithful.reporting.tables import Cell, NumericCell, Table

MAX_GROUPS = 100

_NO_VALUE = "(none)"


class Breakdown:
    """The scores and paired differences of each group of rows with the same value of `column`.

    An observation belongs to the group of its row, and that of a pair to its conflict row's.

    Raises:
        InvalidArgumentError: A run lacks `column`, or it has over `MAX_GROUPS` values.
    """

    def __init__(
        self,
        view: View,
        entries: Sequence[ComparisonEntry],
        pairings: Sequence[Pairing],
        column: str,
        metric_names: Sequence[str],
    ) -> None:
        self._view, self._entries, self._pairings = view, entries, pairings
        self._column, self._metric_names = column, metric_names
        runs = [run for entry in entries for trial in entry.trials for run in trial.values()]
        for run in runs:
            names = dict.fromkeys(name for sample in run.samples for name in sample)
            if not find_given_name(column, names):
                raise InvalidArgumentError(
                    "by", f"{run.directory} has no column {column!r}. Found: {', '.join(names)}."
                )
        groups = dict.fromkeys(self._get_group(sample) for run in runs for sample in run.samples)
        if len(groups) > MAX_GROUPS:
            raise InvalidArgumentError(
                "by", f"{column!r} must have at most {MAX_GROUPS} values, got {len(groups):,}."
            )
        self._groups = sorted(groups, key=lambda group: group == _NO_VALUE)

    def build_tables(self) -> list[Table]:
        """Return the table of scores, and that of the differences if the runs are paired."""
        name = "by_" + re.sub(r"\W+", "_", self._column.lower())
        tables = [self._build_score_table(name), self._build_difference_table(name)]
        return [table for table in tables if table.rows]

    def _get_group(self, row: Row) -> str:
        name = find_given_name(self._column, row)
        return (name and (row.get_optional_text(name) or "").strip()) or _NO_VALUE

    def _is_in_group(self, group: str, row: Row) -> bool:
        return self._get_group(row) == group

    def _build_score_table(self, name: str) -> Table:
        runs_by_label = {
            (entry.label, judge): entry.get_runs(judge)
            for entry in self._entries
            for judge in entry.judges
        }
        estimates = {
            label: [self._compute_estimates(run) for run in runs]
            for label, runs in runs_by_label.items()
        }
        metrics = [
            metric
            for metric in self._metric_names
            if any(metric in runs[0].metrics for runs in runs_by_label.values())
        ]
        rows: list[list[Cell]] = [
            [
                *(group, *label),
                sum(self._is_in_group(group, sample) for sample in runs[0].samples),
                *(
                    _aggregate_seeds([seed.get((group, metric)) for seed in estimates[label]])
                    for metric in metrics
                ),
            ]
            for group in self._groups
            for label, runs in runs_by_label.items()
        ]
        datasets = dict.fromkeys(entry.first_run.record.dataset_label for entry in self._entries)
        caption = f"{', '.join(datasets)}, by {self._column}. Brackets show 95% intervals."
        if any(len(runs) > 1 for runs in runs_by_label.values()):
            caption += " Parentheses show standard deviations over seeds."
        caption = f"{caption} {self._view.benchmark.protocol_note}".strip()
        titles = map(self._view.format_metric_title, metrics)
        return Table(name, caption, [self._column, "Model", "Judge", "Rows", *titles], rows)

    def _compute_estimates(self, run: Run) -> dict[tuple[str, str], Estimate]:
        """Return the estimate of each group and metric that has an observation."""
        cluster_keys = self._view.benchmark.get_cluster_keys(run.samples)
        groups = [self._get_group(sample) for sample in run.samples]
        observations: dict[tuple[str, str], list[Observation]] = defaultdict(list)
        for metric in self._metric_names:
            for observation in self._view.metrics[metric].observe(run.samples):
                observations[groups[observation.row], metric].append(observation)
        return {
            (group, metric): compute_mean_with_interval(
                [item.value for item in items],
                [cluster_keys[item.row] for item in items],
                self._view.metrics[metric].max_value,
            )
            for (group, metric), items in observations.items()
        }

    def _build_difference_table(self, name: str) -> Table:
        grouped_differences = [
            (group, difference)
            for group in self._groups
            for pairing in self._pairings
            for difference in pairing.compute_differences(partial(self._is_in_group, group))
            if difference.metric.name in self._metric_names
        ]
        differences = [difference for _, difference in grouped_differences]
        table = build_difference_table(
            f"differences_{name}", self._view, self._entries[0], differences
        )
        rows = [
            [group, *row] for (group, _), row in zip(grouped_differences, table.rows, strict=True)
        ]
        return replace(table, header=[self._column, *table.header], rows=rows)


def _aggregate_seeds(estimates: Sequence[Estimate | None]) -> NumericCell | None:
    """Return one seed's interval, or the mean and standard deviation. Each seed needs a value."""
    if None in estimates:
        return None
    return NumericCell.from_seeds([estimate for estimate in estimates if estimate])
