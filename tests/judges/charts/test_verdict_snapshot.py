import json

import pytest

from judges.charts.version import JUDGE_VERSION
from tests.judges.charts.verdict_snapshot import (
    REGENERATE_COMMAND,
    SNAPSHOT_PATH,
    compute_outputs,
    find_changed_cases,
    load_cases,
    write_snapshot,
)


def test_local_judge_output_matches_snapshot():
    snapshot, cases = json.loads(SNAPSHOT_PATH.read_text("utf-8")), load_cases()
    assert snapshot["version"] == JUDGE_VERSION, f"JUDGE_VERSION changed: run {REGENERATE_COMMAND}"
    recorded, outputs = snapshot["outputs"], compute_outputs(cases)
    changes = [
        f"{cases[case_id].response!r}: {recorded[case_id]} -> {outputs[case_id]}"
        for case_id in find_changed_cases(recorded, outputs)
    ]
    assert changes == [], f"If intended, change JUDGE_VERSION and run {REGENERATE_COMMAND}"
    assert outputs.keys() == recorded.keys(), f"The cases changed: run {REGENERATE_COMMAND}"


@pytest.fixture
def snapshot_path(tmp_path):
    path = tmp_path / "snapshot.json"
    path.write_text(json.dumps({"version": "1", "outputs": {"a": "+"}}))
    return path


def test_write_snapshot_rejects_changed_output_under_same_version(snapshot_path):
    original = snapshot_path.read_text()
    with pytest.raises(SystemExit, match="JUDGE_VERSION is still '1'"):
        write_snapshot(snapshot_path, "1", {"a": "-"})
    assert snapshot_path.read_text() == original


@pytest.mark.parametrize(("version", "outputs"), [("2", {"a": "-"}), ("1", {"a": "+", "b": "-"})])
def test_write_snapshot_accepts_new_version_or_new_cases(snapshot_path, version, outputs):
    write_snapshot(snapshot_path, version, outputs)
    assert json.loads(snapshot_path.read_text()) == {"version": version, "outputs": outputs}
