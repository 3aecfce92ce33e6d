import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from faithful_core.statistics import compute_mean_with_interval


@pytest.mark.parametrize(("success_count", "n"), [(0, 24), (24, 24), (1, 1), (7, 24), (1188, 2000)])
def test_interval_of_independent_rows_is_wilson(success_count, n):
    estimate = compute_mean_with_interval(
        [100] * success_count + [0] * (n - success_count), range(n), upper_bound=100
    )
    low, high = binomtest(success_count, n).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx((100 * low, 100 * high), abs=1e-9)


def test_duplicating_rows_within_clusters_does_not_narrow_interval():
    values = [100] * 30 + [0] * 70
    once = compute_mean_with_interval(values, range(100), upper_bound=100)
    repeated = compute_mean_with_interval(values * 5, [*range(100)] * 5, upper_bound=100)
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high), abs=0.2)


@pytest.mark.parametrize(
    ("image_count", "rows_per_image", "rate"),
    [(200, 1, 0.4), (60, 4, 0.3), (100, 3, 0.1), (25, 4, 0.5)],
)
def test_interval_has_95_percent_coverage_of_clustered_rate(image_count, rows_per_image, rate):
    random = np.random.default_rng(0)
    clusters = np.repeat(np.arange(image_count), rows_per_image)
    covered = 0
    for _ in range(1000):
        probabilities = random.beta(2 * rate, 2 * (1 - rate), image_count)[clusters]
        estimate = compute_mean_with_interval(
            random.binomial(1, probabilities).tolist(), clusters.tolist(), upper_bound=1
        )
        covered += estimate.low <= rate <= estimate.high
    assert 930 <= covered <= 970


@given(
    st.lists(st.tuples(st.floats(0, 4), st.integers(0, 5)), min_size=1), st.sampled_from([4, None])
)
def test_interval_contains_mean_stays_in_range_and_has_width(rows, upper_bound):
    estimate = compute_mean_with_interval(*zip(*rows, strict=True), upper_bound=upper_bound)
    assert 0 <= estimate.low <= estimate.value <= estimate.high <= (upper_bound or np.inf)
    assert estimate.low < estimate.high
