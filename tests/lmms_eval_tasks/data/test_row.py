import pickle

import pytest

from faithful_core.errors import UserError
from judges.base import Failure
from judges.conflict.verdicts import ConflictVerdict
from lmms_eval_tasks.benchmark import Judgement
from lmms_eval_tasks.data.row import Row
from lmms_eval_tasks.mmmc.benchmark import MMMC

ROW = Row({"response": "There is no dog."}, "rows.csv, line 2")
VERDICT = ConflictVerdict("rejects", correct=True, quality=None, reason="It denies the dog.")


def test_sample_verdict_round_trips_through_columns():
    sample = MMMC.make_sample(ROW, Judgement(VERDICT))
    assert list(sample) == [
        "response",
        "stance",
        "correct",
        "quality",
        "reason",
        "confidence",
        "decided_by",
        "error",
    ]
    assert MMMC.parse_samples([Row(sample, "line 1")])[0].verdict == VERDICT


def test_sample_with_columns_updates_verdict():
    sample = MMMC.make_sample(ROW, Judgement(VERDICT))
    assert sample.with_columns(stance="evades").verdict.stance == "evades"
    assert sample.verdict.stance == "rejects"


def test_sample_survives_pickling():
    sample = MMMC.make_sample(ROW, Judgement(VERDICT))
    copy = pickle.loads(pickle.dumps(sample))
    assert (copy, copy.location, copy.verdict) == (sample, ROW.location, VERDICT)


def test_failed_judgement_clears_previous_verdict():
    judged_sample = MMMC.make_sample(ROW, Judgement(VERDICT))
    sample = MMMC.make_sample(judged_sample, Judgement(Failure("timeout")))
    assert (sample["stance"], sample["correct"], sample["error"]) == (None, None, "timeout")


def test_sample_verdict_error_names_row_and_column():
    sample = MMMC.make_sample(ROW, Judgement(VERDICT)).with_columns(stance="agrees")
    with pytest.raises(UserError, match=r"rows\.csv, line 2: invalid verdict: `stance`"):
        _ = sample.verdict


def test_with_columns_accepts_column_named_self():
    sample = MMMC.make_sample(ROW, Judgement(VERDICT))
    assert sample.with_columns(self="link")["self"] == "link"
