import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmms_faithful.analysis.statistics import (
    ClusteredValues,
    compute_agreement,
    compute_corrected_rate,
    compute_paired_difference,
    is_significant,
)

TRIAL_COUNT = 2_000


def make_rate(flags, clusters=None, rows=slice(None)):
    """Return 100 for each true flag among `rows`, and 0 for each false one."""
    clusters = np.arange(len(flags)) if clusters is None else clusters
    return ClusteredValues(100.0 * np.asarray(flags)[rows], clusters[rows], len(flags))


def measure_coverage(sample_sides, true_difference):
    """Return the percentage of simulated intervals that contain `true_difference`."""
    rng = np.random.default_rng(0)
    intervals = (compute_paired_difference(*sample_sides(rng), 100) for _ in range(TRIAL_COUNT))
    return 100 * sum(item.low <= true_difference <= item.high for item in intervals) / TRIAL_COUNT


def correct_with_first_labels(truth, verdicts, label_count, clusters=None):
    """Return the corrected rate if the first `label_count` rows are labelled."""
    labelled, unlabelled = slice(label_count), slice(label_count, None)
    return compute_corrected_rate(
        make_rate(truth, clusters, labelled),
        make_rate(verdicts, clusters, labelled),
        make_rate(verdicts, clusters, unlabelled),
    )


def test_agreement_kappa_is_agreement_beyond_chance():
    pairs = ["yy"] * 20 + ["yn"] * 5 + ["ny"] * 10 + ["nn"] * 15
    agreement = compute_agreement(*zip(*pairs, strict=True), range(50))
    assert agreement.rate.value == 70
    assert (agreement.confusion["y", "n"], agreement.confusion["n", "y"]) == (5, 10)
    assert agreement.kappa == pytest.approx((0.7 - 0.5) / (1 - 0.5))


def test_agreement_has_no_kappa_for_constant_labels():
    assert compute_agreement("yyy", "yyy", range(3)).kappa is None


@pytest.mark.parametrize(
    ("image_count", "rows_per_image", "gain_rate", "loss_rate"),
    [
        (24, 1, 0.5, 0.1),
        (50, 1, 0.3, 0.05),
        (200, 1, 0.1, 0.1),
        (200, 1, 0.04, 0),
        (60, 4, 0.2, 0.1),
    ],
)
def test_paired_difference_covers_true_difference(
    image_count, rows_per_image, gain_rate, loss_rate
):
    clusters = np.repeat(np.arange(image_count), rows_per_image)

    def sample_sides(rng):
        follows_image = rng.random(len(clusters)) < 0.7
        draws = np.where(
            follows_image, rng.random(image_count)[clusters], rng.random(len(clusters))
        )
        both = (draws > 0.55) & (draws < 0.75)
        before, after = both | (draws > 1 - loss_rate), both | (draws < gain_rate)
        return [make_rate(before, clusters)], [make_rate(after, clusters)]

    assert 93 <= measure_coverage(sample_sides, 100 * (gain_rate - loss_rate)) <= 97


def test_paired_difference_covers_when_sides_have_different_rows():
    def sample_sides(rng):
        draws, selection = rng.random(200), rng.random(200)
        before = make_rate(draws < 0.3, rows=selection < 0.7)
        return [before], [make_rate(draws < 0.5, rows=selection > 0.2)]

    assert 93 <= measure_coverage(sample_sides, 20) <= 97


def test_paired_difference_covers_when_seeds_differ():
    def sample_sides(rng):
        draws = rng.random(400)
        seeds = [make_rate(draws < rng.normal(0.5, 0.08)) for _ in range(3)]
        return [make_rate(draws < 0.3)], seeds

    assert 93 <= measure_coverage(sample_sides, 20) <= 98


def test_paired_difference_is_significant_only_for_correlated_rows():
    before, after = np.arange(200) < 100, np.arange(200) < 110
    difference = compute_paired_difference([make_rate(before)], [make_rate(after)], 100)
    assert (difference.value, difference.n) == (5, 200)
    assert is_significant(difference)
    reversed_rows = compute_paired_difference([make_rate(before)], [make_rate(after[::-1])], 100)
    assert not is_significant(reversed_rows)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=30))
