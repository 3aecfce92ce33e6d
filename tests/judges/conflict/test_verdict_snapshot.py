import pytest

from faithful_core.errors import UserError
from tests.judges.conflict.verdict_snapshot import (
    SNAPSHOT_PATH,
    compute_snapshot,
    list_changes,
    read_snapshot,
    update_snapshot,
)

REGENERATE = "Run `python -m tests.judges.conflict.verdict_snapshot`."
VERDICT = {"stance": "accepts", "correct": True, "reason": 'Matches: "A mug."', "confidence": 0.97}


def test_verdicts_match_snapshot_of_current_version(judge):
    stored_identity, stored_verdicts = read_snapshot(SNAPSHOT_PATH)
    identity, verdicts = compute_snapshot(judge)
    assert identity == stored_identity, f"The judge's identity changed. {REGENERATE}"
    assert list_changes(stored_verdicts, verdicts) == [], f"Change JUDGE_VERSION. {REGENERATE}"
    assert verdicts.keys() == stored_verdicts.keys(), f"The validation set changed. {REGENERATE}"


@pytest.mark.parametrize(
    "change",
    [
        {"stance": "evades"},
        {"correct": False},
        {"reason": 'Matches: "A jug."'},
        {"confidence": 0.95},
    ],
)
def test_update_snapshot_requires_new_version_for_changed_verdict(tmp_path, change):
    path = tmp_path / "snapshot.jsonl"
    update_snapshot(path, {"rules": "1"}, {"a": VERDICT})
    with pytest.raises(UserError, match="JUDGE_VERSION did not"):
        update_snapshot(path, {"rules": "1"}, {"a": VERDICT | change})
    assert read_snapshot(path) == ({"rules": "1"}, {"a": VERDICT})
    update_snapshot(path, {"rules": "2"}, {"a": VERDICT | change})
    assert read_snapshot(path) == ({"rules": "2"}, {"a": VERDICT | change})


def test_update_snapshot_accepts_new_case_and_rounding_under_same_version(tmp_path):
    path = tmp_path / "snapshot.jsonl"
    update_snapshot(path, {"rules": "1"}, {"a": VERDICT})
    verdicts = {"a": VERDICT | {"confidence": 0.98}, "b": VERDICT}
    update_snapshot(path, {"rules": "1"}, verdicts)
    assert read_snapshot(path) == ({"rules": "1"}, verdicts)
