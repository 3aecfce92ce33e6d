"""Fit the threshold of the self-check on rows that no test set has."""

from collections.abc import Sequence
from random import Random

import numpy as np

from faithful_core.errors import UserError
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.mmmc.rows import get_image_key, is_conflict
from lmms_faithful.experiments.study.data import TestSet


def select_calibration_rows(
    train_rows: Sequence[Row], test_sets: Sequence[TestSet], max_count: int
) -> list[Row]:
    """Return up to `max_count` training rows, from a fixed shuffle of their images."""
    test_questions = {
        (get_image_key(row), row["question"]) for test_set in test_sets for row in test_set.rows
    }
    rows = [
        row for row in train_rows if (get_image_key(row), row["question"]) not in test_questions
    ]
    rows = sorted(rows, key=lambda row: Random(get_image_key(row)).random())[:max_count]
    conflict_count = sum(map(is_conflict, rows))
    if not 0 < conflict_count < len(rows):
        raise UserError(
            f"The self-check's threshold needs conflict rows and clean rows, but {conflict_count} "
            f"of its {len(rows)} training rows are conflicts. Raise `calibration_rows`, or set "
            "`self_check_threshold`."
        )
    return rows


def fit_threshold(probabilities: Sequence[float], has_conflict: Sequence[bool]) -> float:
    """Return the threshold below which rejecting a question has the best balanced accuracy.

    It is halfway between two neighbouring probabilities. Of equally good ones it is the lowest,
    which is 0 if no threshold is better than chance.
    """
    values_N, conflict_N = np.array(probabilities), np.array(has_conflict)
    distinct_K = np.unique(values_N)
    thresholds_K = np.concatenate([[0], (distinct_K[:-1] + distinct_K[1:]) / 2])
    conflicts, clean = np.sort(values_N[conflict_N]), np.sort(values_N[~conflict_N])
    # The difference of the two rejection rates, in integers so that ties are exact.
    gains_K = conflicts.searchsorted(thresholds_K) * len(clean)
    gains_K -= clean.searchsorted(thresholds_K) * len(conflicts)
    return float(thresholds_K[gains_K.argmax()])
