"""Means with 95% confidence intervals, where the observations of one cluster are correlated."""

import math
from collections.abc import Hashable, Iterable, Sequence
from statistics import NormalDist
from typing import TYPE_CHECKING

from pydantic import BaseModel

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

_UPPER_QUANTILE = 0.975
_Z_CRITICAL_VALUE = NormalDist().inv_cdf(_UPPER_QUANTILE)


class Estimate(BaseModel, frozen=True):
    """A point estimate from `n` observations, with its 95% confidence interval."""

    value: float
    low: float
    high: float
    n: int


def sum_residuals_by_cluster(
    values: "ArrayLike", cluster_indices: "ArrayLike", cluster_count: int = 0
) -> "NDArray[np.float64]":
    """Return the sum of `value - mean` in each cluster, padded with zeros to `cluster_count`."""
    import numpy as np

    array = np.asarray(values, dtype=np.float64)
    residuals = array - math.fsum(array) / len(array)
    sums = np.bincount(np.asarray(cluster_indices), residuals, minlength=cluster_count)
    return np.asarray(sums, dtype=np.float64)


def compute_clustered_variance(residual_sums: Iterable[float], observation_count: int = 1) -> float:
    """Return the cluster-robust variance of a mean, with no small-sample correction.

    Args:
        residual_sums: The result of `sum_residuals_by_cluster`. For a weighted sum of several
            means, pass the same weighted sum of their residual sums, each divided by its
            observation count.
        observation_count: The number of observations, unless `residual_sums` is divided by it.
    """
    return math.fsum(residual**2 for residual in residual_sums) / observation_count**2


def compute_t_critical_value(degrees_of_freedom: int) -> float:
    """Return Student's t for a two-sided 95% interval, with at least one degree of freedom."""
    from scipy.special import stdtrit

    return float(stdtrit(max(1, degrees_of_freedom), _UPPER_QUANTILE))


def compute_mean_with_interval(
    values: Sequence[float], clusters: Sequence[Hashable], upper_bound: float | None
) -> Estimate:
    """Return the mean of `values` with a 95% confidence interval.

    The interval is a score interval (Wilson's, or Poisson's for counts) at the effective sample
    size of Korn and Graubard (1998), so it stays in range and never has zero width.

    Args:
        values: The observations, each from 0 to `upper_bound`.
        clusters: The cluster of each observation, such as its image.
        upper_bound: The largest possible value, or None for counts.
    """
    mean = math.fsum(values) / len(values)
    unit_variance = mean * (upper_bound - mean) if upper_bound else mean
    weight = _Z_CRITICAL_VALUE**2 / _compute_effective_sample_size(values, clusters, unit_variance)
    if upper_bound:
        shift = weight * upper_bound / 2
        center = (mean + shift) / (1 + weight)
        half_width = math.sqrt(weight * unit_variance + shift**2) / (1 + weight)
    else:
        center = mean + weight / 2
        half_width = math.sqrt(weight * unit_variance + (weight / 2) ** 2)
    low = max(0, min(mean, center - half_width))
    high = min(upper_bound or math.inf, max(mean, center + half_width))
    return Estimate(value=mean, low=low, high=high, n=len(values))


def _compute_effective_sample_size(
    values: Sequence[float], clusters: Sequence[Hashable], unit_variance: float
) -> float:
    """Return how many independent observations of `unit_variance` would be equally precise."""
    index_by_cluster: dict[Hashable, int] = {}
    indices = [index_by_cluster.setdefault(cluster, len(index_by_cluster)) for cluster in clusters]
    count, cluster_count = len(values), len(index_by_cluster)
    variance = compute_clustered_variance(sum_residuals_by_cluster(values, indices), count)
    if not (cluster_count > 1 and variance > 1e-12 * unit_variance > 0):
        return cluster_count
    # Residuals may cancel by chance: never report more precision than independent rows give.
    residuals = sum_residuals_by_cluster(values, range(count))
    variance = max(variance, compute_clustered_variance(residuals, count))
    correction = (cluster_count - 1) / cluster_count * count / (count - 1)
    correction *= (
        compute_t_critical_value(count - 1) / compute_t_critical_value(cluster_count - 1)
    ) ** 2
    return unit_variance / variance * correction