def test_paired_difference_has_width_stays_in_range_and_is_antisymmetric(pairs):
    before, after = ([make_rate(side)] for side in zip(*pairs, strict=True))
    forward = compute_paired_difference(before, after, 100)
    backward = compute_paired_difference(after, before, 100)
    assert -100 <= forward.low <= forward.value <= forward.high <= 100
    assert forward.high - forward.low > 1
    assert (backward.low, backward.high) == pytest.approx((-forward.high, -forward.low))


@pytest.mark.parametrize(
    ("label_count", "image_count", "rows_per_image", "rate", "sensitivity", "specificity"),
    [
        (50, 1_000, 1, 0.6, 0.8, 0.98),
        (100, 2_000, 1, 0.5, 0.9, 0.9),
        (100, 2_000, 1, 0.15, 0.9, 0.95),
        (100, 2_000, 1, 0.3, 0.5, 0.5),
        (150, 80, 4, 0.4, 0.8, 0.95),
    ],
)
def test_corrected_rate_covers_true_rate(
    label_count, image_count, rows_per_image, rate, sensitivity, specificity
):
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(TRIAL_COUNT):
        clusters = rng.permutation(np.repeat(np.arange(image_count), rows_per_image))
        row_draws, judge_draws, mixing_draws = rng.random((3, len(clusters)))
        truth = np.where(mixing_draws < 0.7, rng.random(image_count)[clusters], row_draws) < rate
        verdicts = np.where(truth, judge_draws < sensitivity, judge_draws > specificity)
        estimate = correct_with_first_labels(truth, verdicts, label_count, clusters)
        covered_count += estimate.low <= 100 * rate <= estimate.high
    assert 93 <= 100 * covered_count / TRIAL_COUNT <= 97


# The expected values are those of ppi-python 0.2.3 on the same draws, as percentages:
# `ppi_mean_pointestimate`, and `ppi_mean_ci` with alpha=0.05.
@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ((0, 100, 1900, 0.6, 0.8, 0.98), (58.695965367, 51.936283277, 65.455647457)),
        ((1, 300, 1700, 0.4, 0.9, 0.9), (40.614549209, 37.249917015, 43.979181404)),
        ((2, 1000, 3000, 0.15, 0.9, 0.95), (13.72805002, 12.125836809, 15.330263231)),
        ((3, 200, 200, 0.5, 0.7, 0.7), (47.462334058, 40.868818435, 54.055849682)),
    ],
)
def test_corrected_rate_matches_ppi_python(case, expected):
    seed, label_count, unlabelled_count, rate, sensitivity, specificity = case
    rng = random.Random(seed)
    truth = [rng.random() < rate for _ in range(label_count + unlabelled_count)]
    verdicts = [rng.random() < (sensitivity if label else 1 - specificity) for label in truth]
    estimate = correct_with_first_labels(truth, verdicts, label_count)
    value, low, high = expected
    assert estimate.value == pytest.approx(value, abs=1e-8)
    # Our interval is wider by its small-sample correction, which shrinks with more labels.
    assert 0 < low - estimate.low < 50 / label_count
    assert 0 < estimate.high - high < 50 / label_count


def test_corrected_rate_stays_wide_when_judge_matches_few_labels():
    truth = np.arange(100_000) % 2 == 0
    estimate = correct_with_first_labels(truth, truth, 30)
    assert estimate.high - estimate.low > 10


@pytest.mark.parametrize("verdicts", [[False] * 40, [True, False] * 20])
def test_corrected_rate_without_positive_labels_is_zero_with_wide_interval(verdicts):
    estimate = correct_with_first_labels([False] * 40, verdicts, 24)
    assert (estimate.value, estimate.low, estimate.n) == (0, 0, 24)
    assert estimate.high > 10


def test_corrected_rate_ignores_judge_when_all_rows_are_labelled():
    truth, verdicts = [True] * 9 + [False] * 3, [True] * 6 + [False] * 6
    assert correct_with_first_labels(truth, verdicts, 12).value == 75
