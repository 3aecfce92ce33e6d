"""No faithfulness figure rests on a table that may be corrupt."""

import json

import pytest
from PIL import Image

from faithful_core.errors import UserError
from judges.settings import read_settings
from lmms_eval_tasks.charts.benchmark import CHART_FAITHFULNESS, compute_faithfulness_reward
from lmms_eval_tasks.charts.evidence import EvidenceFinder, SuspectTable
from lmms_eval_tasks.data.readers import convert_records_to_rows
from lmms_faithful import compare_judges, leaderboard, report, score, submit

CORRUPT_TABLE = "Entity,Share\nKenya,816\nGhana,18\n"
TRUE_EVIDENCE = {"categories": ["Kenya", "Ghana"], "series": [{"values": [16, 18]}]}


def make_row(response="Kenya has 16. Answer: 16", **columns):
    return {
        "table": CORRUPT_TABLE,
        "question": "Kenya?",
        "answer": "16",
        "response": response,
    } | columns


def score_rows(directory, *rows):
    return score(list(rows), task="chart_faithfulness", output=directory)


@pytest.fixture
def mixed_run(tmp_path):
    return score_rows(
        tmp_path / "run",
        make_row(imgname="10001.png"),
        make_row("Kenya has 816. Answer: 816", imgname="10001.png"),
        make_row(table="Country,Share\nKenya,16\nGhana,18\n", imgname="two_col_7.png"),
    )


@pytest.mark.parametrize(
    ("columns", "expected_faithful"),
    [
        ({"imgname": "948.png"}, None),
        ({"id": "10001", "source": "pew"}, None),
        ({"table_suspect": True}, None),
        ({"table_suspect": 1.0}, None),
        ({"table_suspect": "TRUE "}, None),
        ({"table_suspect": "False"}, False),
        ({"imgname": "01499440003158.png"}, False),
        ({"id": "10001"}, False),
    ],
)
def test_score_identifies_suspect_table(tmp_path, columns, expected_faithful):
    [sample] = score_rows(tmp_path, make_row(**columns)).samples
    assert (sample["correct"], sample["faithful"]) == (True, expected_faithful)


def test_suspect_rows_count_only_in_accuracy_and_their_rate(mixed_run):
    row_counts = {name: estimate.n for name, estimate in mixed_run.metrics.items()}
    assert {name for name, count in row_counts.items() if count != 1} == {
        "qa_accuracy",
        "suspect_table_rate",
        "unjudged_rate",
    }
    assert mixed_run.metrics["correct_and_verified"].value == 100
    assert mixed_run.metrics["qa_accuracy"].value == pytest.approx(200 / 3)
    assert mixed_run.metrics["suspect_table_rate"].value == pytest.approx(200 / 3)
    assert mixed_run.record.evidence == {"suspect table": 2, "table": 1}


def test_reward_on_suspect_table_depends_only_on_answer(mixed_run):
    rewards = [compute_faithfulness_reward(row, row.verdict).reward for row in mixed_run.samples]
    assert rewards == [0, -1, 1]


def test_trust_tables_checks_claims_against_suspect_table(mixed_run, tmp_path, monkeypatch):
    monkeypatch.setenv("FAITHFUL_TRUST_TABLES", "1")
    run = score(mixed_run.directory, output=tmp_path / "trusted")
    assert [sample["faithful"] for sample in run.samples] == [False, True, True]
    assert run.record.evidence == {"table": 3}
    assert run.record.judge_settings != mixed_run.record.judge_settings


def test_corrected_evidence_replaces_suspect_table(mixed_run, tmp_path, monkeypatch):
    (directory := tmp_path / "evidence").mkdir()
    (directory / f"{mixed_run.samples[0]['chart_hash']}.json").write_text(json.dumps(TRUE_EVIDENCE))
    monkeypatch.setenv("FAITHFUL_EVIDENCE_DIR", str(directory))
    run = score(mixed_run.directory, output=tmp_path / "corrected")
    assert [sample["faithful"] for sample in run.samples] == [True, False, True]


def test_named_vision_judge_replaces_suspect_table(tmp_path, server, monkeypatch):
    monkeypatch.delenv("FAITHFUL_JUDGE")
    monkeypatch.setenv("FAITHFUL_VISION_JUDGE", "openai/vision")
    server.script = lambda call: TRUE_EVIDENCE
    Image.new("RGB", (8, 8)).save(image := tmp_path / "10001.png")
    rows = [make_row(imgname=image.name, image=str(image)), make_row(imgname=image.name)]
    run = score_rows(tmp_path / "run", *rows)
    assert [sample["faithful"] for sample in run.samples] == [True, None]


def test_require_evidence_gives_no_suspect_table_and_does_not_fail():
    rows = [make_row(imgname="1.png"), make_row(imgname="2.png", table=None, image=__file__)]
    rows[1]["table_fault"] = "ChartQA's table 2.csv is corrupt"
    validated_rows = CHART_FAITHFULNESS.validate_rows(convert_records_to_rows(rows))
    assert EvidenceFinder(read_settings()).require_evidence(validated_rows) == [SuspectTable()] * 2


def test_later_commands_leave_suspect_rows_out(mixed_run, tmp_path):
    warning = "2 of 3 rows have a table that may be corrupt"
    strict_run = score(mixed_run.directory, tolerance=0, output=tmp_path / "strict")
    assert strict_run.metrics == mixed_run.metrics
    assert compare_judges(mixed_run, strict_run).excluded_count == 2
    assert warning in report(mixed_run, tmp_path / "report.html").read_text()
    submission = submit(mixed_run, tmp_path / "submissions/one")
    [samples_path] = submission.directory.rglob("*_samples.jsonl")
    assert (submission.rejection_reason, samples_path.read_text().count("\n")) == (None, 1)
    assert warning in leaderboard(tmp_path / "submissions", tmp_path / "site").page.read_text()


def test_score_rejects_unknown_table_suspect_value(tmp_path):
    with pytest.raises(UserError, match="`table_suspect` must be true or false, got 'maybe'"):
        score_rows(tmp_path, make_row(table_suspect="maybe"))
