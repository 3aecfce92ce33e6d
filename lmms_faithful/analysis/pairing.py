"""Pair the rows of a comparison entry with those of the baseline, under one judge."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from faithful_core.statistics import Estimate
from lmms_eval_tasks.data.row import Sample
from lmms_eval_tasks.metrics import Metric, is_judged
from lmms_eval_tasks.runs import Run
from lmms_eval_tasks.view import View
from lmms_faithful.analysis.run_grouping import ComparisonEntry
from lmms_faithful.analysis.statistics import (
    ClusteredValues,
    assign_cluster_indices,
    compute_paired_difference,
    is_significant,
)
from lmms_faithful.run_sources import match_row_indices


@dataclass(frozen=True)
class Difference:
    """A metric of the entry `label` minus the same metric of the baseline."""

    label: str
    judge: str
    metric: Metric
    estimate: Estimate

    @property
    def finding(self) -> str:
        """`better` or `worse` than the baseline, or `not clear` if the interval contains zero."""
        if not is_significant(self.estimate):
            return "not clear"
        return "better" if (self.estimate.value > 0) == self.metric.higher_is_better else "worse"


@dataclass(frozen=True)
class FlippedRow:
    """A row whose outcome differs from the baseline's.

    Attributes:
        seed_number: The position of the seed in its entry, from 1.
        row_number: The position of the row in the baseline, from 1.
        outcomes: The baseline's outcome and the entry's.
    """

    label: str
    judge: str
    seed_number: int
    row_number: int
    before: Sample
    after: Sample
    outcomes: tuple[str, str]


@dataclass(frozen=True)
class _AlignedRun:
    """A run, with the index that each of its rows has in the baseline's first run."""

    run: Run
    baseline_indices: list[int]


class Pairing:
    """The runs of `entry` and of `baseline` under `judge`, with their rows matched by content."""

    def __init__(
        self, view: View, baseline: ComparisonEntry, entry: ComparisonEntry, judge: str
    ) -> None:
        self._view, self._label, self._judge = view, entry.label, judge
        reference = baseline.get_runs(judge)[0]
        self._before, self._after = (
            [_AlignedRun(run, match_row_indices(reference, run)) for run in side.get_runs(judge)]
            for side in (baseline, entry)
        )
        cluster_keys = view.benchmark.get_cluster_keys(reference.samples)
        self._cluster_indices = assign_cluster_indices(cluster_keys)

    def compute_differences(
        self, is_selected: Callable[[Sample], bool] = lambda _: True
    ) -> Iterator[Difference]:
        """Yield the paired difference of each metric that every run has on the selected rows."""
        for name, metric in self._view.metrics.items():
            if all(name in seed.run.metrics for seed in (*self._before, *self._after)):
                before = self._observe_metric(self._before, metric, is_selected)
                after = self._observe_metric(self._after, metric, is_selected)
                if before and after:
                    estimate = compute_paired_difference(before, after, metric.max_value)
                    yield Difference(self._label, self._judge, metric, estimate)

    def find_flipped_rows(self) -> Iterator[FlippedRow]:
        """Yield the rows that are judged on both sides and have different outcomes.

        Each seed is compared with the baseline's seed at the same index, or else with its first.
        """
        describe_outcome = self._view.benchmark.describe_outcome
        for seed_index, seed in enumerate(self._after):
            baseline = self._before[seed_index if seed_index < len(self._before) else 0]
            samples = dict(zip(baseline.baseline_indices, baseline.run.samples, strict=True))
            for index, after in zip(seed.baseline_indices, seed.run.samples, strict=True):
                before = samples[index]
                if not (is_judged(before) and is_judged(after)):
                    continue
                outcomes = describe_outcome(before), describe_outcome(after)
                if outcomes[0] != outcomes[1]:
                    yield FlippedRow(
                        self._label, self._judge, seed_index + 1, index + 1, before, after, outcomes
                    )

    def _observe_metric(
        self, seeds: list[_AlignedRun], metric: Metric, is_selected: Callable[[Sample], bool]
    ) -> list[ClusteredValues]:
        """Return the values of each seed, or an empty list if a seed has no observation."""
        values = []
        for seed in seeds:
            samples = seed.run.samples
            observations = [
                item for item in metric.observe(samples) if is_selected(samples[item.row])
            ]
            if not observations:
                return []
            cluster_indices = [self._cluster_indices[index] for index in seed.baseline_indices]
            values.append(ClusteredValues.from_observations(observations, cluster_indices))
        return values
