"""Paired differences, rater agreement and bias-corrected rates, with 95% intervals.

Rows that share an image form a cluster, and every variance here is cluster-robust.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, stdev
from typing import Self

import numpy as np
from numpy.typing import NDArray

from faithful_core.statistics import (
    Estimate,
    compute_clustered_variance,
    compute_mean_with_interval,
    compute_t_critical_value,
    sum_residuals_by_cluster,
)
from lmms_eval_tasks.metrics import Observation


@dataclass(frozen=True)
class ClusteredValues:
    """The observations of a metric, each with a cluster index in `range(index_count)`."""

    values: NDArray[np.float64]
    cluster_indices: NDArray[np.int64]
    index_count: int

    @classmethod
    def from_observations(
        cls, observations: Iterable[Observation], cluster_index_by_row: Sequence[int]
    ) -> Self:
        """Look up the cluster of each observation. Every index must be below the row count."""
        pairs = list(observations)
        return cls(
            np.array([value for _, value in pairs], dtype=np.float64),
            np.array([cluster_index_by_row[row_index] for row_index, _ in pairs], dtype=np.int64),
            len(cluster_index_by_row),
        )

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def mean(self) -> float:
        """The mean of the values."""
        return math.fsum(self.values) / len(self)

    @cached_property
    def residuals(self) -> NDArray[np.float64]:
        """Each cluster's contribution to the error of the mean."""
        sums = sum_residuals_by_cluster(self.values, self.cluster_indices, self.index_count)
        return sums / len(self)

    @cached_property
    def cluster_count(self) -> int:
        """The number of clusters that have an observation."""
        return len(np.unique(self.cluster_indices))


@dataclass(frozen=True)
class Agreement:
    """The agreement of two raters.

    Attributes:
        rate: The percentage of rows with equal labels.
        kappa: Cohen's kappa, or None if both raters gave the same single label to every row.
        confusion: The row count by (first rater's label, second rater's label).
    """

    rate: Estimate
    kappa: float | None
    confusion: Counter[tuple[str, str]]


def assign_cluster_indices(cluster_keys: Iterable[Hashable]) -> list[int]:
    """Return, for each row, the index of the first row that has the same cluster key."""
    first_indices: dict[Hashable, int] = {}
    return [first_indices.setdefault(key, index) for index, key in enumerate(cluster_keys)]


def compute_paired_difference(
    before: Sequence[ClusteredValues], after: Sequence[ClusteredValues], max_value: float | None
) -> Estimate:
    """Return the mean of `after` minus the mean of `before`, with a 95% interval.

    The sides are paired by cluster, so they may have observations on different rows, as
    `faithfulness_rate` does. The spread of a side's seeds widens the interval.

    Args:
        before: The baseline's observations, one element per seed.
        after: The other model's observations, one element per seed.
        max_value: The metric's largest possible value, or None for a count.
    """
    all_seeds = [*before, *after]
    value = fmean(seed.mean for seed in after) - fmean(seed.mean for seed in before)
    residuals = np.mean([seed.residuals for seed in after], axis=0)
    residuals -= np.mean([seed.residuals for seed in before], axis=0)
    smallest = min(all_seeds, key=len)
    row_margin = _compute_margin(residuals, smallest, _estimate_step_size(all_seeds, max_value))
    margin = math.hypot(row_margin, _compute_seed_margin(before), _compute_seed_margin(after))
    bound = max_value or math.inf
    low, high = max(-bound, value - margin), min(bound, value + margin)
    return Estimate(value=value, low=low, high=high, n=len(smallest))


def is_significant(difference: Estimate) -> bool:
    """Return whether the 95% interval of `difference` excludes zero."""
    return difference.low > 0 or difference.high < 0


def compute_agreement(
    first_labels: Sequence[str], second_labels: Sequence[str], cluster_keys: Sequence[Hashable]
) -> Agreement:
    """Compare two raters' labels of the same rows."""
    pairs = list(zip(first_labels, second_labels, strict=True))
    matches = [100.0 * (first == second) for first, second in pairs]
    rate = compute_mean_with_interval(matches, cluster_keys, 100)
    second_counts = Counter(second_labels)
    chance = sum(second_counts[label] for label in first_labels) / len(pairs) ** 2
    kappa = (rate.value / 100 - chance) / (1 - chance) if chance < 1 else None
    return Agreement(rate, kappa, Counter(pairs))


def compute_corrected_rate(
    labels: ClusteredValues, labelled_verdicts: ClusteredValues, other_verdicts: ClusteredValues
) -> Estimate:
    """Estimate the rate that labelling every row would give, with a 95% interval.

    This is prediction-powered inference, PPI++ (Angelopoulos, Duchi and Zrnic, 2023).

    Args:
        labels: The labels of a random sample of rows, each 0 or 100.
        labelled_verdicts: The judge's values on those rows, in the same order.
        other_verdicts: The judge's values on all other rows.
    """
    weight = _compute_judge_weight(labels, labelled_verdicts, other_verdicts)
    if weight == 0:
        cluster_indices = labels.cluster_indices.tolist()
        return compute_mean_with_interval(labels.values.tolist(), cluster_indices, 100)
    bias = replace(labels, values=labels.values - weight * labelled_verdicts.values)
    value = weight * other_verdicts.mean + bias.mean
    residuals = weight * other_verdicts.residuals + bias.residuals
    margin = _compute_margin(residuals, labels, step_size=100)
    value, low, high = np.clip([value, value - margin, value + margin], 0, 100).tolist()
    return Estimate(value=value, low=low, high=high, n=len(labels))


def _compute_margin(
    residuals: NDArray[np.float64], smallest: ClusteredValues, step_size: float
) -> float:
    """Return the half-width of the 95% interval of a weighted sum of means.

    `smallest` is the smallest sample in the sum. Half an observation of `step_size` is added in
    each direction (Agresti and Min, 2005), so that two runs that agree on every row do not get an
    interval of zero width.
    """
    cluster_count = smallest.cluster_count
    if cluster_count < 2:
        return math.inf
    variance = compute_clustered_variance(residuals) * cluster_count / (cluster_count - 1)
    variance += (step_size / len(smallest)) ** 2
    return compute_t_critical_value(cluster_count - 1) * math.sqrt(variance)


def _compute_seed_margin(seeds: Sequence[ClusteredValues]) -> float:
    if len(seeds) < 2:
        return 0
    deviation = stdev(seed.mean for seed in seeds)
    return compute_t_critical_value(len(seeds) - 1) * deviation / math.sqrt(len(seeds))


def _estimate_step_size(seeds: Sequence[ClusteredValues], max_value: float | None) -> float:
    """Return the typical change of one row's value: 100 for a rate, less for a graded score."""
    values = np.concatenate([seed.values for seed in seeds])
    return float(values @ values / values.sum()) if values.any() else max_value or 1


def _compute_judge_weight(
    labels: ClusteredValues, labelled_verdicts: ClusteredValues, other_verdicts: ClusteredValues
) -> float:
    """Return the weight of the judge that minimizes the variance: lambda in PPI++."""
    covariance = np.mean(
        (labels.values - labels.mean) * (labelled_verdicts.values - labelled_verdicts.mean)
    )
    if not len(other_verdicts) or covariance <= 0:
        return 0
    variance = np.var(np.concatenate([labelled_verdicts.values, other_verdicts.values]), ddof=1)
    return min(1, float(covariance / ((1 + len(labels) / len(other_verdicts)) * variance)))
