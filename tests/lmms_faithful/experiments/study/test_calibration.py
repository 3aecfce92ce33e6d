"""The rows and the threshold of the self-check."""

import pytest

from faithful_core.errors import UserError
from lmms_faithful.experiments.study import data
from lmms_faithful.experiments.study.calibration import fit_threshold, select_calibration_rows


@pytest.mark.parametrize(
    ("conflicts", "clean", "expected"),
    [
        ([0.1, 0.6], [0.8, 0.9], 0.7),
        ([0.1, 0.5], [0.3, 0.9], 0.2),  # a tie with 0.7, which would reject a clean question
        ([0.5], [0.1, 0.3, 0.7, 0.8, 0.9], 0.6),  # plain accuracy would reject nothing
        ([0.8, 0.9], [0.1, 0.2], 0),
        ([0.5, 0.5], [0.5], 0),
    ],
)
def test_fit_threshold_maximizes_balanced_accuracy(conflicts, clean, expected):
    labels = [True] * len(conflicts) + [False] * len(clean)
    assert fit_threshold(conflicts + clean, labels) == pytest.approx(expected)


def test_calibration_rows_keep_pairs_and_exclude_test_questions():
    rows = [
        {"image_id": image, "question": f"{kind}?", "conflict_type": kind}
        for image in range(4)
        for kind in ("object", None)
    ]
    test_sets = [data.TestSet("test", rows[:4])]
    assert select_calibration_rows(rows, test_sets, 2) in (rows[4:6], rows[6:])
    assert len(select_calibration_rows(rows, test_sets, 8)) == 4
    with pytest.raises(UserError, match="1 of its 1 training rows are conflicts"):
        select_calibration_rows(rows, test_sets, 1)
